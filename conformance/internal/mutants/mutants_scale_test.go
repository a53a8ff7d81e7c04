package mutants

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// refusing makes a mutant whose BindConsumer fails when a pool is used up.
func refusing(name, aimedAt string, usedUp func(*refConsumer) bool) mutant {
	return mutant{name: name, aimedAt: aimedAt, consumerBound: func(_ context.Context, c *refConsumer) error { return failIf(usedUp(c)) }}
}

// storing makes a mutant that confirms, and does not store, the messages that it picks.
func storing(name, aimedAt string, loses func(p *refProducer, b *sdk.Batch, i int) bool) mutant {
	return mutant{name: name, aimedAt: aimedAt, store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range b.Messages {
			if !loses(p, b, i) {
				b.Resolve(i, p.store(m))
			}
		}
		b.ResolveRest(nil)
	}}
}

// after makes a mutant in which something happens to a consumer some time after it is bound.
func after(name, aimedAt string, wait time.Duration, act func(*refConsumer)) mutant {
	return bound(name, aimedAt, func(c *refConsumer) { c.topic.later(wait, func() { act(c) }) })
}

// forgetsFrom drops what a consumer holds, but for the first so many.
func forgetsFrom(first sdk.Token) func(*refConsumer) {
	return func(c *refConsumer) {
		maps.DeleteFunc(c.held, func(token sdk.Token, _ *refRecord) bool { return token > first })
		c.disconnect()
	}
}

// elided shortens a long name in the middle.
func elided(name string) string {
	if len(name) <= 80 {
		return name
	}
	return name[:39] + "--" + name[len(name)-39:]
}

func onLog(m mutant) mutant {
	m.log = true
	return m
}

var scaleMutants = []mutant{
	altering("partition-has-six-bits", "many/partitions", func(m *sdk.Message) { m.Partition %= 64 }),
	{name: "required-group-has-32-partitions", aimedAt: "many/required-partitions", producerBound: func(_ context.Context, p *refProducer) error {
		for _, group := range p.spec.RequiredGroups {
			for partition := 0; partition < 32 && p.spec.Partitioned; partition++ {
				p.topic.queues[group].covers[partition], p.topic.queues[group].covers[sdk.NoPartition] = true, false
			}
		}
		return nil
	}},
	{name: "serves-32-members", aimedAt: "many/members", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && slices.Index(c.queue.members, c) < 32
	}},
	{name: "creates-64-required-groups", aimedAt: "many/required-groups", producerSpec: func(s *sdk.ProducerSpec) {
		s.RequiredGroups = s.RequiredGroups[:min(64, len(s.RequiredGroups))]
	}},
	{name: "matches-required-groups-in-part", aimedAt: "groups/required", producerSpec: func(s *sdk.ProducerSpec) {
		var declared []string
		for _, group := range s.RequiredGroups {
			if !strings.Contains(strings.Join(declared, ","), group) {
				declared = append(declared, group)
			}
		}
		s.RequiredGroups = declared
	}},
	{
		name: "elides-long-groups", aimedAt: "names/long",
		producerSpec: func(s *sdk.ProducerSpec) {
			s.RequiredGroups = slices.Clone(s.RequiredGroups)
			for i, group := range s.RequiredGroups {
				s.RequiredGroups[i] = elided(group)
			}
			s.ReturnTo = elided(s.ReturnTo)
		},
		consumerSpec: func(s *sdk.ConsumerSpec, _ *refBinder) { s.Group = elided(s.Group) },
	},
	refusing("has-32-subscriptions", "many/anonymous", func(c *refConsumer) bool { return len(c.topic.queues) > 32 }),
	refusing("has-32-connections", "many/destinations", func(c *refConsumer) bool { return len(c.binder.consumers) > 32 }),
	{name: "producers-leak-channels", aimedAt: "many/producers", producerBound: func(_ context.Context, p *refProducer) error {
		return failIf(len(p.topic.producers) > 255)
	}},
	closing("closes-count-as-attempts", "many/successors", func(c *refConsumer) {
		maps.DeleteFunc(c.held, func(_ sdk.Token, r *refRecord) bool { return r.deliveries > 20 })
	}),
	{name: "token-has-16-bits", aimedAt: "volume/long-run", deliver: func(c *refConsumer, _ *sdk.Delivery) { c.token %= 1 << 16 }},
	{name: "trims-to-20000", aimedAt: "volume/deep-backlog", alter: func(p *refProducer, _ *sdk.Message) {
		for _, q := range p.topic.queues {
			q.ready = q.ready[max(0, len(q.ready)-20_000):]
		}
	}},
	storing("cuts-batches-at-10000", "volume/one-batch", func(_ *refProducer, _ *sdk.Batch, i int) bool { return i >= 10_000 }),
	storing("cuts-batches-at-4-mb", "volume/heavy-batches", func(_ *refProducer, b *sdk.Batch, i int) bool { return i*b.Messages[i].Size() > 4<<20 }),
	{name: "absent-group-keeps-16-mb", aimedAt: "volume/heavy-batches", store: func(p *refProducer, b *sdk.Batch) {
		p.storeAll(b)
		for _, q := range p.topic.queues {
			size := 0
			for i, r := range slices.Backward(q.ready) {
				if size += r.Size(); size > 16<<20 && len(q.members) == 0 {
					q.ready = q.ready[i+1:]
					break
				}
			}
		}
	}},
	{name: "keeps-256-batches-in-order", aimedAt: "volume/batches-in-flight", send: func(p *refProducer, b *sdk.Batch) {
		if len(p.pending) >= 256 {
			p.storeAll(b)
		} else {
			p.enqueue(b)
		}
	}},
	{name: "settles-4096-in-a-call", aimedAt: "volume/acks volume/releases", settleAll: func(_ context.Context, c *refConsumer, s []sdk.Settlement) ([]sdk.Failure, error) {
		return c.settleAll(s[:min(len(s), 4096)])
	}},
	{name: "close-gives-back-one-page", aimedAt: "volume/unsettled volume/many-gaps", closeConsumer: forgetsFrom(2000)},
	closing("handover-keeps-one-page-in-place", "partitions/handover", func(c *refConsumer) {
		if all := slices.Concat(c.holding(), c.fetched); c.spec.Partitioned && !c.spec.Parked && len(all) > 100 {
			clear(c.held)
			c.fetched = slices.Clone(all[:100])
			for _, r := range all[100:] {
				c.queue.add(c.topic.renumbered(r))
			}
		}
	}),
	{name: "claims-one-page", aimedAt: "volume/unsettled-at-a-kill", loseConsumer: forgetsFrom(1000)},
	closing("gives-up-on-an-old-gap", "volume/past-a-held-message", func(c *refConsumer) {
		if len(c.acked) > 10_000 {
			clear(c.held)
		}
	}),
	{name: "tokens-index-a-ring", aimedAt: "volume/old-tokens", stale: func(c *refConsumer, s sdk.Settlement) error {
		delete(c.held, s.Token+2048)
		return sdk.ErrStale
	}},
	acting("gives-up-after-1000-deliveries", "volume/releases-of-one", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if r.deliveries < 1000 {
			c.act(r, s)
		}
	}),
	bound("lists-one-page", "volume/parked", func(c *refConsumer) {
		if c.spec.Parked && len(c.fetched) > 1000 {
			c.queue.add(c.fetched[1000:]...)
			c.fetched = c.fetched[:1000]
		}
	}),
	returning(mutant{name: "rounds-have-one-digit", aimedAt: "volume/replays-of-one", deliver: func(_ *refConsumer, d *sdk.Delivery) { d.Rounds %= 10 }}),
	storing("misses-returns-after-1024", "volume/refusals", func(p *refProducer, _ *sdk.Batch, _ int) bool {
		return len(p.topic.queues) == 0 && len(p.topic.history) > 1024
	}),
	{name: "backlog-counts-one-page", aimedAt: "volume/backlog", backlog: func(c *refConsumer) int64 { return int64(min(1000, len(c.queue.ready)+len(c.fetched))) }},
	binding("fetches-five-windows", "volume/no-hoarding", func(s *sdk.ConsumerSpec) { s.Window.Messages *= 5 }),

	after("lease-of-a-minute", "time/held", time.Minute, func(c *refConsumer) { c.queue.add(c.holding()...) }),
	{name: "redeliveries-are-not-renewed", aimedAt: "time/held", deliver: func(c *refConsumer, d *sdk.Delivery) {
		if token := d.Token; d.Redelivered && !c.spec.Parked {
			c.topic.later(time.Minute, func() {
				if r := c.held[token]; r != nil && !c.broken {
					delete(c.held, token)
					c.queue.add(r)
				}
			})
		}
	}},
	after("buffer-is-not-renewed", "time/fetched-ahead", 30*time.Second, func(c *refConsumer) { c.queue.add(c.fetched...) }),
	after("acks-end-no-lease", "time/trickle", 30*time.Second, func(c *refConsumer) { c.queue.add(c.acked...) }),
	after("idle-subscription-ends", "time/idle", time.Minute, func(c *refConsumer) {
		if len(c.acked) < 10 {
			c.spec.Window.Messages = 0
		}
	}),
	onLog(storing("idle-producer-loses-a-batch", "time/idle", func(p *refProducer, _ *sdk.Batch, _ int) bool {
		for _, r := range slices.Backward(p.topic.history) {
			if r.producer == p {
				return time.Since(r.sent) > time.Minute
			}
		}
		return false
	})),
	closing("unused-group-expires", "time/away", func(c *refConsumer) {
		c.topic.later(time.Minute, func() {
			if len(c.queue.members) == 0 {
				c.queue.ready = nil
			}
		})
	}),
	onLog(after("waits-30-s-for-a-recall", "time/recall", 30*time.Second, func(c *refConsumer) {
		if c.recalled[1] {
			c.giveBack()
		}
	})),
	altering("delay-has-32-bits", "time/long-delay", func(m *sdk.Message) { m.Delay = time.Duration(int32(m.Delay.Milliseconds())) * time.Millisecond }),
	altering("delay-has-a-cap", "time/long-delay", func(m *sdk.Message) { m.Delay = min(m.Delay, time.Minute) }),
	altering("time-to-live-has-a-cap", "time/long-life", func(m *sdk.Message) { m.TTL = min(m.TTL, time.Minute) }),
	bound("parked-messages-expire", "time/parked-lives-on", func(c *refConsumer) {
		c.fetched = slices.DeleteFunc(c.fetched, func(r *refRecord) bool { return r.TTL > 0 && time.Since(r.sent) > r.TTL })
	}),
	storing("loses-one-in-a-burst", "model/large", func(_ *refProducer, _ *sdk.Batch, i int) bool { return i == 7 }),
}
