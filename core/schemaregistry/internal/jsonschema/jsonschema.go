// Package jsonschema reads and writes JSON, and checks it against its schema.
package jsonschema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	derive "github.com/google/jsonschema-go/jsonschema"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
)

// Format is JSON Schema.
var Format = format.Format{Parse: parse, Describe: describe}

type schema struct {
	format.Options
	compiled *jsonschema.Schema
	// invalid is why there is none. It matters only to those who validate.
	invalid error
}

// references is the only loader, so that a schema cannot have a file or an address read.
type references map[string]string

func (r references) Load(address string) (any, error) {
	best := ""
	for name := range r {
		if (address == name || strings.HasSuffix(address, "/"+strings.TrimLeft(name, "./"))) && len(name) > len(best) {
			best = name
		}
	}
	if best == "" {
		return nil, errors.New("the registry lists no such reference")
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(r[best]))
}

func parse(source *format.Source, options format.Options) (format.Schema, error) {
	const root = "registry:///(schema)"
	texts := references{}
	_ = source.Walk(func(each *format.Source) error { // which cannot fail
		name := each.Name
		if each == source {
			name = root
		}
		texts[name], texts[(&url.URL{Path: name}).EscapedPath()] = each.Text, each.Text
		return nil
	})
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(texts)
	s := &schema{Options: options}
	s.compiled, s.invalid = compiler.Compile(root)
	return s, nil
}

func (s *schema) validate(text []byte) error {
	if s.invalid != nil {
		return fmt.Errorf("cannot check by this schema (json.fail.invalid.schema=false skips that): %w", s.invalid)
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return err
	}
	failure, ok := errors.AsType[*jsonschema.ValidationError](s.compiled.Validate(value))
	if !ok {
		return nil
	}
	for len(failure.Causes) > 0 {
		failure = failure.Causes[0]
	}
	// The validator's own words may quote the value, which must stay out of logs.
	keyword := strings.Join(failure.ErrorKind.KeywordPath(), "/")
	if keyword == "required" || keyword == "additionalProperties" || keyword == "type" {
		return fmt.Errorf("it breaks its schema %s", failure.Error())
	}
	return fmt.Errorf("it breaks its schema at '/%s': %s", strings.Join(failure.InstanceLocation, "/"), cmp.Or(keyword, "not allowed"))
}

func (s *schema) check(body []byte) error {
	if !json.Valid(body) {
		return errors.New("the body is not JSON")
	} else if !s.ValidateReads {
		return nil
	} else if err := format.MeasureJSON(body, reflect.TypeFor[any](), s.MaxSize); err != nil {
		return err
	}
	return s.validate(body)
}

func (s *schema) Decode(body []byte, into any) error {
	if err := s.check(body); err != nil {
		return err
	}
	return format.DecodeJSON(body, into, s.MaxSize)
}

func (s *schema) JSON(body []byte) ([]byte, error) { return bytes.Clone(body), s.check(body) }

func (s *schema) AppendJSON(out, text []byte, _ string) ([]byte, error) {
	if !json.Valid(text) {
		return nil, errors.New("it is not JSON")
	} else if !s.ValidateWrites {
		return append(out, text...), nil
	}
	return append(out, text...), s.validate(text)
}

func (*schema) Encoder(reflect.Type) (format.Encoder, error) { return nil, nil }

func describe(t reflect.Type, record string) (*format.Source, error) {
	if own, ok := reflect.New(t).Interface().(interface{ JSONSchema() string }); ok {
		var named struct{ Title string }
		_ = json.Unmarshal([]byte(own.JSONSchema()), &named) // the registry says what is wrong with it
		return &format.Source{Name: cmp.Or(named.Title, record, t.Name()), Text: own.JSONSchema()}, nil
	}
	if t.Kind() == reflect.Map || t.Kind() == reflect.Interface || t == reflect.TypeFor[[]any]() {
		return nil, nil
	}
	derived, err := derive.ForType(t, &derive.ForOptions{TypeSchemas: map[reflect.Type]*derive.Schema{
		reflect.TypeFor[[]byte]():          {Types: []string{"null", "string"}},
		reflect.TypeFor[json.RawMessage](): {},
	}})
	if err != nil {
		return nil, fmt.Errorf("%w; give %s the method JSONSchema() string", err, t)
	}
	allowNilMaps(derived)
	derived.Schema, derived.Title = "http://json-schema.org/draft-07/schema#", cmp.Or(record, t.Name())
	text, err := json.Marshal(derived)
	return &format.Source{Name: derived.Title, Text: string(text)}, err
}

// allowNilMaps admits the null that Go writes for one.
func allowNilMaps(s *derive.Schema) {
	if s == nil {
		return
	}
	if s.Type == "object" && s.AdditionalProperties != nil && s.AdditionalProperties.Not == nil {
		s.Type, s.Types = "", []string{"null", "object"}
	}
	for _, inner := range append(slices.Collect(maps.Values(s.Properties)), s.Items, s.AdditionalProperties) {
		allowNilMaps(inner)
	}
}
