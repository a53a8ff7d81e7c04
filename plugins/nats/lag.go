package nats

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/names"
)

// Lag counts as consumers the members that wait for messages, since the server knows of no others.
func (b *binder) Lag(ctx context.Context, spec sdk.ConsumerSpec) (positions []sdk.Position, _ error) {
	conn, err := b.shared.Get(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := conn.js.Stream(ctx, streamName(spec.Destination))
	if err == nil {
		consumers := stream.ListConsumers(ctx)
		for info := range consumers.Info() {
			group, number, partitioned := strings.Cut(info.Name, "@")
			if group != groupName(spec.Group) || partitioned != spec.Partitioned {
				continue
			}
			p := sdk.Position{
				Destination: spec.Destination, Partition: sdk.NoPartition, Offset: int64(info.AckFloor.Stream) + 1,
				Backlog: int64(info.NumPending) + int64(info.NumAckPending), Consumers: info.NumWaiting,
			}
			if partitioned {
				p.Partition, _ = strconv.Atoi(number)
			}
			positions = append(positions, p)
		}
		err = consumers.Err()
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, explain("the groups of "+spec.Destination, err)
	}
	if positions == nil && spec.Parked { // a new group would start at the oldest message
		all := sdk.Position{Destination: spec.Destination, Partition: sdk.NoPartition, Offset: sdk.NoOffset}
		if err == nil {
			all.Backlog = int64(stream.CachedInfo().State.Msgs)
		}
		return []sdk.Position{all}, nil
	} else if positions == nil {
		return nil, names.UnknownGroup(spec.Group, spec.Destination)
	}
	slices.SortFunc(positions, func(a, b sdk.Position) int { return a.Partition - b.Partition })
	return positions, nil
}
