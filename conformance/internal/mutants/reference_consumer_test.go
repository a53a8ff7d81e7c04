package mutants

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

type refConsumer struct {
	binder *refBinder
	topic  *refTopic
	queue  *refQueue
	spec   sdk.ConsumerSpec
	// founder says that the subscription was made for this consumer.
	founder bool
	// fetched has been pushed by the broker, and held has been returned by Receive.
	fetched  []*refRecord
	held     map[sdk.Token]*refRecord
	acked    []*refRecord
	token    sdk.Token
	recalled map[int]bool
	broken   bool
	// halfOpen says that the broker has not learnt that the consumer is broken.
	halfOpen bool
	arrived  wake.Signal
	lost     wake.Broadcast

	// The rest is for mutants.
	lock     chan struct{}
	scratch  []byte
	withheld []sdk.Settlement
	orphaned bool
}

func (b *refBinder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if err := cmp.Or(b.checks.CheckConsumer(spec), b.reach(ctx)); err != nil {
		return nil, err
	}
	if b.broker.consumerSpec != nil {
		b.broker.consumerSpec(&spec, b)
	}
	t := b.broker.topic(spec.Destination)
	if spec.Roster {
		return t.bindRoster(b, spec), nil
	}
	c := &refConsumer{
		binder: b, topic: t, spec: spec, held: map[sdk.Token]*refRecord{}, recalled: map[int]bool{},
		arrived: wake.NewSignal(), lock: make(chan struct{}, 1),
	}
	var err error
	t.change(func() {
		for _, old := range t.consumers {
			if old.halfOpen && old.spec.MemberID == spec.MemberID {
				old.disconnect()
			}
		}
		c.subscribe()
		t.consumers, b.consumers = append(t.consumers, c), append(b.consumers, c)
		if b.broker.consumerBound != nil {
			err = b.broker.consumerBound(ctx, c)
		}
	})
	return c, err
}

func (c *refConsumer) queueName() string { return cmp.Or(c.spec.Group, c.spec.MemberID) }

func (c *refConsumer) subscribe() {
	if c.spec.Parked {
		c.queue = c.topic.parking(c.spec.Group)
		c.fetched, c.queue.ready = c.queue.ready, nil
		return
	}
	c.founder = c.topic.queues[c.queueName()] == nil
	c.queue = c.topic.queue(c.queueName(), c.topic.broker.log && c.spec.Group != "")
	if !c.spec.Since.IsZero() {
		c.queue.add(c.topic.since(c.spec.Since)...)
	}
	if c.spec.Returned || c.binder.can.Waits && c.spec.Waiting != "" {
		c.queue = c.topic.returnPath(c.spec.Group + c.spec.Waiting)
	}
	c.queue.members = append(c.queue.members, c)
	if c.spec.Partitioned {
		c.queue.covers[c.spec.InstanceIndex] = true
	} else {
		c.queue.covers[sdk.NoPartition] = true
	}
}

func (c *refConsumer) hasRoom() bool {
	used := len(c.fetched) + len(c.held)
	return !c.halfOpen && (used < c.spec.Window.Messages || c.binder.can.FairPartitions && used < 2*c.spec.Window.Messages)
}

// withinShare reports whether a record may be fetched, as far as the window goes.
func (c *refConsumer) withinShare(record *refRecord) bool {
	if len(c.fetched)+len(c.held) < c.spec.Window.Messages {
		return true
	}
	same := slices.DeleteFunc(slices.AppendSeq(slices.Clone(c.fetched), maps.Values(c.held)), func(other *refRecord) bool { return other.Partition != record.Partition })
	return len(same) < c.spec.Window.Messages/c.topic.partitions
}

func (c *refConsumer) eligible(record *refRecord) bool {
	if eligible := c.topic.broker.eligible; eligible != nil {
		return eligible(c, record)
	}
	return c.owns(record) && c.hasTurn() && (!c.binder.can.FairPartitions || c.withinShare(record))
}

func (c *refConsumer) owns(record *refRecord) bool {
	if c.topic.broker.log {
		return c.queue.owners[record.Partition] == c && !c.recalled[record.Partition]
	}
	return !c.spec.Partitioned || record.Partition == c.spec.InstanceIndex || record.Partition == sdk.NoPartition
}

// surrender gives up a partition, and reports whether all its deliveries are settled.
func (c *refConsumer) surrender(partition int) bool {
	c.fetched = slices.DeleteFunc(c.fetched, func(record *refRecord) bool {
		if record.Partition == partition {
			c.queue.add(record)
		}
		return record.Partition == partition
	})
	busy := slices.ContainsFunc(c.holding(), func(record *refRecord) bool { return record.Partition == partition })
	if busy && !c.recalled[partition] {
		c.spec.Recall(partition, c.token)
	}
	c.recalled[partition] = busy
	return !busy
}

// holding lists the unsettled deliveries, oldest first.
func (c *refConsumer) holding() []*refRecord {
	return slices.SortedFunc(maps.Values(c.held), func(a, b *refRecord) int { return a.serial - b.serial })
}

func (c *refConsumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	if receive := c.topic.broker.receive; receive != nil {
		return receive(ctx, c, limit)
	}
	return c.receive(ctx, limit)
}

func (c *refConsumer) receive(ctx context.Context, limit sdk.Limit) (got []sdk.Delivery, err error) {
	for ctx.Err() == nil {
		c.topic.broker.locked(func() {
			for size := 0; len(c.fetched) > 0 && len(got) < limit.Messages && size < limit.Bytes; size += got[len(got)-1].Size() {
				got = append(got, c.deliverNext())
			}
			if c.broken {
				err = errLost
			} else if c.spec.Parked && len(got) == 0 {
				err = io.EOF
			}
		})
		if len(got) > 0 || err != nil {
			return got, err
		}
		select {
		case <-c.arrived:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (c *refConsumer) deliverNext() sdk.Delivery {
	record := c.fetched[0]
	c.fetched = c.fetched[1:]
	c.token++
	c.held[c.token] = record
	d := sdk.Delivery{Message: record.Message, Token: c.token, Redelivered: record.deliveries > 0, Reason: record.reason, Rounds: record.rounds}
	d.Offset, d.Time, d.BrokerID = record.offset, record.sent, record.id
	record.deliveries++
	if c.topic.broker.leases && record.deliveries == 1 && record.serial%5 == 0 && len(c.fetched)+len(c.held) < min(20, c.spec.Window.Messages/2) {
		repeat := *record
		c.fetched = slices.Insert(c.fetched, 0, &repeat)
	}
	if c.spec.HeaderMode == sdk.EmbeddedHeaders {
		end := 4 + binary.BigEndian.Uint32(d.Payload)
		d.Headers, _ = sdk.UnpackHeaders(string(d.Payload[4:end]))
		d.Payload = d.Payload[end:]
	}
	if deliver := c.topic.broker.deliver; deliver != nil {
		deliver(c, &d)
	}
	return d
}

func (c *refConsumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if settleAll := c.topic.broker.settleAll; settleAll != nil {
		return settleAll(ctx, c, settlements)
	}
	if err := c.binder.reach(ctx); err != nil {
		return nil, err
	}
	return c.settleAll(settlements)
}

func (c *refConsumer) settleAll(settlements []sdk.Settlement) (failures []sdk.Failure, err error) {
	c.topic.change(func() {
		for _, s := range settlements {
			if c.broken {
				err = errLost
			} else if failure := c.settle(s); failure != nil {
				failures = append(failures, sdk.Failure{Token: s.Token, Err: failure})
			}
		}
	})
	return failures, err
}

func (c *refConsumer) settle(s sdk.Settlement) error {
	record, live := c.held[s.Token]
	if !live {
		if stale := c.topic.broker.stale; stale != nil {
			return stale(c, s)
		}
		return sdk.ErrStale
	}
	delete(c.held, s.Token)
	if b := c.topic.broker; b.action == s.Action {
		b.act(c, record, s)
	} else {
		c.act(record, s)
	}
	return nil
}

func (c *refConsumer) act(record *refRecord, s sdk.Settlement) {
	switch s.Action {
	case sdk.Ack:
		c.acked = append(c.acked, record)
	case sdk.Release:
		if c.topic.broker.leases {
			record = c.topic.renumbered(record)
		}
		c.queue.add(record)
	case sdk.Park:
		record.reason, record.expires = strings.ToValidUTF8(s.Reason[:min(len(s.Reason), 1000)], ""), time.Time{}
		c.topic.parking(c.spec.Group).add(record)
	case sdk.Replay:
		if c.binder.can.ReplaysToGroup {
			c.topic.queue(c.spec.Group, false).add(c.topic.renumbered(record))
		} else {
			c.topic.publish(record)
		}
	case sdk.Return:
		record.rounds++
		c.topic.returnPath(c.spec.Group).add(c.topic.renumbered(record))
	}
}

func (c *refConsumer) Backlog(ctx context.Context) (count int64, _ error) {
	if err := c.binder.await(ctx, "Backlog"); err != nil {
		return 0, err
	}
	c.topic.change(func() {
		count = int64(len(c.fetched) + len(slices.DeleteFunc(slices.Clone(c.queue.ready), func(r *refRecord) bool { return !c.owns(r) })))
		if c.topic.broker.backlog != nil {
			count = c.topic.broker.backlog(c)
		}
	})
	return count, nil
}

func (c *refConsumer) Resize(_ context.Context, messages int) error {
	c.topic.change(func() {
		if resized := c.topic.broker.resized; resized != nil {
			resized(c)
		}
		c.spec.Window.Messages = messages
	})
	return nil
}

func (c *refConsumer) Watch(ctx context.Context) error {
	if watch := c.topic.broker.watch; watch != nil {
		return watch(ctx)
	}
	broken := func() (broken bool) {
		c.topic.broker.locked(func() { broken = c.broken })
		return broken
	}
	if c.lost.Until(ctx, broken) {
		return errLost
	}
	return ctx.Err()
}

func (c *refConsumer) giveBack() {
	c.queue.add(slices.Concat(c.holding(), c.fetched)...)
	clear(c.held)
	c.fetched = nil
}

// fail breaks the consumer on the binder's side.
func (c *refConsumer) fail() {
	c.broken = true
	c.lost.Raise()
	c.arrived.Raise()
}

func (c *refConsumer) disconnect() {
	c.giveBack()
	c.fail()
	c.halfOpen = false
	c.queue.members = slices.DeleteFunc(c.queue.members, func(other *refConsumer) bool { return other == c })
	if c.spec.Group == "" {
		delete(c.topic.queues, c.queueName())
	}
}

func (c *refConsumer) Close(ctx context.Context) error {
	if closing := c.topic.broker.closingConsumer; closing != nil && closing(ctx) != nil {
		return ctx.Err()
	}
	c.topic.change(func() {
		if !c.broken && !c.binder.dead {
			orElse(c.topic.broker.closeConsumer, (*refConsumer).disconnect)(c)
		}
	})
	return nil
}
