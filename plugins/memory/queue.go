package memory

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/gammazero/deque"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// item is one queue's hold on a message.
type item struct {
	sdk.Message
	// position is set on first delivery, and puts a released item back in its place.
	position uint64
	// expires is in Unix nanoseconds, and zero for never.
	expires int64
}

type delayedItem struct {
	item
	due time.Time
}

// queue holds the messages of one group, or of one partition of it.
type queue struct {
	destination *destination
	group       string
	partition   int

	released []item // by position
	fresh    deque.Deque[item]
	delayed  []delayedItem // by due time
	timer    *time.Timer
	position uint64

	// held counts every message until it is acked or expires.
	held sdk.Limit
	// members are in the order of their binds. Of those in Receive, waiting have their turn, and standing do not.
	members, waiting, standing []*consumer
	removed                    bool
	// discarded is raised when removed is set.
	discarded wake.Broadcast
}

func (q *queue) subscribes(partition int) bool {
	return q.partition == sdk.NoPartition || q.partition == partition
}

func (q *queue) ready() int { return len(q.released) + q.fresh.Len() }

func (q *queue) add(message *sdk.Message) {
	added := item{Message: *message}
	q.held.Messages++
	q.held.Bytes += added.Size()
	if message.TTL > 0 {
		added.expires = time.Now().Add(message.Delay + message.TTL).UnixNano()
	}
	if message.Delay <= 0 {
		q.fresh.PushBack(added)
		return
	}
	due := time.Now().Add(message.Delay)
	at := sort.Search(len(q.delayed), func(i int) bool { return q.delayed[i].due.After(due) })
	q.delayed = slices.Insert(q.delayed, at, delayedItem{added, due})
	if at == 0 {
		q.schedule()
	}
}

func (q *queue) schedule() {
	if q.timer != nil {
		q.timer.Stop()
	}
	if len(q.delayed) == 0 {
		return
	}
	q.timer = time.AfterFunc(time.Until(q.delayed[0].due), func() {
		q.destination.mu.Lock()
		defer q.destination.mu.Unlock()
		for now := time.Now(); len(q.delayed) > 0 && !q.delayed[0].due.After(now); {
			q.fresh.PushBack(q.delayed[0].item)
			q.delayed[0], q.delayed = delayedItem{}, q.delayed[1:]
		}
		q.schedule()
		q.dispatch()
	})
}

// next takes the oldest item that has not expired.
func (q *queue) next() (next item, redelivered, ok bool) {
	for q.ready() > 0 {
		redelivered = len(q.released) > 0
		if redelivered {
			next = q.released[0]
			q.released[0], q.released = item{}, q.released[1:]
		} else {
			next = q.fresh.PopFront()
			q.position++
			next.position = q.position
		}
		if next.expires == 0 || time.Now().UnixNano() < next.expires {
			return next, redelivered, true
		}
		q.forget(next)
	}
	return item{}, false, false
}

// makeRoom drops expired messages from the front of a full queue, and reports whether it has room.
func (q *queue) makeRoom(capacity sdk.Limit) bool {
	for q.held.Messages >= capacity.Messages || q.held.Bytes >= capacity.Bytes {
		if q.fresh.Len() == 0 || q.fresh.Front().expires == 0 {
			return false
		}
		if left := time.Until(time.Unix(0, q.fresh.Front().expires)); left > 0 {
			time.AfterFunc(left, q.destination.room.Raise)
			return false
		}
		q.forget(q.fresh.PopFront())
	}
	return true
}

func (q *queue) release(released item) {
	at, _ := slices.BinarySearchFunc(q.released, released.position, func(other item, position uint64) int {
		return cmp.Compare(other.position, position)
	})
	q.released = slices.Insert(q.released, at, released)
}

func (q *queue) forget(gone item) {
	q.held.Messages--
	q.held.Bytes -= gone.Size()
	q.destination.room.Raise()
}

// enlist lets a member wait for messages, or for its turn.
func (q *queue) enlist(c *consumer) {
	if c.hasTurn() {
		q.waiting = append(q.waiting, c)
	} else {
		q.standing = append(q.standing, c)
	}
}

func (q *queue) leave(c *consumer) {
	standing := q.standing
	q.members, q.standing = slices.DeleteFunc(q.members, c.is), nil
	for _, other := range standing {
		q.enlist(other)
	}
}

// dispatch shares what is ready among the waiting members, longest waiting first.
func (q *queue) dispatch() {
	for q.ready() > 0 && len(q.waiting) > 0 {
		member := q.waiting[0]
		share := (q.ready() + len(q.waiting) - 1) / len(q.waiting)
		if deliveries := member.take(share); len(deliveries) > 0 {
			q.waiting = slices.Delete(q.waiting, 0, 1)
			member.served <- deliveries
		}
	}
}

func (q *queue) discard() {
	q.removed = true
	q.discarded.Raise()
	q.released, q.delayed = nil, nil
	q.fresh.Clear()
	q.schedule()
	for _, member := range slices.Concat(q.waiting, q.standing) {
		member.served <- nil
	}
	q.waiting, q.standing = nil, nil
}
