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
		count, _, err := lag(ctx, inner, spec)
		if err != nil || can.ReplaysToGroup || can.Returns || spec.Group == "" {
			return count, err
		}
		returned, _, err := lag(ctx, inner, returnPath(spec))
		return count + returned, err
	}
	spec.MemberID = rand.Text()
	plain := plainParked(spec, sdk.Limit{Messages: 1, Bytes: 1})
	count, subscribed, err := lag(ctx, inner, plain)
	if err != nil || subscribed || !can.Retains {
		return count, err
	}
	// Such a binder may keep messages for a subscription that it has not made yet.
	consumer, err := inner.BindConsumer(ctx, plain)
	if err != nil {
		return 0, err
	}
	count, err = backlog(ctx, consumer)
	return count, errors.Join(err, consumer.Close(context.WithoutCancel(ctx)))
}

// lag adds up the backlogs of a subscription, if there is one.
func lag(ctx context.Context, inner sdk.Binder, spec sdk.ConsumerSpec) (total int64, subscribed bool, _ error) {
	reporter, ok := inner.(sdk.LagReporter)
	if !ok {
		return 0, false, errors.ErrUnsupported
	}
	positions, err := reporter.Lag(ctx, spec)
	if errors.Is(err, sdk.ErrInvalid) {
		return 0, false, nil
	}
	for _, p := range positions {
		total += p.Backlog
	}
	return total, true, err
}
