package mutants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// The reference is a correct broker and binder, which mutants break in one
// place each. The broker lives in the test, and a "process" is a connection to
// it that can be killed. It acts as a queue, as a log, or as a queue with leases,
// which has no order, repeats messages and has small limits.

var (
	queueCapabilities = sdk.Capabilities{
		Durable: true, Shared: true, Watches: true, CountsFetched: true, Delay: true, Expiry: true, HeaderModes: true, Parks: true, ReplaysToGroup: true,
		Transactions: true,
		Rosters:      true,
	}
	logCapabilities = sdk.Capabilities{Durable: true, Shared: true, Retains: true, Rebalances: true, Transactions: true, Seeks: true}

	leaseCapabilities = sdk.Capabilities{
		Durable: true, Shared: true, Unordered: true, Duplicates: true, ReleaseLosesPlace: true, DropsUnroutable: true, NoPartitions: true,
	}
	leaseLimits = sdk.Limits{MessageBytes: 64 << 10, KeyBytes: 128, HeaderBytes: 16 << 10, Headers: 10, DestinationBytes: 160, GroupBytes: 80}

	errLogin = fmt.Errorf("%w: the login was refused", sdk.ErrInvalid)
	errLost  = errors.New("the connection is lost")
)

const (
	refLatency  = time.Millisecond
	refMaxBytes = 1 << 20
	refPassword = "corr3ct-horse"
)

type refOptions struct {
	Password string        `option:"password,secret" doc:"The broker's password."`
	Timeout  time.Duration `option:"timeout" default:"5s" doc:"Has no effect."`
}

type refBroker struct {
	mutant
	mu      sync.Mutex
	topics  map[string]*refTopic
	binders []*refBinder
}

type refTopic struct {
	broker     *refBroker
	name       string
	partitions int
	serial     int
	history    []*refRecord
	// ends has the next offset of each partition.
	ends      map[int]int64
	queues    map[string]*refQueue
	parked    map[string]*refQueue
	producers []*refProducer
	consumers []*refConsumer
}

type refRecord struct {
	sdk.Message
	serial     int
	offset     int64
	id         string
	producer   *refProducer
	sender     *refBinder
	sent       time.Time
	expires    time.Time
	deliveries int
	reason     string
	rounds     int
}

// refQueue holds one subscription's waiting messages, oldest first.
type refQueue struct {
	ready   []*refRecord
	members []*refConsumer
	rosters []*refRoster
	// returns marks a return path, which gets nothing that is published.
	returns bool
	turn    int
	// covers has the partitions that are routed here; NoPartition stands for all.
	covers map[int]bool
	owners map[int]*refConsumer
}

func newRefBroker(m mutant) *refBroker { return &refBroker{mutant: m, topics: map[string]*refTopic{}} }

// target returns the suite's view of the broker.
func (b *refBroker) target() conformance.Target {
	return conformance.Target{
		Plugin: b.plugin(), Options: sdk.Options{"password": refPassword}, Seed: 1, Patience: 15 * time.Second,
		CutConnections: func(context.Context) error { b.cutAll(); return nil },
		RestartBroker: func(context.Context) error {
			b.cutAll()
			if b.restarted != nil {
				b.locked(func() { b.restarted(b) })
			}
			return nil
		},
	}
}

func (b *refBroker) plugin() *sdk.Plugin {
	spec := sdk.Spec{Name: "reference", Capabilities: queueCapabilities, BinderOptions: sdk.OptionsOf[refOptions]()}
	spec.Replies = sdk.Replies{AddressHeader: "reply-to", CorrelationHeader: "correlation-id", Direct: !b.log, Binary: b.log}
	if b.log {
		spec.Capabilities = logCapabilities
	}
	if b.leases {
		spec.Capabilities, spec.Limits, spec.Replies = leaseCapabilities, leaseLimits, sdk.Replies{}
	}
	if b.spec != nil {
		b.spec(&spec)
	}
	return &sdk.Plugin{Spec: spec, Open: func(_ context.Context, config sdk.Config) (sdk.Binder, error) {
		var options refOptions
		err := config.Options.Decode(&options)
		if options.Password != refPassword {
			err = cmp.Or(err, errLogin)
		}
		if b.opened != nil {
			err = b.opened(config, err)
		}
		binder := &refBinder{broker: b, can: spec.Capabilities, checks: spec}
		if b.enforced != nil {
			b.enforced(&binder.checks)
		}
		b.locked(func() { binder.number, b.binders = len(b.binders), append(b.binders, binder) })
		return binder, err
	}}
}

func (b *refBroker) locked(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *refBroker) cutAll() {
	b.locked(func() {
		for _, binder := range b.binders {
			binder.cut()
		}
	})
}

func (b *refBroker) topic(name string) (t *refTopic) {
	b.locked(func() {
		t = b.topics[name]
		if t == nil {
			t = &refTopic{broker: b, name: name, partitions: 1, ends: map[int]int64{}, queues: map[string]*refQueue{}, parked: map[string]*refQueue{}}
			b.topics[name] = t
		}
	})
	return t
}

// change alters the topic, and then hands out what can be delivered.
func (t *refTopic) change(alter func()) {
	t.broker.locked(func() {
		alter()
		t.dispatch()
	})
}

func (t *refTopic) later(wait time.Duration, alter func()) {
	time.AfterFunc(wait, func() { t.change(alter) })
}

func (t *refTopic) queue(name string, history bool) *refQueue {
	if t.queues[name] == nil {
		t.queues[name] = &refQueue{covers: map[int]bool{}, owners: map[int]*refConsumer{}}
		if history {
			t.queues[name].add(t.history...)
		}
	}
	return t.queues[name]
}

func (t *refTopic) returnPath(group string) *refQueue {
	q := t.queue(group+"\x00return", false)
	q.returns = true
	return q
}

func (t *refTopic) parking(group string) *refQueue {
	group = cmp.Or(group, sdk.AnonymousGroup)
	if t.parked[group] == nil {
		t.parked[group] = &refQueue{}
	}
	return t.parked[group]
}

// renumbered returns a copy of the record that sorts behind all others.
func (t *refTopic) renumbered(record *refRecord) *refRecord {
	copied := *record
	t.serial++
	copied.serial = t.serial
	if t.broker.leases {
		copied.serial ^= 3
	}
	return &copied
}

// partitionOf is the partition of a message whose producer names none.
func (t *refTopic) partitionOf(key []byte) int {
	switch {
	case !t.broker.log:
		return sdk.NoPartition
	case key != nil:
		return int(crc32.ChecksumIEEE(key) % uint32(t.partitions))
	default:
		return t.serial % t.partitions
	}
}

// publish gives a record to every subscription, and reports whether any has or will have it.
func (t *refTopic) publish(record *refRecord) (routed bool) {
	record = t.renumbered(record)
	record.id, record.offset = cmp.Or(record.id, strconv.Itoa(t.serial)), t.ends[record.Partition]
	t.ends[record.Partition]++
	t.history = append(t.history, record)
	for _, q := range t.queues {
		if q.returns || !t.broker.log && !q.covers[sdk.NoPartition] && !q.covers[record.Partition] {
			continue
		}
		routed = true
		if record.Delay > 0 {
			t.later(record.Delay, func() { q.add(record) })
		} else {
			q.add(record)
		}
	}
	return routed || t.broker.log || t.broker.leases
}

// add puts copies of the records in their places.
func (q *refQueue) add(records ...*refRecord) {
	for _, record := range records {
		copied := *record
		at, _ := slices.BinarySearchFunc(q.ready, record.serial, func(r *refRecord, serial int) int { return r.serial - serial })
		q.ready = slices.Insert(q.ready, at, &copied)
	}
}

// dispatch pushes waiting messages to members with room, in turn.
func (t *refTopic) dispatch() {
	for _, q := range t.queues {
		if t.broker.log {
			q.rebalance(t.partitions)
		}
		if !slices.ContainsFunc(q.members, (*refConsumer).hasRoom) {
			continue
		}
		q.ready = slices.DeleteFunc(q.ready, func(record *refRecord) bool {
			if !record.expires.IsZero() && time.Now().After(record.expires) {
				return true
			}
			for i := range q.members {
				at := (q.turn + i) % len(q.members)
				if c := q.members[at]; c.hasRoom() && c.eligible(record) {
					c.fetched, q.turn = append(c.fetched, record), at+1
					c.arrived.Raise()
					return true
				}
			}
			return false
		})
	}
}

// assignee is the member that should own a partition of a log.
func (q *refQueue) assignee(partition int) *refConsumer {
	if len(q.members) == 0 {
		return nil
	}
	return q.members[partition%len(q.members)]
}

func (q *refQueue) rebalance(partitions int) {
	for partition := range partitions {
		owner, next := q.owners[partition], q.assignee(partition)
		if owner == nil || (owner == next && !owner.recalled[partition]) || owner.surrender(partition) {
			q.owners[partition] = next
		}
	}
}

// refBinder is one process's connection.
type refBinder struct {
	broker *refBroker
	can    sdk.Capabilities
	// checks has the limits that the binder keeps to.
	checks  sdk.Spec
	fault   faultproxy.Fault
	mended  wake.Broadcast
	carried int
	number  int
	dead    bool
	// gaveUp and pings are for mutants.
	pings     int
	gaveUp    bool
	cuts      int
	producers []*refProducer
	consumers []*refConsumer
}

func (b *refBinder) SimulateKill() {
	b.broker.locked(func() {
		b.dead = true
		b.cut()
		if b.broker.killed != nil {
			b.broker.killed(b)
		}
	})
}

func (b *refBinder) cut() {
	b.cuts++
	for _, p := range b.producers {
		orElse(b.broker.loseProducer, (*refProducer).disconnect)(p)
	}
	for _, c := range b.consumers {
		if !c.broken {
			orElse(b.broker.loseConsumer, (*refConsumer).disconnect)(c)
			c.topic.dispatch()
		}
	}
}

func (b *refBinder) Ping(ctx context.Context) (err error) {
	if err := b.reach(ctx); err != nil {
		return err
	}
	if b.broker.ping != nil {
		b.broker.locked(func() { err = b.broker.ping(b) })
	}
	return err
}

func (b *refBinder) Delete(ctx context.Context, destination string, _ []string, _ int) error {
	if err := b.await(ctx, "Delete"); err != nil {
		return err
	}
	if b.broker.remove != nil {
		return b.broker.remove(b.broker, destination)
	}
	b.broker.locked(func() { delete(b.broker.topics, destination) })
	return nil
}

func (b *refBinder) Close(context.Context) (err error) {
	if b.broker.closeBinder != nil {
		b.broker.locked(func() { err = b.broker.closeBinder(b) })
	}
	return err
}

// orElse picks a mutant's replacement for a step, if it has one.
func orElse[T any](replacement, normal func(T)) func(T) {
	if replacement != nil {
		return replacement
	}
	return normal
}
