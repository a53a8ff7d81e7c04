package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// fetchCount is how many parked messages are fetched at a time.
	fetchCount = 256
	// lockTimeout bounds the wait for another browser of a quorum queue.
	lockTimeout = 30 * time.Second
)

// browser reads the messages that a dead-letter queue held when it was bound.
//
// On a classic queue, those that stay are left unacked until it closes. A quorum queue would count
// that against their delivery limit, and reorder them. So there it rotates the whole queue, under a
// lock: it copies each message that stays to the end, and acks it once the copy is confirmed.
type browser struct {
	*reader
	rotates bool
	// left counts the messages still to fetch, under calling. It is -1 before the first.
	left int

	mu sync.Mutex
	// open lists the fetched messages that may still need an answer, in the queue's order.
	open []*envelope
}

func newBrowser(ctx context.Context, r *reader) (sdk.Consumer, error) {
	b, dlq := &browser{reader: r, left: -1}, r.DeadLetterQueue()
	err := topology.AdministerOn(r.conn, func(a *topology.Admin) (err error) {
		b.rotates, err = a.Probe(dlq)
		return err
	})
	if client.IsMissing(err) {
		b.left = 0
		return b, nil
	}
	if err == nil && b.rotates {
		ctx, cancel := context.WithTimeout(ctx, lockTimeout)
		defer cancel()
		if err = r.tryLock(ctx, dlq, func() {}); errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("someone else is listing it; try again")
		}
	}
	if err == nil {
		err = b.fetch(1)
	}
	if err != nil {
		return nil, fmt.Errorf("read queue %q: %w", dlq, err)
	}
	return b, nil
}

// fetch adds messages to an empty buffer. The first says how many there are, which no other call does reliably.
func (b *browser) fetch(count int) error {
	return b.call(func() error {
		if b.buffer.len() > 0 {
			return nil
		}
		for ; count > 0 && b.left != 0 && b.life.Err() == nil; count-- {
			delivery, found, err := b.channel.Get(b.DeadLetterQueue(), false)
			switch {
			case err != nil:
				return err
			case !found:
				b.left = 0
				return nil
			case b.left < 0:
				b.left = int(delivery.MessageCount)
			default:
				b.left--
			}
			b.buffer.put(&envelope{Incoming: codec.Incoming{Delivery: delivery}})
			if more := min(count-1, b.left, int(delivery.MessageCount)); b.rotates && more > 0 {
				return b.fetchRun(more)
			}
		}
		return context.Cause(b.life)
	})
}

func (b *browser) fetchRun(count int) error {
	run, err := client.TakeRun(b.channel, b.DeadLetterQueue(), b.options.TagPrefix+"#"+strconv.Itoa(b.left), count)
	for _, delivery := range run {
		b.left--
		b.buffer.put(&envelope{Incoming: codec.Incoming{Delivery: delivery}})
	}
	return err
}

// refill returns io.EOF if the buffer is empty and stays so.
func (b *browser) refill(ctx context.Context) error {
	if err := client.Await(ctx, func() error { return b.fetch(fetchCount) }); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("read queue %q: %v", b.DeadLetterQueue(), err)) //nolint:errorlint // A lost connection must not pass for io.EOF.
	}
	if b.buffer.len() == 0 {
		return io.EOF
	}
	return nil
}

func (b *browser) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	for {
		if err := cmp.Or(ctx.Err(), context.Cause(b.life)); err != nil {
			return nil, err
		}
		// This also waits for a fetch that was given up on, during which an ack would bring one message too many.
		err := b.refill(ctx)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		b.mu.Lock()
		deliveries := b.collect(limit, b.next)
		b.mu.Unlock()
		if len(deliveries) > 0 {
			return deliveries, nil
		} else if err != nil {
			return nil, err
		}
	}
}

func (b *browser) next() (sdk.Delivery, held) {
	if b.splitting != nil {
		return b.nextPart()
	}
	for e := b.take(); e != nil; e = b.take() {
		if b.owns(e) {
			b.open = append(b.open, e)
			queue, partition := b.homeOf(e)
			delivery := b.decoder.DecodeParked(&e.Incoming, queue)
			delivery.Partition = partition
			if e.Batched {
				return b.split(e, delivery)
			}
			return delivery, held{envelope: e}
		}
		if b.rotates {
			b.open = append(b.open, e)
		}
	}
	return sdk.Delivery{}, held{}
}

func (b *browser) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if err := b.broken(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	moves, failures := b.sort(settlements, sdk.Replay, func(action sdk.Action, h held) {
		if action == sdk.Ack {
			remove(h.envelope)
		} else {
			keep(h)
		}
	})
	b.replay(ctx, moves)
	failures = append(failures, b.conclude(moves, remove)...)
	return failures, b.answer(ctx)
}

func remove(e *envelope) { e.Parts, e.reduced = e.Parts-1, true }

func keep(h held) {
	h.Parts--
	if part := h.part(); part != nil {
		h.kept = append(h.kept, part)
	}
}

// answer acks the settled messages that are removed, after it has copied what must stay of them.
func (b *browser) answer(ctx context.Context) error {
	var open, done []*envelope
	var moves []*move
	for _, e := range b.open {
		switch {
		case e.Parts > 0, b.rotates && len(open) > 0:
			open = append(open, e)
		case e.reduced:
			done = append(done, e)
			for _, part := range e.kept {
				moves = append(moves, &move{held: held{e, part}})
			}
		case b.rotates:
			done, moves = append(done, e), append(moves, &move{held: held{envelope: e}})
		}
	}
	b.open = open
	b.sendToDLQ(ctx, moves, func(m *move, frameSize int) codec.Outgoing {
		return m.Rotated(m.part(), &b.Subscription, frameSize)
	})
	var err error
	for _, m := range moves {
		m.copyFailed, err = m.copyFailed || m.err != nil, cmp.Or(err, m.err)
	}
	// A rotation is in order, so one ack will do.
	all := b.rotates && err == nil
	if all {
		done = done[max(len(done)-1, 0):]
	}
	for _, e := range done {
		if !e.copyFailed {
			err = cmp.Or(err, b.channel.Ack(e.DeliveryTag, all))
		}
	}
	if err != nil {
		b.end(fmt.Errorf("put messages back in queue %q: %w", b.DeadLetterQueue(), err))
	}
	return context.Cause(b.life)
}

// replay copies messages to their own queue, past the exchange that other groups are bound to.
func (b *browser) replay(ctx context.Context, moves []*move) {
	b.send(ctx, moves, func(m *move, frameSize int) codec.Outgoing {
		queue, _ := b.homeOf(m.envelope)
		return m.Replay(m.part(), queue, frameSize)
	})
	for _, m := range moves {
		if errors.Is(m.err, sdk.ErrUnroutable) {
			queue, _ := b.homeOf(m.envelope)
			m.err = fmt.Errorf("replay to queue %q, which does not exist: %w", queue, sdk.ErrUnroutable)
		}
	}
}

func (b *browser) Close(ctx context.Context) error {
	var err error
	if b.life.Err() == nil {
		err = b.finish(ctx)
	}
	return errors.Join(err, b.close(ctx))
}

// finish keeps all that is unsettled, and completes a rotation, which restores the order.
func (b *browser) finish(ctx context.Context) error {
	for _, h := range b.ledger.All() {
		keep(h)
	}
	for b.splitting != nil {
		_, h := b.nextPart()
		keep(h)
	}
	for {
		if err := b.answer(ctx); err != nil || !b.rotates {
			return err
		}
		if err := b.refill(ctx); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for e := b.take(); e != nil; e = b.take() {
			b.open = append(b.open, e)
		}
	}
}

// owns tells the group's messages from those of others that share its dead-letter queue.
func (b *browser) owns(e *envelope) bool {
	if b.DLQName == "" {
		return true
	}
	source := e.Source(&b.Subscription)
	_, ours := b.partitionOf(source)
	return ours || source == "" || b.isAnonymousMember(source)
}

// isAnonymousMember reports whether a queue's consumer parks under the name that this one reads.
func (b *browser) isAnonymousMember(queue string) bool {
	stem, anonymous := strings.CutSuffix(b.Base, sdk.AnonymousGroup)
	return anonymous && queue != "" && strings.HasPrefix(queue, stem+b.options.AnonymousPrefix)
}

// partitionOf reports whether a queue is the group's, and for which partition.
func (b *browser) partitionOf(queue string) (int, bool) {
	if suffix, ok := strings.CutPrefix(queue, b.Base+"-"); ok {
		if partition, err := strconv.ParseUint(suffix, 10, 31); err == nil {
			return int(partition), true
		}
	}
	return sdk.NoPartition, queue == b.Base
}

// homeOf returns the queue of this group that a dead letter goes back to.
func (b *browser) homeOf(e *envelope) (queue string, partition int) {
	source := e.Source(&b.Subscription)
	if partition, ours := b.partitionOf(source); ours || b.isAnonymousMember(source) {
		return source, partition
	}
	// A partitioned message's routing key ends in its partition.
	_, key := e.Origin()
	suffix := key[max(strings.LastIndexByte(key, '-'), 0):]
	partition, ours := b.partitionOf(b.Base + suffix)
	if ours && (b.Partition != sdk.NoPartition || key == b.Destination+suffix) {
		return topology.WithPartition(b.Base, partition), partition
	}
	return topology.WithPartition(b.Base, b.Partition), b.Partition
}
