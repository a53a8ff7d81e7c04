package outbound

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/partitioner"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
)

// partitionHeader is where Spring records the partition that it chose.
const partitionHeader = "scst_partition"

// addressing is what an output computes for each message.
type addressing struct {
	route, key, delay *spel.Expression
	partitioner       *partitioner.Partitioner
	routingHeaders    []string
}

func (o *Output) compileAddressing(options binders.Options, binder sdk.Spec) (a addressing, err error) {
	a.routingHeaders = append([]string{partitionHeader, sdk.RetryHeader}, binder.RoutingHeaders...)
	if o.RepliesFor != "" {
		return a, nil // a reply goes where its request says
	}
	var roles struct {
		Route string `option:"route"`
		Key   string `option:"key"`
		Delay string `option:"delay"`
	}
	var errs [5]error
	errs[0] = options.DecodeRoles(&roles)
	a.route, errs[1] = message.Compile(options.NameOf(sdk.RoleRoute), roles.Route, "core.Route when sending")
	a.key, errs[2] = message.Compile(options.NameOf(sdk.RoleKey), roles.Key, "core.Key when sending")
	a.delay, errs[3] = message.Compile(options.NameOf(sdk.RoleDelay), roles.Delay, "core.Delay when sending")
	a.partitioner, errs[4] = partitioner.New(o.Output, partitioner.Functions{Keys: o.set.PartitionKeys, Selectors: o.set.Selectors, Checking: o.set.Checking})
	return a, errors.Join(errs[:]...)
}

// build makes the message that the binder gets, which shares no memory with the sender's.
func (e *entry) build(ctx context.Context, payload Payload, options []Option) error {
	o, m := e.output, &e.message
	var id string
	var err error
	if o.origin.Serdes != nil {
		id, err = e.composePatiently(ctx, payload, options)
	} else if id, err = e.compose(ctx, payload, options); err != nil {
		err = o.refused(err)
	}
	if err != nil {
		return err
	}
	var span telemetry.Span
	m.Headers, span = o.Observer.StartSend(ctx, id, m.Headers)
	if span != (telemetry.Span{}) {
		e.extend().span = span
	}
	if o.Binding.Producer.HeaderMode == sdk.NoHeaders && o.spec.HeaderMode != sdk.NoHeaders {
		m.Headers = sdk.Headers{}
	} else {
		m.SetID(id) // last, where a reader can cut it off without a copy
	}
	e.routed = m.Route != ""
	if err := o.checkLimits(m); err != nil {
		return o.refused(err)
	}
	return nil
}

func (e *entry) compose(ctx context.Context, payload Payload, options []Option) (id string, err error) {
	defer failure.Catch(&err)
	o, m := e.output, &e.message
	m.ContentType, m.Payload = o.Binding.ContentType, bytes.Clone(payload.Body)
	own, err := Apply(m, options)
	if err == nil && (payload.Value != nil || o.origin.Serdes != nil) {
		err = e.encode(ctx, payload.Value, options)
	}
	a := &o.addressing
	if err == nil && (a.route != nil || a.key != nil || a.delay != nil || a.partitioner != nil) {
		err = e.address(ctx, payload.Value)
	}
	// Expressions may read an input's routing headers, but the broker must not obey them.
	m.Headers = withoutCopied(m.Headers, own, a.routingHeaders)
	if err == nil && m.Key == nil && o.origin.Serdes.Of(serde.Key) != nil {
		key, _ := own.Get(o.Binder().Spec.KeyHeader) // which the binder would take as it is
		m.Key, err = o.origin.Serdes.Encode(ctx, serde.Key, o.subject(), key)
	}
	if err == nil {
		id, err = e.identify(payload.Value, options, own)
	}
	if err == nil && o.set.Middleware != nil {
		id, err = o.set.Middleware(ctx, o, m, id)
	}
	switch binder := &o.Binder().Spec; {
	case err != nil:
		return "", err
	case m.TTL > 0 && !binder.Capabilities.Expiry:
		return "", fmt.Errorf("the %s binder cannot expire a message", o.Binder().Config.Type)
	case m.Delay != 0:
		return id, o.Binder().CheckDelay(m.Delay, o.Binding.Producer.MaxDelay)
	}
	return id, nil
}

func (e *entry) address(ctx context.Context, value any) (err error) {
	a, m := &e.output.addressing, &e.message
	shown := &struct { // one allocation for both
		view message.Message
		raw  sdk.Delivery
	}{raw: sdk.Delivery{Message: *m}}
	view := &shown.view
	view.Raw, view.Codec, view.Attempt = &shown.raw, e.output.set.Codec, 1
	view.Context, view.Origin = ctx, &e.output.origin
	view.Event = cloudevent.ReadEnvelope(m)
	if _, isText := value.(string); !isText { // text may be JSON, whose fields expressions should see
		view.Value = value
	}
	if a.route != nil {
		if m.Route, err = a.route.Text(view); err != nil {
			return fmt.Errorf("routing key: %w", err)
		}
	}
	if a.key != nil {
		if m.Key, err = e.evalKey(view); err != nil {
			return fmt.Errorf("message key: %w", err)
		}
	}
	if a.delay != nil {
		if m.Delay, err = evalDelay(a.delay, view, m.Delay); err != nil {
			return fmt.Errorf("delay: %w", err)
		}
	}
	if a.partitioner != nil {
		if e.choice, err = a.partitioner.Choose(view); err != nil {
			return fmt.Errorf("partition: %w", err)
		}
		m.Partition = e.choice.Among(int64(e.choice.Count))
	}
	return nil
}

func evalKey(expression *spel.Expression, m *message.Message) ([]byte, error) {
	result, err := expression.Eval(m)
	switch result := result.(type) {
	case nil:
		return nil, err
	case []byte:
		return bytes.Clone(result), nil
	case string:
		return []byte(result), nil
	}
	text, err := expression.Text(m)
	return []byte(text), err
}

func evalDelay(expression *spel.Expression, m *message.Message, otherwise time.Duration) (time.Duration, error) {
	result, err := expression.Eval(m)
	if result == nil {
		return otherwise, err
	}
	text, err := expression.Text(m)
	if err != nil {
		return 0, err
	}
	milliseconds, err := strconv.ParseInt(text, 10, 43) // more would overflow a Duration
	if err != nil {
		return 0, fmt.Errorf("%s gave %q; want whole milliseconds", expression, text)
	}
	return time.Duration(max(milliseconds, 0)) * time.Millisecond, nil
}
