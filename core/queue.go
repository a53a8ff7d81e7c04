package core

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gammazero/deque"
)

// laneID names a run of messages that must be handled in order.
type laneID struct {
	subscription *subscription
	partition    int
	key          uint64
}

// lane holds the deliveries of one laneID that no handler has taken.
type lane struct {
	id         laneID
	head, tail *delivery
	// unordered lanes can serve several handlers at once.
	unordered bool
	// busy is set while a handler has a delivery of an ordered lane.
	busy   bool
	listed bool
}

func (l *lane) hasWork() bool { return l.head != nil }

// queue hands an input's deliveries to its handlers: each lane in order, and
// the lanes in turn.
type queue struct {
	// shareUnpartitioned lets handlers take unpartitioned, unkeyed messages side by side.
	shareUnpartitioned bool

	mu      sync.Mutex
	changed sync.Cond
	lanes   map[laneID]*lane
	ready   deque.Deque[*lane]
	size    int
	taken   int64
	paused  bool
	closed  bool
}

func newQueue(concurrency int) *queue {
	q := &queue{shareUnpartitioned: concurrency > 1, lanes: map[laneID]*lane{}, paused: true}
	q.changed.L = &q.mu
	return q
}

func (q *queue) laneOf(d *delivery, last *lane) *lane {
	id := laneID{d.session.subscription, d.partition, d.orderingKey}
	if last != nil && last.id == id {
		return last
	}
	if q.lanes[id] == nil {
		q.lanes[id] = &lane{id: id, unordered: q.shareUnpartitioned && id.partition == NoPartition && id.key == 0}
	}
	return q.lanes[id]
}

// review lists a lane that has work for a handler, and forgets one that is idle.
func (q *queue) review(l *lane) {
	switch {
	case l.busy || l.listed:
	case l.hasWork():
		l.listed = true
		q.ready.PushBack(l)
	case l.id.key != 0:
		delete(q.lanes, l.id)
	}
}

// push adds a list of deliveries.
func (q *queue) push(list *delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for l := (*lane)(nil); list != nil; q.size++ {
		d := list
		list, d.next = d.next, nil
		if l = q.laneOf(d, l); l.head == nil {
			l.head = d
		} else {
			l.tail.next = d
		}
		l.tail = d
		q.review(l)
	}
	q.changed.Signal()
}

// putBack returns a delivery that failed after its handler had let go of the lane.
func (q *queue) putBack(d *delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.laneOf(d, nil)
	at := &l.head
	for *at != nil && (*at).token < d.token {
		at = &(*at).next
	}
	if d.next, *at = *at, d; d.next == nil {
		l.tail = d
	}
	q.size++
	q.review(l)
	q.changed.Signal()
}

// remove takes out the deliveries that match.
func (q *queue) remove(match func(*delivery) bool) (removed []*delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lanes {
		for at := &l.head; *at != nil; {
			if d := *at; match(d) {
				*at, d.next = d.next, nil
				removed = append(removed, d)
			} else {
				l.tail, at = d, &d.next
			}
		}
		q.review(l)
	}
	q.size -= len(removed)
	return removed
}

// hand is what one handler has taken.
type hand struct {
	deliveries []*delivery
	lanes      []*lane
	// clock is when the handler last returned, or zero if it has waited since.
	// It spares a busy handler one of two readings for each message.
	clock instant
}

// take frees the lanes of a hand, and fills it with up to limit deliveries.
// After the first it waits up to linger for the rest. It reports false when the
// queue is closed, or when the context has ended and nothing is ready.
func (q *queue) take(ctx context.Context, h *hand, limit int, linger time.Duration) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if limit == 1 && q.continues(h) {
		return true
	}
	if len(h.deliveries) > 0 && q.ready.Len() == 0 && !slices.ContainsFunc(h.lanes, (*lane).hasWork) {
		h.deliveries[0].session.hurry()
	}
	q.free(h)
	for len(h.deliveries) == 0 {
		if q.closed {
			return false
		}
		if q.paused || q.ready.Len() == 0 {
			if ctx.Err() != nil {
				return false
			}
			q.wait(ctx)
			h.clock = 0
			continue
		}
		if linger > 0 && q.size < limit && !q.linger(limit, linger) {
			continue
		}
		q.fill(h, limit)
	}
	if q.ready.Len() > 0 {
		q.changed.Signal()
	}
	return true
}

// continues gives a hand the next delivery of its lane, if no other lane waits for a turn.
func (q *queue) continues(h *hand) bool {
	if len(h.lanes) != 1 || !h.lanes[0].hasWork() || q.ready.Len() > 0 || q.paused || q.closed {
		return false
	}
	h.deliveries[0] = q.pop(h.lanes[0])
	return true
}

func (q *queue) pop(l *lane) *delivery {
	d := l.head
	l.head, d.next = d.next, nil
	q.taken++
	q.size--
	return d
}

func (q *queue) wait(ctx context.Context) {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, q.wake)()
	}
	q.changed.Wait()
}

func (q *queue) linger(limit int, duration time.Duration) (mayTake bool) {
	deadline := time.Now().Add(duration)
	defer time.AfterFunc(duration, q.wake).Stop()
	for q.size < limit && !q.closed && time.Now().Before(deadline) {
		q.changed.Wait()
	}
	return !q.closed && !q.paused
}

func (q *queue) fill(h *hand, limit int) {
	for len(h.deliveries) < limit && q.ready.Len() > 0 {
		l := q.ready.PopFront()
		l.listed = false
		if l.hasWork() && !l.unordered {
			l.busy = true
			h.lanes = append(h.lanes, l)
		}
		for len(h.deliveries) < limit && l.hasWork() {
			h.deliveries = append(h.deliveries, q.pop(l))
		}
		q.review(l)
	}
}

func (q *queue) free(h *hand) {
	for _, l := range h.lanes {
		l.busy = false
		q.review(l)
	}
	clear(h.deliveries)
	h.deliveries, h.lanes = h.deliveries[:0], h.lanes[:0]
}

// finish frees the lanes of a hand that will not take again.
func (q *queue) finish(h *hand) { q.update(func() { q.free(h) }) }

func (q *queue) wake() { q.update(func() {}) }

func (q *queue) setPaused(paused bool) { q.update(func() { q.paused = paused }) }

func (q *queue) close() { q.update(func() { q.closed = true }) }

func (q *queue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	q.changed.Broadcast()
}

func (q *queue) isPaused() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.paused
}

func (q *queue) takenSoFar() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken
}
