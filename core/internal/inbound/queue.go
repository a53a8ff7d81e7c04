package inbound

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gammazero/deque"

	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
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
	workers []*worker
	size    int
	taken   int64
	paused  bool
	closed  bool
	busy    flow.Busy
	// starved is raised when a free worker is left with nothing to take, and missed is set while the last take found nothing.
	starved wake.Broadcast
	missed  bool
}

func newQueue(concurrency int, paused bool) *queue {
	q := &queue{shareUnpartitioned: concurrency > 1, lanes: map[laneID]*lane{}, paused: paused}
	q.changed.L = &q.mu
	return q
}

func (q *queue) laneOf(d *delivery, last *lane) *lane {
	id := laneID{d.session.subscription, d.message.Partition, d.orderingKey}
	if last != nil && last.id == id {
		return last
	}
	if q.lanes[id] == nil {
		q.lanes[id] = &lane{id: id, unordered: q.shareUnpartitioned && id.partition == sdk.NoPartition && id.key == 0}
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
		l = q.laneOf(d, l)
		if l.head == nil {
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
	for *at != nil && (*at).message.Token < d.message.Token {
		at = &(*at).next
	}
	d.next, *at = *at, d
	if d.next == nil {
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

// take frees the lanes of a worker, and fills it with up to limit deliveries.
// After the first it waits up to linger for the rest. It reports false when the
// queue is closed, or when the context has ended and nothing is ready.
func (q *queue) take(ctx context.Context, w *worker, limit int, linger time.Duration) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.turns++
	if limit == 1 && q.continues(w) {
		return true
	}
	if len(w.deliveries) > 0 && q.ready.Len() == 0 && !slices.ContainsFunc(w.lanes, (*lane).hasWork) {
		w.deliveries[0].session.hurry()
	}
	q.free(w)
	for len(w.deliveries) == 0 {
		if q.closed {
			return false
		}
		q.missed = q.paused || q.ready.Len() == 0
		if q.missed {
			q.starved.Raise()
			if ctx.Err() != nil {
				return false
			}
			q.wait(ctx)
			w.clock = 0
			continue
		}
		if linger > 0 && q.size < limit && !q.linger(limit, linger) {
			continue
		}
		q.fill(w, limit)
	}
	if q.ready.Len() > 0 {
		q.changed.Signal()
	} else if q.busy.Waiting > 0 {
		q.starved.Raise()
	}
	return true
}

// continues gives a worker the next delivery of its lane, if no other lane waits for a turn.
func (q *queue) continues(w *worker) bool {
	if len(w.lanes) != 1 || !w.lanes[0].hasWork() || q.ready.Len() > 0 || q.paused || q.closed {
		return false
	}
	w.deliveries[0] = q.pop(w.lanes[0])
	return true
}

func (q *queue) pop(l *lane) *delivery {
	d := l.head
	l.head, d.next = d.next, nil
	q.taken++
	q.size--
	d.session.mostActive = max(d.session.mostActive, q.taken-d.session.run.done.Load())
	return d
}

func (q *queue) wait(ctx context.Context) {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, q.wake)()
	}
	q.busyTime()
	q.busy.Waiting++
	q.changed.Wait()
	q.busyTime()
	q.busy.Waiting--
}

func (q *queue) busyTime() (now, busy time.Duration) {
	now = time.Duration(telemetry.Now())
	return now, q.busy.Read(now, len(q.workers))
}

func (q *queue) linger(limit int, duration time.Duration) (mayTake bool) {
	deadline := time.Now().Add(duration)
	defer time.AfterFunc(duration, q.wake).Stop()
	for q.size < limit && !q.closed && time.Now().Before(deadline) {
		q.changed.Wait()
	}
	return !q.closed && !q.paused
}

func (q *queue) fill(w *worker, limit int) {
	for len(w.deliveries) < limit && q.ready.Len() > 0 {
		if front := q.ready.Front(); front.hasWork() && !w.canBatch(front.head) {
			return
		}
		l := q.ready.PopFront()
		l.listed = false
		if l.hasWork() && !l.unordered {
			l.busy = true
			w.lanes = append(w.lanes, l)
		}
		for len(w.deliveries) < limit && l.hasWork() && w.canBatch(l.head) {
			w.deliveries = append(w.deliveries, q.pop(l))
		}
		q.review(l)
	}
}

func (q *queue) free(w *worker) {
	for _, l := range w.lanes {
		l.busy = false
		q.review(l)
	}
	clear(w.deliveries)
	w.deliveries, w.lanes = w.deliveries[:0], w.lanes[:0]
}

// join adds a worker, which must leave when it will not take again.
func (q *queue) join(w *worker) (leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.workers = append(q.workers, w)
	return func() {
		q.update(func() {
			q.free(w)
			q.workers = slices.DeleteFunc(q.workers, func(other *worker) bool { return other == w })
		})
	}
}

func (q *queue) wake() { q.update(func() {}) }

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
