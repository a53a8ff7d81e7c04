package consume

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
)

// nextDue returns the next message, and sets aside those whose delay a policy or a deleted queue has cut short.
func (c *consumer) nextDue() *envelope {
	for len(c.early) == 0 || time.Until(c.early[0].Due()) > 0 {
		e := c.take()
		if e == nil {
			return nil
		}
		c.track(e)
		due := e.Due()
		if due.IsZero() || len(c.early) == 0 && time.Until(due) <= 0 {
			return e
		}
		at := sort.Search(len(c.early), func(i int) bool { return c.early[i].Due().After(due) })
		c.early = slices.Insert(c.early, at, e)
	}
	e := c.early[0]
	c.early = slices.Delete(c.early, 0, 1)
	return e
}

// holdBack sends early messages to wait at the broker, and returns a channel for when the first of
// the rest is due. Those are the ones with little time left, and any that could not be sent.
func (c *consumer) holdBack(ctx context.Context) <-chan time.Time {
	// Only Receive changes early, so it reads that without the lock.
	if len(c.early) == 0 {
		return nil
	}
	byWait := map[time.Duration][]*move{}
	var moves []*move
	for _, e := range c.early {
		if wait := time.Until(e.Due()); wait >= topology.MinHold && c.Durable && !e.copyFailed {
			m, hold := &move{held: held{envelope: e}}, topology.HoldFor(wait)
			moves, byWait[hold] = append(moves, m), append(byWait[hold], m)
		}
	}
	for hold, moves := range byWait {
		if err := c.administer(ctx, func(a *topology.Admin) error { return a.DeclareHold(c.Queue, hold) }); err != nil {
			fail(moves, err)
			continue
		}
		c.send(ctx, moves, func(m *move, _ int) codec.Outgoing { return m.Delayed(topology.HoldQueue(c.Queue, hold)) })
	}
	var sent answers
	for _, m := range moves {
		if m.err == nil {
			sent.acks = append(sent.acks, m.envelope)
		} else if ctx.Err() == nil {
			m.copyFailed = true
			c.client.Log.Warn("a delayed message came early, and waits in memory", "queue", c.Queue, "error", m.err)
		}
	}
	_ = c.answer(c.life, &sent)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.early = slices.DeleteFunc(c.early, func(e *envelope) bool { return e.answered })
	if len(c.early) == 0 {
		return nil
	}
	c.makeRoom()
	return time.After(time.Until(c.early[0].Due()))
}
