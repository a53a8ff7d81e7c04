package memory

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

var errRemoved = errors.New("the subscription was deleted")

type consumer struct {
	broker    *broker
	queue     *queue
	unsettled sdk.Ledger[item]
	// alone is set if no other member may read beside it.
	alone bool
	// limit is that of the Receive in progress, which served answers.
	limit  sdk.Limit
	served chan []sdk.Delivery
	taken  []sdk.Delivery // the last answer, whose memory the next uses
}

func (c *consumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	q, d := c.queue, c.queue.destination
	d.mu.Lock()
	if q.removed {
		d.mu.Unlock()
		return nil, errRemoved
	}
	clear(c.taken)
	c.limit = limit
	q.enlist(c)
	q.dispatch()
	d.mu.Unlock()

	var deliveries []sdk.Delivery
	select {
	case deliveries = <-c.served:
	case <-ctx.Done():
		if c.stopWaiting() {
			return nil, ctx.Err()
		}
		deliveries = <-c.served
	}
	if deliveries == nil {
		return nil, errRemoved
	}
	return deliveries, nil
}

// stopWaiting reports false if the queue has served this member already.
func (c *consumer) stopWaiting() bool {
	q := c.queue
	q.destination.mu.Lock()
	defer q.destination.mu.Unlock()
	waits := slices.Contains(q.waiting, c) || slices.Contains(q.standing, c)
	q.waiting, q.standing = slices.DeleteFunc(q.waiting, c.is), slices.DeleteFunc(q.standing, c.is)
	return waits
}

func (c *consumer) is(other *consumer) bool { return c == other }

// maxTaken keeps an answer small enough for the processor's cache.
const maxTaken = 512

func (c *consumer) take(share int) []sdk.Delivery {
	c.taken = c.taken[:0]
	count := min(share, c.limit.Messages, maxTaken)
	for bytes := 0; len(c.taken) == 0 || len(c.taken) < count && bytes < c.limit.Bytes; {
		next, redelivered, ok := c.queue.next()
		if !ok {
			break
		}
		d := sdk.Delivery{Message: next.Message, Token: c.unsettled.Add(next), Redelivered: redelivered}
		d.Partition, d.Delay, d.TTL = c.queue.partition, 0, 0
		c.taken = append(c.taken, d)
		bytes += d.Size()
	}
	return c.taken
}

func (c *consumer) Settle(_ context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	q := c.queue
	q.destination.mu.Lock()
	defer q.destination.mu.Unlock()
	var failures []sdk.Failure
	for _, s := range settlements {
		if s.Action != sdk.Ack && s.Action != sdk.Release {
			failures = append(failures, sdk.Failure{Token: s.Token, Err: fmt.Errorf("action %d: %w", s.Action, errors.ErrUnsupported)})
			continue
		}
		switch settled, ok := c.unsettled.Take(s.Token); {
		case !ok:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		case s.Action == sdk.Ack:
			q.forget(settled)
		default:
			q.release(settled)
		}
	}
	q.dispatch()
	return failures, nil
}

func (c *consumer) Backlog(context.Context) (int64, error) {
	c.queue.destination.mu.Lock()
	defer c.queue.destination.mu.Unlock()
	return int64(c.queue.ready()), nil
}

// Resize has nothing to change, since the consumer fetches nothing ahead.
func (*consumer) Resize(context.Context, int) error { return nil }

func (c *consumer) Watch(ctx context.Context) error {
	removed := func() bool {
		c.queue.destination.mu.Lock()
		defer c.queue.destination.mu.Unlock()
		return c.queue.removed
	}
	if c.queue.discarded.Until(ctx, removed) {
		return errRemoved
	}
	return ctx.Err()
}

func (c *consumer) Close(context.Context) error {
	q, d := c.queue, c.queue.destination
	d.mu.Lock()
	defer d.mu.Unlock()
	for token, unsettled := range c.unsettled.All() {
		c.unsettled.Take(token)
		q.release(unsettled)
	}
	q.leave(c)
	if q.group == "" {
		d.remove(func(other *queue) bool { return other == q })
	}
	q.dispatch()
	return nil
}
