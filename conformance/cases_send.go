package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

var sendCases = []testCase{
	{
		id: "send/one-message", rule: "2.1",
		cause: "The producer waits for more messages to fill a batch, or never resolves the batch.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join()
			m.gets(out.send(1)...)
			m.gets(out.send(1)...)
		},
	},
	{
		id: "send/large-batch", rule: "2.1",
		cause: "A batch is cut to the broker's limit, or a confirm that covers several messages resolves only one.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(acking)
			m.getsOnly(out, out.send(1200)...)
		},
	},
	{
		id: "send/identical-messages", rule: "2.1",
		cause: "The broker drops repeats by an id that the binder derives from the content.",
		run: func(p *probe) {
			out, g := p.pipe()
			twin := sdk.Message{Payload: []byte("twin"), Key: []byte("twin")}
			out.put(twin, twin)
			out.put(twin)
			g.join().getsOnly(out, "", "", "")
		},
	},
	{
		id: "send/confirmed-is-stored", rule: "2.2",
		cause: "Messages are resolved when they enter the client's buffer, before the broker has answered.",
		run: func(p *probe) {
			out, g := p.pipe()
			var ids []string
			for range 3 {
				hasty := out.again()
				ids = append(ids, hasty.send(100)...)
				hasty.abandon()
			}
			g.join(acking).gets(ids...)
		},
	},
	{
		id: "send/pipelined-order", rule: "2.3",
		cause: "Each batch is sent from a goroutine of its own, or over one of several channels.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(acking)
			m.gets(p.confirmed(out.pipeline(100, 5)...)...)
			m.inOrder()
		},
	},
	{
		id: "send/concurrent-producers", rule: "2.3",
		cause: "Producers share a sequence number, buffer or list of confirms.",
		run: func(p *probe) {
			first, g := p.pipe()
			outs := []*producer{first, first.again(), first.again()}
			ids := make([][]string, len(outs))
			p.together(len(outs), func(i int) { ids[i] = p.confirmed(outs[i].pipeline(20, 5)...) })
			m := g.join(acking)
			m.getsOnly(first, slices.Concat(ids...)...)
			m.inOrder()
		},
	},
	{
		id: "send/close-drains", rule: "2.4",
		cause: "Close ends the connection without waiting for confirms.",
		run: func(p *probe) {
			out, g := p.pipe()
			batches := out.pipeline(20, 20)
			out.close()
			g.join(acking).gets(p.confirmed(batches...)...)
		},
	},
	{
		id: "send/close-cancelled", rule: "2.4",
		cause: "Close forgets the batches in flight, or confirms them, when its context ends.",
		run: func(p *probe) {
			out, g := p.pipe()
			batches := out.pipeline(20, 20)
			out.abandon()
			confirmed, _ := p.sift(batches...)
			g.join(acking).gets(confirmed...)
		},
	},
	{
		id: "send/unroutable", rule: "2.5",
		cause: "The broker confirms what it discards, as AMQP does without the mandatory flag; or Retains is not declared.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer()
			var want error
			if !p.caps.Retains {
				want = sdk.ErrUnroutable
			}
			for _, outcome := range p.outcomes(out.post(out.numbered(3)...)) {
				if !errors.Is(outcome, want) {
					p.failf("with no subscription and Retains=%t, a message was %s", p.caps.Retains, fate(outcome))
				}
			}
		},
	},
	{
		id: "send/unroutable-allowed", rule: "2.5",
		cause: "AllowUnroutable is not read.",
		run: func(p *probe) {
			p.destination().producer(func(o *producer) { o.spec.AllowUnroutable = true }).send(3)
		},
	},
	{
		id: "send/unroutable-in-part", rule: "2.5",
		cause: "A returned message is matched to the wrong confirm, or fails its whole batch.",
		run: func(p *probe) {
			d := p.destination()
			out, g := d.producer(partitioned(2)), d.group("a")
			g.join(instance(0, out.partitions), acking)
			f := out.post(out.numbered(200)...)
			for i, outcome := range p.outcomes(f) {
				if message := f.messages[i]; outcome != nil && (message.Partition == 0 || !errors.Is(outcome, sdk.ErrUnroutable)) {
					p.failf("with a member for partition 0 only, %s for partition %d was %s", message.Payload, message.Partition, fate(outcome))
				}
			}
			for i := 1; i < out.partitions; i++ {
				g.join(instance(i, out.partitions), acking)
			}
			confirmed, _ := p.sift(f)
			g.gets(confirmed...)
		},
	},
	{
		id: "send/after-unroutable", rule: "2.6",
		cause: "A refusal is taken for a broken producer, or the lack of subscriptions is remembered.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer()
			p.outcomes(out.post(out.numbered(3)...))
			m := d.group("a").join()
			m.gets(out.send(3)...)
		},
	},
	{
		id: "send/oversize", rule: "2.6",
		cause: "The size is left for the broker to check, which closes the connection; or the gRPC server keeps its 4 MiB limit.",
		run: func(p *probe) {
			out, g := p.pipe()
			messages := slices.Concat(out.numbered(1), out.padded(1, 5<<20), out.numbered(1))
			f := out.post(messages...)
			for i, outcome := range p.outcomes(f) {
				if outcome != nil && (i != 1 || !errors.Is(outcome, sdk.ErrTooLarge)) {
					p.failf("in a batch with a 5 MiB message, %s was %s", describe(messages[i].Payload), fate(outcome))
				}
			}
			confirmed, _ := p.sift(f)
			got := g.join().getsOnly(out, confirmed...)
			if f.outcomes[1] == nil {
				p.same(messages[1], got[1])
			}
		},
	},
}

func fate(outcome error) string {
	switch {
	case outcome == nil:
		return "confirmed"
	case errors.Is(outcome, sdk.ErrRefused):
		return fmt.Sprintf("refused (%v)", outcome)
	default:
		return fmt.Sprintf("given an unknown outcome (%v)", outcome)
	}
}
