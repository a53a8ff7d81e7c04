package mutants

import (
	"context"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

func forgetHeld(c *refConsumer) {
	clear(c.held)
	c.disconnect()
}

// full reports whether a live consumer can take no more.
func full(c *refConsumer) bool { return !c.broken && !c.hasRoom() }

// binding makes a mutant that changes each consumer's spec.
func binding(name, aimedAt string, change func(*sdk.ConsumerSpec)) mutant {
	return mutant{name: name, aimedAt: aimedAt, consumerSpec: func(s *sdk.ConsumerSpec, _ *refBinder) { change(s) }}
}

// bound makes a mutant that acts once a consumer is bound.
func bound(name, aimedAt string, act func(*refConsumer)) mutant {
	return mutant{name: name, aimedAt: aimedAt, consumerBound: func(_ context.Context, c *refConsumer) error {
		act(c)
		return nil
	}}
}

// limiting makes a mutant that changes the limit of each Receive.
func limiting(name, aimedAt string, change func(*sdk.Limit)) mutant {
	return mutant{name: name, aimedAt: aimedAt, receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) ([]sdk.Delivery, error) {
		change(&limit)
		return c.receive(ctx, limit)
	}}
}

var groupMutants = []mutant{
	binding("groups-compete", "groups/each-gets-all", func(s *sdk.ConsumerSpec) {
		if s.Group != "" {
			s.Group = s.Group[:len(s.Group)-1] + "a"
		}
	}),
	{name: "ack-is-for-all-groups", aimedAt: "groups/settle-apart", action: sdk.Ack, act: func(c *refConsumer, r *refRecord, _ sdk.Settlement) {
		for _, q := range c.topic.queues {
			q.ready = slices.DeleteFunc(q.ready, func(other *refRecord) bool { return other.serial == r.serial })
		}
	}},
	{name: "release-publishes-again", aimedAt: "groups/settle-apart release/ahead-of-backlog", action: sdk.Release,
		act: func(c *refConsumer, r *refRecord, _ sdk.Settlement) { c.topic.publish(r) }},
	{name: "waits-for-the-slowest", aimedAt: "groups/stalled-group partitions/stalled-owner", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && !slices.ContainsFunc(c.topic.consumers, full)
	}},
	bound("broadcasts-within-a-group", "groups/members-share model/queue", func(c *refConsumer) {
		if len(c.queue.members) > 1 {
			c.disconnect()
			c.broken, c.spec.Group = false, ""
			c.subscribe()
		}
	}),
	{name: "starves-later-members", aimedAt: "groups/every-member-works", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && (c.spec.Partitioned || c == c.queue.members[0])
	}},
	binding("anonymous-consumers-compete", "groups/anonymous-copies", func(s *sdk.ConsumerSpec) {
		if s.Group == "" {
			s.MemberID = "anonymous"
		}
	}),
	bound("anonymous-reads-history", "groups/anonymous-no-history", func(c *refConsumer) {
		if c.spec.Group == "" {
			c.queue.add(c.topic.history...)
		}
	}),
	{name: "anonymous-queue-stays", aimedAt: "groups/anonymous-leaves-nothing", closeConsumer: func(c *refConsumer) {
		c.disconnect()
		if c.spec.Group == "" {
			c.topic.queues[c.queueName()] = c.queue
		}
	}},
	bound("subscribes-in-the-background", "groups/ready-when-bound", func(c *refConsumer) {
		if c.founder && c.spec.Group == "" {
			delete(c.topic.queues, c.queueName())
			c.topic.later(5*refLatency, func() { c.topic.queues[c.queueName()] = c.queue })
		}
	}),
	{name: "group-goes-with-its-founder", aimedAt: "groups/kept-while-away", closeConsumer: func(c *refConsumer) {
		c.disconnect()
		if c.founder && len(c.queue.members) == 0 {
			delete(c.topic.queues, c.queueName())
		}
	}},
	{name: "creates-one-required-group", aimedAt: "groups/required", producerSpec: func(s *sdk.ProducerSpec) {
		s.RequiredGroups = s.RequiredGroups[:min(1, len(s.RequiredGroups))]
	}},
	bound("join-skips-a-message", "groups/join-under-load", func(c *refConsumer) {
		if len(c.queue.members) > 1 && len(c.queue.ready) > 0 {
			c.queue.ready = c.queue.ready[1:]
		}
	}),
	{name: "closed-member-keeps-its-share", aimedAt: "groups/leave-under-load", closeConsumer: func(c *refConsumer) {
		c.giveBack()
		if len(c.queue.members) <= 1 {
			c.disconnect()
		}
	}},
}

var partitionMutants = []mutant{
	{name: "partitions-by-key", aimedAt: "partitions/affinity", alter: func(p *refProducer, m *sdk.Message) {
		if p.spec.Partitioned && m.Key != nil {
			m.Partition = int(crc32.ChecksumIEEE(m.Key) % uint32(p.spec.PartitionCount))
		}
	}},
	{name: "hides-the-partition", aimedAt: "partitions/affinity", deliver: func(_ *refConsumer, d *sdk.Delivery) { d.Partition = sdk.NoPartition }},
	binding("instances-compete", "partitions/one-owner", func(s *sdk.ConsumerSpec) { s.Partitioned = false }),
	binding("instance-index-off-by-one", "partitions/one-owner", func(s *sdk.ConsumerSpec) { s.InstanceIndex = (s.InstanceIndex + 1) % s.InstanceCount }),
	{name: "close-requeues-at-the-back", aimedAt: "partitions/handover", closeConsumer: func(c *refConsumer) {
		for _, r := range c.holding() {
			c.queue.add(c.topic.renumbered(r))
		}
		forgetHeld(c)
	}},
	{name: "required-group-has-one-partition", aimedAt: "partitions/required-group", producerBound: func(_ context.Context, p *refProducer) error {
		for _, group := range p.spec.RequiredGroups {
			if p.spec.Partitioned {
				p.topic.queues[group].covers = map[int]bool{0: true}
			}
		}
		return nil
	}},
	{name: "plain-consumer-reads-partition-0", aimedAt: "partitions/plain-consumers", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && (c.spec.Partitioned || r.Partition <= 0)
	}},
	{name: "assigns-once", aimedAt: "rebalance/scale", log: true, eligible: func(c *refConsumer, _ *refRecord) bool { return c == c.queue.members[0] }},
	{
		name: "moves-without-recall", aimedAt: "rebalance/recall", log: true,
		consumerSpec: func(s *sdk.ConsumerSpec, _ *refBinder) { s.Recall = func(int, sdk.Token) {} },
		eligible:     func(c *refConsumer, r *refRecord) bool { return c == c.queue.assignee(r.Partition) },
	},
	{name: "revokes-without-waiting", aimedAt: "rebalance/recall", log: true, consumerBound: func(_ context.Context, c *refConsumer) error {
		c.queue.rebalance(c.topic.partitions)
		for _, member := range c.queue.members {
			member.giveBack()
		}
		return nil
	}},
	{name: "commits-what-was-recalled", aimedAt: "rebalance/released-moves", log: true, action: sdk.Release,
		act: func(c *refConsumer, r *refRecord, s sdk.Settlement) {
			if !c.recalled[r.Partition] {
				c.act(r, s)
			}
		}},
}

var flowMutants = []mutant{
	{name: "passes-on-empty-polls", aimedAt: "flow/receive-waits", receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) ([]sdk.Delivery, error) {
		poll, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		got, err := c.receive(poll, limit)
		if poll.Err() != nil {
			err = ctx.Err()
		}
		return got, err
	}},
	{name: "ignores-deadlines", aimedAt: "flow/receive-waits", receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) ([]sdk.Delivery, error) {
		if _, timed := ctx.Deadline(); timed {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
			defer cancel()
		}
		return c.receive(ctx, limit)
	}},
	{name: "cancelled-fetch-is-lost", aimedAt: "flow/cancel-loses-nothing", receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) ([]sdk.Delivery, error) {
		got, err := c.receive(ctx, limit)
		if c.orphaned && err == nil {
			got, err = c.receive(ctx, limit)
		}
		c.orphaned = err != nil
		return got, err
	}},
	limiting("ignores-credits", "flow/limit-by-count", func(l *sdk.Limit) { l.Messages = math.MaxInt }),
	limiting("ignores-byte-credits", "flow/limit-by-bytes", func(l *sdk.Limit) { l.Bytes = math.MaxInt }),
	{name: "large-message-never-fits", aimedAt: "flow/message-over-window", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && r.Size() <= c.spec.Window.Bytes
	}},
	binding("prefetch-has-a-cap", "flow/window-fills", func(s *sdk.ConsumerSpec) { s.Window.Messages = min(s.Window.Messages, 250) }),
	{name: "gathers-acks", aimedAt: "flow/window-of-one", settleAll: func(_ context.Context, c *refConsumer, s []sdk.Settlement) ([]sdk.Failure, error) {
		c.withheld = append(c.withheld, s...)
		if len(c.withheld) < 2 {
			return nil, nil
		}
		s, c.withheld = c.withheld, nil
		return c.settleAll(s)
	}},
	{name: "window-starts-at-the-oldest", aimedAt: "flow/past-a-held-message", eligible: func(c *refConsumer, r *refRecord) bool {
		for _, held := range c.held {
			if r.serial-held.serial >= c.spec.Window.Messages {
				return false
			}
		}
		return c.owns(r)
	}},
	binding("fetches-without-bound", "flow/no-hoarding", func(s *sdk.ConsumerSpec) { s.Window.Messages = math.MaxInt }),
	{
		name: "one-lock-for-both", aimedAt: "flow/settle-while-receiving",
		receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) (got []sdk.Delivery, err error) {
			err = c.alone(ctx, func() error { got, err = c.receive(ctx, limit); return err })
			return got, err
		},
		settleAll: func(ctx context.Context, c *refConsumer, s []sdk.Settlement) (failures []sdk.Failure, err error) {
			err = c.alone(ctx, func() error { failures, err = c.settleAll(s); return err })
			return failures, err
		},
	},
	{name: "cancel-unsubscribes", aimedAt: "flow/drain", receive: func(ctx context.Context, c *refConsumer, limit sdk.Limit) ([]sdk.Delivery, error) {
		got, err := c.receive(ctx, limit)
		if err != nil && ctx.Err() != nil {
			c.topic.change(c.disconnect)
		}
		return got, err
	}},
}

// alone makes a call that overlaps no other. A mutex would stop virtual time.
func (c *refConsumer) alone(ctx context.Context, call func() error) error {
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
		return call()
	case <-ctx.Done():
		return ctx.Err()
	}
}
