package waiting

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// No configuration tells a new host of a dynamic destination. So before a message is delayed there, a note
// goes to a waiting destination that all hosts of the application read. Whoever gets a note moves that
// destination's messages, and posts the note again, until they have all gone.
const (
	// repost is how long a note waits between readers.
	repost = 2 * time.Second
	// quiet is how long a ladder is read after it was last needed.
	quiet = time.Minute
)

// note is a stored format.
type note struct {
	Output string `json:"output"`
	// Until is after the time when any message that it stands for is due.
	Until time.Time `json:"until"`
}

// lease is what keeps a dynamic destination's ladder.
type lease struct {
	// until is that of the latest note which is known to be stored, and used is when it was last needed.
	until, used time.Time
}

// board is the notes of one binder: a ladder of one rung.
type board struct{ *ladder }

func (s *Set) boardName() string {
	return strings.TrimPrefix(s.outputs.Config.ApplicationName+".dynamic-destinations", ".")
}

// StartDynamic reads the notes of the binders that dynamic destinations can be on, if those can be delayed.
func (s *Set) StartDynamic() {
	planned, err := plan.ResolveOutput(s.outputs.Config, s.boardName(), plan.IfConfigured)
	if err != nil || planned.Binding.Producer.MaxDelay == 0 {
		return
	}
	names := map[string]bool{"": true}
	for _, out := range s.outputs.Bindings() {
		names[out.Binding.Binder] = true
	}
	for name := range names {
		s.binding.Go(func() {
			s.keepTrying(new(binders.Problem), func(ctx context.Context) error {
				_, err := s.board(ctx, name)
				return err
			})
		})
	}
}

// board is nil for a binder that delays by itself.
func (s *Set) board(ctx context.Context, binder string) (*board, error) {
	out, err := s.outputs.Describe(ctx, s.boardName(), binder)
	if err != nil || out.Binder().Spec.Capabilities.Delay {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	name := out.Binder().Config.Name
	if s.boards[name] == nil && s.closed {
		return nil, outbound.ErrStopped
	} else if s.boards[name] == nil {
		spec := delay.WaitingSpec(out.Spec(), delay.Used)
		b := &board{&ladder{binder: out.Binder(), spec: spec, output: s.outputs.NewCopier(out.Binder(), spec, window, s.observer(spec, "notes"))}}
		b.movers = []*mover{s.startMover(b.ladder, delay.Used, func(ctx context.Context, m message.Message) error { return s.readNote(ctx, b, m) })}
		s.boards[name] = b
		s.binding.Go(func() { s.freeIdle(out.Binder()) })
	}
	return s.boards[name], nil
}

// use starts a dynamic destination's movers, keeps them, and returns the ladder with the end of its latest note.
func (s *Set) use(out *outbound.Output, noted time.Time) (*ladder, time.Time) {
	s.mu.Lock()
	l := s.get(out.Binder(), out.Spec())
	l.lease.used = time.Now()
	if noted.After(l.lease.until) {
		l.lease.until = noted
	}
	until := l.lease.until
	s.mu.Unlock()
	s.move(l)
	return l, until
}

// delaying returns once a stored note covers a message that is about to be sent.
func (s *Set) delaying(ctx context.Context, out *outbound.Output, wait time.Duration) error {
	due := time.Now().Add(wait)
	if _, until := s.use(out, time.Time{}); due.Before(until) {
		return nil
	}
	n := note{out.Binding.Name, due.Add(max(quiet, wait/8))} // so that one note serves many messages
	b, err := s.board(ctx, out.Binding.Binder)
	if err == nil {
		err = b.output.Copy(withoutValues{ctx}, n.message())
	}
	if err != nil {
		return fmt.Errorf("noting that %q has delayed messages: %w", out.Binding.Destination, err)
	}
	s.use(out, n.Until)
	return nil
}

// withoutValues keeps a note from being held with the results of a handler.
type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }

func (n note) message() *sdk.Message {
	text, _ := json.Marshal(n) // no delay leads past the year 9999
	return &sdk.Message{Payload: text, Headers: delay.Held(time.Now().Add(repost))}
}

func (s *Set) readNote(ctx context.Context, b *board, m message.Message) error {
	var n note
	if err := json.Unmarshal(m.Raw.Payload, &n); err != nil || n.Output == "" {
		b.output.Observer.Log.Error("dropping a corrupt note about a dynamic destination", "error", err)
		return nil
	}
	out, err := s.outputs.Describe(ctx, n.Output, b.binder.Config.Name)
	if err != nil {
		b.output.Observer.Stalled(n.Output, fmt.Sprintf("delayed messages do not move: %v", err))
		return b.pass(ctx, n.message()) // another host may know better
	}
	if l, until := s.use(out, n.Until); until.After(n.Until) || s.finished(ctx, l) {
		return nil
	}
	return b.pass(ctx, n.message())
}

// finished reports whether all that a ladder's notes stand for has long been due, and nothing is left in it.
func (s *Set) finished(ctx context.Context, l *ladder) bool {
	s.mu.Lock()
	until, movers := l.lease.until, l.movers
	s.mu.Unlock()
	if movers == nil || time.Since(until) < quiet {
		return false
	}
	for _, m := range movers {
		if m.unbound.Get() != nil || m.Problem() != nil || m.InFlight() > 0 || m.Observer.Stall() != "" {
			l.moved.Store(time.Now().UnixNano()) // once it works, it gets its time to find what waits
		}
	}
	if time.Since(time.Unix(0, l.moved.Load())) < quiet {
		return false
	}
	left, err := count(ctx, movers)
	return left == 0 && (err == nil || errors.Is(err, errors.ErrUnsupported))
}

// freeIdle closes a binder's ladders that are no longer needed, until the host shuts down.
func (s *Set) freeIdle(binder *binders.Binder) {
	unused := func(l *ladder) bool {
		return l.binder == binder && !l.permanent && !s.closed && time.Since(l.lease.used) >= quiet
	}
	for wake.Sleep(s.quit, quiet/4) {
		s.mu.Lock()
		ladders := maps.Clone(s.ladders)
		maps.DeleteFunc(ladders, func(_ ladderKey, l *ladder) bool { return !unused(l) })
		s.mu.Unlock()
		for key, l := range ladders {
			free := s.finished(s.quit, l)
			s.mu.Lock()
			if free = free && unused(l); free {
				delete(s.ladders, key)
			}
			s.mu.Unlock()
			if free {
				closing, cancel := context.WithTimeout(context.Background(), binders.CloseTime)
				_ = l.close(closing) // it holds no message
				cancel()
			}
		}
	}
}
