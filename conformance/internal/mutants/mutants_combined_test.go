package mutants

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var combinedMutants = []mutant{
	acting("parking-makes-no-room", "combined/room", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.spec.Window.Messages--
		c.act(r, s)
	}),
	bound("last-window-is-everyone's", "combined/windows", func(c *refConsumer) {
		for _, other := range c.topic.consumers {
			other.spec.Window = c.spec.Window
		}
	}),
	refusing("closed-consumers-keep-channels", "combined/many-consumers", func(c *refConsumer) bool { return len(c.topic.consumers) > 255 }),
	{name: "renews-under-receive's-context", aimedAt: "combined/call-contexts", receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) ([]sdk.Delivery, error) {
		got, err := c.receive(ctx, limit)
		for _, d := range got {
			c.topic.later(30*time.Second, func() {
				if r := c.held[d.Token]; r != nil && ctx.Err() != nil {
					c.queue.add(r)
				}
			})
		}
		return got, err
	}},
	{name: "bind-deadline-stays", aimedAt: "combined/bind-deadline", producerBound: func(ctx context.Context, p *refProducer) error {
		if deadline, ok := ctx.Deadline(); ok {
			p.topic.later(time.Until(deadline), p.disconnect)
		}
		return nil
	}},
	{name: "backlog-counts-parked-messages", aimedAt: "combined/backlog", backlog: func(c *refConsumer) int64 {
		return int64(len(c.fetched) + len(c.queue.ready) + len(c.topic.parking(c.spec.Group).ready))
	}},
	acting("listing-repeats-a-release", "combined/listing-releases", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if c.spec.Parked && r.deliveries == 2 {
			c.fetched = append(c.fetched, r)
		} else {
			c.act(r, s)
		}
	}),
	returning(acting("release-forgets-rounds", "combined/replayed-returns", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.rounds = 0
		c.act(r, s)
	})),
	acting("replay-partitions-by-key", "combined/keys-and-partitions", sdk.Replay, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if r.Key != nil && r.Partition != sdk.NoPartition {
			r.Partition = int(crc32.ChecksumIEEE(r.Key) % uint32(c.topic.partitions))
		}
		c.act(r, s)
	}),
	{name: "sees-no-new-partitions", aimedAt: "combined/partitions-grow", eligible: func(c *refConsumer, r *refRecord) bool {
		known := c.topic.producers
		return c.owns(r) && c.hasTurn() && (c.spec.Partitioned || len(known) == 0 || r.Partition < known[0].spec.PartitionCount)
	}},
	onLog(bound("recalls-a-partition-once", "combined/recalled-again", func(c *refConsumer) {
		recall, done := c.spec.Recall, map[int]bool{}
		c.spec.Recall = func(partition int, through sdk.Token) {
			if !done[partition] {
				recall(partition, through)
			}
			done[partition] = true
		}
	})),
	{name: "fairness-looks-1000-ahead", aimedAt: "combined/deep-stuck-partition", log: true, spec: declareFair, eligible: func(c *refConsumer, r *refRecord) bool {
		newest := 0
		for _, held := range c.held {
			newest = max(newest, held.serial)
		}
		return c.owns(r) && (len(c.held) < c.spec.Window.Messages || r.serial-newest < 1000) && c.withinShare(r)
	}},
	{name: "partitions-do-not-expire", aimedAt: "combined/expiry-in-partitions", alter: func(p *refProducer, m *sdk.Message) {
		if p.spec.Partitioned {
			m.TTL = 0
		}
	}},
	{name: "producers-share-allow-unroutable", aimedAt: "combined/routes-change", producerBound: func(_ context.Context, p *refProducer) error {
		p.spec.AllowUnroutable = p.topic.producers[0].spec.AllowUnroutable
		return nil
	}},
	resolving("a-route-that-led-to-an-ack-is-trusted", "combined/routes-change", func(p *refProducer, _ *sdk.Message, err error) error {
		if errors.Is(err, sdk.ErrUnroutable) && slices.ContainsFunc(p.topic.consumers, func(c *refConsumer) bool { return len(c.acked) > 0 }) {
			return nil
		}
		return err
	}),
	{name: "feeds-a-group-for-each-mention", aimedAt: "combined/required-twice", store: func(p *refProducer, b *sdk.Batch) {
		if groups := p.spec.RequiredGroups; len(groups) == 2 && groups[0] == groups[1] {
			p.storeAll(sdk.NewBatch(b.Messages, func([]error) {}))
		}
		p.storeAll(b)
	}},
	{name: "producers-share-a-header-mode", aimedAt: "combined/header-modes", producerBound: func(_ context.Context, p *refProducer) error {
		p.spec.HeaderMode = p.topic.producers[0].spec.HeaderMode
		return nil
	}},
	acting("replay-waits-its-delay-again", "combined/replay-has-no-timers", sdk.Replay, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if r.Delay > 0 {
			c.topic.later(r.Delay, func() { c.act(r, s) })
		} else {
			c.act(r, s)
		}
	}),
	{name: "delays-only-for-groups", aimedAt: "combined/delay-without-members", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && c.hasTurn() && (c.spec.Group != "" || r.Delay == 0)
	}},
	{name: "broker-id-has-no-partition", aimedAt: "combined/broker-ids", deliver: func(_ *refConsumer, d *sdk.Delivery) { d.BrokerID = fmt.Sprint(d.Offset) }},
	{name: "broker-id-of-the-copy", aimedAt: "combined/broker-ids", deliver: func(c *refConsumer, d *sdk.Delivery) { d.BrokerID = fmt.Sprint(c.held[d.Token].serial) }},
	opening("logs-the-login-header", "secrets/not-shown", func(config sdk.Config, err error) error {
		config.Logger.Info("connecting", "authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("user:"+config.Options["password"])))
		return err
	}),
}

var repeatMutants = []mutant{
	{name: "pings-keep-channels", aimedAt: "combined/many-questions", ping: func(b *refBinder) error {
		b.pings++
		return failIf(b.pings > 255)
	}},
	acting("sixth-release-goes-to-the-back", "combined/releases-stay-ahead", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if r.deliveries > 5 {
			r = c.topic.renumbered(r)
		}
		c.act(r, s)
	}),
	{name: "delay-counts-as-a-delivery", aimedAt: "combined/first-deliveries", deliver: func(_ *refConsumer, d *sdk.Delivery) {
		d.Redelivered = d.Redelivered || d.Delay > 0
	}},
	binding("window-for-each-worker", "combined/slow-hoarding", func(s *sdk.ConsumerSpec) { s.Window.Messages *= s.Concurrency }),
	bound("lists-4MiB", "combined/heavy-parking", func(c *refConsumer) {
		size := 0
		c.fetched = slices.DeleteFunc(c.fetched, func(r *refRecord) bool { size += r.Size(); return size > 4<<20 })
	}),
	acting("parking-cuts-long-names", "combined/long-names-park-apart", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if group := c.spec.Group; len(group) > 96 {
			c.topic.parked[group] = c.topic.parking(group[:96])
		}
		c.act(r, s)
	}),
	{name: "delete-keeps-the-log", aimedAt: "combined/delete-leaves-nothing", log: true, remove: func(b *refBroker, destination string) error {
		t := b.topic(destination)
		t.change(func() { clear(t.queues) })
		return nil
	}},
	dying("claims-from-one-dead-member", "combined/takeovers", func(c *refConsumer) {
		if slices.ContainsFunc(c.topic.consumers, func(other *refConsumer) bool { return other.binder.dead && other.binder != c.binder }) {
			clear(c.held)
		}
	}),
	{name: "expiry-dies-with-the-sender", aimedAt: "combined/expiry-after-a-kill", loseProducer: func(p *refProducer) {
		for _, q := range p.topic.queues {
			for _, r := range q.ready {
				r.expires = time.Time{}
			}
		}
		p.disconnect()
	}},
}

var callMutants = []mutant{
	{name: "lost-transaction-counts-as-done", aimedAt: "cut/transaction", hopeful: true},
	{name: "backlog-ignores-its-context", aimedAt: "stall/other-contexts-end", deafIn: "Backlog"},
	{name: "delete-ignores-its-context", aimedAt: "stall/other-contexts-end", deafIn: "Delete"},
	{name: "lag-ignores-its-context", aimedAt: "stall/other-contexts-end", deafIn: "Lag"},
	{name: "rank-ignores-its-context", aimedAt: "stall/other-contexts-end", deafIn: "Rank"},
	{name: "transact-ignores-its-context", aimedAt: "stall/other-contexts-end", deafIn: "Transact"},
	{name: "gives-up-after-30s", aimedAt: "down/for-long", roundTrip: func(ctx context.Context, b *refBinder) error {
		err := b.awaitAnswer(ctx)
		if errors.Is(err, errLost) {
			time.AfterFunc(30*time.Second, func() { b.broker.locked(func() { b.gaveUp = b.gaveUp || b.fault.Refuse }) })
		}
		b.broker.locked(func() {
			if b.gaveUp {
				err = errLost
			}
		})
		return err
	}},
	{name: "second-outage-goes-unnoticed", aimedAt: "cut/idle-consumers", loseConsumer: func(c *refConsumer) {
		if c.binder.cuts < 2 || c.binder.dead {
			c.disconnect()
			return
		}
		c.giveBack()
		c.queue.members = slices.DeleteFunc(c.queue.members, func(other *refConsumer) bool { return other == c })
	}},
	{name: "failed-listing-just-ends", aimedAt: "cut/listing", receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) ([]sdk.Delivery, error) {
		got, err := c.receive(ctx, limit)
		if c.spec.Parked && errors.Is(err, errLost) {
			err = io.EOF
		}
		return got, err
	}},
	{name: "replayed-messages-are-transient", aimedAt: "restart/keeps-messages", restarted: func(b *refBroker) {
		for _, t := range b.topics {
			for _, q := range t.queues {
				q.ready = slices.DeleteFunc(q.ready, func(r *refRecord) bool { return r.reason != "" })
			}
		}
	}},
}
