package parking

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
)

func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	return b.Binder.BindProducer(ctx, plainProducer(spec, b.can))
}

// plainProducer turns a waiting destination or a return path that the binder does not know into a plain one.
func plainProducer(spec sdk.ProducerSpec, can sdk.Capabilities) sdk.ProducerSpec {
	var reader string
	switch {
	case spec.Waiting != "" && !can.Waits:
		spec.Destination, reader = delay.Plain(spec.Destination, spec.ReturnTo, spec.Waiting)
	case spec.Waiting == "" && spec.ReturnTo != "" && !can.Returns && !can.ReplaysToGroup:
		path := returnPath(sdk.ConsumerSpec{Destination: spec.Destination, Group: spec.ReturnTo})
		spec.Destination, reader = path.Destination, path.Group
		// A binder that rebalances gives some member every partition, and need not have as many.
		spec.Partitioned = spec.Partitioned && !can.Rebalances
	default:
		return spec
	}
	spec.RequiredGroups, spec.HeaderMode, spec.NativeEncoding, spec.Options = []string{reader}, sdk.NativeHeaders, false, nil
	return spec
}

// Transact implements [sdk.Transactor]. It sends delayed messages and retries where their producers would.
func (c *consumer) Transact(ctx context.Context, t sdk.Transaction) error {
	waits := func(o sdk.Output) bool { return o.Spec.ReturnTo != "" || !c.can.Delay && delay.Any(o.Messages) }
	if !slices.ContainsFunc(t.Outputs, waits) {
		return c.transact(ctx, t)
	}
	var refusals []sdk.MessageFailure
	var routed []sdk.Output
	var origins []func(index int) (output, message int) // of each routed output's messages
	for at, output := range t.Outputs {
		if c.can.Delay {
			routed = append(routed, sdk.Output{Spec: plainProducer(output.Spec, c.can), Messages: output.Messages})
			origins = append(origins, func(index int) (int, int) { return at, index })
			continue
		}
		refuse := func(index int, err error) {
			refusals = append(refusals, sdk.MessageFailure{Output: at, Index: index, Err: err})
		}
		for _, part := range delay.Split(output.Spec, output.Messages, refuse) {
			routed = append(routed, sdk.Output{Spec: plainProducer(part.Spec, c.can), Messages: part.Messages})
			origins = append(origins, func(index int) (int, int) { return at, part.Indexes[index] })
		}
	}
	if refusals != nil {
		return &sdk.AbortError{Messages: refusals}
	}
	err := c.transact(ctx, sdk.Transaction{Outputs: routed, Settlements: t.Settlements})
	if aborted, ok := errors.AsType[*sdk.AbortError](err); ok {
		for i, each := range aborted.Messages {
			if each.Output < 0 || each.Output >= len(routed) || each.Index < 0 || each.Index >= len(routed[each.Output].Messages) {
				return fmt.Errorf("the binder blames a message that its transaction does not have: %s", each.Err.Error())
			}
			aborted.Messages[i].Output, aborted.Messages[i].Index = origins[each.Output](each.Index)
		}
	}
	return err
}

// bindWaiting returns a consumer that delivers each message when it is to leave its waiting destination.
func (b *binder) bindWaiting(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	ladder, rung := ladderName{spec.Destination, spec.Group}, spec.Waiting
	if !b.can.Waits {
		spec.Destination, spec.Group = delay.Plain(spec.Destination, spec.Group, spec.Waiting)
		spec.Options = nil
	}
	holder := delay.NewHolder(&spec)
	inner, err := b.Binder.BindConsumer(ctx, spec)
	if err != nil {
		return nil, err
	}
	if ladder.group != "" { // only retries are hurried
		b.holders.add(ladder, rung, holder)
	}
	c := b.newConsumer(inner, spec)
	c.holder = holder
	return c, nil
}

// waitingDestinations returns, by name, those of a destination and its groups, each with the group that reads it.
func waitingDestinations(destination string, groups []string) map[string]string {
	readers := map[string]string{}
	for _, group := range append([]string{""}, groups...) {
		for _, rung := range append([]delay.Rung{{Name: delay.Used}}, delay.Rungs...) {
			name, reader := delay.Plain(destination, group, rung.Name)
			readers[name] = reader
		}
	}
	return readers
}
