package core

import (
	"fmt"
	"iter"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Window gathers items until there are count of them, or until wait has passed
// since the first. Zero turns either off. The inputs of a window that is still
// open when the input stops, or its partition moves, go back to their group.
//
// Gathered inputs are unacked, so a window cannot outgrow consumer.window.
func Window[T any](items iter.Seq[Item[T]], count int, wait time.Duration) iter.Seq[Item[[]T]] {
	if count <= 0 && wait <= 0 {
		panic("core.Window needs a count, a wait, or both")
	}
	return func(yield func(Item[[]T]) bool) {
		arrivals, stop := readAhead(items)
		w := window[T]{count: count, wait: wait}
		defer stop()
		defer w.drop(func(Item[T]) bool { return true })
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
				w.drop(Item[T].revoked)
				continue
			case <-w.timeout:
				w.drop(Item[T].revoked)
			}
			if len(w.items) > 0 && !yield(w.close()) {
				return
			}
		}
	}
}

// window is the open window.
type window[T any] struct {
	count int
	wait  time.Duration

	items []Item[T]
	// pinned counts the first items, which only further messages can set free.
	pinned      int
	timeout     <-chan time.Time
	revocations *wake.Broadcast
	revoked     <-chan struct{}
}

// add reports whether the item fills the window. It stops a stream that would otherwise wait for ever.
func (w *window[T]) add(item Item[T]) (full bool) {
	if revocations := inbound.Revocations(item.unit()); w.revocations == nil && revocations != nil {
		w.revocations, w.revoked = revocations, revocations.Next()
	}
	if item.revoked() {
		item.Done(inbound.ErrUnfinished)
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

func (w *window[T]) pin() {
	for ; w.wait <= 0 && w.pinned < len(w.items); w.pinned++ {
		if err := inbound.Pin(w.items[w.pinned].unit()); err != nil {
			panic(failure.Fatal{Err: fmt.Errorf("a window of %d %w", w.count, err)})
		}
	}
}

// take empties the window.
func (w *window[T]) take() []Item[T] {
	items := w.items
	for _, item := range items[:w.pinned] {
		inbound.Unpin(item.unit())
	}
	w.items, w.pinned = nil, 0
	return items
}

func (w *window[T]) drop(doomed func(Item[T]) bool) {
	for _, item := range w.take() {
		if doomed(item) {
			item.Done(inbound.ErrUnfinished)
		} else {
			w.items = append(w.items, item)
		}
	}
	w.pin()
	if len(w.items) == 0 {
		w.timeout = nil
	}
}

func (w *window[T]) close() Item[[]T] {
	items := w.take()
	payloads := make([]T, len(items))
	for i, item := range items {
		payloads[i] = item.Payload
	}
	closed := Derive(payloads, items...)
	for _, item := range items {
		item.Done(nil)
	}
	w.timeout = nil
	return closed
}

func (i Item[T]) revoked() bool { return i.unit().Any(work.Input.Revoked) }

// readAhead reads a sequence in its own goroutine, so that the reader can wait for
// other things too. stop passes on a panic of the sequence.
func readAhead[T any](items iter.Seq[Item[T]]) (arrivals <-chan Item[T], stop func()) {
	channel, stopped, ended := make(chan Item[T], 64), make(chan struct{}), make(chan error, 1)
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
