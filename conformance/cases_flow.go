package conformance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var flowCases = []testCase{
	{
		id: "flow/receive-waits", rule: "7.1",
		cause: "Receive returns after one empty poll, does not heed its context, or hides the context's error.",
		run: func(p *probe) {
			_, g := p.pipe()
			if got := g.join(manual).poll(handlerTime); len(got) > 0 {
				p.failf("Receive returned %s, although nothing was sent", describe(got[0].Payload))
			}
		},
	},
	{
		id: "flow/cancel-loses-nothing", rule: "7.1",
		cause: "A fetch goes on after its Receive was cancelled, and nobody keeps what it brings.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(manual, acking)
			var batches []*postedBatch
			for i := range 60 {
				batches = append(batches, out.post(out.numbered(2)...))
				m.poll(time.Duration(i%6) * 300 * time.Microsecond)
			}
			ids := p.confirmed(batches...)
			p.eventually(func() string {
				m.poll(20 * time.Millisecond)
				return read(p, func() string { return m.unacked(ids) })
			})
			m.hasOnly(ids...)
			m.inOrder()
		},
	},
	{
		id: "flow/limit-by-count", rule: "7.2",
		cause: "Receive returns all that the binder has fetched.",
		run:   func(p *probe) { p.keepsTo(sdk.Limit{Messages: 3, Bytes: 1 << 20}) },
	},
	{
		id: "flow/limit-by-bytes", rule: "7.2",
		cause: "Only the count of the limit is read.",
		run:   func(p *probe) { p.keepsTo(sdk.Limit{Messages: 100, Bytes: 2500}) },
	},
	{
		id: "flow/message-over-window", rule: "7.2",
		cause: "The size is checked before a message is taken, so one that is larger than the limit never fits.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(acking, func(m *member) { m.spec.Window.Bytes = 1024 })
			m.gets(out.put(out.padded(3, 64<<10)...)...)
		},
	},
	{
		id: "flow/window-fills", rule: "7.3",
		cause: "The prefetch is fixed, so handlers cannot work side by side.",
		run: func(p *probe) {
			out, g := p.pipe()
			g.join(window(300)).gets(out.send(300)...)
		},
	},
	{
		id: "flow/window-of-one", rule: "7.3",
		cause: "Acks or credits are held back until several have gathered.",
		run: func(p *probe) {
			out, g := p.pipe()
			g.join(acking, window(1)).acks(out.send(20)...)
		},
	},
	{
		id: "flow/past-a-held-message", rule: "7.3",
		cause: "The window is measured from the oldest unsettled message, so one slow handler stops all.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(window(10))
			m.gets(out.send(1)...)
			p.update(func() { acking(m) })
			m.acks(out.send(100)...)
		},
	},
	{
		id: "flow/no-hoarding", rule: "7.4",
		cause: "The binder fetches without bound, as with an AMQP prefetch of 0.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			stalled, busy := g.join(window(4)), g.join(window(4))
			g.steady(out, stalled, busy)
			out.send(400)
			stalled.getsAny(4)
			busy.ackAll()
			if p.caps.Rebalances {
				busy.getsAny(400 / out.partitions)
			} else {
				busy.getsAny(360)
			}
		},
	},
	{
		id: "flow/settle-while-receiving", rule: "7.5",
		cause: "Receive holds a lock, or the only connection, while it waits.",
		run: func(p *probe) {
			h := p.holding(2)
			// Nothing shows that the member's next Receive has begun to wait.
			p.pause(100 * time.Millisecond)
			h.settle(sdk.Ack, h.got...)
		},
	},
	{
		id: "flow/drain", rule: "7.5",
		cause: "Cancelling Receive ends the subscription, and its tokens with it.",
		run: func(p *probe) {
			h := p.holding(5)
			h.stopReceiving()
			p.must("a cancelled Receive", p.call(func(ctx context.Context) error {
				return h.receiving.pass(ctx, func() error { return nil })
			}))
			later := h.out.send(5)
			h.settle(sdk.Ack, h.got...)
			h.successor().getsOnly(h.out, later...)
		},
	},
}

// take makes one Receive on a manual member.
func (m *member) take(limit sdk.Limit) (got []*delivery) {
	m.p.must("Receive, with messages waiting", m.p.call(func(ctx context.Context) (err error) {
		got, err = m.receive(ctx, limit)
		if err == nil && len(got) == 0 {
			return errors.New("it returned none")
		}
		return err
	}))
	return got
}

// poll makes one Receive on a manual member, with a context that soon ends.
func (m *member) poll(wait time.Duration) (got []*delivery) {
	m.p.must("Receive, with a context that ends", m.p.call(func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		got, err = m.receive(ctx, sdk.Limit{Messages: 100, Bytes: 1 << 20})
		if len(got) > 0 || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return nil
		}
		return fmt.Errorf("it returned no message, and the error %s while the context's was %s", fmt.Sprint(err), fmt.Sprint(ctx.Err()))
	}))
	return got
}

// keepsTo receives a backlog with one limit, which no call may pass.
func (p *probe) keepsTo(limit sdk.Limit) {
	out, g := p.pipe()
	ids := out.put(out.padded(40, 1000)...)
	m := g.join(manual)
	for taken := 0; taken < len(ids); {
		got := m.take(limit)
		before := 0
		for _, d := range got[:len(got)-1] {
			before += d.Size()
		}
		if len(got) > limit.Messages || before >= limit.Bytes {
			p.failf("with a limit of %d messages and %d bytes, Receive returned %d, with %d bytes before the last",
				limit.Messages, limit.Bytes, len(got), before)
		}
		taken += len(got)
	}
	m.hasOnly(ids...)
}
