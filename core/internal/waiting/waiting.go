// Package waiting runs what delayed messages need besides their senders: it copies failed
// messages to their group's return path, and moves what is due in waiting destinations.
package waiting

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// window bounds what is read from one rung, and what is on its way to the next.
var window = sdk.Limit{Messages: 2048, Bytes: 8 << 20}

// Set is a host's ladders. Its methods are safe for concurrent use.
type Set struct {
	inputs  *inbound.Env
	outputs *outbound.Set
	// quit ends when the host's shutdown begins, and with it the goroutines that bind.
	quit    context.Context
	binding sync.WaitGroup

	mu      sync.Mutex
	ladders map[ladderKey]*ladder
	// boards has them by binder.
	boards map[string]*board
	closed bool
}

// ladderKey has a group for retries, and none for delays.
type ladderKey struct{ binder, destination, group string }

// ladder is the way to one destination or return path. Where the binder delays by itself, it is only the output.
type ladder struct {
	binder *binders.Binder
	spec   sdk.ProducerSpec
	output *outbound.Output

	// These need the set's lock. movers is nil until the rungs are read.
	movers []*mover
	sought bool
	// unsought is why it is not known whether the ladder has been used.
	unsought binders.Problem
	// A ladder that is not permanent serves only a dynamic destination. lease needs the set's lock too.
	permanent bool
	lease     lease
	// moved is when a message was last read from a rung.
	moved atomic.Int64
}

// mover reads one rung.
type mover struct {
	*inbound.Input
	// unbound is why it has not started, and problem why it was not working when [Set.Stall] last looked.
	unbound, problem binders.Problem
}

// NewSet returns a set that the outputs tell of each ladder that they bind.
func NewSet(quit context.Context, inputs *inbound.Env, outputs *outbound.Set) *Set {
	s := &Set{inputs: inputs, outputs: outputs, quit: quit, ladders: map[ladderKey]*ladder{}, boards: map[string]*board{}}
	outputs.LadderBound = func(binder *binders.Binder, spec sdk.ProducerSpec) { s.move(s.ladder(binder, spec)) }
	outputs.Delaying = s.delaying
	return s
}

// ladder returns one that lasts as long as the host.
func (s *Set) ladder(binder *binders.Binder, spec sdk.ProducerSpec) *ladder {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.get(binder, spec)
	l.permanent = true
	return l
}

// get needs the lock.
func (s *Set) get(binder *binders.Binder, spec sdk.ProducerSpec) *ladder {
	key := ladderKey{binder.Config.Name, spec.Destination, spec.ReturnTo}
	if s.ladders[key] == nil {
		spec.PartitionsChanged = nil
		s.ladders[key] = &ladder{binder: binder, spec: spec, output: s.outputs.NewCopier(binder, spec, window, s.observer(spec, "due"))}
	}
	return s.ladders[key]
}

// observer only logs, so that a binding's counts and traces stay those of its own messages.
func (s *Set) observer(spec sdk.ProducerSpec, part string) *telemetry.Observer {
	return (&telemetry.Provider{Log: s.inputs.Telemetry.Log.With("waiting", part)}).Observer(spec.Binding)
}

func (l *ladder) consumerSpec(name string) sdk.ConsumerSpec {
	return sdk.ConsumerSpec{
		Binding: l.spec.Binding, Destination: l.spec.Destination, Group: l.spec.ReturnTo, Waiting: name,
		InstanceCount: 1, Concurrency: 1, Window: window, Options: l.spec.Options,
	}
}

// move starts to read a ladder's rungs, unless that has been done.
func (s *Set) move(l *ladder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.movers != nil || s.closed {
		return
	}
	l.moved.Store(time.Now().UnixNano())
	for _, rung := range delay.Rungs {
		l.movers = append(l.movers, s.startMover(l, rung.Name, l.moveOne))
	}
	// The output would bind for the first message that is due, and make it late.
	s.binding.Go(func() { _ = l.output.AutoStart(s.quit) })
}

// startMover needs the lock.
func (s *Set) startMover(l *ladder, name string, handler message.Handler) *mover {
	m := &mover{Input: inbound.NewMover(s.inputs, l.binder, l.consumerSpec(name), s.observer(l.spec, name), handler)}
	m.unbound.Set(errStarting)
	s.binding.Go(func() { s.keepTrying(&m.unbound, m.Start) })
	return m
}

var errStarting = errors.New("its waiting destinations are not bound yet")

func (l *ladder) moveOne(ctx context.Context, m message.Message) error {
	l.moved.Store(time.Now().UnixNano())
	moved := m.Raw.Message
	moved.Delay = delay.Moving
	return l.pass(ctx, &moved)
}

func (l *ladder) pass(ctx context.Context, m *sdk.Message) error {
	if err := l.output.Copy(ctx, m); err != nil {
		return errors.New(err.Error()) // the output is not bound, which is no fault of this message's and must not park it
	}
	return nil
}

func (s *Set) keepTrying(problem *binders.Problem, try func(context.Context) error) {
	for {
		err := try(s.quit)
		problem.Set(err)
		if err == nil || !wake.Sleep(s.quit, binders.MaxRebindWait) {
			return
		}
	}
}

// Stall says why the waiting messages of a binding's destination do not move, if they do not.
func (s *Set) Stall(binder *binders.Binder, destination, group string) string {
	l, movers := s.find(binder, destination, group)
	if l == nil {
		return ""
	}
	l.output.CheckProgress()
	reason := cmp.Or(l.output.Observer.Stall(), lasting(&l.output.Problem))
	for _, m := range movers {
		m.problem.Set(cmp.Or(m.unbound.Get(), m.Problem()))
		reason = cmp.Or(reason, m.Observer.Stall(), lasting(&m.problem))
	}
	if movers == nil && !errors.Is(l.unsought.Get(), sdk.ErrInvalid) { // nothing waits where nothing can be made
		reason = cmp.Or(reason, lasting(&l.unsought))
	}
	if reason == "" {
		return ""
	}
	return "delayed messages do not move: " + reason
}

func lasting(problem *binders.Problem) string {
	if err := problem.Get(); err != nil && problem.Age() >= telemetry.StallTime {
		return err.Error()
	}
	return ""
}

// Count returns how many messages wait in the ladder of a destination's group, or with none in its own.
func (s *Set) Count(ctx context.Context, binder *binders.Binder, destination, group string) (int64, error) {
	_, movers := s.find(binder, destination, group)
	return count(ctx, movers)
}

func count(ctx context.Context, movers []*mover) (total int64, _ error) {
	for _, m := range movers {
		count, err := m.Backlog(ctx)
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

func (s *Set) find(binder *binders.Binder, destination, group string) (*ladder, []*mover) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.ladders[ladderKey{binder.Config.Name, destination, group}]
	if l == nil {
		return nil, nil
	}
	return l, l.movers
}

// Close stops the moving. The inputs must have drained, and the set's context ended. ctx is the grace period.
func (s *Set) Close(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	ladders := slices.Collect(maps.Values(s.ladders))
	for _, b := range s.boards {
		ladders = append(ladders, b.ladder)
	}
	s.mu.Unlock()
	defer s.binding.Wait()
	return binders.StopAll(ctx, ladders, (*ladder).close)
}

func (l *ladder) close(ctx context.Context) error {
	return errors.Join(binders.StopAll(ctx, l.movers, (*mover).Close), l.output.CloseCopier(ctx))
}
