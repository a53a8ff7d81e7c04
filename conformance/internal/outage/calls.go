package outage

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// callCases put the calls and consumers that are used less through an outage.
var callCases = []probe.Case{
	{
		ID: "stall/other-contexts-end", Rule: "10.6", Needs: proxied,
		Cause: "A call waits for the broker without heeding its context.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			calls, check := otherCalls(p)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			methods := slices.Sorted(maps.Keys(calls))
			p.Together(len(methods), func(i int) {
				if call := calls[methods[i]]; briefly(p, methods[i], call.call) && call.needsBroker {
					p.Stop(&verdict.Verdict{Rule: "10.5", Seen: methods[i] + " succeeded while nothing reached the broker"})
				}
			})
			cutAndHeal(network)
			check()
		},
	},
	{
		ID: "down/for-long", Rule: "10.5", Needs: proxied, Slow: true,
		Cause: "The binder gives up for good after so many attempts or so long, or takes a broker that is away for a group that is missing.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			h := p.Holding(2)
			h.Park(h.Got[0])
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Refuse: true})
			network.Cut()
			wait := p.LongTime() * 2 / 3
			if rig.Proxied.Disrupts(p.Rig) {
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
						p.Stop(&verdict.Verdict{Rule: "9.8", Seen: "Watch was called on a broken consumer, and did not return"})
					}
				}
				p.LeaveAll(members)
				out = out.Latest()
			}
			confirm(p)
		},
	},
	{
		ID: "cut/listing", Rule: "8.2", Needs: cuttable,
		Cause: "A listing takes a failed fetch for its end, or what it had fetched does not go back.",
		Fits:  verdict.Missing,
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
		ID: "cut/transaction", Rule: "13.3", Needs: []rig.Need{rig.Transactions, rig.Proxied},
		Cause: "A transaction whose fate is unknown is reported as committed or as aborted.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			for _, fault := range []faultproxy.Fault{{Hold: true}, {DropAnswers: true}} {
				transactThrough(p, network, fault)
			}
		},
	},
}

// transactThrough makes a transaction during a fault, and again if its input comes back. Its results must come once.
func transactThrough(p *probe.Probe, network rig.Network, fault faultproxy.Fault) {
	m := p.Feeder(2)
	if m == nil {
		p.Skip("the binder refuses transactions here")
	}
	out, g := p.Pipe()
	first, results := out.Numbered(1), out.Numbered(3)
	m.Feed(out.Results(first...))
	held := m.NextInput()
	p.ExpectOutage()
	network.Impair(fault)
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
	heir := m.Group.Afresh().Join(probe.Replacing(m))
	_, aborted := errors.AsType[*sdk.AbortError](err)
	if aborted || err != nil && fault.Hold { // Nothing took effect, so the input is still there.
		heir.Gets(held[0].ID)
	}
	heir.Gets(m.Group.Destination.Producer().Sentinels()...)
	if again := probe.Read(p, heir.Subjects); len(again) > 0 {
		if err == nil {
			p.Failf("Transact succeeded during an outage, and its input came again")
		}
		heir.Commit(again, out.Results(results...))
	}
	g.Join(probe.Transactional).GetsOnly(out.Again(), sample.IDsOf(append(first, results...))...)
}

// briefly makes a call whose context soon ends. Whatever it returns, it must return.
func briefly(p *probe.Probe, method string, call func(context.Context) error) (succeeded bool) {
	p.Must(method+", whose context had ended", p.Call(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, stallTime/5)
		defer cancel()
		err := call(ctx)
		p.Inspect(err)
		succeeded = err == nil
		return nil
	}))
	return succeeded
}

// otherCall is one of the calls that are used less.
type otherCall struct {
	call func(context.Context) error
	// needsBroker says that it cannot succeed on what the binder knows by itself.
	needsBroker bool
}

// otherCalls prepares calls that may all run at the same time. It also returns
// a check, for after the outage, that their settlements have lost nothing.
func otherCalls(p *probe.Probe) (calls map[string]otherCall, check func()) {
	holders := make([]probe.Holder, 5)
	p.Together(len(holders), func(i int) { holders[i] = p.Holding(1) })
	h, released, parked, returned, acked := holders[0], holders[1], holders[2], holders[3], holders[4]
	settling := func(m *probe.Member, action sdk.Action) otherCall {
		held := m.GetsAny(1)
		return otherCall{needsBroker: action != sdk.Ack && action != sdk.Release, call: func(ctx context.Context) error {
			failures, err := m.SettleNow(ctx, action, held...)
			for _, failure := range failures {
				err = errors.Join(err, failure.Err)
			}
			return err
		}}
	}
	returns := returned.WithReturns()
	returned.Park(returned.Got...)
	p.LeaveAll([]*probe.Member{returned.Member, returns})
	listing := returned.Group.Parked()
	h.Leave()
	calls = binderCalls(p, h)
	calls["Settle with Ack"], calls["Settle with Release"] = settling(acked.Member, sdk.Ack), settling(released.Member, sdk.Release)
	calls["Settle with Park"], calls["Settle with Return"] = settling(parked.Member, sdk.Park), settling(listing, sdk.Return)
	calls["Backlog"] = otherCall{call: func(ctx context.Context) error { _, err := acked.Bound.(sdk.Backlogger).Backlog(ctx); return err }}
	if m := p.Feeder(1); m != nil {
		input := m.NextInput()
		calls["Transact"] = otherCall{func(ctx context.Context) error { return m.Transact(ctx, input, h.Out.Results(h.Out.Numbered(1)...)) }, true}
	}
	if p.Caps.Rosters {
		_, roster := p.Destination().Group("a").JoinRoster(2)
		calls["Rank"] = otherCall{call: func(ctx context.Context) error { _, _, err := roster.Rank(ctx); return err }}
		calls["Partitions"] = otherCall{func(ctx context.Context) error { _, err := roster.Partitions(ctx); return err }, true}
	}
	return calls, func() {
		p.LeaveAll([]*probe.Member{released.Member, parked.Member, listing})
		p.Together(3, func(i int) {
			each := holders[1+i]
			next := each.Group.Afresh().Join(probe.Replacing(each.Member))
			next.WithReturns()
			each.Group.ParkedOrDelivered(next, each.IDs...)
		})
	}
}

// binderCalls are those of the binder itself, about a group whose member has left.
func binderCalls(p *probe.Probe, h probe.Holder) map[string]otherCall {
	binding := func(name string, change func(*sdk.ConsumerSpec)) otherCall {
		spec := h.Spec
		spec.MemberID += "-" + name
		change(&spec)
		return otherCall{needsBroker: true, call: func(ctx context.Context) error {
			bound, err := p.Home.Binder.BindConsumer(ctx, spec)
			if err == nil {
				_ = bound.Close(ctx) // The call was to bind.
			}
			return err
		}}
	}
	calls := map[string]otherCall{
		"BindConsumer":                     binding("next", func(*sdk.ConsumerSpec) {}),
		"BindConsumer without a group":     binding("anonymous", func(s *sdk.ConsumerSpec) { s.Group = "" }),
		"BindConsumer for parked messages": binding("listing", func(s *sdk.ConsumerSpec) { s.Parked = true }),

		"Ping":   {p.Home.Binder.(sdk.Pinger).Ping, true},
		"Delete": {p.Destination().Remove, true},
		"Lag":    {func(ctx context.Context) error { _, err := h.Group.Lag(ctx); return err }, true},
	}
	if seeker, ok := p.Home.Unwrapped.(sdk.Seeker); ok && p.Caps.Seeks {
		to := []sdk.Position{{Destination: h.Spec.Destination, Partition: h.Got[0].Partition, Offset: h.Got[0].Offset}}
		calls["Locate"] = otherCall{func(ctx context.Context) error { _, err := seeker.Locate(ctx, h.Spec, time.Now()); return err }, true}
		calls["Seek"] = otherCall{func(ctx context.Context) error { return seeker.Seek(ctx, h.Spec, to) }, true}
	}
	return calls
}
