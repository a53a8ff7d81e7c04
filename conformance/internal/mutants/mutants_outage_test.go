package mutants

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// dying makes a mutant that loses something of each topic that a killed process used.
func dying(name, aimedAt string, lose func(*refConsumer)) mutant {
	return mutant{name: name, aimedAt: aimedAt, loseConsumer: func(c *refConsumer) {
		lose(c)
		c.disconnect()
	}}
}

var outageMutants = []mutant{
	dying("lost-messages-wait-for-their-lease", "kill/order", func(c *refConsumer) {
		held := c.holding()
		clear(c.held)
		c.topic.later(5*time.Second, func() { c.queue.add(held...) })
	}),
	dying("releases-live-in-memory", "kill/released-survives", func(c *refConsumer) {
		c.fetched = slices.DeleteFunc(c.fetched, func(r *refRecord) bool { return r.deliveries > 0 })
	}),
	dying("groups-live-in-memory", "kill/groups-survive", func(c *refConsumer) { clear(c.queue.covers) }),
	dying("listing-lives-in-memory", "kill/replayed-survives", func(c *refConsumer) {
		if c.spec.Parked {
			clear(c.held)
		}
	}),
	{name: "delays-live-in-memory", aimedAt: "kill/delayed-survives", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && (r.Delay == 0 || !r.sender.dead)
	}},
	{name: "anonymous-queue-outlives-a-kill", aimedAt: "kill/anonymous-goes", loseConsumer: func(c *refConsumer) {
		c.disconnect()
		c.topic.queues[c.queueName()] = c.queue
	}},
	{name: "confirms-after-30-s", aimedAt: "stall/confirms-wait", send: func(p *refProducer, b *sdk.Batch) {
		p.enqueue(b)
		p.topic.later(30*time.Second, func() { b.ResolveRest(nil) })
	}},
	{name: "drops-what-is-slow", aimedAt: "stall/recovers", send: func(p *refProducer, b *sdk.Batch) {
		p.enqueue(b)
		p.topic.later(2*time.Second, func() { p.pending = slices.DeleteFunc(p.pending, func(other *sdk.Batch) bool { return other == b }) })
	}},
	{name: "waits-without-a-context", aimedAt: "stall/contexts-end", roundTrip: func(ctx context.Context, b *refBinder) error {
		return b.awaitAnswer(context.WithoutCancel(ctx))
	}},
	{name: "forgets-the-unanswered", aimedAt: "cut/lost-confirms", loseProducer: func(p *refProducer) {
		p.unanswered = nil
		p.disconnect()
	}},
	{name: "refuses-what-was-cut", aimedAt: "cut/order", loseProducer: func(p *refProducer) {
		for _, b := range p.pending {
			b.ResolveRest(sdk.ErrRefused)
		}
		p.disconnect()
	}},
	{name: "settles-before-the-broker-hears", aimedAt: "cut/lost-settlements", settleAll: func(_ context.Context, c *refConsumer, s []sdk.Settlement) ([]sdk.Failure, error) {
		s = slices.Clone(s)
		c.topic.change(func() {
			for i := range s {
				if c.binder.fault.Hold && s[i].Action == sdk.Park {
					s[i].Action = sdk.Ack
				}
			}
		})
		return c.settleAll(s)
	}},
	{name: "outage-is-errinvalid", aimedAt: "down/is-reported", roundTrip: func(ctx context.Context, b *refBinder) error {
		if err := b.awaitAnswer(ctx); err != nil {
			return fmt.Errorf("%w: %w", sdk.ErrInvalid, err)
		}
		return nil
	}},
	{name: "reads-past-its-old-self", aimedAt: "half-open/next-owner", consumerSpec: func(s *sdk.ConsumerSpec, b *refBinder) {
		b.broker.locked(func() { s.MemberID += fmt.Sprint("-", b.cuts) })
	}},
	{name: "has-no-heartbeat", aimedAt: "half-open/is-noticed", heartbeat: 2 * time.Hour},
}
