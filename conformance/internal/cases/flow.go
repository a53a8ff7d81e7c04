package cases

import (
	"context"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var flowCases = []probe.Case{
	{
		ID: "flow/receive-waits", Rule: "7.1",
		Cause: "Receive returns after one empty poll, does not heed its context, or hides the context's error.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			_, g := p.Pipe()
			if got := g.Join(probe.Manual).Poll(probe.HandlerTime); len(got) > 0 {
				p.Failf("Receive returned %s, although nothing was sent", sample.Describe(got[0].Payload))
			}
		},
	},
	{
		ID: "flow/cancel-loses-nothing", Rule: "7.1",
		Cause: "A fetch goes on after its Receive was cancelled, and nobody keeps what it brings.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Manual, probe.Acking)
			var batches []*probe.PostedBatch
			for i := range 60 {
				batches = append(batches, out.Post(out.Numbered(2)...))
				m.Poll(time.Duration(i%6) * 300 * time.Microsecond)
			}
			ids := p.Confirmed(batches...)
			p.Eventually(func() string {
				m.Poll(20 * time.Millisecond)
				return probe.Read(p, func() string { return m.Unacked(ids) })
			})
			m.HasOnly(ids...)
			m.InOrder()
		},
	},
	{
		ID: "flow/limit-by-count", Rule: "7.2",
		Cause: "Receive returns all that the binder has fetched.",
		Fits:  verdict.OverLimit,
		Run:   func(p *probe.Probe) { keepsTo(p, sdk.Limit{Messages: 3, Bytes: 1 << 20}) },
	},
	{
		ID: "flow/limit-by-bytes", Rule: "7.2",
		Cause: "Only the count of the limit is read.",
		Fits:  verdict.OverLimit,
		Run:   func(p *probe.Probe) { keepsTo(p, sdk.Limit{Messages: 100, Bytes: 2500}) },
	},
	{
		ID: "flow/message-over-window", Rule: "7.2",
		Cause: "The size is checked before a message is taken, so one that is larger than the limit never fits.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking, func(m *probe.Member) { m.Spec.Window.Bytes = 1024 })
			m.Gets(out.Put(out.Padded(3, 64<<10)...)...)
		},
	},
	{
		ID: "flow/window-fills", Rule: "7.3",
		Cause: "The prefetch is fixed, so handlers cannot work side by side.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			g.Join(probe.Window(300)).Gets(out.Send(300)...)
		},
	},
	{
		ID: "flow/window-of-one", Rule: "7.3",
		Cause: "Acks or credits are held back until several have gathered.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			g.Join(probe.Acking, probe.Window(1)).Acks(out.Send(20)...)
		},
	},
	{
		ID: "flow/past-a-held-message", Rule: "7.3",
		Cause: "The window is measured from the oldest unsettled message, so one slow handler stops all.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Window(10))
			m.Gets(out.Send(1)...)
			p.Update(func() { probe.Acking(m) })
			m.Acks(out.Send(100)...)
		},
	},
	{
		ID: "flow/no-hoarding", Rule: "7.4",
		Cause: "The binder fetches without bound, as with an AMQP prefetch of 0.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			stalled, busy := g.Join(probe.Window(4)), g.Join(probe.Window(4))
			g.Steady(out, stalled, busy)
			out.Send(400)
			stalled.GetsAny(4)
			busy.AckAll()
			if p.Caps.Rebalances {
				busy.GetsAny(400 / out.Partitions)
			} else {
				busy.GetsAny(360)
			}
		},
	},
	{
		ID: "flow/resize", Rule: "7.6", Needs: rig.Implementing("Resizer"),
		Cause: "The consumer subscribes again for a new size, which gives back what it has fetched; or it only ever shrinks.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking, probe.Window(32), func(m *probe.Member) { m.Spec.FirstWindow = 4 })
			resize := func(messages int) {
				p.Optional("Resize", func(ctx context.Context) error { return m.Bound.(sdk.Resizer).Resize(ctx, messages) })
				p.Update(func() { m.Spec.Window.Messages = messages })
			}
			var ids []string
			for _, messages := range []int{4, 40, 2, 16, 300} {
				ids = append(ids, out.Send(100)...)
				resize(messages)
				m.GetsAny(len(ids) - 50)
			}
			m.Acks(ids...)
			resize(8) // with nothing held, when a binder might start afresh
			resize(300)
			p.Update(func() { probe.Holds(m) })
			held := out.Send(300)
			got := m.Gets(held...)
			resize(20)
			m.Settle(sdk.Ack, got...)
			m.AckAll()
			m.GetsOnly(out, append(ids, held...)...)
			m.InOrder()
		},
	},
	{
		ID: "flow/settle-while-receiving", Rule: "7.5",
		Cause: "Receive holds a lock, or the only connection, while it waits.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			h := p.Holding(2)
			// Nothing shows that the member's next Receive has begun to wait.
			p.Pause(100 * time.Millisecond)
			h.Settle(sdk.Ack, h.Got...)
		},
	},
	{
		ID: "flow/drain", Rule: "7.5",
		Cause: "Cancelling Receive ends the subscription, and its tokens with it.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			h := p.Holding(5)
			h.StopReceiving()
			p.Must("a cancelled Receive", p.Call(func(ctx context.Context) error {
				return h.Receiving.Pass(ctx, func() error { return nil })
			}))
			later := h.Out.Send(5)
			h.Settle(sdk.Ack, h.Got...)
			h.Successor().GetsOnly(h.Out, later...)
		},
	},
}

// keepsTo receives a backlog with one limit, which no call may pass.
func keepsTo(p *probe.Probe, limit sdk.Limit) {
	out, g := p.Pipe()
	messages := out.Padded(40, 1000)
	for i := range messages[20:] {
		// These count too.
		sample.Pad(&messages[i], 10)
		messages[i].Key, messages[i].Headers = sample.Noise(sample.AtMost(200, p.Rig.Spec.Limits.KeyBytes)), sample.HeadersOf(map[string]any{"bulk": sample.Noise(600)})
	}
	ids := out.Put(messages...)
	m := g.Join(probe.Manual)
	for probe.Read(p, func() bool { return len(m.Subjects()) < len(ids) }) {
		m.Take(limit)
	}
	m.HasOnly(ids...)
}
