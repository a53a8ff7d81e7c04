package cases

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var messageCases = []probe.Case{
	{
		ID: "message/binary-payload", Rule: "3.1",
		Cause: "The payload passes through text: it is decoded as UTF-8, trimmed, or cut at a zero byte.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			p.Carries(sdk.Message{Payload: sample.EveryByte()}, sdk.Message{Payload: []byte(" \tpadded\r\n")},
				sdk.Message{Payload: []byte("\xff\x01 starts like embedded headers")}, sdk.Message{Payload: []byte(`{ "a" : 1.0 }`)})
		},
	},
	{
		ID: "message/empty-payload", Rule: "3.1",
		Cause: "The broker has no null, and the binder does not mark it with a header of its own.",
		Fits:  verdict.Changed,
		Run:   func(p *probe.Probe) { p.Carries(sdk.Message{Payload: []byte{}}, sdk.Message{Payload: nil}) },
	},
	{
		ID: "message/large-payload", Rule: "3.1",
		Cause: "A buffer or frame of fixed size cuts the payload.",
		Fits:  verdict.Changed,
		Run:   func(p *probe.Probe) { p.Carries(sdk.Message{Payload: sample.Noise(256 << 10)}) },
	},
	{
		ID: "message/key", Rule: "3.2",
		Cause: "The broker has no keys, and the binder does not carry them in a header of its own.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			var messages []sdk.Message
			for _, key := range [][]byte{[]byte("customer-7"), sample.EveryByte(), {}, nil} {
				messages = append(messages, sdk.Message{Payload: []byte("keyed"), Key: key})
			}
			p.Carries(messages...)
		},
	},
	{
		ID: "message/content-type", Rule: "3.3",
		Cause: "The content type is dropped, or parsed and written again without its parameters.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			var messages []sdk.Message
			for _, contentType := range []string{"application/json", "text/plain;charset=ISO-8859-1", "application/vnd.Order.v2+avro"} {
				messages = append(messages, sdk.Message{Payload: []byte("{}"), ContentType: contentType})
			}
			p.Carries(messages...)
		},
	},
	{
		ID: "message/text-headers", Rule: "3.4",
		Cause: "Values are trimmed, quoted or dropped when empty, as in a line-based protocol.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			p.Carries(sample.WithHeaders(map[string]any{
				"plain": "value", "empty": "", "unicode": "Grüße 世界 🙂", "spaces": "  both ends  ", "lines": "one\r\ntwo",
				"quoted": `"text"`, "digits": "007", "truth": "true", "long": strings.Repeat("0123456789", 400),
			}))
		},
	},
	{
		ID: "message/header-names", Rule: "3.4",
		Cause: "Names are put into lower or canonical case, as in HTTP.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			p.Carries(sample.WithHeaders(map[string]any{
				"traceparent": "1", "Tenant": "2", "tenant": "3", "X-B3-TraceId": "4", "com.example.order_id": "5",
			}))
		},
	},
	{
		ID: "message/typed-headers", Rule: "3.4",
		Cause: "Values are written as text or JSON with no record of their types.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			p.Carries(sample.WithHeaders(map[string]any{
				"bytes": sample.EveryByte(), "readable-bytes": []byte("text"), "int32": int32(-7), "small-int64": int64(7),
				"large-int64": int64(math.MaxInt64), "float": 0.1, "whole-float": 2.0, "yes": true, "no": false,
			}))
		},
	},
	{
		ID: "message/many-headers", Rule: "3.4",
		Cause: "Headers beyond some number are dropped.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			headers := map[string]any{}
			for i := range sample.AtMost(100, p.Rig.Spec.Limits.Headers) {
				headers[fmt.Sprint("header-", i)] = fmt.Sprint("value-", i)
			}
			p.Carries(sample.WithHeaders(headers))
		},
	},
	{
		ID: "message/headers-stay-apart", Rule: "3.4",
		Cause: "One map or builder of headers is used again without being emptied.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := out.Numbered(10)
			for i := range messages {
				messages[i].Headers = sample.HeadersOf(map[string]any{fmt.Sprint("only-", i): "here"})
			}
			for i, d := range g.Join().Gets(out.Put(messages...)...) {
				p.Same(messages[i], d)
				for name := range d.Headers.All() {
					if strings.HasPrefix(name, "only-") && messages[i].Headers.Text(name) == "" {
						p.Failf("%s came with the header %q of another message", d.ID, name)
					}
				}
			}
		},
	},
	{
		ID: "message/structured-headers", Rule: "3.5",
		Cause: "A value that the broker has no type for is turned into text or dropped.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			p.CarriesOrRefuses(
				sample.WithHeaders(map[string]any{"time": time.Date(2024, 2, 29, 12, 30, 15, 0, time.UTC)}),
				sample.WithHeaders(map[string]any{"null": nil}),
				sample.WithHeaders(map[string]any{"list": []any{"one", int32(2), true}}),
				sample.WithHeaders(map[string]any{"map": map[string]any{"text": "one", "inner": map[string]any{"list": []any{"two"}}}}),
			)
		},
	},
	{
		ID: "message/awkward-headers", Rule: "3.5",
		Cause: "A name or value past the broker's limits is cut, or is sent and breaks the connection.",
		Fits:  verdict.Changed | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			p.CarriesOrRefuses(
				sample.WithHeaders(map[string]any{strings.Repeat("n", 300): "long name"}),
				sample.WithHeaders(map[string]any{"with space: and colon": "odd name", "größe": "unicode name"}),
				sample.WithHeaders(map[string]any{"huge": strings.Repeat("0123456789", 20_000)}),
			)
		},
	},
	{
		ID: "message/bytes-unchanged", Rule: "3.6",
		Cause: "Deliveries point into a read buffer that is used again.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			var got []*probe.Delivery
			var want [][]byte
			for range 10 {
				message := out.Padded(1, 512)[0]
				want = append(want, bytes.Clone(message.Payload))
				got = append(got, m.Gets(out.Put(message)...)...)
			}
			for i, d := range got {
				if !bytes.Equal(d.Payload, want[i]) {
					p.Failf("the payload of %s later read %s", d.ID, sample.Describe(d.Payload))
				}
			}
		},
	},
}
