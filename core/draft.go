package core

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
)

// draft is a message as an application gives it.
type draft struct {
	// The payload is value, to be encoded, or else body.
	value   any
	body    []byte
	options []SendOption

	tied *attempt
	// async sends report their failure to Flush, and patient ones have no deadline.
	async, patient bool
	// target is the output that has taken the message, which [To] may have chosen.
	target *output
}

func draftOf(payload any, options []SendOption) draft {
	reply := Reply{payload, options}.unwrapped()
	if body, ok := reply.Payload.([]byte); ok {
		return draft{body: body, options: reply.Options}
	}
	return draft{value: reply.Payload, options: reply.Options}
}

func (d *draft) redirect() (name string, ok bool) {
	for i := range d.options {
		if d.options[i].kind == optionTo {
			name, ok = d.options[i].text, true
		}
	}
	return name, ok
}

// producerRoles are the binder's options that the host acts on.
type producerRoles struct {
	Route string `option:"route"`
	Key   string `option:"key"`
	Delay string `option:"delay"`
}

// addressing is what an output computes for each message.
type addressing struct {
	route, key, delay *spel.Expression
	partitioner       *partitioner
}

func (o *output) compileAddressing(options bindingOptions) (a addressing, err error) {
	var roles producerRoles
	var errs [5]error
	errs[0] = options.decodeRoles(&roles)
	a.route, errs[1] = compile(options.nameOf(sdk.RoleRoute), roles.Route, "core.Route when sending")
	a.key, errs[2] = compile(options.nameOf(sdk.RoleKey), roles.Key, "core.Key when sending")
	a.delay, errs[3] = compile(options.nameOf(sdk.RoleDelay), roles.Delay, "core.Delay when sending")
	a.partitioner, errs[4] = o.newPartitioner()
	return a, errors.Join(errs[:]...)
}

// build makes the message that the binder gets. A body is still the sender's memory.
func (o *output) build(d *draft, m *sdk.Message) (err error) {
	m.ContentType, m.Payload = o.config.ContentType, d.body
	if err = applyOptions(m, d.options); err != nil {
		return err
	}
	if d.value != nil {
		if m.Payload, err = encodeSafely(o.host, m.ContentType, d.value); err != nil {
			return err
		}
	}
	if o.addressing != (addressing{}) {
		if *m, err = o.addressing.apply(o.host, *m, d.value); err != nil {
			return err
		}
	}
	switch can := &o.binder.spec.Capabilities; {
	case m.Delay > 0 && !can.Delay:
		return fmt.Errorf("the %s binder cannot delay a message", o.binder.spec.Name)
	case m.TTL > 0 && !can.Expiry:
		return fmt.Errorf("the %s binder cannot expire a message", o.binder.spec.Name)
	}
	return nil
}

func encodeSafely(h *Host, contentType string, value any) (_ []byte, err error) {
	defer catch(&err)
	return encode(h.converters, contentType, value)
}

func (a *addressing) apply(h *Host, m sdk.Message, value any) (_ sdk.Message, err error) {
	defer catch(&err)
	shown := &struct {
		view
		delivery sdk.Delivery
	}{delivery: sdk.Delivery{Message: m}}
	v := &shown.view
	v.converters, v.delivery = h.converters, &shown.delivery
	if _, isText := value.(string); !isText { // text may be JSON, whose fields expressions should see
		v.value = value
	}
	if a.route != nil {
		if m.Route, err = a.route.Text(v); err != nil {
			return m, fmt.Errorf("routing key: %w", err)
		}
	}
	if a.key != nil {
		if m.Key, err = evalKey(a.key, v); err != nil {
			return m, fmt.Errorf("message key: %w", err)
		}
	}
	if a.delay != nil {
		if m.Delay, err = evalDelay(a.delay, v, m.Delay); err != nil {
			return m, fmt.Errorf("delay: %w", err)
		}
	}
	if a.partitioner != nil {
		if m.Partition, err = a.partitioner.choose(v); err != nil {
			return m, fmt.Errorf("partition: %w", err)
		}
	}
	return m, nil
}

func evalKey(expression *spel.Expression, v *view) ([]byte, error) {
	result, err := expression.Eval(v)
	switch result := result.(type) {
	case nil:
		return nil, err
	case []byte:
		return bytes.Clone(result), nil
	case string:
		return []byte(result), nil
	}
	text, err := expression.Text(v)
	return []byte(text), err
}

func evalDelay(expression *spel.Expression, v *view, otherwise time.Duration) (time.Duration, error) {
	result, err := expression.Eval(v)
	if result == nil {
		return otherwise, err
	}
	text, err := expression.Text(v)
	if err != nil {
		return 0, err
	}
	milliseconds, err := strconv.ParseInt(text, 10, 43) // more would overflow a Duration
	if err != nil {
		return 0, fmt.Errorf("%s gave %q; want whole milliseconds", expression, text)
	}
	return time.Duration(max(milliseconds, 0)) * time.Millisecond, nil
}
