// Package parking gives dead letters to binders that have no convention of
// their own, using only plain producers and consumers. The parked messages of
// a group wait in that group's subscription to <destination>.<group>.dlq.
package parking

import (
	"cmp"
	"context"
	"errors"

	"github.com/streamhost/streamhost/sdk"
)

// The headers of a parked message. They are a stored format.
const (
	reasonHeader      = "x-exception-message"
	destinationHeader = "x-original-destination"
	partitionHeader   = "x-original-partition"
	roundsHeader      = "streamhost_rounds"
)

// Wrap returns a binder that implements [sdk.Park], [sdk.Replay] and
// [sdk.ConsumerSpec.Parked]: the given one if its spec says that it does.
func Wrap(inner sdk.Binder, spec sdk.Spec) sdk.Binder {
	if spec.Capabilities.Parks {
		return inner
	}
	return binder{inner}
}

// Destination names the dead-letter destination of a group.
func Destination(destination, group string) string {
	return destination + "." + groupName(group) + ".dlq"
}

func groupName(group string) string { return cmp.Or(group, sdk.AnonymousGroup) }

type binder struct{ sdk.Binder }

func (b binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if spec.Parked {
		return browse(ctx, b.Binder, spec)
	}
	inner, err := b.Binder.BindConsumer(ctx, spec)
	if err != nil {
		return nil, err
	}
	return &consumer{Consumer: inner, spec: spec, mover: mover{binder: b.Binder}, kept: map[sdk.Token]*sdk.Message{}}, nil
}

func (b binder) Ping(ctx context.Context) error {
	if pinger, ok := b.Binder.(sdk.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return errors.ErrUnsupported
}

func (b binder) Delete(ctx context.Context, destination string, groups []string, partitions int) error {
	deleter, ok := b.Binder.(sdk.Deleter)
	if !ok {
		return errors.ErrUnsupported
	}
	errs := []error{deleter.Delete(ctx, destination, groups, partitions)}
	for _, group := range append([]string{sdk.AnonymousGroup}, groups...) {
		errs = append(errs, deleter.Delete(ctx, Destination(destination, group), []string{group}, 1))
	}
	return errors.Join(errs...)
}

func backlog(ctx context.Context, inner sdk.Consumer) (int64, error) {
	if backlogger, ok := inner.(sdk.Backlogger); ok {
		return backlogger.Backlog(ctx)
	}
	return 0, errors.ErrUnsupported
}
