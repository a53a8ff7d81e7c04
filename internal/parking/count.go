package parking

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/streamhost/streamhost/sdk"
)

// CountParked asks a binder, as it was before [Wrap], how many messages a consumer's group has parked.
func CountParked(ctx context.Context, inner sdk.Binder, can sdk.Capabilities, spec sdk.ConsumerSpec) (int64, error) {
	spec.Parked = true
	if can.Parks {
		count, err := lag(ctx, inner, spec)
		if err != nil || can.ReplaysToGroup || can.Returns || spec.Group == "" {
			return count, err
		}
		returned, err := lag(ctx, inner, returnPath(spec))
		if errors.Is(err, sdk.ErrInvalid) { // a path that cannot be bound has parked nothing
			err = nil
		}
		return count + returned, err
	}
	spec.MemberID = rand.Text()
	plain := plainParked(spec, sdk.Limit{Messages: 1, Bytes: 1})
	asked := plain
	asked.Parked = true // lets a binder answer for a subscription that it has yet to make
	count, err := lag(ctx, inner, asked)
	if !errors.Is(err, sdk.ErrInvalid) {
		return count, err
	} else if !can.Retains { // there is no subscription until something is parked
		return 0, nil
	}
	// Such a binder may keep messages for a subscription that it has not made yet.
	consumer, err := inner.BindConsumer(ctx, plain)
	if err != nil {
		return 0, err
	}
	count, err = backlog(ctx, consumer)
	return count, errors.Join(err, consumer.Close(context.WithoutCancel(ctx)))
}

// lag adds up the backlogs of a subscription.
func lag(ctx context.Context, inner sdk.Binder, spec sdk.ConsumerSpec) (total int64, _ error) {
	reporter, ok := inner.(sdk.LagReporter)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	positions, err := reporter.Lag(ctx, spec)
	for _, p := range positions {
		total += p.Backlog
	}
	return total, err
}
