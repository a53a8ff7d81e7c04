package core

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var errWindowOpen = Requeue(errors.New("its window did not close"))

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
		arrivals, stop := pump(items)
		var w window[T]
		defer func() {
			w.drop(func(Item[T]) bool { return true })
			stop()
		}()
		for {
			select {
			case item, open := <-arrivals:
				if !open {
					return
				}
				if w.add(item, wait); len(w.items) != count {
					w.checkRoom(item, count, wait)
					continue
				}
			case <-w.lapse:
				w.lapse = w.run.change.next()
				w.drop(Item[T].lapsed)
				continue
			case <-w.timeout:
			}
			if !yield(w.close()) {
				return
			}
		}
	}
}

// window is the open window.
type window[T any] struct {
	items   []Item[T]
	timeout <-chan time.Time
	// held is how much of the input's window the items take.
	held  sdk.Limit
	run   *run
	lapse <-chan struct{}
}

func (w *window[T]) add(item Item[T], wait time.Duration) {
	for d := range item.deliveries() {
		if w.run == nil {
			w.run, w.lapse = d.session.run, d.session.run.change.next()
		}
	}
	if item.lapsed() {
		item.Done(errWindowOpen)
		return
	}
	if len(w.items) == 0 && wait > 0 {
		w.timeout = time.After(wait)
	}
	w.keep(item)
}

func (w *window[T]) keep(item Item[T]) {
	w.items = append(w.items, item)
	for d := range item.deliveries() {
		w.held.Messages++
		w.held.Bytes += d.size
	}
}

// checkRoom stops a stream that would otherwise wait for ever, in silence.
func (w *window[T]) checkRoom(last Item[T], count int, wait time.Duration) {
	if wait > 0 || w.run == nil || len(w.items) == 0 {
		return
	}
	next := 0
	for range last.deliveries() {
		next++
	}
	// All of its messages may come from one subscription, so it must fit the window of one.
	if limit := w.run.input.specs[0].Window; w.held.Messages+next > limit.Messages || w.held.Bytes >= limit.Bytes {
		panic(fatal{fmt.Errorf("a window of %d does not fit the input's %d messages and %d bytes; raise consumer.window or consumer.window-bytes",
			count, limit.Messages, limit.Bytes)})
	}
}

func (w *window[T]) drop(doomed func(Item[T]) bool) {
	items := w.items
	w.items, w.held = nil, sdk.Limit{}
	for _, item := range items {
		if doomed(item) {
			item.Done(errWindowOpen)
		} else {
			w.keep(item)
		}
	}
	if len(w.items) == 0 {
		w.timeout = nil
	}
}

func (w *window[T]) close() Item[[]T] {
	payloads := make([]T, len(w.items))
	for i, item := range w.items {
		payloads[i] = item.Payload
	}
	closed := Derive(payloads, w.items...)
	for _, item := range w.items {
		item.Done(nil)
	}
	w.items, w.held, w.timeout = slices.Delete(w.items, 0, len(w.items)), sdk.Limit{}, nil
	return closed
}

func (i Item[T]) deliveries() iter.Seq[*delivery] {
	return func(yield func(*delivery) bool) {
		if i.receipt != nil {
			i.receipt.attempt.walk(yield)
		}
	}
}

func (i Item[T]) lapsed() bool {
	for d := range i.deliveries() {
		if d.lapsed() {
			return true
		}
	}
	return false
}

// pump reads a sequence in its own goroutine, so that the reader can wait for
// other things too. stop passes on a panic of the sequence.
func pump[T any](items iter.Seq[Item[T]]) (arrivals <-chan Item[T], stop func()) {
	channel, stopped, failure := make(chan Item[T], 64), make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		defer func() {
			failure <- err
			close(channel)
		}()
		defer catch(&err)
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
				item.Done(errWindowOpen)
			}
		}()
		select {
		case err := <-failure:
			if err != nil {
				panic(fatal{err})
			}
		default:
		}
	}
}
