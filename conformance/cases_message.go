package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var messageCases = []testCase{
	{
		id: "message/binary-payload", rule: "3.1",
		cause: "The payload passes through text: it is decoded as UTF-8, trimmed, or cut at a zero byte.",
		run: func(p *probe) {
			p.carries(sdk.Message{Payload: everyByte()}, sdk.Message{Payload: []byte(" \tpadded\r\n")},
				sdk.Message{Payload: []byte("\xff\x01 starts like embedded headers")}, sdk.Message{Payload: []byte(`{ "a" : 1.0 }`)})
		},
	},
	{
		id: "message/empty-payload", rule: "3.1",
		cause: "The broker has no null, and the binder does not mark it with a header of its own.",
		run:   func(p *probe) { p.carries(sdk.Message{Payload: []byte{}}, sdk.Message{Payload: nil}) },
	},
	{
		id: "message/large-payload", rule: "3.1",
		cause: "A buffer or frame of fixed size cuts the payload.",
		run:   func(p *probe) { p.carries(sdk.Message{Payload: noise(256 << 10)}) },
	},
	{
		id: "message/key", rule: "3.2",
		cause: "The broker has no keys, and the binder does not carry them in a header of its own.",
		run: func(p *probe) {
			var messages []sdk.Message
			for _, key := range [][]byte{[]byte("customer-7"), everyByte(), {}, nil} {
				messages = append(messages, sdk.Message{Payload: []byte("keyed"), Key: key})
			}
			p.carries(messages...)
		},
	},
	{
		id: "message/content-type", rule: "3.3",
		cause: "The content type is dropped, or parsed and written again without its parameters.",
		run: func(p *probe) {
			var messages []sdk.Message
			for _, contentType := range []string{"application/json", "text/plain;charset=ISO-8859-1", "application/vnd.Order.v2+avro"} {
				messages = append(messages, sdk.Message{Payload: []byte("{}"), ContentType: contentType})
			}
			p.carries(messages...)
		},
	},
	{
		id: "message/text-headers", rule: "3.4",
		cause: "Values are trimmed, quoted or dropped when empty, as in a line-based protocol.",
		run: func(p *probe) {
			p.carries(withHeaders(map[string]any{
				"plain": "value", "empty": "", "unicode": "Grüße 世界 🙂", "spaces": "  both ends  ", "lines": "one\r\ntwo",
				"quoted": `"text"`, "digits": "007", "truth": "true", "long": strings.Repeat("0123456789", 400),
			}))
		},
	},
	{
		id: "message/header-names", rule: "3.4",
		cause: "Names are put into lower or canonical case, as in HTTP.",
		run: func(p *probe) {
			p.carries(withHeaders(map[string]any{
				"traceparent": "1", "Tenant": "2", "tenant": "3", "X-B3-TraceId": "4", "com.example.order_id": "5",
			}))
		},
	},
	{
		id: "message/typed-headers", rule: "3.4",
		cause: "Values are written as text or JSON with no record of their types.",
		run: func(p *probe) {
			p.carries(withHeaders(map[string]any{
				"bytes": everyByte(), "readable-bytes": []byte("text"), "int32": int32(-7), "small-int64": int64(7),
				"large-int64": int64(math.MaxInt64), "float": 0.1, "whole-float": 2.0, "yes": true, "no": false,
			}))
		},
	},
	{
		id: "message/many-headers", rule: "3.4",
		cause: "Headers beyond some number are dropped.",
		run: func(p *probe) {
			headers := map[string]any{}
			for i := range 100 {
				headers[fmt.Sprint("header-", i)] = fmt.Sprint("value-", i)
			}
			p.carries(withHeaders(headers))
		},
	},
	{
		id: "message/headers-stay-apart", rule: "3.4",
		cause: "One map or builder of headers is used again without being emptied.",
		run: func(p *probe) {
			out, g := p.pipe()
			messages := out.numbered(10)
			for i := range messages {
				messages[i].Headers = headersOf(map[string]any{fmt.Sprint("only-", i): "here"})
			}
			for i, d := range g.join().gets(out.put(messages...)...) {
				p.same(messages[i], d)
				for name := range d.Headers.All() {
					if strings.HasPrefix(name, "only-") && messages[i].Headers.Text(name) == "" {
						p.failf("%s came with the header %q of another message", d.id, name)
					}
				}
			}
		},
	},
	{
		id: "message/structured-headers", rule: "3.5",
		cause: "A value that the broker has no type for is turned into text or dropped.",
		run: func(p *probe) {
			p.carriesOrRefuses(
				withHeaders(map[string]any{"time": time.Date(2024, 2, 29, 12, 30, 15, 0, time.UTC)}),
				withHeaders(map[string]any{"null": nil}),
				withHeaders(map[string]any{"list": []any{"one", int32(2), true}}),
				withHeaders(map[string]any{"map": map[string]any{"text": "one", "inner": map[string]any{"list": []any{"two"}}}}),
			)
		},
	},
	{
		id: "message/awkward-headers", rule: "3.5",
		cause: "A name or value past the broker's limits is cut, or is sent and breaks the connection.",
		run: func(p *probe) {
			p.carriesOrRefuses(
				withHeaders(map[string]any{strings.Repeat("n", 300): "long name"}),
				withHeaders(map[string]any{"with space: and colon": "odd name", "größe": "unicode name"}),
				withHeaders(map[string]any{"huge": strings.Repeat("0123456789", 20_000)}),
			)
		},
	},
	{
		id: "message/bytes-unchanged", rule: "3.6",
		cause: "Deliveries point into a read buffer that is used again.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(acking)
			var got []*delivery
			var want [][]byte
			for range 10 {
				message := out.padded(1, 512)[0]
				want = append(want, bytes.Clone(message.Payload))
				got = append(got, m.gets(out.put(message)...)...)
			}
			for i, d := range got {
				if !bytes.Equal(d.Payload, want[i]) {
					p.failf("the payload of %s later read %s", d.id, describe(d.Payload))
				}
			}
		},
	},
}

// carries sends the messages one by one, and checks that each arrives unchanged.
func (p *probe) carries(messages ...sdk.Message) { p.roundTrips(messages, false) }

// carriesOrRefuses is carries, for messages that a binder may refuse.
func (p *probe) carriesOrRefuses(messages ...sdk.Message) { p.roundTrips(messages, true) }

func (p *probe) roundTrips(messages []sdk.Message, mayRefuse bool) {
	out, g := p.pipe()
	m := g.join()
	var due []string
	for _, message := range messages {
		outcome := p.outcomes(out.post(message))[0]
		if mayRefuse && errors.Is(outcome, sdk.ErrRefused) {
			continue
		}
		if outcome != nil {
			p.failf("the message %s with headers %.60s was %s", describe(message.Payload), message.Headers, fate(outcome))
		}
		due = append(due, "")
		p.same(message, m.gets(due...)[len(due)-1])
	}
	m.getsOnly(out, due...)
}

// same checks a delivery against what was sent.
func (p *probe) same(sent sdk.Message, got *delivery) {
	differ := func(a, b []byte) bool { return !bytes.Equal(a, b) || (a == nil) != (b == nil) }
	switch {
	case got.Fault != "":
		p.failf("the binder could not read its own message: %s", got.Fault)
	case differ(sent.Payload, got.Payload):
		p.failf("the payload %s came as %s", describe(sent.Payload), describe(got.Payload))
	case differ(sent.Key, got.Key):
		p.failf("the key %s came as %s", describe(sent.Key), describe(got.Key))
	case sent.ContentType != "" && sent.ContentType != got.ContentType:
		p.failf("the content type %q came as %q", sent.ContentType, got.ContentType)
	}
	for name, want := range sent.Headers.All() {
		if value, ok := got.Headers.Get(name); !ok {
			p.failf("the header %.40q is missing", name)
		} else if !reflect.DeepEqual(value, want) {
			p.failf("the header %.40q, %s, came as %s", name, typed(want), typed(value))
		}
	}
}

func typed(value any) string { return fmt.Sprintf("%T %.60q", value, fmt.Sprint(value)) }

// dressed makes a numbered message that uses every part which all binders carry.
func (o *producer) dressed() sdk.Message {
	message := o.padded(1, 100)[0]
	message.Key, message.ContentType = []byte("customer-7"), "application/octet-stream"
	message.Headers = headersOf(map[string]any{"tenant": "north", "priority-class": int32(3)})
	return message
}

func withHeaders(values map[string]any) sdk.Message {
	return sdk.Message{Payload: []byte("headers"), Headers: headersOf(values)}
}

func headersOf(values map[string]any) sdk.Headers {
	headers, err := sdk.NewHeaders(values)
	if err != nil {
		panic(err)
	}
	return headers
}

func everyByte() []byte {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	return data
}
