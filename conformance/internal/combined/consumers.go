// Package combined has the cases that try a rule where it meets another feature, or for the second time.
package combined

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Cases lists them.
func Cases() []probe.Case {
	return slices.Concat(consumerCases, partitionCases, messageCases, repeatCases, listingCases, bystanderCases)
}

var consumerCases = []probe.Case{
	{
		ID: "combined/room", Rule: "7.3",
		Cause: "Only an ack makes room, or a release or a stale token miscounts the messages or bytes that are held.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			const window, size = 4, 2000
			out, g := p.Pipe()
			ids := out.Put(out.Padded(p.Size(24, 60, 300), size)...)
			m := g.Join(func(m *probe.Member) { m.Spec.Window = sdk.Limit{Messages: window, Bytes: window * size} })
			// Each round fills the window, and empties it in another way.
			for round, left := 0, len(ids); left >= window; round++ {
				got := m.GetsAny((round + 1) * window)[round*window:]
				action := []sdk.Action{sdk.Release, sdk.Park, sdk.Ack}[round%3]
				m.Settle(action, got...)
				m.Rejects(got[0].Token, sdk.Ack)
				if action != sdk.Release {
					left -= window
				}
			}
		},
	},
	{
		ID: "combined/windows", Rule: "7.3",
		Cause: "The window is set on the connection, so that consumers share one, or take that of the first or the last.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d, windows := p.Destination(), []int{1, 300, 700, 2}
			out, members := d.Producer(), make([]*probe.Member, len(windows))
			for i, window := range windows {
				members[i] = d.Group(fmt.Sprint("g", i)).Join(probe.Window(window))
			}
			out.Send(800)
			for i, m := range members {
				m.GetsAny(windows[i])
			}
		},
	},
	{
		ID: "combined/many-consumers", Rule: "1.4",
		Cause: "A consumer's Close keeps a channel, connection or number, until none is left.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			p.Together(6, func(int) {
				for range p.Size(4, 45, 350) {
					g.Destination.Anonymous().Join(probe.Manual).Leave()
				}
			})
			g.Join().Gets(out.Send(1)...)
		},
	},
	{
		ID: "combined/call-contexts", Rule: "6.6", Slow: true, Needs: []rig.Need{rig.NoDuplicates},
		Cause: "Leases are renewed, or settlements are written, under the context of a Receive or Settle that has returned.",
		Fits:  verdict.Surplus | verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Manual)
			m.Bound = briefCalls{m.Bound}
			messages := out.Numbered(4)
			for i := range messages {
				messages[i].Key = []byte("one partition")
			}
			ids := out.Put(messages...)
			var got []*probe.Delivery
			for len(got) < len(ids) {
				got = append(got, m.Take(probe.DefaultWindow)...)
			}
			m.Settle(sdk.Ack, got[:2]...)
			p.Pause(p.LongTime())
			m.Poll(time.Second / 2)
			m.HasOnly(ids...)
			m.Settle(sdk.Ack, got[2])
			m.Successor().GetsOnly(out, got[3].ID)
		},
	},
	{
		ID: "combined/bind-deadline", Rule: "1.3", Slow: true,
		Cause: "The deadline of a Bind call or of Ping stays on the connection, or an idle connection for them is not opened again.",
		Fits:  verdict.Missing | verdict.Unconfirmed | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			// The first calls of a binder make its connections.
			p.Home = p.Start()
			whole := p.Home.Binder
			ping := func(ctx context.Context) error {
				if err := whole.(sdk.Pinger).Ping(ctx); !errors.Is(err, errors.ErrUnsupported) {
					return err
				}
				return nil
			}
			bounded := &boundedBinds{Binder: whole, ctx: p.Ctx, limit: max(p.LongTime()*2/3, p.Rig.Patience/3)}
			p.Must("Ping", p.Call(func(context.Context) error { return bounded.call(ping) }))
			p.Home.Binder = bounded
			defer func() { p.Home.Binder = whole }()
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			p.Home.Binder = whole
			p.Pause(max(bounded.limit, p.LongTime()))
			p.Must("Ping", p.Call(ping))
			m.Acks(out.Send(3)...)
		},
	},
	{
		ID: "combined/backlog", Rule: "1.8", Needs: rig.Implementing("Backlogger"),
		Cause: "The count takes in parked or acked messages, is read only once, or is that of the whole log for an anonymous consumer.",
		Run: func(p *probe.Probe) {
			h := p.Holding(60)
			h.Settle(sdk.Ack, h.Got[:30]...)
			h.Park(h.Got[30:]...)
			h.BacklogReaches(0, 0)
			anonymous := h.Group.Destination.Anonymous().Join(probe.Window(2))
			anonymous.BacklogReaches(0, 0)
			ids := h.Out.Send(100)
			anonymous.BacklogReaches(80, 100)
			anonymous.AckAll()
			anonymous.Acks(ids...)
			anonymous.BacklogReaches(0, 0)
		},
	},
	{
		ID: "combined/listing-releases", Rule: "8.2", Needs: []rig.Need{rig.NoDuplicates},
		Cause: "A listing delivers again what it has released.",
		Fits:  verdict.Surplus | verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(12)
			h.Park(h.Got...)
			h.Leave()
			listing := h.Group.Parked(probe.Window(4), probe.Releasing)
			listing.HasOnly(h.IDs...)
			listing.Leave()
			h.Group.Parked().HasOnly(h.IDs...)
		},
	},
	{
		ID: "combined/replayed-returns", Rule: "8.5",
		Cause: "A replayed message is acked on receipt, or loses its rounds or gains one when it is delivered again.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			returns := h.WithReturns()
			h.Park(h.Got...)
			h.Group.Replay(sdk.Return, h.IDs...)
			returns.Settle(sdk.Release, h.Group.GetsAny(2)[1])
			h.Group.GetsAny(3)
			p.LeaveAll([]*probe.Member{h.Member, returns})
			h.Group.Join().WithReturns()
			for _, d := range h.Group.GetsAny(4)[1:] {
				if returns.Spec.Returned && d.Rounds != 1 {
					p.Failf("a message that was replayed once came again with %d rounds", d.Rounds)
				}
			}
		},
	},
}

// briefCalls ends the context of each Receive and Settle as soon as it returns.
type briefCalls struct{ sdk.Consumer }

func (b briefCalls) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return b.Consumer.Receive(ctx, limit)
}

func (b briefCalls) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return b.Consumer.Settle(ctx, settlements)
}

// boundedBinds gives each Bind call a deadline, which passes after the call has returned.
type boundedBinds struct {
	sdk.Binder
	ctx   context.Context
	limit time.Duration
}

// call tries again with a longer limit if the deadline passed first, which is no fault of the binder.
func (b *boundedBinds) call(call func(context.Context) error) error {
	for {
		deadline := time.Now().Add(b.limit)
		bounded, cancel := context.WithDeadline(b.ctx, deadline)
		context.AfterFunc(b.ctx, cancel)
		if err := call(bounded); err == nil || time.Now().Before(deadline) || b.ctx.Err() != nil {
			return err
		}
		b.limit *= 2
	}
}

func (b *boundedBinds) BindProducer(_ context.Context, spec sdk.ProducerSpec) (producer sdk.Producer, err error) {
	err = b.call(func(ctx context.Context) error {
		producer, err = b.Binder.BindProducer(ctx, spec)
		return err
	})
	return producer, err
}

func (b *boundedBinds) BindConsumer(_ context.Context, spec sdk.ConsumerSpec) (consumer sdk.Consumer, err error) {
	err = b.call(func(ctx context.Context) error {
		consumer, err = b.Binder.BindConsumer(ctx, spec)
		return err
	})
	return consumer, err
}
