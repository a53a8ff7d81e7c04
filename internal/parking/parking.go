// Package parking gives a binder what it lacks of parking, using only plain
// producers and consumers. A group's parked messages wait in its subscription to
// <destination>.<group>.dlq. They come back through <destination>.<group>.return,
// which only the group <group>.return reads.
package parking

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
)

// The headers of parked and returned messages. They are a stored format.
const (
	reasonHeader      = "x-exception-message"
	destinationHeader = "x-original-destination"
	partitionHeader   = "x-original-partition"
	roundsHeader      = "streamhost_rounds"
	parkedByHeader    = "streamhost_parked_by"
)

// Wrap returns a binder that implements [sdk.Park], [sdk.Replay], [sdk.Return]
// and [sdk.ConsumerSpec.Parked], and also [sdk.ConsumerSpec.Returned] unless the
// spec declares ReplaysToGroup. Its consumers of messages are [sdk.Backlogger]
// and [sdk.Watcher], and the count is [errors.ErrUnsupported] if the binder has none.
func Wrap(inner sdk.Binder, spec sdk.Spec) sdk.Binder {
	return &binder{Binder: inner, can: spec.Capabilities}
}

// Destination names the dead-letter destination of a group.
func Destination(destination, group string) string {
	return destination + "." + groupName(group) + ".dlq"
}

// CheckNames refuses a subscription whose parked messages, retries or return path would get a name past the binder's limits.
func CheckNames(binder *sdk.Spec, input sdk.ConsumerSpec, parks bool) error {
	var err error
	can := binder.Capabilities
	if parks && !can.Parks {
		err = binder.CheckConsumer(sdk.ConsumerSpec{Destination: Destination(input.Destination, input.Group), Group: groupName(input.Group)})
	}
	if err == nil && input.Group != "" && !can.ReplaysToGroup && !can.Returns {
		var retries sdk.ConsumerSpec
		retries.Destination, retries.Group = delay.Plain(input.Destination, input.Group, delay.Rungs[0].Name) // the longest
		err = cmp.Or(binder.CheckConsumer(returnPath(input)), binder.CheckConsumer(retries))
	}
	if err != nil {
		return fmt.Errorf("parking and retries make names from the destination and the group: %w", err)
	}
	return nil
}

func groupName(group string) string { return cmp.Or(group, sdk.AnonymousGroup) }

type binder struct {
	sdk.Binder
	can sdk.Capabilities
	// reading has the names of the return paths that have been bound here.
	reading sync.Map
	holders holders
}

// lacksReturns reports whether the return path is built here.
func (b *binder) lacksReturns() bool { return !b.can.ReplaysToGroup && !b.can.Returns }

func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	switch {
	case spec.Roster, spec.Replies:
		return b.Binder.BindConsumer(ctx, spec)
	case spec.Waiting != "":
		return b.bindWaiting(ctx, spec)
	case spec.Parked:
		return b.browse(ctx, spec)
	case spec.Returned && spec.Group == "":
		// Any other anonymous consumer could take what was returned to this one.
		return &consumer{Consumer: idle{}}, nil
	}
	bound, plainPath := spec, spec.Returned && b.lacksReturns()
	if plainPath {
		bound = returnPath(spec)
	}
	inner, err := b.Binder.BindConsumer(ctx, bound)
	if err != nil {
		return nil, err
	}
	if plainPath {
		b.reading.Store(bound.Destination, true)
	}
	return b.newConsumer(inner, spec), nil
}

func (b *binder) newConsumer(inner sdk.Consumer, spec sdk.ConsumerSpec) *consumer {
	return &consumer{Consumer: inner, spec: spec, can: b.can, mover: mover{binder: b.Binder}, kept: map[sdk.Token]*sdk.Delivery{}}
}

func (b *binder) Ping(ctx context.Context) error {
	if pinger, ok := b.Binder.(sdk.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return errors.ErrUnsupported
}

func (b *binder) Delete(ctx context.Context, destination string, groups []string, partitions int) error {
	deleter, ok := b.Binder.(sdk.Deleter)
	if !ok {
		return errors.ErrUnsupported
	}
	errs := []error{deleter.Delete(ctx, destination, groups, partitions)}
	if !b.can.Parks {
		for _, group := range append([]string{sdk.AnonymousGroup}, groups...) {
			errs = append(errs, deleter.Delete(ctx, Destination(destination, group), []string{group}, 1))
		}
	}
	for _, group := range groups {
		if group != "" && b.lacksReturns() {
			path := returnPath(sdk.ConsumerSpec{Destination: destination, Group: group})
			errs = append(errs, deleter.Delete(ctx, path.Destination, []string{path.Group}, partitions))
		}
	}
	if !b.can.Delay && !b.can.Waits {
		for name, reader := range waitingDestinations(destination, groups) {
			errs = append(errs, deleter.Delete(ctx, name, []string{reader}, 1))
		}
	}
	return errors.Join(errs...)
}

func backlog(ctx context.Context, inner sdk.Consumer) (int64, error) {
	if backlogger, ok := inner.(sdk.Backlogger); ok {
		return backlogger.Backlog(ctx)
	}
	return 0, errors.ErrUnsupported
}
