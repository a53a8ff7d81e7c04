// Package sizing keeps a consumer's window at the size that package flow asks for.
package sizing

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	defaultWindow = 2048
	// transactionWindow is the default of a transactional input, whose messages stay unsettled for a whole transaction.
	transactionWindow = 32768
	// These space the looks at a window of the usual size or more. One that moves slowly, as each of many partitions does, needs few.
	shortestPause, longestPause = 5 * time.Millisecond, 80 * time.Millisecond
)

// Input is what decides an input's window.
type Input struct {
	// Window is the binding's setting, and BindersWindow the binder's or its default. Either may be zero.
	Window, BindersWindow, Bytes int
	// Explicit says that the user has set one of them.
	Explicit bool
	// Handled is how many messages its handlers take at once.
	Handled int
	// Competes says that the binder's members take from the same messages. Alone says that no other takes these.
	Competes, Alone       bool
	Polled, Transactional bool
}

// Choose returns the window of a consumer that cannot resize, and the bounds for one that can.
// These are zero if the window must stay as it is.
func Choose(in Input) (fixed int, _ flow.Bounds) {
	usual := cmp.Or(in.Window, in.BindersWindow, defaultWindow)
	if in.Transactional {
		usual = cmp.Or(in.Window, in.BindersWindow, transactionWindow)
	}
	usual = max(usual, in.Handled)
	fixed, least := usual, usual
	switch {
	case in.Polled && in.Competes && !in.Explicit:
		fixed, least = in.Handled, in.Handled // polled work is often slow
	case in.Competes && !in.Alone:
		least = min(2*in.Handled, usual)
	}
	if in.Explicit || in.Transactional {
		return fixed, flow.Bounds{}
	}
	return fixed, flow.Bounds{Least: least, Usual: usual, Bytes: in.Bytes}
}

// Session is the host's side of a consumer.
type Session struct {
	Bounds   flow.Bounds
	Consumer sdk.Consumer
	// Moved is raised when messages come or go, and Starved when a handler finds none to take.
	Moved   wake.Signal
	Starved *wake.Broadcast
	Load    func() flow.Load
	// Resize sets the host's own limit.
	Resize func(messages int)
}

// Start tells the consumer its first size, and returns the function that goes on sizing until
// the context ends or the consumer breaks. That is nil if the window stays as it is.
func (s Session) Start(ctx context.Context) (run func(context.Context) error, _ error) {
	resizer, ok := s.Consumer.(sdk.Resizer)
	if !ok || s.Bounds.Least == 0 {
		return nil, nil
	}
	window := flow.NewReceive(s.Bounds)
	tell := func(ctx context.Context) error {
		began := time.Now()
		err := resizer.Resize(ctx, window.Size())
		window.Trip(time.Since(began))
		return err
	}
	if err := tell(ctx); errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s.Resize(window.Size())
	return func(ctx context.Context) error { return s.run(ctx, window, tell) }, nil
}

func (s Session) run(ctx context.Context, window *flow.Receive, tell func(context.Context) error) error {
	for pause, settled := shortestPause, 0; ctx.Err() == nil; {
		size := window.Size()
		var starved <-chan struct{}
		if size < s.Bounds.Usual {
			starved = s.Starved.Next()
		}
		load := s.Load()
		window.Observe(load)
		if window.Size() != size {
			s.Resize(window.Size())
			if err := tell(ctx); err != nil {
				return err
			}
			continue
		}
		if load.Unsettled < size {
			starved = nil // more would not help
		}
		if size >= s.Bounds.Usual {
			pause = min(2*pause, longestPause)
			if load.Settled-settled > size/8 {
				pause = shortestPause
			}
			settled = load.Settled
			wake.Sleep(ctx, pause)
		}
		select {
		case <-s.Moved:
		case <-starved:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
