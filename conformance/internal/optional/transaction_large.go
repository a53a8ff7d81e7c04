package optional

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/journey"
	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var needsTransactions = []rig.Need{rig.Transactions}

var largeTransactionCases = []probe.Case{
	{
		ID: "transaction/outputs", Rule: "13.1", Needs: needsTransactions,
		Cause: "Outputs are kept by their destination, only so many are stored, or their required groups are not created.",
		Fits:  verdict.Missing | verdict.Disorder,
		Run: func(p *probe.Probe) {
			h := transacting(p, 1)
			outs, groups := make([]*probe.Producer, p.Size(3, 12, 40)), make([]*probe.Group, p.Size(3, 12, 40))
			p.Together(len(outs), func(i int) {
				d := p.Destination()
				outs[i], groups[i] = d.Producer(), d.Group(fmt.Sprint("g", i))
				// Only the transaction requires the group.
				probe.Requiring(groups[i])(outs[i])
			})
			var outputs []sdk.Output
			ids := make([][]string, len(outs))
			for i := range 2 * len(outs) {
				at := i % len(outs)
				messages := outs[at].Numbered(2)
				outputs, ids[at] = append(outputs, outs[at].Results(messages...)), append(ids[at], sample.IDsOf(messages)...)
			}
			h.Commit(h.Got, outputs...)
			p.Together(len(outs), func(i int) {
				m := groups[i].Join(probe.Transactional)
				m.GetsOnly(outs[i], ids[i]...)
				m.InOrder()
			})
		},
	},
	{
		ID: "transaction/content", Rule: "13.1", Needs: needsTransactions,
		Cause: "A transaction writes its messages in a way of its own, which loses a part, the partition, the delay or the time to live.",
		Fits:  verdict.Changed | verdict.Misplaced | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := transacting(p, 1)
			out, g := p.Pipe(probe.PartitionedIfAble(3))
			messages := out.Specimens()
			ids := sample.IDsOf(messages)
			unseen := out.Numbered(2)
			if unseen[0].Delay = time.Hour; p.Caps.Delay {
				messages = append(messages, unseen[0])
			}
			if unseen[1].TTL = time.Second / 2; p.Caps.Expiry {
				messages = append(messages, unseen[1])
			}
			h.Commit(h.Got, out.Results(messages...))
			p.Pause(2 * time.Second)
			g.Readers(out, probe.Transactional)
			g.GetsOnly(out, ids...)
		},
	},
	{
		ID: "transaction/every-producer", Rule: "13.1", Needs: needsTransactions,
		Cause: "The outputs of a transaction, or those of one destination, share one producer's settings.",
		Fits:  verdict.Changed | verdict.Misplaced | verdict.Missing,
		Run: func(p *probe.Probe) {
			h := transacting(p, 1)
			var outputs []sdk.Output
			var checks []func()
			journey.EachProducer(p, func(s journey.Setting, out *probe.Producer, g *probe.Group) {
				// This one comes first, and names no partitions.
				other := g.Destination.Producer(func(o *probe.Producer) { o.Spec.HeaderMode, o.Spec.AllowUnroutable = out.Spec.HeaderMode, true })
				results := []sdk.Output{other.Results(other.Numbered(1)...), out.Results(s.Kinds(p, out)...)}
				p.Update(func() {
					outputs = append(outputs, results...)
					checks = append(checks, func() {
						g.Readers(out, s.Consuming, probe.Transactional)
						g.Gets(sample.IDsOf(results[1].Messages)...)
						g.InOrder()
					})
				})
			})
			h.Commit(h.Got, outputs...)
			p.Together(len(checks), func(i int) { checks[i]() })
		},
	},
	{
		ID: "transaction/large", Rule: "13.2", Needs: needsTransactions,
		Cause: "A large transaction is committed in parts, or a failure is named by its place within a part.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			count := p.Size(300, 1100, 5200)
			h := transacting(p, count)
			first, firstGroup := p.Pipe()
			second, secondGroup := p.Pipe()
			h.Commit(h.Got[:1])
			aborts(p, h.TryCommit(slices.Concat(h.Got[1:], h.Got[:1]), first.Results(first.Numbered(count)...)), "a used token after many live ones",
				func(e *sdk.AbortError) bool {
					return len(e.Settlements) == 1 && e.Settlements[0].Token == h.Got[0].Token
				})
			few, many := first.Numbered(3), append(second.Numbered(count), second.Padded(1, 5<<20)...)
			if err := h.TryCommit(h.Got[1:], first.Results(few...), second.Results(many...)); err != nil {
				aborts(p, err, "a 5 MiB message at the end of its second output", func(e *sdk.AbortError) bool {
					return len(e.Messages) == 1 && e.Messages[0].Output == 1 && e.Messages[0].Index == count
				})
				few, many = first.Numbered(3), second.Numbered(count)
				h.Commit(h.Got[1:], first.Results(few...), second.Results(many...))
			}
			firstGroup.Join(probe.Transactional, probe.Acking).GetsOnly(first, sample.IDsOf(few)...)
			secondGroup.Join(probe.Transactional, probe.Acking).GetsOnly(second, sample.IDsOf(many)...)
			secondGroup.InOrder()
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "transaction/aborts", Rule: "13.2", Needs: needsTransactions,
		Cause: "An aborted transaction has parked or settled a part, or leaves its messages to the next.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := transacting(p, 5)
			out, g := p.Pipe(probe.PartitionedIfAble(3))
			g.Readers(out, probe.Transactional)
			results := func() []sdk.Output {
				messages := out.Specimens()
				if p.Caps.Delay {
					messages[0].Delay = 100 * time.Millisecond
				}
				return []sdk.Output{out.Results(messages...), h.Out.Results(h.Out.Numbered(1)...)}
			}
			h.Commit(h.Got[:2])
			h.ParkInTransaction(h.Got[2])
			for _, used := range [][]*probe.Delivery{h.Got[:1], h.Got[:2]} {
				aborts(p, h.TryCommit(slices.Concat(used, h.Got[2:4]), results()...), "a used token", func(e *sdk.AbortError) bool {
					return len(e.Settlements) > 0 && len(e.Messages) == 0 && !slices.ContainsFunc(e.Settlements, func(f sdk.Failure) bool {
						return f.Token > used[len(used)-1].Token || !errors.Is(f.Err, sdk.ErrStale)
					})
				})
			}
			h.ParkInTransaction(h.Got[0])
			aborts(p, h.TryCommit(h.Got[:1]), "a used token and no messages", func(e *sdk.AbortError) bool { return len(e.Settlements) == 1 })
			h.Group.Parked().HasOnly()
			h.GetsOnly(h.Out, h.IDs...)

			// What an abort has left unsettled comes back. A transaction may write to its own input.
			next := h.Group.Afresh()
			h.Leave()
			heir := next.Join(probe.Transactional)
			released := heir.GetsOnly(h.Out, h.IDs[2:]...)
			heir.Settle(sdk.Release, released...)
			twice := slices.Repeat(h.IDs[2:], 2)
			again := heir.Gets(twice...)[len(released):]
			heir.AckInTransaction(released[0])
			aborts(p, heir.TryCommit(released[:1], results()...), "the token of a released delivery", func(e *sdk.AbortError) bool { return len(e.Settlements) == 1 })
			kept := results()
			heir.Commit(again, kept...)
			heir.GetsOnly(h.Out, slices.Concat(twice, sample.IDsOf(kept[1].Messages))...)
			g.GetsOnly(out, sample.IDsOf(kept[0].Messages)...)
		},
	},
	{
		ID: "transaction/unroutable", Rule: "13.2", Needs: []rig.Need{rig.Transactions, rig.Unwaived("Retains"), rig.Unwaived("DropsUnroutable")},
		Cause: "Within a transaction, nothing checks that a message has a subscription.",
		Run: func(p *probe.Probe) {
			h, out := transacting(p, 1), p.Destination().Producer()
			aborts(p, h.TryCommit(h.Got, out.Results(out.Numbered(1)...)), "a message that no subscription can get", func(e *sdk.AbortError) bool {
				return len(e.Messages) == 1 && errors.Is(e.Messages[0].Err, sdk.ErrUnroutable)
			})
			out.Spec.AllowUnroutable = true
			h.Commit(h.Got, out.Results(out.Numbered(1)...))
		},
	},
	{
		ID: "transaction/settlements", Rule: "13.1", Needs: needsTransactions,
		Cause: "Settle waits for the next transaction, a commit leaves its tokens live or loses a reason, or an abort's acks join the next commit.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := transacting(p, 6)
			h.ParkInTransaction(h.Got[0])
			h.Commit(h.Got[:2])
			h.Rejects(h.Got[1].Token, sdk.Release)
			aborts(p, h.TryCommit(h.Got[1:]), "a used token", func(e *sdk.AbortError) bool { return len(e.Settlements) == 1 })
			h.Commit(h.Got[2:3])
			h.Settle(sdk.Ack, h.Got[3])
			h.Successor().GetsOnly(h.Out, h.IDs[4:]...)
			if reason := h.Group.Parked().HasOnly(h.IDs[0])[0].Reason; reason != probe.ParkReason {
				p.Failf("a message that a transaction parked has the reason %q", reason)
			}
		},
	},
	{
		ID: "transaction/lasting", Rule: "13.1", Needs: needsTransactions, Slow: true,
		Cause: "A commit makes no room in the window, a sequence number wraps around, or an idle transactional session ends.",
		Fits:  verdict.Missing | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			in, group := p.Pipe()
			out, g := p.Pipe()
			m, results := joinIfFenced(p, group, probe.Window(4)), out.Numbered(p.Size(20, 270, 1100))
			in.Send(len(results))
			idleUntil := time.Now().Add(p.LongTime())
			for i := range results {
				got := m.GetsAny(i + 1)[i:]
				if i == len(results)-1 {
					p.Pause(time.Until(idleUntil))
				}
				m.Commit(got, out.Results(results[i]))
			}
			g.Join(probe.Transactional, probe.Acking).GetsOnly(out, sample.IDsOf(results)...)
		},
	},
}

// aborts checks that a transaction was aborted, with the right part named.
func aborts(p *probe.Probe, err error, with string, named func(*sdk.AbortError) bool) {
	if aborted, ok := errors.AsType[*sdk.AbortError](err); !ok || !named(aborted) {
		p.Failf("a transaction with %s returned %v; want an AbortError that names it alone", with, err)
	}
}
