// Package window gathers the items of a stream, by count and by time.
package window

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk/wake"
)

// watchAfter is how late a revoked item may be noticed while the rest of the stream is busy.
const watchAfter = 50 * time.Millisecond

// Item is a value in a stream. Done resolves its reference to its unit.
type Item interface{ Done(error) }

// Gather gathers items until there are count of them, or until wait has passed
// since the first. It fails those that are revoked, or left at the end. unitOf
// is nil for an item that stands for no input.
func Gather[I Item](items iter.Seq[I], count int, wait time.Duration, unitOf func(I) *work.Unit) iter.Seq[[]I] {
	return func(yield func([]I) bool) {
		w := &window[I]{count: count, wait: wait, unitOf: unitOf, back: make(chan struct{})}
		arrivals, stop := readAhead(items, w.giveBack)
		w.arrivals = arrivals
		defer stop()
		defer func() {
			for _, item := range append(w.take(), w.early...) {
				item.Done(inbound.ErrUnfinished)
			}
		}()
		for w.fill() {
			if !w.pass(yield) {
				return
			}
		}
	}
}

// fill waits until the window closes, and reports false if the items end first.
func (w *window[I]) fill() bool {
	w.timeout = nil
	for len(w.early) > 0 {
		item := w.early[0]
		w.early = w.early[1:]
		if w.add(item) {
			return true
		}
	}
	for {
		select {
		case item, open := <-w.arrivals:
			if !open || w.add(item) {
				return open
			}
		case <-w.revoked:
			w.revoked, w.unchecked = w.revocations.Next(), true
			w.dropRevoked()
		case <-w.timeout:
			w.dropRevoked()
			if len(w.items) > 0 {
				return true
			}
		}
	}
}

// pass yields the window. If that takes long, as before a paused output, watch takes over meanwhile.
func (w *window[I]) pass(yield func([]I) bool) bool {
	items := w.take()
	if w.away == nil {
		w.away = time.AfterFunc(watchAfter, w.watch)
	} else {
		w.away.Reset(watchAfter)
	}
	defer func() {
		if !w.away.Stop() {
			w.back <- struct{}{}
		}
	}()
	return yield(items)
}

// watch gives back the revoked items that have been read ahead.
func (w *window[I]) watch() {
	for {
		if w.unchecked {
			for range len(w.arrivals) + 1 { // the reader may be holding one more
				select {
				case item, open := <-w.arrivals:
					if open {
						w.early = append(w.early, item)
					}
				default:
				}
			}
			w.early, w.unchecked = slices.DeleteFunc(w.early, w.giveBack), false
		}
		select {
		case <-w.revoked:
			w.revoked, w.unchecked = w.revocations.Next(), true
		case <-w.back:
			return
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

	// early is what watch has taken from arrivals, and unchecked says that either may have revoked items.
	arrivals  <-chan I
	early     []I
	unchecked bool
	// away starts watch, which has the window to itself until it receives from back.
	away *time.Timer
	back chan struct{}
}

// add reports whether the item fills the window. It stops a stream that would otherwise wait for ever.
func (w *window[I]) add(item I) (full bool) {
	if revocations := inbound.RevocationsOf(w.unitOf(item)); w.revocations == nil && revocations != nil {
		w.revocations, w.revoked = revocations, revocations.Next()
	}
	if w.giveBack(item) {
		return false
	}
	if len(w.items) > 0 && !inbound.CommitTogether(w.unitOf(w.items[0]), w.unitOf(item)) {
		w.early = slices.Insert(w.early, 0, item)
		return true
	}
	if len(w.items) == 0 && w.wait > 0 {
		w.timeout = time.After(w.wait)
	}
	w.items = append(w.items, item)
	if len(w.items) == w.count && slices.ContainsFunc(w.items, w.spoiled) {
		w.dropRevoked()
	}
	if len(w.items) == w.count {
		return true
	}
	w.pin()
	return false
}

func (w *window[I]) pin() {
	for ; w.wait <= 0 && w.pinned < len(w.items); w.pinned++ {
		if err := inbound.Pin(w.unitOf(w.items[w.pinned])); err != nil {
			panic(failure.Fatal{Err: fmt.Errorf("a window of %d %w", w.count, err)})
		}
	}
}

// take empties the window.
func (w *window[I]) take() []I {
	items := w.items
	for _, item := range items[:w.pinned] {
		inbound.Unpin(w.unitOf(item))
	}
	w.items, w.pinned = nil, 0
	return items
}

func (w *window[I]) dropRevoked() {
	w.items = slices.DeleteFunc(w.take(), w.giveBack)
	w.pin()
	if len(w.items) == 0 {
		w.timeout = nil
	}
}

// spoiled items are kept out of windows, or each would spoil its neighbours in turn, for ever.
func (w *window[I]) spoiled(item I) bool { return inbound.Spoiled(w.unitOf(item)) }

// giveBack fails an item if it is spoiled or one of its inputs is revoked, and reports whether it did.
func (w *window[I]) giveBack(item I) bool {
	unit := w.unitOf(item)
	revoked := unit.Any(work.Input.Revoked)
	if !revoked && !w.spoiled(item) {
		return false
	}
	if revoked && unit.Any(func(input work.Input) bool { return !input.Revoked() }) {
		unit.Withdraw() // for the order of the partitions that stay
	}
	item.Done(inbound.ErrUnfinished)
	return true
}

// readAhead reads a sequence in its own goroutine, so that the reader can wait for
// other things too. It leaves out what skip takes. stop passes on a panic of the sequence.
func readAhead[I Item](items iter.Seq[I], skip func(I) bool) (arrivals <-chan I, stop func()) {
	channel, stopped, ended := make(chan I, 64), make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		defer func() {
			ended <- err
			close(channel)
		}()
		defer failure.Catch(&err)
		for item := range items {
			if !skip(item) {
				channel <- item
			}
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
				item.Done(inbound.ErrUnfinished)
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
