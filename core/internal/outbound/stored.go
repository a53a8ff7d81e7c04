package outbound

import (
	"context"
	"fmt"
	"math"

	"github.com/streamhost/streamhost/core/internal/partitioner"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
)

// Stored is a finished message that is kept somewhere, for any instance to send later.
type Stored struct {
	sdk.Message
	Destination string
	// Output is the binding's name. A dynamic destination has Dynamic and Binder too.
	Output, Binder string
	Dynamic        bool
	// Selected is the result of the partition key, which is taken modulo
	// Partitions. That is zero for an output that is not partitioned.
	Selected, Partitions uint32
}

// Emitter takes the place of [Output.Emit].
type Emitter func(context.Context, *Output, Payload, []Option) error

type emitterKey struct{}

// WithEmitter returns a context whose emits go to a function. It needs [Env.Storing].
func WithEmitter(ctx context.Context, emit Emitter) context.Context {
	return context.WithValue(ctx, emitterKey{}, emit)
}

func (s *Set) emitter(ctx context.Context) (emit Emitter) {
	if s.Storing {
		emit, _ = ctx.Value(emitterKey{}).(Emitter)
	}
	return emit
}

// Store builds a message, and gives it to keep instead of the broker. Its id is not
// derived, since the results of one input may be stored by several attempts.
func (o *Output) Store(ctx context.Context, payload Payload, options []Option, keep func(context.Context, *Stored) error) error {
	e := &entry{output: o, deadline: telemetry.Now() + telemetry.Instant(o.set.Config.SendTimeout), mode: stored}
	if err := e.prepare(ctx, payload, options); err != nil {
		if e.extras != nil {
			e.extras.span.End(err)
		}
		return inputFailure(err)
	}
	defer e.leave()
	to := e.output
	if e.mode == storedUnbound && e.choice.Count > 0 {
		e.choice.Count = math.MaxUint32 // as many as the destination turns out to have
	}
	err := keep(ctx, &Stored{
		Message: e.message, Destination: to.Binding.Destination, Output: to.Binding.Name, Binder: to.key.binder, Dynamic: to.Dynamic(),
		Selected: e.choice.Selected, Partitions: e.choice.Count,
	})
	if e.extras != nil {
		e.extras.span.End(err)
	}
	return err
}

// buildsUnbound reports whether a message can be built before the output is bound, as
// while its broker is down. A selector in Go needs the destination's count of partitions.
func (o *Output) buildsUnbound() bool {
	return isClosed(o.set.Started) && !o.Dynamic() && o.Binder() != nil && (o.addressing.partitioner == nil || !o.addressing.partitioner.UsesCount)
}

// SendStored returns once a stored message is in the buffer. Its error means that no output here can send it.
func (s *Set) SendStored(ctx context.Context, m *Stored) (*Outcome, error) {
	o, err := s.outputFor(m)
	if err != nil {
		return nil, err
	}
	defer o.release()
	e := &entry{output: o, started: telemetry.Now(), message: m.Message, routed: m.Route != "", relayed: true, choice: partitioner.Choice{Selected: m.Selected, Count: m.Partitions}}
	e.deadline = e.started + telemetry.Instant(s.Config.SendTimeout)
	if err := e.awaitReady(ctx); err != nil {
		return nil, err
	}
	if o.addressing.partitioner != nil && m.Partitions == 0 {
		return Failed(o.refused(fmt.Errorf("the message was stored before %q was partitioned, and has no partition", m.Output))), nil
	}
	if err := o.Binder().CheckDelay(m.Delay, o.Binding.Producer.MaxDelay); err != nil {
		return Failed(o.refused(err)), nil
	}
	if err := e.announceDelay(ctx); err != nil {
		return nil, err
	}
	e.enqueue(ctx)
	return &e.Outcome, nil
}

// AbandonStored ends the stored messages that are under way as unconfirmed.
func (s *Set) AbandonStored() {
	for _, o := range s.All() {
		for _, e := range o.buffer.unfinished() {
			if e.relayed {
				e.fail(o.unconfirmed(errShutDown))
			}
		}
	}
}

// outputFor never lets a binding that was renamed or pointed elsewhere change where a message goes.
func (s *Set) outputFor(m *Stored) (*Output, error) {
	s.mu.Lock()
	o := s.bindings[m.Output]
	s.mu.Unlock()
	if o == nil && (m.Dynamic || s.declares(m.Output)) {
		var err error
		o, err = s.acquire(m.Output, m.Binder)
		if err != nil {
			return nil, err
		}
	}
	if o != nil && o.Binding.Destination == m.Destination {
		return o, nil
	}
	if o != nil {
		o.release()
	}
	return nil, fmt.Errorf("this instance has no output %q with the destination %q; run one that has, until the rows are sent", m.Output, m.Destination)
}

func (s *Set) declares(name string) bool {
	binding, err := s.Config.Binding(name)
	return err == nil && binding.Declared
}
