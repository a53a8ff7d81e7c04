package share

import (
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

// Indexes returns the instance indexes that an input may bind, and their count.
// A binder that rebalances needs no help, and gets one consumer.
func Indexes(c config.Consumer, binder sdk.Spec) (indexes []int, count int, _ error) {
	switch can := binder.Capabilities; {
	case c.PartitionCount == 0 || can.Rebalances:
		return c.InstanceIndexes, c.InstanceCount, nil
	case !can.Rosters:
		return nil, 0, fmt.Errorf("consumer.partition-count: the %s binder cannot move partitions between instances; "+
			"remove it, and give each instance an instance-index", binder.Name)
	}
	for i := range c.PartitionCount {
		indexes = append(indexes, i)
	}
	return indexes, c.PartitionCount, nil
}

// owners gives each partition the rank of its owner. Members join one by one, and
// each takes its share from those that have most, so that nothing else moves.
// Instances of different releases must agree on the result.
func owners(partitions, members int) []int {
	held := [][]int{make([]int, partitions)}
	for i := range partitions {
		held[0][i] = i
	}
	for len(held) < min(members, partitions) {
		var taken []int
		for range partitions / (len(held) + 1) {
			most := len(slices.MaxFunc(held, func(a, b []int) int { return len(a) - len(b) }))
			from := slices.IndexFunc(held, func(list []int) bool { return len(list) == most })
			taken, held[from] = append(taken, held[from][most-1]), held[from][:most-1]
		}
		held = append(held, taken)
	}
	ranks := make([]int, partitions)
	for rank, list := range held {
		for _, partition := range list {
			ranks[partition] = rank
		}
	}
	return ranks
}
