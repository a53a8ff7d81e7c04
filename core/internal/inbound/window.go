package inbound

import (
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Item is a value in a stream. Done resolves its reference to its unit.
type Item interface{ Done(error) }

// Windows gathers items until there are count of them, or until wait has passed
// since the first. It fails those that are revoked, or left at the end. unitOf
// is nil for an item that stands for no input.
func Windows[I Item](items iter.Seq[I], count int, wait time.Duration, unitOf func(I) *work.Unit) iter.Seq[[]I] {
	return func(yield func([]I) bool) {
		arrivals, stop := readAhead(items)
		w := window[I]{count: count, wait: wait, unitOf: unitOf}
		defer stop()
		defer w.drop(func(I) bool { return true })
		for {
			select {
			case item, open := <-arrivals:
				if !open {
					return
				}
				full := w.add(item)
				if !full {
					continue
				}
			case <-w.revoked:
				w.revoked = w.revocations.Next()
				w.drop(w.isRevoked)
				continue
			case <-w.timeout:
				w.drop(w.isRevoked)
			}
			w.timeout = nil
			if len(w.items) > 0 && !yield(w.take()) {
				return
			}
		}
	}
}

// window is the open window.
type window[I Item] struct {
	count  int
	wait   time.Duration
	unitOf func(I) *work.Unit

	items []I
	// pinned counts the first items, which only further messages can set free.
	pinned      int
	timeout     <-chan time.Time
	revocations *wake.Broadcast
	revoked     <-chan struct{}
}

// add reports whether the item fills the window. It stops a stream that would otherwise wait for ever.
func (w *window[I]) add(item I) (full bool) {
	if revocations := revocationsOf(w.unitOf(item)); w.revocations == nil && revocations != nil {
		w.revocations, w.revoked = revocations, revocations.Next()
	}
	if w.isRevoked(item) {
		item.Done(errUnfinished)
		return false
	}
	if len(w.items) == 0 && w.wait > 0 {
		w.timeout = time.After(w.wait)
	}
	w.items = append(w.items, item)
	if len(w.items) == w.count {
		return true
	}
	w.pin()
	return false
}

func (w *window[I]) pin() {
	for ; w.wait <= 0 && w.pinned < len(w.items); w.pinned++ {
		if err := pin(w.unitOf(w.items[w.pinned])); err != nil {
			panic(failure.Fatal{Err: fmt.Errorf("a window of %d %w", w.count, err)})
		}
	}
}

// take empties the window.
func (w *window[I]) take() []I {
	items := w.items
	for _, item := range items[:w.pinned] {
		unpin(w.unitOf(item))
	}
	w.items, w.pinned = nil, 0
	return items
}

func (w *window[I]) drop(doomed func(I) bool) {
	for _, item := range w.take() {
		if doomed(item) {
			item.Done(errUnfinished)
		} else {
			w.items = append(w.items, item)
		}
	}
	w.pin()
	if len(w.items) == 0 {
		w.timeout = nil
	}
}

func (w *window[I]) isRevoked(item I) bool { return w.unitOf(item).Any(work.Input.Revoked) }

// readAhead reads a sequence in its own goroutine, so that the reader can wait for
// other things too. stop passes on a panic of the sequence.
func readAhead[I Item](items iter.Seq[I]) (arrivals <-chan I, stop func()) {
	channel, stopped, ended := make(chan I, 64), make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		defer func() {
			ended <- err
			close(channel)
		}()
		defer failure.Catch(&err)
		for item := range items {
			channel <- item
			select {
			case <-stopped:
				return
			default:
			}
		}
	}()
	return channel, func() {
		close(stopped)
		go func() {
			for item := range channel {
				item.Done(errUnfinished)
			}
		}()
		select {
		case err := <-ended:
			if err != nil {
				panic(failure.Fatal{Err: err})
			}
		default:
		}
	}
}

// pinned counts the deliveries that only further ones can set free, as in a window by count.
type pinned struct {
	mu sync.Mutex
	sdk.Limit
}

// pin notes that a unit waits for further messages. It fails if so many now do that none can come.
func pin(unit *work.Unit) error {
	for input := range unit.Inputs() {
		d := input.(*delivery)
		// All may come from one subscription, so they must fit the window of one.
		pinned, window := d.pin(1), d.session.subscription.spec.Window
		if pinned.Messages >= window.Messages || pinned.Bytes >= window.Bytes {
			return fmt.Errorf("does not fit the input's %d messages and %d bytes; raise consumer.window or consumer.window-bytes", window.Messages, window.Bytes)
		}
	}
	return nil
}

// unpin undoes pin.
func unpin(unit *work.Unit) {
	for input := range unit.Inputs() {
		input.(*delivery).pin(-1)
	}
}

func (d *delivery) pin(change int32) sdk.Limit {
	p := &d.session.run.pinned
	p.mu.Lock()
	defer p.mu.Unlock()
	was := d.pins > 0
	d.pins += change
	if was != (d.pins > 0) {
		p.Messages += int(change)
		p.Bytes += int(change) * d.size
	}
	return p.Limit
}

// revocationsOf returns what is raised when inputs like the unit's are revoked. It is nil for a unit without inputs.
func revocationsOf(unit *work.Unit) *wake.Broadcast {
	for input := range unit.Inputs() {
		return &input.(*delivery).session.run.changed
	}
	return nil
}
