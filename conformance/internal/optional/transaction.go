package optional

import (
	"errors"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var transactionCases = []probe.Case{
	{
		ID: "transaction/commits", Rule: "13.1", Needs: []rig.Need{rig.Transactions},
		Cause: "The acks are left out of the transaction, or an output is not treated as its producer would be.",
		Run: func(p *probe.Probe) {
			h := transacting(p, 6)
			first, firstGroup := p.Pipe()
			second, secondGroup := p.Pipe()
			many, dressed := first.Numbered(100), second.Dressed()
			for i := range many {
				many[i].Key = []byte("ordered")
			}
			h.Commit(h.Got[:2], first.Results(many[:60]...), second.Results(dressed))
			h.Commit(h.Got[2:3])
			h.Commit(h.Got[3:4], first.Results(many[60:]...))
			reader := firstGroup.Join(probe.Transactional)
			reader.GetsOnly(first, sample.IDsOf(many)...)
			reader.InOrder()
			p.Same(dressed, secondGroup.Join(probe.Transactional).GetsAny(1)[0])
			h.Successor().GetsOnly(h.Out, h.IDs[4:]...)
		},
	},
	{
		ID: "transaction/parks", Rule: "13.1", Needs: []rig.Need{rig.Transactions},
		Cause: "Every settlement of a transaction is taken for an ack.",
		Run: func(p *probe.Probe) {
			h := transacting(p, 3)
			h.ParkInTransaction(h.Got[1])
			h.Commit(h.Got)
			h.Group.Parked().HasOnly(h.IDs[1])
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "transaction/stale-token", Rule: "13.2", Needs: []rig.Need{rig.Transactions},
		Cause: "Tokens are checked one by one, as in Settle, after the messages are stored.",
		Run: func(p *probe.Probe) {
			h := transacting(p, 2)
			out, g := p.Pipe()
			h.Commit(h.Got[:1])
			err := h.TryCommit(h.Got, out.Results(out.Numbered(3)...))
			aborted, _ := errors.AsType[*sdk.AbortError](err)
			if aborted == nil || len(aborted.Settlements) != 1 || aborted.Settlements[0].Token != h.Got[0].Token ||
				!errors.Is(aborted.Settlements[0].Err, sdk.ErrStale) {
				p.Failf("a transaction with a used token returned %v; want an AbortError with ErrStale for that token alone", err)
			}
			kept := out.Numbered(1)
			h.Commit(h.Got[1:], out.Results(kept...))
			g.Join(probe.Transactional).GetsOnly(out, sample.IDsOf(kept)...)
		},
	},
	{
		ID: "transaction/refused-message", Rule: "13.2", Needs: []rig.Need{rig.Transactions},
		Cause: "What was written before the refusal is committed with the next transaction, or is delivered although it was aborted.",
		Run: func(p *probe.Probe) {
			h := transacting(p, 2)
			out, g := p.Pipe()
			results := slices.Concat(out.Numbered(2), out.Padded(1, 5<<20), out.Numbered(1))
			h.ParkInTransaction(h.Got[0])
			if err := h.TryCommit(h.Got, out.Results(results...)); err != nil {
				aborted, _ := errors.AsType[*sdk.AbortError](err)
				if aborted == nil || len(aborted.Messages) != 1 || aborted.Messages[0].Index != 2 || !errors.Is(aborted.Messages[0].Err, sdk.ErrTooLarge) {
					p.Failf("a transaction with a 5 MiB message returned %v; want a commit, or an AbortError with ErrTooLarge for that message alone", err)
				}
				results = slices.Delete(results, 2, 3)
				h.Commit(h.Got, out.Results(results...))
			}
			g.Join(probe.Transactional).GetsOnly(out, sample.IDsOf(results)...)
			h.Group.Parked().HasOnly(h.IDs[0])
		},
	},
	{
		ID: "transaction/kill", Rule: "13.3", Needs: []rig.Need{rig.Transactions, rig.Durable, rig.Killable},
		Cause: "The messages and the acks reach the broker in two steps.",
		Run: func(p *probe.Probe) {
			h := transacting(p, 40)
			out, g := p.Pipe()
			second, secondGroup := p.Pipe()
			results, others := out.Numbered(len(h.IDs)), second.Numbered(len(h.IDs))
			outputs := func(at int) []sdk.Output { return []sdk.Output{out.Results(results[at]), second.Results(others[at])} }
			h.Commit(h.Got[:1], outputs(0)...)
			p.Together(2, func(i int) {
				if i == 0 {
					h.Acks(h.IDs[:5]...)
					p.Crash()
					return
				}
				for at := 1; at < len(h.Got) && h.Transact(p.Ctx, h.Got[at:at+1], outputs(at)...) == nil; {
					at++
				}
			})
			heir := h.Group.Join(probe.Replacing(h.Member))
			heir.Gets(h.Out.Again().Sentinels()...)
			for _, d := range probe.Read(p, heir.Subjects) {
				heir.Commit([]*probe.Delivery{d}, outputs(slices.Index(h.IDs, d.ID))...)
			}
			g.Join(probe.Transactional).GetsOnly(out.Again(), sample.IDsOf(results)...)
			secondGroup.Join(probe.Transactional).GetsOnly(second.Again(), sample.IDsOf(others)...)
		},
	},
	{
		ID: "transaction/kill-after-large", Rule: "13.3", Needs: []rig.Need{rig.Transactions, rig.Durable, rig.Killable},
		Cause: "A large transaction is split, and Transact returns before its last part has reached the broker.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := transacting(p, 3)
			out, g := p.Pipe()
			results := out.Numbered(p.Size(150, 1100, 5200))
			h.Commit(h.Got, out.Results(results...))
			p.Crash()
			heir := h.Group.Join(probe.Replacing(h.Member))
			p.Pause(probe.HandlerTime) // for the broker to take back what the dead member held
			heir.GetsOnly(h.Out.Again())
			g.Join(probe.Transactional, probe.Acking).GetsOnly(out.Again(), sample.IDsOf(results)...)
		},
	},
	{
		ID: "transaction/fenced", Rule: "13.4", Needs: []rig.Need{rig.Transactions},
		Cause: "Only the binder's own memory says whether a delivery is still this member's. The broker must check, in the commit.",
		Run: func(p *probe.Probe) {
			in, group := p.Pipe()
			out, g := p.Pipe()
			ids, result := in.Send(1), out.Numbered(1)
			old := joinIfFenced(p, group, probe.Manual)
			held := old.Take(probe.DefaultWindow)
			// A broker may leave the message with the old member, which is then the one to commit.
			heir := group.Afresh().Join(probe.Replacing(old), probe.Within(p.Elsewhere()))
			moved := p.WatchFor(2*time.Second, func() bool { return len(heir.All) > 0 })
			if moved {
				heir.Commit(heir.Gets(ids...), out.Results(result...))
			}
			err := old.TryCommit(held, out.Results(result...))
			if moved && err == nil {
				p.Failf("a member committed a delivery that its replacement had committed")
			}
			_ = p.Call(old.Shut) // it may be broken
			if !moved && err != nil {
				heir.Commit(heir.Gets(ids...), out.Results(result...))
			}
			g.Join(probe.Transactional).GetsOnly(out, sample.IDsOf(result)...)
		},
	},
}

// transacting returns a transactional member that holds n messages of one partition.
func transacting(p *probe.Probe, n int) probe.Holder {
	out, g := p.Pipe()
	messages := out.Numbered(n)
	for i := range messages {
		messages[i].Key = []byte("held")
	}
	ids, m := out.Put(messages...), joinIfFenced(p, g, probe.Window(max(probe.DefaultWindow.Messages, n+8)))
	return probe.Holder{Member: m, Out: out, IDs: ids, Got: m.Gets(ids...)}
}

// joinIfFenced skips the case if the binder refuses transactions on this broker, or with these settings.
func joinIfFenced(p *probe.Probe, g *probe.Group, options ...probe.MemberOption) *probe.Member {
	m, err := g.TryJoin(append(options, probe.Transactional)...)
	if errors.Is(err, sdk.ErrInvalid) {
		p.Skip("the binder refuses transactions here: " + err.Error())
	}
	p.Must("BindConsumer", err)
	return m
}
