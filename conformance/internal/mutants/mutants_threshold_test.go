package mutants

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// thresholdMutants are right up to some count or time, or for all but one kind of message.
var thresholdMutants = []mutant{
	{name: "tracks-1024-batches", aimedAt: "stall/many-confirms-wait", send: func(p *refProducer, b *sdk.Batch) {
		if len(p.pending) == 1024 {
			p.pending[0].ResolveRest(nil)
			p.pending = p.pending[1:]
		}
		p.enqueue(b)
	}},
	{name: "close-waits-3-s", aimedAt: "stall/close-waits", roundTrip: func(ctx context.Context, b *refBinder) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		return b.awaitAnswer(ctx)
	}},
	{name: "brief-delays-wait-in-process", aimedAt: "kill/delayed-survives", killed: func(b *refBinder) {
		for _, p := range b.producers {
			for _, r := range p.topic.history {
				if r.Delay < time.Second && time.Since(r.sent) < r.Delay {
					r.expires = r.sent
				}
			}
		}
	}},
	altering("json-loses-its-mark", "content/lookalikes", func(m *sdk.Message) {
		if m.ContentType == "application/json" {
			m.Payload = bytes.TrimPrefix(m.Payload, []byte("\ufeff"))
		}
	}),
	{name: "embedded-count-has-8-bits", aimedAt: "apart/many-embedded-headers", alter: func(p *refProducer, m *sdk.Message) {
		if p.spec.HeaderMode == sdk.EmbeddedHeaders && m.Headers.Len() == 256 {
			m.Headers = sdk.Headers{}
		}
	}},
	closing("close-forgets-the-released", "apart/released-at-close", func(c *refConsumer) {
		if len(c.held) == 0 && len(c.acked) > 0 {
			c.fetched = slices.DeleteFunc(c.fetched, func(r *refRecord) bool { return r.deliveries > 0 })
		}
	}),
	{name: "shares-among-8-partitions", aimedAt: "apart/many-stuck-partitions", log: true, spec: declareFair, eligible: func(c *refConsumer, r *refRecord) bool {
		taken := slices.Concat(c.fetched, c.holding())
		return c.owns(r) && (len(taken) < c.spec.Window.Messages ||
			len(slices.DeleteFunc(taken, func(other *refRecord) bool { return other.Partition != r.Partition })) < c.spec.Window.Messages/min(8, c.topic.partitions))
	}},
	{name: "acks-follow-a-large-commit", aimedAt: "transaction/kill-after-large", transact: func(t *refTransaction) error {
		if len(t.Outputs) == 0 || len(t.Outputs[0].Messages) <= 1000 {
			return t.run(t.store, t.settle)
		}
		return t.run(t.store, func() { t.c.topic.later(refLatency, t.settle) })
	}},
	onLog(bound("new-group-starts-a-minute-ago", "time/retained", func(c *refConsumer) {
		if c.founder {
			c.queue.ready = slices.DeleteFunc(c.queue.ready, func(r *refRecord) bool { return time.Since(r.sent) > time.Minute })
		}
	})),
	onLog(after("waits-48-s-for-a-recall", "time/recall", 48*time.Second, func(c *refConsumer) {
		if c.recalled[1] {
			c.giveBack()
		}
	})),
}
