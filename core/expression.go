package core

import (
	"fmt"
	"strings"

	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
)

// compile returns nil for a setting that is empty. instead is what to use in Go
// for an expression that is refused.
func compile(setting, source, instead string) (*spel.Expression, error) {
	return compileWith(spel.Compile, setting, source, instead)
}

func compileWith(compiler func(string) (*spel.Expression, error), setting, source, instead string) (*spel.Expression, error) {
	if source == "" {
		return nil, nil
	}
	expression, err := compiler(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; in Go, use %s", setting, err, instead)
	}
	return expression, nil
}

// view shows a message to expressions.
type view struct {
	converters *convert.Registry
	delivery   *sdk.Delivery
	// value is the payload before it was encoded, if there was such a thing.
	value any
	// input is set for a received message.
	input *input
}

func (in *input) view(d *sdk.Delivery) *view {
	return &view{converters: in.host.converters, delivery: d, input: in}
}

func (v *view) Payload() (any, error) {
	d := v.delivery
	switch {
	case v.value != nil:
		return v.value, nil
	case d.Payload == nil:
		return nil, nil
	case convert.IsJSON(d.ContentType):
		return spel.JSON(d.Payload), nil
	case strings.HasPrefix(strings.ToLower(d.ContentType), "text/"):
		return decode[string](v.converters, d)
	default:
		return d.Payload, nil
	}
}

func (v *view) Header(name string) (any, bool) {
	d := v.delivery
	if value, ok := d.Headers.Get(name); ok {
		return value, true
	}
	if name == "contentType" {
		return d.ContentType, true
	}
	if v.input == nil {
		return nil, false
	}
	switch v.input.binder.spec.MetadataHeaders[name] {
	case sdk.FieldKey:
		return d.Key, d.Key != nil
	case sdk.FieldPartition:
		return int32(d.Partition), true
	case sdk.FieldRoute:
		return d.Route, true
	case sdk.FieldSource:
		return d.Source, true
	case sdk.FieldGroup:
		return v.input.config.Group, true
	case sdk.FieldOffset:
		return d.Offset, true
	case sdk.FieldTime:
		return d.Time.UnixMilli(), true
	case sdk.FieldRedelivered:
		return d.Redelivered, true
	default:
		return nil, false
	}
}
