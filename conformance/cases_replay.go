package conformance

import "github.com/streamhost/streamhost/sdk"

var replayCases = []testCase{
	{
		id: "park/replay", rule: "8.3",
		cause: "The parked message is removed without being published, or published without being removed.",
		run: func(p *probe) {
			out, g := p.pipe()
			message, m := out.dressed(), g.join()
			m.withReturns()
			id := out.put(message)[0]
			m.park(m.gets(id)...)
			g.replay(sdk.Return, id)
			again := g.getsOnly(out, id, id)[1]
			p.same(message, again)
			if again.Source != "" && again.Source != g.destination.name {
				p.failf("the message came back from %q, not from its destination", again.Source)
			}
			g.parked().hasOnly()
		},
	},
	{
		id: "park/replay-partition", rule: "8.3",
		cause: "The parked copy does not record its partition.",
		run: func(p *probe) {
			if p.caps.Rebalances && !p.caps.Returns && !p.caps.ReplaysToGroup {
				p.stop(&verdict{skip: true, seen: "the host's return path has no fixed partitions on a binder that rebalances"})
			}
			out, g := p.pipe(partitioned(2))
			members := g.instances(out)
			g.steady(out, members...)
			ids := out.send(4)
			for _, d := range g.gets(ids...) {
				d.member.park(d)
			}
			for _, m := range members {
				m.withReturns()
			}
			g.replay(sdk.Return, ids...)
			got := g.gets(append(ids, ids...)...)
			for i, again := range got[len(ids):] {
				if again.Partition != got[i].Partition || !p.caps.Rebalances && again.member.spec.InstanceIndex != got[i].Partition {
					p.failf("%s was parked from partition %d, and came back in partition %d to instance %d",
						again.id, got[i].Partition, again.Partition, again.member.spec.InstanceIndex)
				}
			}
		},
	},
	{
		id: "park/replay-waits", rule: "8.3",
		cause: "The return path exists only while it is read, or is read from its end.",
		run: func(p *probe) {
			h := p.holding(1)
			returns := h.withReturns()
			h.park(h.got...)
			h.leave()
			returns.leave()
			h.group.replay(sdk.Return, h.ids...)
			h.group.join().withReturns().gets(h.ids...)
		},
	},
	{
		id: "park/replay-to-group", rule: "8.4",
		cause: "The message is published to the whole destination, or the groups share a return path.",
		run: func(p *probe) {
			d := p.destination()
			groups := []*group{d.group("a"), d.group("b")}
			out := d.producer(requiring(groups...))
			ids := out.send(2)
			p.together(2, func(i int) {
				m := groups[i].join()
				m.withReturns()
				got := m.gets(ids...)
				m.settle(sdk.Ack, got[1-i])
				m.park(got[i])
			})
			// Each group's own replay shows how far its return path has come.
			for i, g := range groups {
				g.replay(sdk.Return, ids[i])
				g.gets(ids[i], ids[i])
			}
			for i, g := range groups {
				g.getsOnly(out, ids[0], ids[1], ids[i])
			}
		},
	},
	{
		id: "park/no-header-hides", rule: "8.4",
		cause: "Messages that name another group in " + sdk.ReplayHeader + " are passed over.",
		run: func(p *probe) {
			out, g := p.pipe()
			message := out.numbered(1)[0]
			message.Headers = headersOf(map[string]any{sdk.ReplayHeader: "upstream"})
			g.join().gets(out.put(message)...)
		},
	},
	{
		id: "park/replay-again", rule: "8.5",
		cause: "The return path parks under its own name, or the parked copy forgets its rounds.",
		run: func(p *probe) {
			h := p.holding(1)
			returns := h.withReturns()
			last := h.got[0]
			for round := 1; round <= 2; round++ {
				last.member.park(last)
				h.group.replay(sdk.Return, h.ids...)
				last = h.group.getsAny(round + 1)[round]
				if returns.spec.Returned && last.Rounds != round {
					p.failf("after replay %d the message counts %d rounds", round, last.Rounds)
				}
			}
		},
	},
	{
		id: "park/replay-to-source", rule: "8.6",
		cause: "Replay writes to the return path, which other software does not read.",
		run: func(p *probe) {
			h := p.holding(1)
			h.park(h.got...)
			h.group.replay(sdk.Replay, h.ids...)
			h.getsOnly(h.out, h.ids[0], h.ids[0])
			h.group.parked().hasOnly()
		},
	},
}

// withReturns binds the member's return path, as the host does, and returns who gets its replays.
func (m *member) withReturns() *member {
	if m.p.caps.ReplaysToGroup {
		return m
	}
	return m.group.join(replacing(m), func(returns *member) {
		returns.label, returns.spec.Returned = "the return path of "+m.label, true
	})
}

// replay sends back the parked messages, which must be just these.
func (g *group) replay(action sdk.Action, ids ...string) {
	listing := g.parked()
	listing.settle(action, listing.hasOnly(ids...)...)
	listing.leave()
}
