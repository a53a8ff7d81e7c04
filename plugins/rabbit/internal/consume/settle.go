package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

// answers are what one round of settling tells the broker.
type answers struct{ acks, requeues, rejects []*envelope }

// finish acks a message with its last part.
func (a *answers) finish(e *envelope) {
	e.Parts--
	if e.Parts == 0 {
		a.acks = append(a.acks, e)
	}
}

// sort calls apply for each settlement that needs no copy, and returns those of the action that does.
// These keep their tokens until the copy is confirmed.
func (r *reader) sort(settlements []sdk.Settlement, copies sdk.Action, apply func(sdk.Action, held)) (moves []*move, failures []sdk.Failure) {
	moving := map[sdk.Token]bool{}
	for _, s := range settlements {
		var h held
		var ok bool
		err := sdk.ErrStale
		switch {
		case s.Action < sdk.Ack || s.Action > sdk.Replay:
			err = fmt.Errorf("unknown action %d", s.Action)
		case s.Action == sdk.Replay && copies != sdk.Replay:
			err = errors.New("only a parked message can be replayed")
		case moving[s.Token]:
		case s.Action == copies:
			h, ok = r.ledger.Get(s.Token)
		default:
			h, ok = r.ledger.Take(s.Token)
		}
		switch {
		case !ok:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: err})
		case s.Action == copies:
			moving[s.Token] = true
			moves = append(moves, &move{held: h, token: s.Token, reason: s.Reason})
		default:
			apply(s.Action, h)
		}
	}
	return moves, failures
}

// conclude ends the moves whose copies are confirmed, and reports the others.
func (r *reader) conclude(moves []*move, moved func(*envelope)) (failures []sdk.Failure) {
	for _, m := range moves {
		if m.err != nil {
			failures = append(failures, sdk.Failure{Token: m.token, Err: m.err})
			continue
		}
		r.ledger.Take(m.token)
		moved(m.envelope)
	}
	return failures
}

func (c *consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if err := c.broken(); err != nil {
		return nil, err
	}
	now := answers{acks: make([]*envelope, 0, len(settlements))}
	moves, failures := c.sort(settlements, sdk.Park, func(action sdk.Action, h held) {
		switch {
		case action == sdk.Ack:
			now.finish(h.envelope)
		case h.delivery == nil:
			now.requeues = append(now.requeues, h.envelope)
		default:
			c.mu.Lock()
			c.again = append(c.again, h)
			c.mu.Unlock()
			c.buffer.ready.Raise()
		}
	})
	var copies []*move
	for _, m := range moves {
		if c.rejects() && !m.Batched && !c.acksEarly() {
			c.ledger.Take(m.token)
			now.rejects = append(now.rejects, m.envelope)
		} else {
			copies = append(copies, m)
		}
	}
	if c.prefetch != nil && len(now.acks) > 0 {
		select {
		case c.lingering <- now.acks:
			now.acks = nil
		default:
		}
	}
	// Acks do not wait for copies, which an alarm can hold up.
	if err := c.answer(ctx, &now); err != nil || len(copies) == 0 {
		return failures, err
	}
	c.park(ctx, copies)
	var later answers
	failures = append(failures, c.conclude(copies, later.finish)...)
	return failures, c.answer(ctx, &later)
}

// answer writes a round of answers at once. A failure breaks the consumer.
func (c *consumer) answer(ctx context.Context, a *answers) error {
	if len(a.acks)+len(a.requeues)+len(a.rejects) == 0 {
		return nil
	}
	// Acks are worth writing even if the context has ended, unless they would have to wait.
	var err error
	if free := c.answering.TryAcquire(1); !free {
		err = c.answering.Acquire(ctx, 1)
	}
	if err == nil {
		err = c.conn.Coalesce(func() error { return c.write(a) })
		if err == nil && c.Transacted {
			err = client.Await(ctx, func() error { return c.call(c.channel.TxCommit) })
		}
		c.answering.Release(1)
	}
	if err != nil {
		_ = c.broken() // The channel's own reason says more.
		c.end(c.conn.Lost(err))
		return context.Cause(c.life)
	}
	return nil
}

func (c *consumer) write(a *answers) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// With acknowledge-mode NONE, Receive has acked what is settled later.
	a.acks = slices.DeleteFunc(a.acks, func(e *envelope) bool { return e.answered })
	slices.SortFunc(a.requeues, func(x, y *envelope) int { return cmp.Compare(x.DeliveryTag, y.DeliveryTag) })
	c.untrack(a.acks, a.requeues, a.rejects)
	for _, e := range a.requeues {
		err = cmp.Or(err, c.channel.Nack(e.DeliveryTag, false, true))
	}
	for _, e := range a.rejects {
		err = cmp.Or(err, c.channel.Reject(e.DeliveryTag, false))
	}
	// One ack covers all that precede the oldest message still held. That is
	// unknown to a closing consumer, which holds some that it has forgotten.
	knowsAll := c.staying.Err() == nil
	var prefix uint64
	singles := len(a.requeues) + len(a.rejects)
	for _, e := range a.acks {
		if knowsAll && (c.oldest == nil || e.DeliveryTag < c.oldest.DeliveryTag) {
			prefix = max(prefix, e.DeliveryTag)
		} else {
			err = cmp.Or(err, c.channel.Ack(e.DeliveryTag, false))
			singles++
		}
	}
	if c.quorum && singles > 1 {
		c.scattered = time.Now()
	}
	if prefix > 0 && err == nil {
		err = c.channel.Ack(prefix, true)
	}
	return err
}

func (c *consumer) track(e *envelope) {
	if c.newest == nil {
		c.oldest = e
	} else {
		e.older, c.newest.newer = c.newest, e
	}
	c.newest = e
}

func (c *consumer) untrack(lists ...[]*envelope) {
	var all, atSize int
	var first *envelope
	for _, list := range lists {
		for _, e := range list {
			c.unlink(e)
			all++
			if e.ConsumerTag == c.tag {
				atSize++
			}
			if first == nil || e.DeliveryTag < first.DeliveryTag {
				first = e
			}
		}
	}
	if c.sizing != nil && c.quorum {
		c.sizing.unacked.Add(-int64(all))
	}
	if c.prefetch != nil && first != nil {
		c.prefetch.settled(all, atSize, time.Since(first.arrived))
	}
}

func (c *consumer) unlink(e *envelope) {
	if e.older == nil {
		c.oldest = e.newer
	} else {
		e.older.newer = e.newer
	}
	if e.newer == nil {
		c.newest = e.older
	} else {
		e.newer.older = e.older
	}
	e.older, e.newer, e.answered = nil, nil, true
}
