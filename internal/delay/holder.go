package delay

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// maxHold stays well below the time for which brokers let a delivery be unsettled. A message
// that leaves its rung sooner than it was to is only written to a rung again.
const maxHold = 15 * time.Minute

// tick is what the times of leaving are rounded up to, so that messages leave in batches.
const tick = 50 * time.Millisecond

// Holder keeps the deliveries at the head of a rung from the host until it is time for them to
// leave, so that no handler, transaction or rebalance waits for them. They count against the window.
type Holder struct {
	mu sync.Mutex
	// held is in order of leaving.
	held  []held
	bytes int
	// recalled has the last token of each partition that the binder wants back.
	recalled  map[int]sdk.Token
	interrupt context.CancelFunc
	// last has when each partition's newest delivery leaves. It is nil unless they must leave in order.
	last map[int]time.Time
	// hurried is the time before which a message must have begun to wait for its wait to be over.
	hurried time.Time
}

type held struct {
	sdk.Delivery
	// until is when it leaves, and latest when it must.
	until, latest time.Time
}

// NewHolder returns a holder for the consumer that will be bound with a spec, whose recalls it takes part in.
func NewHolder(spec *sdk.ConsumerSpec) *Holder {
	h, recall := &Holder{recalled: map[int]sdk.Token{}, interrupt: func() {}}, spec.Recall
	if spec.Transactional { // a transaction cannot commit past a delivery that the host has not seen
		h.last = map[int]time.Time{}
	}
	spec.Recall = func(partition int, through sdk.Token) {
		recall(partition, through) // first, so that the host gives back whatever it now gets
		h.mu.Lock()
		defer h.mu.Unlock()
		h.recalled[partition] = max(h.recalled[partition], through)
		delete(h.last, partition)
		for i := range h.held {
			if h.isRecalled(&h.held[i].Delivery) {
				h.held[i].until = time.Time{}
			}
		}
		slices.SortStableFunc(h.held, func(a, b held) int { return a.until.Compare(b.until) })
		h.interrupt()
	}
	return h
}

func (h *Holder) isRecalled(d *sdk.Delivery) bool { return d.Token <= h.recalled[d.Partition] }

// Hurry ends the wait of the messages that began to wait before a time, those yet to be read too.
func (h *Holder) Hurry(before time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hurried = before
	waiting := slices.SortedFunc(slices.Values(h.held), func(a, b held) int { return cmp.Compare(a.Token, b.Token) })
	h.held, h.bytes = nil, 0
	clear(h.last)
	for _, each := range waiting {
		h.hold(each.Delivery, each.latest)
	}
	h.interrupt()
}

// Len counts the deliveries that are held.
func (h *Holder) Len() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.held)
}

// Receive is [sdk.Consumer.Receive] for the deliveries whose time has come.
func (h *Holder) Receive(ctx context.Context, from sdk.Consumer, limit sdk.Limit) ([]sdk.Delivery, error) {
	for ctx.Err() == nil {
		h.mu.Lock()
		if due := h.takeDue(limit); len(due) > 0 {
			h.mu.Unlock()
			return due, nil
		}
		room := sdk.Limit{Messages: limit.Messages - len(h.held), Bytes: limit.Bytes - h.bytes}
		next := time.Now().Add(maxHold)
		if len(h.held) > 0 {
			next = h.held[0].until
		}
		untilNext, cancel := context.WithDeadline(ctx, next)
		h.interrupt = cancel
		h.mu.Unlock()

		err := h.fill(untilNext, from, room)
		broken := err != nil && untilNext.Err() == nil
		cancel()
		if broken {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (h *Holder) fill(ctx context.Context, from sdk.Consumer, room sdk.Limit) error {
	if room.Messages <= 0 || room.Bytes <= 0 {
		<-ctx.Done()
		return nil
	}
	received, err := from.Receive(ctx, room)
	latest := time.Now().Add(maxHold)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range received {
		h.hold(d, latest)
	}
	return err
}

func (h *Holder) hold(d sdk.Delivery, latest time.Time) {
	var until time.Time
	if since, _ := d.Headers.Int(sinceHeader); !h.hurried.IsZero() && since < h.hurried.UnixMilli() {
		d.Headers = dueAtOnce(d.Headers)
	}
	if milliseconds, ok := d.Headers.Int(untilHeader); ok && !h.isRecalled(&d) {
		until = time.UnixMilli(min(milliseconds, latest.UnixMilli())).Add(tick - 1).Truncate(tick)
	}
	if h.last != nil && d.Partition != sdk.NoPartition && !h.isRecalled(&d) {
		until = slices.MaxFunc([]time.Time{until, h.last[d.Partition]}, time.Time.Compare)
		h.last[d.Partition] = until
	}
	at := sort.Search(len(h.held), func(i int) bool { return h.held[i].until.After(until) })
	h.held, h.bytes = slices.Insert(h.held, at, held{d, until, latest}), h.bytes+d.Size()
}

func dueAtOnce(headers sdk.Headers) sdk.Headers {
	var due sdk.HeaderBuilder
	_ = due.Add(dueHeader, int64(0)) // a number is always a valid header
	return headers.Without(func(name string) bool { return name == dueHeader || name == untilHeader }).With(due.Headers())
}

func (h *Holder) takeDue(limit sdk.Limit) (due []sdk.Delivery) {
	now, bytes := time.Now(), 0
	for len(h.held) > 0 && !h.held[0].until.After(now) && len(due) < limit.Messages && bytes < limit.Bytes {
		due, bytes = append(due, h.held[0].Delivery), bytes+h.held[0].Size()
		h.held[0], h.held = held{}, h.held[1:]
	}
	h.bytes -= bytes
	return due
}
