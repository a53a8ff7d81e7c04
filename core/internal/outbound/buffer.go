package outbound

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gammazero/deque"

	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/core/internal/partitioner"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	maxBatch, leastWindow = 512, 4096
	// After a message is turned away, one is under way at a time, and one more for
	// each probeGrowth confirms. That bounds the copies that other groups get.
	probeGrowth = 64
)

type state int

const (
	running state = iota
	stopped
	closed
)

// buffer is the send buffer: an output's messages, in order, until their outcomes are known.
type buffer struct {
	// window does not change. Its count is only the least, if sized is set.
	window sdk.Limit
	sized  *flow.Send
	// work wakes the send loop. changed is raised when there is more room, or the state changes.
	work    wake.Signal
	changed wake.Broadcast

	mu     sync.Mutex
	state  state
	paused bool
	// served is set while a send loop runs, which it still does while the output drains.
	served   bool
	used     sdk.Limit
	sequence uint64
	// sent is what the binder has, and queued what follows.
	sent   []*batch
	queued deque.Deque[*entry]
	// unresolved counts the messages in batches without outcomes.
	unresolved int
	lastBatch  int
	// interrupted is set while sent has messages that are to be sent again.
	interrupted bool
	sweeping    bool
	// notices wait for the send callback, and count against the window.
	notices deque.Deque[notice]

	// turnedAway is why results wait, until the next confirm.
	turnedAway error
	// brokenSince is when the first producer broke since the last confirm, or zero.
	brokenSince telemetry.Instant
	// probe is zero, or probeGrowth times the messages that may be under way.
	probe int
	// overtakers has, by partition, the latest message that was confirmed ahead of an earlier one.
	overtakers map[int]uint64
}

// batch is a run of messages that go to the binder together.
type batch struct {
	*sdk.Batch
	entries []*entry
	trip    flow.Batch
}

func (b *buffer) update(change func(*buffer)) {
	b.mu.Lock()
	change(b)
	b.mu.Unlock()
	b.changed.Raise()
	b.work.Raise()
}

func (b *buffer) setState(state state) {
	b.update(func(b *buffer) {
		if b.state != closed && b.state != state {
			b.state, b.paused = state, false
		}
	})
}

func (b *buffer) hasRoom() bool {
	fits := b.used.Messages < b.window.Messages || b.sized != nil && b.used.Messages < b.sized.Size()
	return b.state == running && fits && b.used.Bytes < b.window.Bytes
}

// add needs the lock.
func (b *buffer) add(e *entry) {
	b.sequence++
	e.sequence, e.size, e.buffered = b.sequence, e.message.Size(), true
	b.used.Messages++
	b.used.Bytes += e.size
	b.queued.PushBack(e)
	if b.queued.Len() == 1 {
		b.work.Raise()
	}
}

// free gives up the room of an entry that has its outcome. It needs the lock.
func (b *buffer) free(e *entry) {
	if e.buffered {
		e.buffered, e.message = false, sdk.Message{Partition: e.message.Partition}
		b.used.Messages--
		b.used.Bytes -= e.size
	}
}

// crowded reports whether the loop was woken by one of several senders that wait
// for their confirms. They get to share a batch if the loop lets them run first.
// A lone or pipelined sender would only be held up.
func (b *buffer) crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.queued.Len() > 0 && b.queued.Front().mode == waiting && (len(b.sent) > 0 || b.lastBatch > 1)
}

// nextBatch returns whatever is queued, or nil. A batch is at most a quarter of
// the window, so that several are always under way.
func (b *buffer) nextBatch(p *partitioner.Partitioner, resolve func(*batch, []error)) *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	limit := min(b.queued.Len(), max(b.window.Messages/4, 1), maxBatch)
	if b.probe > 0 {
		limit = min(limit, b.probe/probeGrowth-b.unresolved)
	}
	if b.paused || b.interrupted || limit <= 0 {
		return nil
	}
	next, messages := &batch{entries: make([]*entry, 0, limit)}, make([]sdk.Message, 0, limit)
	bytes := 0
	for len(messages) < limit && bytes <= b.window.Bytes/4 && b.queued.Len() > 0 {
		e := b.queued.PopFront()
		if e.finished() {
			b.free(e)
			b.changed.Raise()
			continue
		}
		e.unroutable = false
		if p != nil {
			e.message.Partition = e.choice.Among(p.Count.Load())
		}
		next.entries, messages, bytes = append(next.entries, e), append(messages, e.message), bytes+e.size
	}
	if len(messages) == 0 {
		return nil
	}
	next.trip = flow.Batch{Messages: len(messages), Bytes: bytes, Sent: time.Duration(telemetry.Now()), Alone: b.unresolved == 0}
	next.Batch = sdk.NewBatch(messages, func(outcomes []error) { resolve(next, outcomes) })
	b.sent, b.unresolved, b.lastBatch = append(b.sent, next), b.unresolved+len(messages), max(len(messages), b.lastBatch*7/8)
	return next
}

// finish takes a batch that has its outcomes, and keeps it only for the messages that are to be sent again.
func (b *buffer) finish(done *batch) {
	b.mu.Lock()
	b.unresolved -= len(done.entries)
	at, whole := slices.Index(b.sent, done), true
	if b.sized != nil && done.entries[0].Confirmed() { // a refusal may have made no trip
		done.trip.Confirmed = time.Duration(telemetry.Now())
		b.sized.Confirm(done.trip)
	}
	for _, e := range done.entries {
		if !e.finished() {
			whole = false
			continue
		}
		if e.Confirmed() {
			b.noteConfirm(e, at > 0 || !whole)
		}
		b.free(e)
	}
	if whole && at >= 0 {
		b.sent = slices.Delete(b.sent, at, at+1)
	} else if at >= 0 {
		b.interrupted = true
	}
	probing := b.probe > 0
	if b.probe/probeGrowth > b.window.Messages {
		b.probe = 0
	}
	b.mu.Unlock()
	b.changed.Raise()
	if probing {
		b.work.Raise()
	}
}

func (b *buffer) noteConfirm(e *entry, overtakes bool) {
	switch {
	case overtakes && b.overtakers != nil:
		b.overtakers[e.message.Partition] = max(e.sequence, b.overtakers[e.message.Partition])
	case overtakes:
		b.overtakers = map[int]uint64{e.message.Partition: e.sequence}
	default:
		b.turnedAway = nil
	}
	b.brokenSince = 0
	if b.probe > 0 {
		b.probe++
	}
}

func (b *buffer) turnAway(e *entry, outcome error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.turnedAway, b.probe, e.unroutable = outcome, probeGrowth, errors.Is(outcome, sdk.ErrUnroutable)
}

func (b *buffer) batches() []*batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.sent)
}

// requeue puts what was sent back in front. It returns the messages whose
// subscription came in time for a later one: sending them again would break
// their partition's order in silence.
func (b *buffer) requeue() (overtaken []*entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, sent := range slices.Backward(b.sent) {
		for _, e := range slices.Backward(sent.entries) {
			if e.unroutable && b.overtakers[e.message.Partition] > e.sequence {
				overtaken = append(overtaken, e)
			}
			if e.buffered {
				b.queued.PushFront(e)
			}
		}
	}
	b.sent, b.overtakers, b.interrupted = nil, nil, false
	if b.sized != nil {
		b.sized.Forget()
	}
	if b.brokenSince == 0 && b.queued.Len() > 0 {
		b.brokenSince = telemetry.Now()
	}
	return overtaken
}

// unfinished returns the sends whose outcomes have not been announced, oldest first.
func (b *buffer) unfinished() (entries []*entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, sent := range b.sent {
		entries = append(entries, sent.entries...)
	}
	return slices.DeleteFunc(slices.AppendSeq(entries, b.queued.Iter()), (*entry).known)
}

// empty reports whether every send has its outcome, and the callback has had it.
func (b *buffer) empty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	open := func(e *entry) bool { return !e.known() }
	return b.notices.Len() == 0 && b.queued.Index(open) < 0 &&
		!slices.ContainsFunc(b.sent, func(sent *batch) bool { return slices.ContainsFunc(sent.entries, open) })
}
