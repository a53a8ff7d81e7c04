package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// pump feeds the outbox to a producer, and to a new one whenever that breaks,
// until ctx ends. closing bounds the last producer's Close.
func (o *output) pump(ctx, closing context.Context, producer sdk.Producer, bound bool) error {
	for ; ; bound = false {
		if !bound {
			if producer, bound = o.link.again(ctx); !bound {
				return nil
			}
			o.becomeReady(producer)
		}
		cause := o.feed(ctx, producer)
		if ctx.Err() != nil {
			defer o.reclaim(cause)
			// An idle producer may have broken long ago, which cost nothing.
			if err := producer.Close(closing); !o.outbox.empty() {
				return err
			}
			return nil
		}
		o.link.lost(cause)
		brief, cancel := context.WithTimeout(closing, closeTime)
		_ = producer.Close(brief) // it is broken, and cause says why
		cancel()
		o.reclaim(cause)
	}
}

// feed returns why the producer can be used no longer.
func (o *output) feed(ctx context.Context, producer sdk.Producer) error {
	ctx, broken := context.WithCancelCause(ctx)
	defer broken(nil)
	for ctx.Err() == nil {
		f := o.outbox.nextFlight()
		if f == nil {
			select {
			case <-o.outbox.work:
				if o.outbox.crowded() {
					runtime.Gosched()
				}
			case <-ctx.Done():
			}
			continue
		}
		if f.batch = o.newBatch(f, broken); f.batch == nil {
			o.outbox.retire(f)
		} else if err := producer.Send(ctx, f.batch); err != nil {
			broken(err)
		}
	}
	return context.Cause(ctx)
}

// newBatch returns the messages of a flight whose sends have not ended, or nil.
func (o *output) newBatch(f *flight, broken func(error)) *sdk.Batch {
	messages := f.messages
	var indexes []int // into the flight; nil while the batch is all of it
	for i := range f.pendings {
		switch ended := f.pendings[i].claimed.Load(); {
		case ended && indexes == nil:
			messages, indexes = slices.Clone(f.messages[:i]), make([]int, i, len(f.pendings))
			for j := range indexes {
				indexes[j] = j
			}
		case !ended && indexes != nil:
			messages, indexes = append(messages, f.messages[i]), append(indexes, i)
		}
	}
	if len(messages) == 0 {
		return nil
	}
	return sdk.NewBatch(messages, func(outcomes []error) {
		if outcomes == nil && indexes == nil {
			o.confirm(f.pendings)
			o.outbox.retire(f)
			return
		}
		var unknown error
		for i := range messages {
			at := i
			if indexes != nil {
				at = indexes[i]
			}
			switch {
			case outcomes == nil || outcomes[i] == nil:
				o.confirm(f.pendings[at : at+1])
			case !errors.Is(outcomes[i], ErrRefused):
				unknown = cmp.Or(unknown, outcomes[i])
			case !o.waitsForSubscription(&f.pendings[at], &messages[i], outcomes[i]):
				o.fail(&f.pendings[at], o.wrap(outcomes[i]))
			case o.wantedBack(&f.pendings[at]):
				o.fail(&f.pendings[at], Requeue(o.wrap(outcomes[i])))
			default:
				unknown = cmp.Or(unknown, outcomes[i])
				o.outbox.noteUnroutable(f, at, outcomes[i])
			}
		}
		if unknown != nil {
			broken(unknown)
		} else {
			o.outbox.retire(f)
		}
	})
}

// waitsForSubscription reports whether a result that was refused is to be sent
// again. A processor that starts before the groups downstream would otherwise
// park its whole backlog. A message with an address of its own is not, since
// that may be the one thing wrong with it.
func (o *output) waitsForSubscription(p *Pending, m *sdk.Message, refusal error) bool {
	return p.deadline == 0 && p.origin(o) == o && m.Route == "" && errors.Is(refusal, ErrUnroutable)
}

// wantedBack reports whether a shutdown or rebalance waits for the result's input.
func (o *output) wantedBack(p *Pending) bool {
	if p.tied != nil {
		for d := range p.tied.deliveries() {
			if d.session.run.stopping.Load() || d.lapsed() {
				return true
			}
		}
	}
	return o.host.quit.Err() != nil
}

// reclaim takes back the flights of a closed producer, to be sent again in their order.
func (o *output) reclaim(cause error) {
	b := &o.outbox
	b.mu.Lock()
	sent := slices.Clone(b.flights[:b.sent])
	for _, f := range sent {
		f.spoiled = true
	}
	b.mu.Unlock()
	for _, f := range sent {
		if f.batch != nil {
			f.batch.ResolveRest(errors.New(cause.Error())) // whatever the cause, it is no refusal of these
		}
	}
	o.refuseOvertaken(sent)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sent = 0
}

func (b *outbox) noteUnroutable(f *flight, at int, refusal error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f.unroutable == nil {
		f.unroutable = map[int]error{}
	}
	f.unroutable[at] = refusal
}

// refuseOvertaken ends the wait of a message whose subscription came in time for
// a later one. Sending it again would break their partition's order in silence.
func (o *output) refuseOvertaken(sent []*flight) {
	overtaken := map[int]bool{} // by partition
	for _, f := range slices.Backward(sent) {
		o.outbox.mu.Lock()
		unroutable := f.unroutable
		f.unroutable = nil
		o.outbox.mu.Unlock()
		for at := len(f.pendings) - 1; at >= 0; at-- {
			switch p, partition := &f.pendings[at], f.messages[at].Partition; {
			case p.state.Load() == confirmed:
				overtaken[partition] = true
			case overtaken[partition] && unroutable[at] != nil:
				o.fail(p, o.wrap(fmt.Errorf("overtaken by a later message while it had no subscription: %w", unroutable[at])))
			}
		}
	}
}
