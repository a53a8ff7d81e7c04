package conformance

import (
	"bytes"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var featureCases = []testCase{
	{
		id: "retains/later-group", rule: "9.1", needs: []need{retains},
		cause: "A new group starts at the end of the log.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer()
			ids := out.send(10)
			first := d.group("a").join(acking)
			first.acks(ids...)
			first.leave()
			d.group("b").join().getsOnly(out, ids...)
		},
	},
	{
		id: "delay/waits", rule: "9.4", needs: []need{delays},
		cause: "The delay is not passed on, or is read in the wrong unit.",
		run: func(p *probe) {
			out, g := p.pipe()
			m, message := g.join(), out.numbered(1)[0]
			m.gets(out.sentinels()...)
			message.Delay = 1500 * time.Millisecond
			sent := time.Now()
			m.gets(out.put(message)...)
			// The margin is for a broker that rounds its clock.
			if took := time.Since(sent); took < message.Delay-100*time.Millisecond {
				p.failf("a message with a delay of %v came after %v", message.Delay, took)
			}
		},
	},
	{
		id: "delay/holds-up-nothing", rule: "9.4", needs: []need{delays},
		cause: "Delayed messages wait in one queue, of which only the head is looked at.",
		run: func(p *probe) {
			out, g := p.pipe()
			m, messages := g.join(), out.numbered(3)
			messages[0].Delay, messages[1].Delay = time.Hour, 100*time.Millisecond
			m.getsOnly(out, out.put(messages...)[1:]...)
		},
	},
	{
		id: "expiry/discards", rule: "9.5", needs: []need{expires},
		cause: "The time to live is not passed on, or is read in the wrong unit.",
		run: func(p *probe) {
			out, g := p.pipe()
			messages := out.numbered(3)
			messages[1].TTL = time.Second
			ids := out.put(messages...)
			p.pause(2 * time.Second)
			g.join().getsOnly(out, ids[0], ids[2])
		},
	},
	{
		id: "expiry/keeps-the-living", rule: "9.5", needs: []need{expires},
		cause: "The time to live is read in the wrong unit.",
		run: func(p *probe) {
			out, g := p.pipe()
			message := out.numbered(1)[0]
			message.TTL = 10 * time.Minute
			ids := out.put(message)
			p.pause(time.Second)
			g.join().gets(ids...)
		},
	},
	{
		id: "header-modes/none", rule: "9.6", needs: []need{headerModes},
		cause: "The producer's HeaderMode is not read.",
		run: func(p *probe) {
			out, g := p.pipe(func(o *producer) { o.spec.HeaderMode = sdk.NoHeaders })
			message := out.dressed()
			got := g.join().gets(out.put(message)...)[0]
			if _, written := got.Headers.Get("tenant"); written {
				p.failf("a message that was sent with NoHeaders came with %v", got.Headers)
			}
			p.same(sdk.Message{Payload: message.Payload, Key: got.Key}, got)
		},
	},
	{
		id: "header-modes/embedded", rule: "9.6", needs: []need{headerModes},
		cause: "The headers travel natively, or the consumer does not take them out of the payload.",
		run: func(p *probe) {
			out, g := p.pipe(func(o *producer) { o.spec.HeaderMode = sdk.EmbeddedHeaders })
			reading := func(mode sdk.HeaderMode) memberOption { return func(m *member) { m.spec.HeaderMode = mode } }
			decoder, raw := g.join(reading(sdk.EmbeddedHeaders)), g.destination.group("b").join(reading(sdk.NoHeaders))
			message := withHeaders(map[string]any{"correlationId": "order-7"})
			out.put(message)
			p.same(message, decoder.getsAny(1)[0])
			if wire := raw.getsAny(1)[0].Payload; !bytes.HasSuffix(wire, message.Payload) || !bytes.Contains(wire, []byte("order-7")) {
				p.failf("a consumer with NoHeaders got the payload %q, which is not the headers and then the payload", wire)
			}
		},
	},
}
