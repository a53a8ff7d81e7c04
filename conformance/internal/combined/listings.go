package combined

import (
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var listingCases = []probe.Case{
	{
		ID: "combined/unfinished-listings", Rule: "8.2", Slow: true, Needs: []rig.Need{rig.Capability("Parks"), rig.NoDuplicates},
		Cause: "A consumer of parked messages is written apart from the other, and keeps its rules only when it is read to its end at once.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(40)
			h.Park(h.Got[:30]...)
			parked := h.IDs[:30]
			// The host has tokens of its own for a listing, which would hide the binder's.
			bare := probe.Within(&rig.Process{Spec: p.Home.Spec, Binder: p.Home.Unwrapped, ReusesPayloads: p.Home.ReusesPayloads})
			list := func(options ...probe.MemberOption) *probe.Member {
				return h.Group.Afresh().Join(append(options, bare, func(m *probe.Member) { m.Spec.Parked = true })...)
			}
			list(probe.Manual).Leave()
			some := list(probe.Manual, probe.Window(8))
			first := some.Take(sdk.Limit{Messages: 1, Bytes: 1 << 20})[0]
			some.Take(sdk.Limit{Messages: 3, Bytes: 1 << 20})
			some.Settle(sdk.Ack, first)
			for _, action := range []sdk.Action{sdk.Ack, sdk.Release, sdk.Replay} {
				some.Rejects(first.Token, action)
			}
			some.Leave()
			parked = slices.DeleteFunc(slices.Clone(parked), func(id string) bool { return id == first.ID })

			// What is parked while a listing is open stays for the next, and a long look takes nothing.
			open := h.Group.Parked(bare)
			h.Park(h.Got[30:]...)
			p.Pause(p.LongTime() * 2 / 3)
			open.Settle(sdk.Ack, open.HasOnly(parked...)[:5]...)
			open.Leave()
			h.Group.Parked().HasOnly(slices.Concat(parked[5:], h.IDs[30:])...)
			h.GetsOnly(h.Out, h.IDs...)
		},
	},
	{
		ID: "combined/delete-in-any-state", Rule: "1.7", Needs: rig.Implementing("Deleter"),
		Cause: "Delete finds what to remove by the group's name alone, knows only what this process has made, or leaves what waits for its time.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			kept := p.Holding(2)
			kept.Park(kept.Got[0])
			kept.Leave()
			d := p.Destination()
			groups := []*probe.Group{d.Group("b"), d.Group("a")}
			out := d.Producer(probe.PartitionedIfAble(p.Size(3, 12, 40)), probe.Requiring(groups...))
			members := groups[1].Readers(out)
			for _, got := range groups[1].Gets(out.Send(out.Partitions)...) {
				got.Member.Park(got)
			}
			p.LeaveAll(members)
			messages := out.Numbered(2 * out.Partitions)
			if p.Caps.Delay {
				messages[0].Delay = 3 * probe.HandlerTime
			}
			out.Put(messages...)
			out.Close()
			p.Home = p.Elsewhere()
			p.Optional("Delete", d.Remove)
			p.Must("a second Delete", p.Call(d.Remove))
			p.Pause(messages[0].Delay + probe.HandlerTime)
			out = out.Again()
			p.Together(len(groups), func(i int) {
				g := groups[i].Afresh()
				g.Label = fmt.Sprint(g.Label, ", which was deleted,")
				g.Readers(out)
				g.GetsOnly(out.Again())
				g.Parked().HasOnly()
			})
			kept.Group.Afresh().Join().Gets(kept.IDs[1])
			kept.Group.Parked().HasOnly(kept.IDs[0])
		},
	},
}
