package optional

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var laterSeekCases = []probe.Case{
	{
		ID: "seek/any-history", Rule: "14.4", Needs: needsSeeks, Slow: true,
		Cause: "Seek or Locate is right only for a short log, for a group that has read it, in one direction, or until the binder's process ends.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Disorder | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			h := newLongHistory(p)
			d := h.group.Destination
			// Another group's member, and an anonymous one, are no reason to refuse, and do not move.
			bystanders := []*probe.Member{d.Group("b").Join(probe.Acking, probe.Within(p.Elsewhere())), d.Anonymous().Join(probe.Acking, probe.Within(p.Elsewhere()))}
			bystanders[0].Acks(idsOf(h.all)...)
			unread := d.Group("c")
			unread.Join(probe.Manual).Leave()
			h.seek(unread, h.starts[2])
			h.read(unread, h.from(h.starts[2]), probe.Acking)

			// A seek replaces the one before it, and what was released, parked or left unsettled.
			h.reader.Settle(sdk.Release, h.all[0])
			h.reader.Leave()
			parker := h.group.Afresh().Join()
			parker.Park(parker.Gets(h.all[0].ID)...)
			parker.Leave()
			h.seek(h.group, h.starts[0])
			h.seek(h.group, h.starts[2])
			h.read(h.group, h.from(h.starts[2]), probe.Acking)
			h.seek(h.group, h.starts[1])
			if p.Caps.Durable && p.Caps.Shared && p.Rig.Killable {
				p.Crash()
				h.out = h.out.Again()
			}
			h.read(h.group, h.from(h.starts[1]))
			h.read(h.group, h.from(h.starts[1]), probe.Acking)
			h.read(h.group, nil)

			// A seek to the end skips what waits, but not what is sent before the next member comes.
			h.seek(h.group, h.starts[2])
			h.seek(h.group, time.Now().Add(time.Hour))
			later := h.out.Send(2 * h.out.Partitions)
			h.group.Afresh().Join().GetsOnly(h.out, later...)
			bystanders[0].GetsOnly(h.out, append(idsOf(h.all), later...)...)
			bystanders[1].GetsOnly(h.out, later...)
			h.group.Parked().HasOnly(h.all[0].ID)
		},
	},
	{
		ID: "seek/since-any-time", Rule: "14.6", Needs: needsSeeks, Slow: true,
		Cause: "Since is rounded, looks only so far back, or leaves a gap before what is sent later.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Disorder,
		Run: func(p *probe.Probe) {
			h := newLongHistory(p)
			p.Pause(p.LongTime() * 2 / 3)
			moments := []time.Time{h.starts[0].AddDate(-30, 0, 0), h.starts[1], h.starts[1].Add(time.Millisecond), h.starts[2].Add(-time.Millisecond)}
			members := make([]*probe.Member, len(moments))
			p.Together(len(moments), func(i int) {
				members[i] = h.group.Destination.Anonymous().Join(probe.Window(50), func(m *probe.Member) { m.Spec.Since = moments[i] })
			})
			later := h.out.Send(2 * h.out.Partitions)
			for i, m := range members {
				first := m.GetsAny(1)[0]
				m.Settle(sdk.Release, first)
				m.AckAll()
				m.GetsOnly(h.out, slices.Concat(idsOf(h.from(moments[i])), later, []string{first.ID})...)
				m.InOrder()
			}
		},
	},
}

// newLongHistory has more in each burst than a client reads at once.
func newLongHistory(p *probe.Probe) *history {
	return historyOf(p, 3, func(partitions int) []int { return []int{p.Size(30, 1100, 5200) * partitions, 200, 100} })
}

// seek moves a group, and checks that Lag then says what Locate has.
func (h *history) seek(g *probe.Group, at time.Time) {
	p, seeker := h.p, seekerOf(h.p, h.p.Home)
	var to []sdk.Position
	p.Must("Locate and Seek", p.Call(func(ctx context.Context) (err error) {
		if to, err = seeker.Locate(ctx, g.Spec(), at); err != nil {
			return err
		}
		return seeker.Seek(ctx, g.Spec(), to)
	}))
	awaitLag(p, g, nil, func(all []sdk.Position) bool {
		return len(all) == len(to) && !slices.ContainsFunc(to, func(want sdk.Position) bool { return !slices.Contains(all, want) })
	}, fmt.Sprintf("%+v, where Seek has put it", to))
}

// read has a new member get just those messages, in order, and leave.
func (h *history) read(g *probe.Group, due []*probe.Delivery, options ...probe.MemberOption) {
	m := g.Afresh().Join(append(options, probe.Window(len(due)+100))...)
	m.GetsOnly(h.out, idsOf(due)...)
	m.InOrder()
	m.Leave()
}
