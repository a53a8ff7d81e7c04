package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// move is a delivery that leaves for another queue.
type move struct {
	held
	token  sdk.Token
	reason string
	err    error
}

// answers are what one round of settling tells the broker.
type answers struct{ acks, requeues, rejects []*envelope }

func (a *answers) finish(e *envelope) {
	e.begun = true
	if e.parts--; e.parts == 0 {
		a.acks = append(a.acks, e)
	}
}

func (c *consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if c.channel.IsClosed() {
		c.end(c.link.lost(errors.New("it closed before these deliveries were settled")))
	}
	if err := context.Cause(c.life); err != nil {
		return nil, err
	}
	var failures []sdk.Failure
	var moves []*move
	var again []held
	moving := map[sdk.Token]bool{}
	now := answers{acks: make([]*envelope, 0, len(settlements))}
	for _, s := range settlements {
		if err := c.allows(s.Action); err != nil {
			failures = append(failures, sdk.Failure{Token: s.Token, Err: err})
			continue
		}
		// A delivery that moves keeps its token until the copy is confirmed.
		find := c.ledger.Take
		if s.Action == sdk.Replay || s.Action == sdk.Park && c.parked == nil {
			find = c.ledger.Get
		}
		h, ok := find(s.Token)
		switch {
		case !ok || moving[s.Token]:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		case s.Action == sdk.Ack:
			now.finish(h.envelope)
		case c.parked != nil && s.Action != sdk.Replay:
			c.keepParked(h)
		case s.Action == sdk.Release && h.delivery != nil:
			again = append(again, h)
		case s.Action == sdk.Release:
			now.requeues = append(now.requeues, h.envelope)
		case s.Action == sdk.Park && !c.options.Republish && c.brokerDeadLetters() && h.delivery == nil:
			c.ledger.Take(s.Token)
			now.rejects = append(now.rejects, h.envelope)
		default:
			moving[s.Token] = true
			moves = append(moves, &move{held: h, token: s.Token, reason: s.Reason})
		}
	}
	// Acks do not wait for copies, which an alarm can hold up.
	if err := c.answer(ctx, &now, again); err != nil || len(moves) == 0 {
		return failures, err
	}
	if c.parked != nil {
		c.replay(ctx, moves)
	} else {
		c.park(ctx, moves)
	}
	var later answers
	for _, m := range moves {
		if m.err == nil {
			c.ledger.Take(m.token)
			later.finish(m.envelope)
		} else {
			failures = append(failures, sdk.Failure{Token: m.token, Err: m.err})
		}
	}
	return failures, c.answer(ctx, &later, nil)
}

func (c *consumer) allows(action sdk.Action) error {
	switch {
	case action == sdk.Replay && c.parked == nil:
		return errors.New("only a parked message can be replayed")
	case action < sdk.Ack || action > sdk.Replay:
		return fmt.Errorf("unknown action %d", action)
	}
	return nil
}

// answer writes a round of answers at once.
func (c *consumer) answer(ctx context.Context, a *answers, again []held) error {
	c.mu.Lock()
	if len(again) > 0 {
		c.again = append(c.again, again...)
		signal(c.inbox.ready)
	}
	if c.acksEarly() && !c.leaving.Load() || len(a.acks)+len(a.requeues)+len(a.rejects) == 0 {
		c.mu.Unlock()
		return nil
	}
	c.link.socket.cork()
	err := c.write(a)
	err = cmp.Or(err, c.link.socket.uncork())
	c.mu.Unlock()
	if err == nil && c.Transacted && c.parked == nil {
		err = await(ctx, func() error { return c.call(c.channel.TxCommit) })
	}
	if err != nil {
		c.end(c.link.lost(err))
		return context.Cause(c.life)
	}
	return nil
}

func (c *consumer) write(a *answers) (err error) {
	slices.SortFunc(a.requeues, func(x, y *envelope) int { return cmp.Compare(x.DeliveryTag, y.DeliveryTag) })
	for _, e := range a.requeues {
		c.untrack(e)
		err = cmp.Or(err, c.channel.Nack(e.DeliveryTag, false, true))
	}
	for _, e := range a.rejects {
		c.untrack(e)
		err = cmp.Or(err, c.channel.Reject(e.DeliveryTag, false))
	}
	for _, e := range a.acks {
		c.untrack(e)
	}
	// One ack covers all that precede the oldest message still held. That is
	// unknown to a parked or closing consumer, which holds some that it has forgotten.
	knowsAll := c.parked == nil && !c.leaving.Load()
	var prefix uint64
	for _, e := range a.acks {
		if knowsAll && (c.oldest == nil || e.DeliveryTag < c.oldest.DeliveryTag) {
			prefix = max(prefix, e.DeliveryTag)
		} else {
			err = cmp.Or(err, c.channel.Ack(e.DeliveryTag, false))
		}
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

func (c *consumer) untrack(e *envelope) {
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
	e.older, e.newer = nil, nil
}
