package redis

import (
	"context"

	"github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/names"
)

// Lag describes each stream of a destination. An entry's id is no number, so there are no offsets.
func (b *binder) Lag(ctx context.Context, spec sdk.ConsumerSpec) ([]sdk.Position, error) {
	s := scopeOf(spec.Destination)
	s.group = nameRule.Escape(spec.Group)
	rows, err := redis.Values(b.once(ctx, s.args("lag")))
	if err == nil && len(rows) == 0 && !spec.Parked { // whoever parks a message makes that group first
		return nil, names.UnknownGroup(spec.Group, spec.Destination)
	}
	var positions []sdk.Position
	for err == nil && len(rows) > 0 {
		p := sdk.Position{Destination: spec.Destination, Offset: sdk.NoOffset}
		rows, err = redis.Scan(rows, &p.Partition, &p.Backlog, &p.Consumers)
		positions = append(positions, p)
	}
	if len(positions) == 1 && !spec.Partitioned {
		positions[0].Partition = sdk.NoPartition
	}
	return positions, explain("the groups of "+s.key, err)
}
