package outage

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// callCases put the calls and consumers that are used less through an outage.
var callCases = []probe.Case{
	{
		ID: "stall/other-contexts-end", Rule: "10.6", Needs: proxied,
		Cause: "A call waits for the broker without heeding its context.",
		Fits:  probe.CallFailed,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			calls := otherCalls(p)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			methods := slices.Sorted(maps.Keys(calls))
			p.Together(len(methods), func(i int) { briefly(p, methods[i], calls[methods[i]]) })
			cutAndHeal(network)
		},
	},
	{
		ID: "down/for-long", Rule: "10.5", Needs: proxied, Slow: true,
		Cause: "The binder gives up for good after so many attempts or so long, or takes a broker that is away for a group that is missing.",
		Fits:  probe.Unbound,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			h := p.Holding(2)
			h.Park(h.Got[0])
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Refuse: true})
			network.Cut()
			wait := p.LongTime() * 2 / 3
			if probe.Proxied.Disrupts(p.Rig) {
				wait = 2 * stallTime
			}
			for until := time.Now().Add(wait); time.Now().Before(until); p.Pause(stallTime / 4) {
				_, err := h.Group.Destination.Anonymous().TryJoin(probe.Manual)
				lagErr := p.Call(func(ctx context.Context) error { _, err := h.Group.Lag(ctx); return err })
				if err == nil || lagErr == nil || errors.Is(errors.Join(err, lagErr), sdk.ErrInvalid) {
					p.Failf("while the broker could not be reached, BindConsumer returned %v, and Lag %v", err, lagErr)
				}
			}
			network.Impair(faultproxy.Fault{})
			h.Leave()
			ids := h.Out.Persist(h.Out.Post(h.Out.Numbered(2)...))
			h.Group.Join(probe.Replacing(h.Member)).PersistUntilAcked(append(ids, h.IDs[1]))
		},
	},
	{
		ID: "cut/idle-consumers", Rule: "10.4", Needs: cuttable,
		Cause: "Only Settle notices a lost connection, only the first loss is reported, or the client connects again without the anonymous subscription.",
		Run: func(p *probe.Probe) {
			intercept(p)
			out, g := p.Pipe()
			for range 2 {
				members := []*probe.Member{g.Join(probe.Acking), g.Destination.Anonymous().Join(probe.Acking)}
				cut(p)
				ids := out.Persist(out.Post(out.Numbered(5)...))
				for _, m := range members {
					p.AwaitThat(func() bool { return m.Broken || m.Unacked(ids) == "" }, m.Label+" reported no error, and did not get what was sent after the cut")
					if p.Caps.Watches && probe.Read(p, func() bool { return m.Broken }) && wake.Sleep(m.Watch(p.Ctx), p.Rig.Patience) {
						p.Stop(&probe.Verdict{Rule: "9.8", Seen: "Watch was called on a broken consumer, and did not return"})
					}
				}
				p.LeaveAll(members)
				out = cmp.Or(out.Successor, out)
			}
			confirm(p)
		},
	},
	{
		ID: "cut/listing", Rule: "8.2", Needs: cuttable,
		Cause: "A listing takes a failed fetch for its end, or what it had fetched does not go back.",
		Fits:  probe.Missing,
		Run: func(p *probe.Probe) {
			intercept(p)
			h := p.Holding(40)
			h.Park(h.Got...)
			h.Leave()
			listing := h.Group.Afresh().Join(probe.Manual, probe.Window(50), func(m *probe.Member) { m.Spec.Parked = true })
			few := sdk.Limit{Messages: 4, Bytes: 1 << 20}
			listing.Take(few)
			cut(p)
			var err error
			for err == nil {
				err = p.Call(func(ctx context.Context) error { _, err := listing.Receive(ctx, few); return err })
			}
			if errors.Is(err, io.EOF) {
				listing.Gets(h.IDs...)
			}
			listing.Leave()
			confirm(p)
		},
	},
	{
		ID: "cut/transaction", Rule: "13.3", Needs: []probe.Need{probe.Transactions, probe.Proxied},
		Cause: "A transaction whose fate is unknown is reported as committed or as aborted.",
		Fits:  probe.Missing | probe.Surplus,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			m, held := transacting(p)
			if m == nil {
				p.Skip("the binder refuses transactions here")
			}
			out, g := p.Pipe()
			results := out.Numbered(3)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			var err error
			p.Together(2, func(i int) {
				if i == 0 {
					err = m.TryCommit(held, out.Results(results...))
					return
				}
				p.Pause(stallTime / 2)
				cutAndHeal(network)
			})
			m.Leave()
			if err != nil { // Nothing got through, so the input is still there.
				heir := m.Group.Afresh().Join(probe.Replacing(m))
				heir.Commit(heir.Gets(held[0].ID), out.Results(results...))
			}
			g.Join(probe.Transactional).GetsOnly(out.Again(), probe.IDsOf(results)...)
		},
	},
}

// storeOtherwise stores messages in the ways other than a plain send, and returns the check that they have lasted.
func storeOtherwise(p *probe.Probe) (check func()) {
	h := p.Holding(4)
	returns := h.WithReturns()
	h.Park(h.Got[0])
	h.Settle(sdk.Release, h.Got[1])
	p.LeaveAll([]*probe.Member{h.Member, returns})
	h.Group.Replay(sdk.Return, h.IDs[0])
	d := p.Destination()
	joined, out := d.Group("b"), d.Producer()
	joined.Join().Leave()
	delayed := out.Numbered(1)
	farOff := probe.IDsOf(delayed)
	if p.Caps.Delay {
		delayed[0].Delay = time.Hour
		out.Put(delayed...)
	}
	messages := out.Numbered(2)
	if p.Caps.Expiry {
		messages[0].TTL = 24 * time.Hour
	}
	ids := out.Put(messages...)
	if m, held := transacting(p); m != nil {
		witness, results := d.Group("c"), out.Numbered(2)
		witness.Join().Leave()
		m.Commit(held, out.Results(results...))
		ids = append(ids, probe.IDsOf(results)...)
		// A broker may publish a transaction after it has confirmed it. Whether that survives a kill is not up to the binder.
		witness.Join().PersistUntilAcked(probe.IDsOf(results)).Leave()
	}
	return func() {
		joined.Join().PersistUntilAcked(ids)
		if probe.Read(p, func() bool { return len(joined.ByID[farOff[0]]) > 0 }) {
			p.Failf("a message with a delay of an hour came after the restart")
		}
		h.Group.Afresh().Join().PersistUntilAcked(h.IDs[1:]).WithReturns().PersistUntilAcked(h.IDs)
	}
}

// briefly makes a call whose context soon ends. Whatever it returns, it must return.
func briefly(p *probe.Probe, method string, call func(context.Context) error) {
	p.Must(method+", whose context had ended", p.Call(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, stallTime/5)
		defer cancel()
		p.Inspect(call(ctx))
		return nil
	}))
}

// transacting returns a transactional member with a delivery, or nil if there can be none.
func transacting(p *probe.Probe) (*probe.Member, []*probe.Delivery) {
	if !p.Caps.Transactions {
		return nil, nil
	}
	out, g := p.Pipe()
	m, err := g.TryJoin(probe.Transactional)
	if errors.Is(err, sdk.ErrInvalid) {
		return nil, nil
	}
	p.Must("BindConsumer", err)
	return m, m.Gets(out.Send(1)...)
}

// otherCalls prepares calls that may all run at the same time.
func otherCalls(p *probe.Probe) map[string]func(context.Context) error {
	settling := func(action sdk.Action) func(context.Context) error {
		h := p.Holding(1)
		return func(ctx context.Context) error {
			_, err := h.SettleTokens(ctx, []sdk.Settlement{{Token: h.Got[0].Token, Action: action, Reason: probe.ParkReason}})
			return err
		}
	}
	h := p.Holding(1)
	binding := func(change func(*sdk.ConsumerSpec)) func(context.Context) error {
		spec := h.Spec
		change(&spec)
		return func(ctx context.Context) error {
			bound, err := p.Home.Binder.BindConsumer(ctx, spec)
			if err == nil {
				p.OnCleanUp(bound.Close)
			}
			return err
		}
	}
	calls := map[string]func(context.Context) error{
		"Settle with Ack": settling(sdk.Ack), "Settle with Release": settling(sdk.Release), "Settle with Park": settling(sdk.Park),
		"BindConsumer":                     binding(func(s *sdk.ConsumerSpec) { s.MemberID += "-next" }),
		"BindConsumer for parked messages": binding(func(s *sdk.ConsumerSpec) { s.MemberID, s.Parked = s.MemberID+"-listing", true }),
		"Delete":                           p.Destination().Remove,
		"Backlog":                          func(ctx context.Context) error { _, err := h.Bound.(sdk.Backlogger).Backlog(ctx); return err },
		"Lag":                              func(ctx context.Context) error { _, err := h.Group.Lag(ctx); return err },
	}
	if m, held := transacting(p); m != nil {
		calls["Transact"] = func(ctx context.Context) error { return m.Transact(ctx, held, h.Out.Results(h.Out.Numbered(1)...)) }
	}
	if p.Caps.Rosters {
		_, roster := p.Destination().Group("a").JoinRoster(2)
		calls["Rank"] = func(ctx context.Context) error { _, _, err := roster.Rank(ctx); return err }
		calls["Partitions"] = func(ctx context.Context) error { _, err := roster.Partitions(ctx); return err }
	}
	return calls
}
