package mutants

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// resolving makes a mutant that changes the outcomes of messages.
func resolving(name, aimedAt string, change func(*refProducer, *sdk.Message, error) error) mutant {
	return mutant{name: name, aimedAt: aimedAt, store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range b.Messages {
			b.Resolve(i, change(p, &m, p.store(m)))
		}
	}}
}

// journeyMutants are wrong only where a setting, a shape of message, a state and an event meet.
var journeyMutants = []mutant{
	{name: "plain-producer-purges-the-return-path", aimedAt: "journey/neighbours", spec: declareWaits, producerBound: func(_ context.Context, p *refProducer) error {
		for _, q := range p.topic.queues {
			for _, c := range q.members {
				if q.returns && c.spec.Partitioned && !p.spec.Partitioned {
					c.fetched = nil
				}
			}
		}
		return nil
	}},
	returning(after("return-path-renews-no-lease", "journey/time", 30*time.Second, func(c *refConsumer) {
		if c.spec.Returned {
			c.giveBack()
		}
	})),
	closing("close-gives-long-keys-back-last", "journey/handover", func(c *refConsumer) {
		for token, r := range c.held {
			if len(r.Key) > 100 {
				c.held[token] = c.topic.renumbered(r)
			}
		}
	}),
	dying("kill-loses-held-tombstones", "journey/kill", func(c *refConsumer) {
		maps.DeleteFunc(c.held, func(_ sdk.Token, r *refRecord) bool { return r.Payload == nil && c.binder.dead })
	}),
	{name: "roster-is-unseen-after-a-cut", aimedAt: "journey/cut", ranked: func(asking, other *refRoster) bool {
		return other.queue == asking.queue && !other.binder.dead && (other == asking || other.binder.cuts == 0)
	}},
	{name: "anonymous-session-resumes", aimedAt: "journey/cut", leases: true, loseConsumer: func(c *refConsumer) {
		c.disconnect()
		if c.spec.Group == "" {
			c.topic.queues[c.queueName()] = c.queue
		}
	}},
	altering("delay-erases-the-life", "journey/neighbours", func(m *sdk.Message) {
		if m.Delay > 0 {
			m.TTL = 0
		}
	}),
	resolving("allow-unroutable-allows-any-refusal", "journey/oversize", func(p *refProducer, _ *sdk.Message, err error) error {
		if p.spec.AllowUnroutable {
			return nil
		}
		return err
	}),
	resolving("tombstones-are-never-unroutable", "journey/unroutable", func(_ *refProducer, m *sdk.Message, err error) error {
		if m.Payload == nil {
			return nil
		}
		return err
	}),
	resolving("delayed-is-never-unroutable", "combined/delayed-without-a-group", func(_ *refProducer, m *sdk.Message, err error) error {
		if m.Delay > 0 {
			return nil
		}
		return err
	}),
	{name: "allow-unroutable-awaits-no-confirm", aimedAt: "stall/every-send", send: func(p *refProducer, b *sdk.Batch) {
		if p.enqueue(b); p.spec.AllowUnroutable {
			b.ResolveRest(nil)
		}
	}},
	{name: "close-confirms-what-was-written", aimedAt: "stall/hasty-close", closeProducer: func(_ context.Context, p *refProducer) {
		p.flush()
		for _, b := range p.unanswered {
			b.ResolveRest(nil)
		}
	}},
	{name: "settle-hides-an-outage", aimedAt: "down/every-call", settleAll: func(ctx context.Context, c *refConsumer, settlements []sdk.Settlement) ([]sdk.Failure, error) {
		if err := c.binder.reach(ctx); err != nil {
			return nil, ctx.Err()
		}
		return c.settleAll(settlements)
	}},
	{name: "silence-is-a-refused-login", aimedAt: "stall/other-contexts-end", roundTrip: func(ctx context.Context, b *refBinder) error {
		err := b.awaitAnswer(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return errLogin
		}
		return err
	}},
	{name: "seek-ignores-its-context", aimedAt: "stall/other-contexts-end", log: true, deafIn: "Seek"},
	dying("gives-up-after-20-deaths", "kill/many-times cut/many-times", func(c *refConsumer) {
		maps.DeleteFunc(c.held, func(_ sdk.Token, r *refRecord) bool { return r.deliveries >= 20 })
	}),
	{name: "ping-never-connects-again", aimedAt: "cut/first-calls", ping: func(b *refBinder) error {
		return failIf(b.cuts > 0 && !slices.ContainsFunc(b.producers, func(p *refProducer) bool { return !p.broken }))
	}},
	{name: "close-fails-the-others'-confirms", aimedAt: "combined/under-way", closeProducer: func(_ context.Context, p *refProducer) {
		p.flush()
		for _, other := range p.binder.producers {
			other.dropPending()
		}
	}},
	{name: "token-settles-for-a-sibling", aimedAt: "combined/others-tokens", stale: func(c *refConsumer, s sdk.Settlement) error {
		if i := slices.IndexFunc(c.queue.members, func(other *refConsumer) bool { return other.held[s.Token] != nil }); i >= 0 {
			return c.queue.members[i].settle(s)
		}
		return sdk.ErrStale
	}},
	{name: "late-settle-reports-success", aimedAt: "combined/ended-contexts", settleAll: func(ctx context.Context, c *refConsumer, settlements []sdk.Settlement) ([]sdk.Failure, error) {
		if ctx.Err() == nil {
			return c.settleAll(settlements)
		}
		return nil, nil
	}},
	{name: "expires-only-without-members", aimedAt: "combined/expiry-beside-members", alter: func(p *refProducer, m *sdk.Message) {
		if len(p.topic.consumers) > 0 {
			m.TTL = 0
		}
	}},
	closing("listing-drops-what-it-has-not-shown", "combined/unfinished-listings", func(c *refConsumer) {
		if c.spec.Parked {
			c.fetched = nil
		}
	}),
	{name: "delete-finds-parked-messages-by-group", aimedAt: "combined/delete-in-any-state", remove: func(b *refBroker, destination string) error {
		deleted := b.topic(destination)
		b.locked(func() {
			delete(b.topics, destination)
			for _, t := range b.topics {
				maps.DeleteFunc(t.parked, func(group string, _ *refQueue) bool { return deleted.queues[group] != nil })
			}
		})
		return nil
	}},
	onLog(acting("moves-at-the-first-ack", "combined/recalled-in-part", sdk.Ack, func(c *refConsumer, r *refRecord, _ sdk.Settlement) {
		if c.recalled[r.Partition] {
			c.giveBack()
		}
	})),
	{name: "recycles-large-buffers", aimedAt: "content/payload-sizes", deliver: func(c *refConsumer, d *sdk.Delivery) {
		if len(d.Payload) >= 32<<10 {
			d.Payload = bytes.Clone(d.Payload)
			c.topic.later(refLatency*3, func() {
				if c.held[d.Token] == nil {
					clear(d.Payload)
				}
			})
		}
	}},
	opening("option-error-quotes-the-login", "invalid/options", func(config sdk.Config, err error) error {
		if err != nil && !errors.Is(err, errLogin) {
			return fmt.Errorf("reading %v: %w", config.Options, err)
		}
		return err
	}),
	{name: "resize-subscribes-again", aimedAt: "flow/resize", resized: (*refConsumer).giveBack},
	{name: "resize-restarts-tokens", aimedAt: "flow/resize", resized: func(c *refConsumer) {
		if len(c.held) == 0 {
			c.token = 0
		}
	}},
	{name: "binary-correlation-id-as-text", aimedAt: "replies/headers", log: true, alter: func(p *refProducer, m *sdk.Message) {
		name := p.binder.checks.Replies.CorrelationHeader
		value, _ := m.Headers.Get(name)
		if id, ok := value.([]byte); ok {
			var mended sdk.HeaderBuilder
			mended.AddBytes(name, []byte(strings.ToValidUTF8(string(id), "?")))
			m.Headers = m.Headers.With(mended.Headers())
		}
	}},
	{name: "lag-counts-no-parked-messages", aimedAt: "lag/parked", lag: func(_ *refTopic, spec sdk.ConsumerSpec, all []sdk.Position, err error) ([]sdk.Position, error) {
		if spec.Parked {
			return nil, nil
		}
		return all, err
	}},
	{name: "abort-has-parked", aimedAt: "transaction/aborts", transact: func(t *refTransaction) error {
		err := t.run(t.store, t.settle)
		for _, s := range t.Settlements {
			if r := t.c.held[s.Token]; r != nil && s.Action == sdk.Park {
				t.c.act(r, s)
			}
		}
		return err
	}},
	{name: "transaction-ignores-header-modes", aimedAt: "transaction/every-producer", transact: func(t *refTransaction) error {
		for _, p := range t.producers {
			if p.spec.HeaderMode == sdk.NoHeaders {
				p.spec.HeaderMode = sdk.NativeHeaders
			}
		}
		return t.run(t.store, t.settle)
	}},
	{name: "seek-empties-the-parked-messages", aimedAt: "seek/any-history", log: true, seek: func(s *refSeek) error {
		for _, t := range s.topic.broker.topics {
			for name, q := range t.queues {
				if t != s.topic && s.topic.queues[name] == s.queue {
					q.ready = nil
				}
			}
		}
		return s.run()
	}},
	onLog(bound("since-looks-1000-back", "seek/since-any-time", func(c *refConsumer) {
		if !c.spec.Since.IsZero() {
			c.queue.ready = c.queue.ready[max(0, len(c.queue.ready)-1000):]
		}
	})),
}

var replyMutants = []mutant{
	rewriting("drops-the-correlation", "replies/headers", func(name string, value any) (string, any) {
		if name == "correlation-id" {
			name = ""
		}
		return name, value
	}),
	{name: "batch-goes-to-its-first-address", aimedAt: "replies/reach-the-asker", store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range b.Messages {
			m.Route = b.Messages[0].Route
			b.Resolve(i, p.store(m))
		}
	}},
	after("idle-address-expires", "replies/reach-the-asker", time.Minute, func(c *refConsumer) {
		if c.spec.Replies {
			delete(c.topic.queues, c.queueName())
		}
	}),
	resolving("refuses-a-reply-to-nobody", "replies/lost-askers", func(p *refProducer, m *sdk.Message, err error) error {
		if p.spec.Replies && p.topic.broker.topics[m.Route] == nil {
			return sdk.ErrUnroutable
		}
		return err
	}),
	{name: "replies-have-no-correlation-header", aimedAt: "binder/spec", spec: func(s *sdk.Spec) { s.Replies.CorrelationHeader = "" }},
}
