package delay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// producer shares out each batch among the destination and its rungs.
type producer struct {
	binder sdk.Binder
	spec   sdk.ProducerSpec
	bound  map[producerKey]sdk.Producer
}

// producerKey is what [route] may change in a spec.
type producerKey struct {
	waiting             string
	partitioned, native bool
	partitions          int
	mode                sdk.HeaderMode
}

func keyOf(spec sdk.ProducerSpec) producerKey {
	return producerKey{spec.Waiting, spec.Partitioned, spec.NativeEncoding, spec.PartitionCount, spec.HeaderMode}
}

// BindProducer returns a producer that honours [sdk.Message.Delay]. It binds the whole
// ladder, and reports each part that fails.
func BindProducer(ctx context.Context, binder sdk.Binder, spec sdk.ProducerSpec) (sdk.Producer, error) {
	p := &producer{binder: binder, spec: spec, bound: map[producerKey]sdk.Producer{}}
	_, err := p.producerFor(ctx, spec)
	if err != nil && !errors.Is(err, sdk.ErrInvalid) {
		return nil, err
	}
	var specs []sdk.ProducerSpec
	for _, rung := range Rungs {
		specs = append(specs, WaitingSpec(spec, rung.Name))
	}
	if spec.ReturnTo != "" {
		specs = append(specs, WaitingSpec(spec, Used))
	}
	err = p.bindAll(ctx, specs, err)
	if err == nil && spec.ReturnTo != "" {
		used := p.bound[keyOf(WaitingSpec(spec, Used))]
		err = sdk.SendAndWait(ctx, []sdk.Message{{Payload: []byte{}}}, used.Send)[0]
	}
	if err != nil {
		_ = p.Close(ctx) // no message has been taken
		return nil, err
	}
	return p, nil
}

// bindAll binds side by side, and adds each new failure to an earlier one.
func (p *producer) bindAll(ctx context.Context, specs []sdk.ProducerSpec, earlier error) error {
	producers, errs := make([]sdk.Producer, len(specs)), make([]error, len(specs))
	var binds sync.WaitGroup
	for i, spec := range specs {
		binds.Go(func() { producers[i], errs[i] = p.binder.BindProducer(ctx, spec) })
	}
	binds.Wait()
	for i, spec := range specs {
		if errs[i] == nil {
			p.bound[keyOf(spec)] = producers[i]
		}
	}
	errs = slices.DeleteFunc(slices.Insert(errs, 0, earlier), func(err error) bool { return err == nil })
	return errors.Join(slices.CompactFunc(errs, func(a, b error) bool { return a.Error() == b.Error() })...)
}

func (p *producer) producerFor(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	if known := p.bound[keyOf(spec)]; known != nil {
		return known, nil
	}
	bound, err := p.binder.BindProducer(ctx, spec)
	if err == nil {
		p.bound[keyOf(spec)] = bound
	}
	return bound, err
}

func (p *producer) PartitionCount() int {
	if counter, ok := p.bound[keyOf(p.spec)].(sdk.PartitionCounter); ok {
		return counter.PartitionCount()
	}
	return p.spec.PartitionCount
}

func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	if !Any(batch.Messages) {
		return p.bound[keyOf(p.spec)].Send(ctx, batch)
	}
	for _, part := range Split(p.spec, batch.Messages, batch.Resolve) {
		to, err := p.producerFor(ctx, part.Spec)
		if errors.Is(err, sdk.ErrInvalid) { // only the settings that these messages ask for are new
			part.resolve(batch, slices.Repeat([]error{fmt.Errorf("%w: %w", sdk.ErrRefused, err)}, len(part.Indexes)))
			continue
		} else if err != nil {
			return err
		}
		sent := sdk.NewBatch(part.Messages, func(outcomes []error) { part.resolve(batch, outcomes) })
		if err := to.Send(ctx, sent); err != nil {
			sent.ResolveRest(errors.New(err.Error())) // whatever the cause, it is no refusal of these
			return err
		}
	}
	return nil
}

// Any reports whether one of the messages has a delay.
func Any(messages []sdk.Message) bool {
	return slices.ContainsFunc(messages, func(m sdk.Message) bool { return m.Delay != 0 })
}

// Part is those of an output's messages that go the same way next, and their places among them all.
type Part struct {
	Spec     sdk.ProducerSpec
	Messages []sdk.Message
	Indexes  []int
}

// Split says where each message goes next: to a rung, or once it is due to the destination.
func Split(spec sdk.ProducerSpec, messages []sdk.Message, refuse func(index int, err error)) (parts []*Part) {
	byKey, now := map[producerKey]*Part{}, time.Now()
	for i, m := range messages {
		to, next, err := route(spec, m, now)
		if err != nil {
			refuse(i, err)
			continue
		}
		part := byKey[keyOf(to)]
		if part == nil {
			part = &Part{Spec: to}
			byKey[keyOf(to)], parts = part, append(parts, part)
		}
		part.Messages, part.Indexes = append(part.Messages, next), append(part.Indexes, i)
	}
	return parts
}

func (p *Part) resolve(whole *sdk.Batch, outcomes []error) {
	if outcomes == nil {
		outcomes = make([]error, len(p.Indexes))
	}
	for i, outcome := range outcomes {
		whole.Resolve(p.Indexes[i], outcome)
	}
}

func (p *producer) Close(ctx context.Context) error {
	errs := make([]error, len(p.bound))
	var closes sync.WaitGroup
	for i, each := range slices.Collect(maps.Values(p.bound)) {
		closes.Go(func() { errs[i] = each.Close(ctx) })
	}
	closes.Wait()
	return errors.Join(errs...)
}
