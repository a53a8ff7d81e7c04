package cases

import (
	"errors"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var sendCases = []probe.Case{
	{
		ID: "send/one-message", Rule: "2.1",
		Cause: "The producer waits for more messages to fill a batch, or never resolves the batch.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join()
			m.Gets(out.Send(1)...)
			m.Gets(out.Send(1)...)
		},
	},
	{
		ID: "send/large-batch", Rule: "2.1",
		Cause: "A batch is cut to the broker's limit, or a confirm that covers several messages resolves only one.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			m.GetsOnly(out, out.Send(1200)...)
		},
	},
	{
		ID: "send/identical-messages", Rule: "2.1",
		Cause: "The broker drops repeats by an id that the binder derives from the content.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			twin := sdk.Message{Payload: []byte("twin"), Key: []byte("twin")}
			out.Put(twin, twin)
			out.Put(twin)
			out.Again().Put(twin)
			g.Join().Gets("", "", "", "")
			if !p.Caps.Duplicates {
				g.GetsOnly(out, "", "", "", "")
			}
		},
	},
	{
		ID: "send/confirmed-is-stored", Rule: "2.2",
		Cause: "Messages are resolved when they enter the client's buffer, before the broker has answered.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			var ids []string
			for range 3 {
				hasty := out.Again()
				ids = append(ids, hasty.Send(100)...)
				hasty.Abandon()
			}
			g.Join(probe.Acking).Gets(ids...)
		},
	},
	{
		ID: "send/pipelined-order", Rule: "2.3",
		Cause: "Each batch is sent from a goroutine of its own, or over one of several channels.",
		Fits:  verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			m.Gets(p.Confirmed(out.Pipeline(100, 5)...)...)
			m.InOrder()
		},
	},
	{
		ID: "send/concurrent-producers", Rule: "2.3",
		Cause: "Producers share a sequence number, buffer or list of confirms.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			first, g := p.Pipe()
			outs := []*probe.Producer{first, first.Again(), first.Again()}
			ids := make([][]string, len(outs))
			p.Together(len(outs), func(i int) { ids[i] = p.Confirmed(outs[i].Pipeline(20, 5)...) })
			m := g.Join(probe.Acking)
			m.GetsOnly(first, slices.Concat(ids...)...)
			m.InOrder()
		},
	},
	{
		ID: "send/close-drains", Rule: "2.4",
		Cause: "Close ends the connection without waiting for confirms.",
		Fits:  verdict.Missing | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			batches := out.Pipeline(20, 20)
			out.Close()
			g.Join(probe.Acking).Gets(p.Confirmed(batches...)...)
		},
	},
	{
		ID: "send/close-cancelled", Rule: "2.4",
		Cause: "Close forgets the batches in flight, or confirms them, when its context ends.",
		Fits:  verdict.Missing | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			batches := out.Pipeline(20, 20)
			out.Abandon()
			confirmed, _ := p.Sift(batches...)
			g.Join(probe.Acking).Gets(confirmed...)
		},
	},
	{
		ID: "send/unroutable", Rule: "2.5", Needs: []rig.Need{rig.Unwaived("DropsUnroutable")},
		Cause: "The broker confirms what it discards, as AMQP does without the mandatory flag; or Retains is not declared.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			var want error
			if !p.Caps.Retains {
				want = sdk.ErrUnroutable
			}
			for _, outcome := range p.Outcomes(out.Post(out.Numbered(3)...)) {
				if !errors.Is(outcome, want) {
					p.Failf("with no subscription and Retains=%t, a message was %s", p.Caps.Retains, sample.Fate(outcome))
				}
			}
		},
	},
	{
		ID: "send/unroutable-allowed", Rule: "2.5",
		Cause: "AllowUnroutable is not read.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			p.Destination().Producer(func(o *probe.Producer) { o.Spec.AllowUnroutable = true }).Send(3)
		},
	},
	{
		ID: "send/unroutable-in-part", Rule: "2.5", Needs: []rig.Need{rig.Unwaived("DropsUnroutable")},
		Cause: "A returned message is matched to the wrong confirm, or fails its whole batch.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out, g := d.Producer(probe.Partitioned(2)), d.Group("a")
			g.Join(probe.Instance(0, out.Partitions), probe.Acking)
			f := out.Post(out.Numbered(200)...)
			for i, outcome := range p.Outcomes(f) {
				if message := f.Messages[i]; outcome != nil && (message.Partition == 0 || !errors.Is(outcome, sdk.ErrUnroutable)) {
					p.Failf("with a member for partition 0 only, %s for partition %d was %s", message.Payload, message.Partition, sample.Fate(outcome))
				}
			}
			for i := 1; i < out.Partitions; i++ {
				g.Join(probe.Instance(i, out.Partitions), probe.Acking)
			}
			confirmed, _ := p.Sift(f)
			g.Gets(confirmed...)
		},
	},
	{
		ID: "send/after-unroutable", Rule: "2.6",
		Cause: "A refusal is taken for a broken producer, or the lack of subscriptions is remembered.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			p.Outcomes(out.Post(out.Numbered(3)...))
			m := d.Group("a").Join()
			m.Gets(out.Send(3)...)
		},
	},
	{
		ID: "send/oversize", Rule: "2.6",
		Cause: "The size is left for the broker to check, which closes the connection; or the gRPC server keeps its 4 MiB limit.",
		Fits:  verdict.Changed | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := out.Numbered(3)
			sample.Pad(&messages[1], 5<<20)
			f := out.Post(messages...)
			for i, outcome := range p.Outcomes(f) {
				if outcome != nil && (i != 1 || !errors.Is(outcome, sdk.ErrTooLarge)) {
					p.Failf("in a batch with a 5 MiB message, %s was %s", sample.Describe(messages[i].Payload), sample.Fate(outcome))
				}
			}
			confirmed, _ := p.Sift(f)
			got := g.Join().GetsOnly(out, confirmed...)
			if f.Outcomes[1] == nil {
				p.Same(messages[1], got[1])
			}
		},
	},
}
