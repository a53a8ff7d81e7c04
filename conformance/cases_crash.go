package conformance

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var crashCases = []testCase{
	{
		id: "durable/reopen", rule: "10.1", needs: []need{durable},
		cause: "Groups or their positions live in the binder's memory, or Close deletes them.",
		run: func(p *probe) {
			h := p.holding(10)
			h.settle(sdk.Ack, h.got[:4]...)
			h.leave()
			h.out.close()
			p.must("Binder.Close", p.home.stop(p.ctx, p.patience()))
			p.home = p.start()
			h.group.join().getsOnly(h.out.again(), h.ids[4:]...)
		},
	},
	{
		id: "kill/confirmed-survives", rule: "10.1", needs: []need{durable, killable},
		cause: "Messages are confirmed from a buffer in the binder's process.",
		run: func(p *probe) {
			out, g := p.pipe()
			batches := out.pipeline(40, 25)
			p.confirmed(batches[:20]...)
			p.crash()
			var confirmed []string
			for _, f := range batches {
				if read(p, func() bool { return f.outcomes != nil }) {
					ids, _ := p.sift(f)
					confirmed = append(confirmed, ids...)
				}
			}
			m := g.join(acking)
			m.gets(confirmed...)
			m.inOrder()
		},
	},
	{
		id: "kill/unsettled-returns", rule: "10.1", needs: []need{durable, killable},
		cause: "Only Close gives deliveries back: they are acked on receipt and published again, or their lease never ends.",
		run: func(p *probe) {
			h := p.holding(10)
			h.settle(sdk.Ack, h.got[1:5]...)
			p.crash()
			h.group.join(replacing(h.member)).gets(slices.Concat(h.ids[:1], h.ids[5:])...)
		},
	},
	{
		id: "kill/acks-survive", rule: "10.1", needs: []need{durable, killable},
		cause: "Consumer.Close returns before the broker has the last acks.",
		run: func(p *probe) {
			h := p.holding(10)
			h.settle(sdk.Ack, h.got...)
			h.leave()
			p.crash()
			h.group.join().getsOnly(h.out.again())
		},
	},
	{
		id: "kill/parked-survives", rule: "10.1", needs: []need{durable, killable},
		cause: "The original is acked before the parked copy is confirmed.",
		run: func(p *probe) {
			h := p.holding(10)
			h.park(h.got...)
			p.crash()
			h.group.parked().hasOnly(h.ids...)
		},
	},
	{
		id: "shared/across-processes", rule: "10.2", needs: []need{shared},
		cause: "Only a send in the same process wakes a waiting consumer.",
		run: func(p *probe) {
			d := p.destination()
			out, other := d.producer(), p.start()
			members := []*member{d.group("a").join(within(other)), d.anonymous().join(within(other))}
			ids := out.send(10)
			for _, m := range members {
				m.getsOnly(out, ids...)
			}
		},
	},
	{
		id: "shared/members-share", rule: "10.2", needs: []need{shared},
		cause: "Who holds a message is known only inside one process.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			g.steady(out, g.join(acking, window(8)), g.join(acking, window(8), within(p.start())))
			g.getsOnly(out, out.send(200)...)
		},
	},
	{
		id: "shared/takeover", rule: "10.2", needs: []need{shared, killable},
		cause: "Nothing notices a dead member, or that takes longer than the suite's patience; shorten the session timeout in the options.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			victim, heir := g.join(window(8), within(p.start())), g.join(window(8))
			g.steady(out, victim, heir)
			ids := out.send(100)
			victim.getsAny(1)
			p.kill(victim.process)
			heir.ackAll()
			heir.acks(ids...)
		},
	},
	{
		id: "restart/keeps-messages", rule: "10.3", needs: []need{restartable},
		cause: "Queues are not durable, or messages are not marked as persistent.",
		run: func(p *probe) {
			out, g := p.pipe()
			ids := out.send(50)
			out.close()
			p.disturb("restart the broker", p.runner.RestartBroker)
			g.join().persistUntilAcked(ids)
		},
	},
	{
		id: "restart/recovers", rule: "10.4", needs: []need{restartable},
		cause: "The binder keeps its dead connection, or a consumer falls silent instead of reporting it.",
		run:   func(p *probe) { p.ridesOut("restart the broker", p.runner.RestartBroker) },
	},
	{
		id: "cut/recovers", rule: "10.4", needs: []need{cuttable},
		cause: "The binder keeps its dead connection, or a consumer falls silent instead of reporting it.",
		run:   func(p *probe) { p.ridesOut("cut the connections", p.runner.CutConnections) },
	},
	{
		id: "cut/order", rule: "10.4", needs: []need{cuttable},
		cause: "The client reconnects by itself and goes on with later messages, while earlier ones were lost.",
		run: func(p *probe) {
			out, g := p.pipe()
			batches := out.pipeline(20, 10)
			var cut atomic.Bool
			p.together(2, func(i int) {
				if i == 0 {
					p.disturb("cut the connections", p.runner.CutConnections)
					cut.Store(true)
				}
				// Batches stay in flight for as long as the command takes, within reason.
				for i == 1 && !cut.Load() && len(batches) < 1000 {
					batches = append(batches, out.post(out.numbered(5)...))
					p.pause(time.Millisecond)
				}
			})
			g.join().persistUntilAcked(out.persist(append(batches, out.pipeline(5, 10)...)...))
			g.inOrder()
		},
	},
}

// disturb runs one of the author's commands on the broker.
func (p *probe) disturb(what string, command func(context.Context) error) {
	p.outage.Store(true)
	if err := p.call(command); err != nil {
		p.stop(&verdict{seen: "the command to " + what + " failed: " + err.Error(), cause: "The command is wrong; the binder was not checked."})
	}
}

// ridesOut disturbs the broker under a bound producer and a member with messages in hand.
func (p *probe) ridesOut(what string, command func(context.Context) error) {
	h := p.holding(10)
	p.disturb(what, command)
	// Released, they must come again whether or not the consumer has survived.
	p.update(func() { h.decideHeld(h.got, sdk.Release) })
	later := h.out.persist(h.out.pipeline(2, 5)...)
	h.persistUntilAcked(append(h.ids, later...))
}

// persist sends what was not confirmed again through new producers, as the host does.
func (o *producer) persist(batches ...*postedBatch) (ids []string) {
	o.p.eventually(func() string {
		confirmed, unknown := o.p.sift(batches...)
		ids = append(ids, confirmed...)
		if len(unknown) == 0 {
			return ""
		}
		_ = o.p.call(o.shut) // A broken producer may say so again.
		o = o.again()
		batches = []*postedBatch{o.post(unknown...)}
		return "new producers still do not confirm " + list(idsOf(unknown))
	})
	return ids
}

// persistUntilAcked acks the messages, and binds the member again whenever it
// breaks, as the host does.
func (m *member) persistUntilAcked(ids []string) {
	m.p.eventually(func() (lacking string) {
		m.ackAll()
		m.p.await(func() string {
			lacking = m.group.unacked(ids)
			if m.broken {
				return ""
			}
			return lacking
		})
		if lacking != "" {
			m.leave()
			m = m.group.join(replacing(m))
		}
		return lacking
	})
}
