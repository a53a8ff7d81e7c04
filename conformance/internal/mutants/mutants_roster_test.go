package mutants

import (
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var rosterMutants = []mutant{
	{name: "each roster has its own group", aimedAt: "rosters/ranks rosters/partitions", consumerSpec: func(spec *sdk.ConsumerSpec, _ *refBinder) {
		if spec.Roster {
			spec.Group = spec.MemberID
		}
	}},
	{name: "dead-members-keep-their-rank", aimedAt: "rosters/dead-member", ranked: func(r, other *refRoster) bool { return other.queue == r.queue }},
	{name: "ranks-within-one-process", aimedAt: "rosters/dead-member", ranked: func(r, other *refRoster) bool {
		return other.queue == r.queue && other.binder == r.binder
	}},
	{name: "one-roster-for-a-destination", aimedAt: "rosters/apart", ranked: func(_, other *refRoster) bool { return !other.binder.dead }},
	{name: "partition-lock-is-local", aimedAt: "rosters/dead-owner", eligible: func(c *refConsumer, r *refRecord) bool {
		first := slices.IndexFunc(c.queue.members, func(other *refConsumer) bool {
			return other.binder == c.binder && other.spec.InstanceIndex == c.spec.InstanceIndex
		})
		return c.owns(r) && (c.spec.PartitionCount == 0 || c.queue.members[first] == c)
	}},
	after("waits-30s-for-its-partition", "rosters/lasting", 30*time.Second, func(c *refConsumer) { c.spec.PartitionCount = 0 }),
	{name: "shared partitions have no owner", aimedAt: "rosters/alone", consumerSpec: func(spec *sdk.ConsumerSpec, _ *refBinder) {
		if !spec.Roster {
			spec.PartitionCount = 0
		}
	}},
}
