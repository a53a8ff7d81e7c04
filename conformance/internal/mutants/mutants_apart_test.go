package mutants

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

var apartMutants = []mutant{
	{name: "release-counts-a-round", aimedAt: "apart/marks", deliver: func(c *refConsumer, d *sdk.Delivery) { d.Rounds = c.held[d.Token].deliveries - 1 }},
	acting("parks-by-content", "apart/twins", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if !slices.ContainsFunc(c.topic.parking(c.spec.Group).ready, func(other *refRecord) bool { return bytes.Equal(other.Payload, r.Payload) }) {
			c.act(r, s)
		}
	}),
	acting("position-spans-destinations", "apart/group-on-two-destinations", sdk.Ack, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.act(r, s)
		for _, t := range c.topic.broker.topics {
			if q := t.queues[c.spec.Group]; q != nil && t != c.topic {
				q.ready = slices.DeleteFunc(q.ready, func(other *refRecord) bool { return other.serial <= r.serial })
			}
		}
	}),
	bound("cuts-member-ids", "apart/member-ids", func(c *refConsumer) {
		if other := c.queue.members; len(other) > 1 && len(c.spec.MemberID) > 128 && strings.HasPrefix(other[0].spec.MemberID, c.spec.MemberID[:128]) {
			other[0].disconnect()
		}
	}),
	bound("reads-producer-by-producer", "apart/producers-in-turn", func(c *refConsumer) {
		slices.SortStableFunc(c.queue.ready, func(a, b *refRecord) int {
			return slices.Index(c.topic.producers, a.producer) - slices.Index(c.topic.producers, b.producer)
		})
	}),
	{name: "deletes-ten-groups", aimedAt: "apart/delete-each-group", remove: func(b *refBroker, destination string) error {
		t := b.topic(destination)
		t.change(func() {
			clear(t.parked)
			for _, name := range slices.Sorted(maps.Keys(t.queues))[:min(10, len(t.queues))] {
				delete(t.queues, name)
			}
		})
		return nil
	}},
	{name: "hasty-close-does-nothing", aimedAt: "apart/hasty-close", closingConsumer: func(ctx context.Context) error { return ctx.Err() }},
	{name: "embedded-form-has-no-key", aimedAt: "apart/embedded-headers", alter: func(p *refProducer, m *sdk.Message) {
		if p.spec.HeaderMode == sdk.EmbeddedHeaders {
			m.Key = nil
		}
	}},
	{name: "backlog-is-sent-less-delivered", aimedAt: "apart/released-backlog", backlog: func(c *refConsumer) int64 { return int64(len(c.topic.history)) - int64(c.token) }},
	{name: "fair-to-16-partitions", aimedAt: "apart/many-stuck-partitions", log: true, spec: declareFair, eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && c.withinShare(r) && (r.Partition < 16 || len(c.held) < c.spec.Window.Messages)
	}},
	onLog(bound("new-group-starts-10000-back", "apart/retained", func(c *refConsumer) {
		if c.founder {
			c.queue.ready = c.queue.ready[max(0, len(c.queue.ready)-10_000):]
		}
	})),
}
