package mutants

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// acting makes a mutant that replaces what one action does.
func acting(name, aimedAt string, action sdk.Action, act func(*refConsumer, *refRecord, sdk.Settlement)) mutant {
	return mutant{name: name, aimedAt: aimedAt, action: action, act: act}
}

// closing makes a mutant that does something more when a consumer closes.
func closing(name, aimedAt string, first func(*refConsumer)) mutant {
	return mutant{name: name, aimedAt: aimedAt, closeConsumer: func(c *refConsumer) {
		first(c)
		c.disconnect()
	}}
}

func discard(*refConsumer, *refRecord, sdk.Settlement) {}

var settleMutants = []mutant{
	closing("close-loses-the-last-ack", "acks/acked-stays-gone acks/resume", func(c *refConsumer) {
		c.queue.add(c.acked[max(0, len(c.acked)-1):]...)
	}),
	closing("commits-the-latest-ack", "acks/out-of-order", func(c *refConsumer) {
		for _, r := range c.acked {
			if r.serial > c.acked[len(c.acked)-1].serial {
				c.queue.add(r)
			}
		}
	}),
	closing("commits-one-too-far", "acks/resume", func(c *refConsumer) {
		maps.DeleteFunc(c.held, func(_ sdk.Token, r *refRecord) bool {
			return len(c.acked) > 0 && r.serial == c.acked[len(c.acked)-1].serial+1
		})
	}),
	closing("commits-past-a-gap", "acks/gap", func(c *refConsumer) {
		maps.DeleteFunc(c.held, func(_ sdk.Token, r *refRecord) bool {
			return slices.ContainsFunc(c.acked, func(acked *refRecord) bool { return acked.serial > r.serial })
		})
	}),
	{name: "acks-on-receipt", aimedAt: "acks/unacked-returns kill/unsettled-returns model/queue", closeConsumer: forgetHeld, loseConsumer: forgetHeld},
	closing("close-forgets-its-buffer", "acks/fetched-ahead-returns", func(c *refConsumer) { c.fetched = nil }),
	closing("close-forgets-releases", "release/then-close", func(c *refConsumer) {
		c.fetched = slices.DeleteFunc(c.fetched, func(r *refRecord) bool { return r.deliveries > 0 })
	}),
	acting("release-waits-for-close", "release/redelivers", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) { c.held[s.Token] = r }),
	acting("release-discards", "release/redelivers model/queue model/partitions", sdk.Release, discard),
	acting("release-rewinds", "release/redelivers model/queue model/partitions", sdk.Release, func(c *refConsumer, r *refRecord, _ sdk.Settlement) {
		c.queue.add(r)
		c.queue.add(slices.DeleteFunc(c.holding(), func(later *refRecord) bool { return later.serial < r.serial })...)
	}),
	acting("release-drops-headers", "release/unchanged", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.Headers = sdk.Headers{}
		c.act(r, s)
	}),
	acting("gives-up-after-20-deliveries", "release/many-times", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if r.deliveries < 20 {
			c.act(r, s)
		}
	}),
	{name: "token-is-the-offset", aimedAt: "tokens/increase tokens/stale-after-release", deliver: func(c *refConsumer, d *sdk.Delivery) {
		r := c.held[d.Token]
		delete(c.held, d.Token)
		d.Token = sdk.Token(1<<20 + r.serial)
		c.held[d.Token] = r
	}},
	{name: "ignores-stale-tokens", aimedAt: "tokens/double-ack tokens/unknown", stale: func(*refConsumer, sdk.Settlement) error { return nil }},
	{name: "stale-token-closes-the-channel", aimedAt: "tokens/double-ack", stale: func(c *refConsumer, _ sdk.Settlement) error {
		c.disconnect()
		return sdk.ErrStale
	}},
	{name: "honours-a-stale-token", aimedAt: "tokens/stale-after-release tokens/unknown", stale: func(c *refConsumer, _ sdk.Settlement) error {
		delete(c.held, c.token)
		return sdk.ErrStale
	}},
	{name: "acts-before-checking", aimedAt: "tokens/release-after-ack park/stale-token", stale: func(c *refConsumer, s sdk.Settlement) error {
		if s.Action != sdk.Ack {
			c.act(c.topic.history[0], s)
		}
		return sdk.ErrStale
	}},
	{name: "merges-repeated-tokens", aimedAt: "tokens/twice-in-one-call", settleAll: func(_ context.Context, c *refConsumer, s []sdk.Settlement) ([]sdk.Failure, error) {
		return c.settleAll(slices.CompactFunc(slices.Clone(s), func(a, b sdk.Settlement) bool { return a.Token == b.Token }))
	}},
	{name: "stops-at-the-first-failure", aimedAt: "tokens/stale-among-live", settleAll: func(_ context.Context, c *refConsumer, s []sdk.Settlement) ([]sdk.Failure, error) {
		for one := range slices.Chunk(s, 1) {
			if failures, err := c.settleAll(one); len(failures) > 0 || err != nil {
				return failures, err
			}
		}
		return nil, nil
	}},
	{name: "lease-runs-out", aimedAt: "acks/held-stays-put", deliver: func(c *refConsumer, d *sdk.Delivery) {
		token := d.Token
		c.topic.later(1500*time.Millisecond, func() {
			if r := c.held[token]; r != nil && r.deliveries == 1 {
				c.queue.add(r)
			}
		})
	}},
	{name: "always-redelivered", aimedAt: "acks/first-delivery", deliver: func(_ *refConsumer, d *sdk.Delivery) { d.Redelivered = true }},
}

var parkMutants = []mutant{
	acting("park-does-not-ack", "park/leaves-the-group", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.act(r, s)
		c.held[s.Token] = r
	}),
	acting("park-discards", "park/keeps-the-message", sdk.Park, discard),
	acting("park-drops-the-reason", "park/keeps-the-message", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		s.Reason = ""
		c.act(r, s)
	}),
	acting("park-drops-the-key", "park/keeps-the-message", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.Key = nil
		c.act(r, s)
	}),
	acting("long-reason-breaks-the-frame", "park/long-reason", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.act(r, s)
		if len(s.Reason) > 128<<10 {
			c.disconnect()
		}
	}),
	acting("groups-park-together", "park/own-group", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.act(r, s)
		for group := range c.topic.queues {
			if group != c.queueName() {
				c.topic.parking(group).add(r)
			}
		}
	}),
	closing("anonymous-parking-is-temporary", "park/anonymous", func(c *refConsumer) {
		if c.spec.Group == "" {
			delete(c.topic.parked, sdk.AnonymousGroup)
		}
	}),
	{name: "empty-listing-fails", aimedAt: "park/none-parked", consumerBound: func(_ context.Context, c *refConsumer) error {
		return failIf(c.spec.Parked && len(c.fetched) == 0)
	}},
	closing("listing-consumes", "park/listing-keeps", func(c *refConsumer) {
		if c.spec.Parked {
			clear(c.held)
		}
	}),
	closing("listing-ignores-acks", "park/ack-removes", func(c *refConsumer) {
		if c.spec.Parked {
			c.queue.add(c.acked...)
		}
	}),
	acting("replay-discards", "park/replay", sdk.Replay, discard),
	acting("replay-leaves-it-parked", "park/replay", sdk.Replay, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.act(r, s)
		c.queue.add(r)
	}),
	acting("replay-forgets-the-partition", "park/replay-partition", sdk.Replay, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.Partition = min(r.Partition, 0)
		c.act(r, s)
	}),
	acting("replay-to-everyone", "park/replay-to-group", sdk.Replay,
		func(c *refConsumer, r *refRecord, _ sdk.Settlement) { c.topic.publish(r) }),
	acting("replay-needs-a-member", "park/replay-waits", sdk.Replay, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if len(c.topic.queue(c.spec.Group, false).members) > 0 {
			c.act(r, s)
		}
	}),
	{name: "obeys-the-replay-header", aimedAt: "park/no-header-hides", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && cmp.Or(r.Headers.Text(sdk.ReplayHeader), c.spec.Group) == c.spec.Group
	}},
	returning(acting("return-discards", "park/replay", sdk.Return, discard)),
	returning(acting("return-to-everyone", "park/replay-to-group", sdk.Return, func(c *refConsumer, r *refRecord, _ sdk.Settlement) { c.topic.publish(r) })),
	returning(acting("groups-share-a-return-path", "park/replay-to-group", sdk.Return, func(c *refConsumer, r *refRecord, _ sdk.Settlement) {
		for _, q := range c.topic.queues {
			if q.returns {
				q.add(c.topic.renumbered(r))
			}
		}
	})),
	returning(acting("return-forgets-the-partition", "park/replay-partition", sdk.Return, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.Partition = min(r.Partition, 0)
		c.act(r, s)
	})),
	returning(acting("return-forgets-the-rounds", "park/replay-again", sdk.Return, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.rounds = 0
		c.act(r, s)
	})),
	returning(acting("return-path-parks-apart", "park/replay-again", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if !c.spec.Returned {
			c.act(r, s)
		}
	})),
	returning(bound("return-path-starts-at-the-end", "park/replay-waits", func(c *refConsumer) {
		if c.spec.Returned {
			c.queue.ready = nil
		}
	})),
	returning(acting("source-is-the-return-path", "park/replay-to-source", sdk.Replay, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		s.Action = sdk.Return
		c.act(r, s)
	})),
}

// returning gives a mutant a return path of its own.
func returning(m mutant) mutant {
	m.spec = func(spec *sdk.Spec) { spec.Capabilities.ReplaysToGroup, spec.Capabilities.Returns = false, true }
	return m
}
