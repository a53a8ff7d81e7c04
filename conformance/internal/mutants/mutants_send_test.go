package mutants

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

var errMutant = errors.New("the broker said no")

func failIf(condition bool) error {
	if condition {
		return errMutant
	}
	return nil
}

var binderMutants = []mutant{
	{name: "option-declared-twice", aimedAt: "binder/spec", spec: func(s *sdk.Spec) {
		s.BinderOptions = []sdk.Option{{Name: "url"}, {Name: "address", Aliases: []string{"url"}}}
	}},
	{name: "option-with-bad-default", aimedAt: "binder/spec", spec: func(s *sdk.Spec) {
		s.ConsumerOptions = []sdk.Option{{Name: "wait", Type: sdk.TypeDuration, Default: "soon"}}
	}},
	{name: "consumer-creates-nothing", aimedAt: "binder/consumer-first", consumerBound: func(_ context.Context, c *refConsumer) error {
		return failIf(len(c.topic.producers) == 0)
	}},
	{name: "creation-races", aimedAt: "binder/concurrent-binds", producerBound: func(_ context.Context, p *refProducer) error {
		return failIf(len(p.topic.producers) > 1 && len(p.topic.history) == 0)
	}},
	{name: "bind-recreates-groups", aimedAt: "binder/rebind-keeps-messages", producerBound: func(_ context.Context, p *refProducer) error {
		for _, group := range p.spec.RequiredGroups {
			p.topic.queues[group].ready = nil
		}
		return nil
	}},
	{name: "keeps-bind-context", aimedAt: "binder/bind-context", consumerBound: func(ctx context.Context, c *refConsumer) error {
		context.AfterFunc(ctx, func() { c.topic.change(c.disconnect) })
		return nil
	}},
	{name: "close-ends-shared-channel", aimedAt: "binder/close-one", closeProducer: func(_ context.Context, p *refProducer) {
		p.flush()
		for _, other := range p.topic.producers {
			other.disconnect()
		}
	}},
	{name: "binder-close-fails", aimedAt: "binder/close", closeBinder: func(*refBinder) error { return errMutant }},
	{name: "matches-by-prefix", aimedAt: "binder/destinations-apart", alter: func(p *refProducer, m *sdk.Message) {
		if parent, _, dotted := strings.Cut(p.topic.name, "."); dotted {
			p.topic.broker.topics[parent].publish(&refRecord{Message: *m})
		}
	}},
	{name: "ping-needs-a-binding", aimedAt: "binder/ping", ping: func(b *refBinder) error { return failIf(len(b.producers) == 0) }},
	{name: "ping-fails-after-the-last-binding", aimedAt: "binder/ping", ping: func(b *refBinder) error {
		return failIf(len(b.consumers) > 0 && !slices.ContainsFunc(b.consumers, func(c *refConsumer) bool { return !c.broken }))
	}},
	{name: "delete-does-nothing", aimedAt: "binder/delete", remove: func(*refBroker, string) error { return nil }},
	{name: "backlog-never-shrinks", aimedAt: "binder/backlog", backlog: func(c *refConsumer) int64 { return int64(len(c.topic.history)) }},
}

var sendMutants = []mutant{
	{name: "waits-to-fill-a-batch", aimedAt: "send/one-message", send: func(p *refProducer, b *sdk.Batch) {
		if len(b.Messages) == 1 && len(p.pending) == 0 {
			p.pending = append(p.pending, b)
		} else {
			p.enqueue(b)
		}
	}},
	{name: "cuts-large-batches", aimedAt: "send/large-batch", store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range b.Messages[:min(len(b.Messages), 1000)] {
			b.Resolve(i, p.store(m))
		}
		b.ResolveRest(nil)
	}},
	{name: "drops-repeats", aimedAt: "send/identical-messages", store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range b.Messages {
			if !bytes.Equal(m.Payload, p.previous.Payload) {
				b.Resolve(i, p.store(m))
			}
		}
		b.ResolveRest(nil)
	}},
	{name: "confirms-early", aimedAt: "send/confirmed-is-stored kill/confirmed-survives", send: func(p *refProducer, b *sdk.Batch) {
		b.ResolveRest(nil)
		p.enqueue(b)
	}},
	{name: "batches-overtake", aimedAt: "send/pipelined-order partitions/order", send: func(p *refProducer, b *sdk.Batch) {
		p.enqueue(b)
		slices.Reverse(p.pending)
	}},
	{name: "reverses-each-batch", aimedAt: "partitions/backlog-order model/queue model/partitions", store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range slices.Backward(b.Messages) {
			b.Resolve(i, p.store(m))
		}
	}},
	{name: "producers-share-confirms", aimedAt: "send/concurrent-producers", store: func(p *refProducer, b *sdk.Batch) {
		p.storeAll(b)
		for _, other := range p.topic.producers {
			if other != p && len(other.pending) > 0 {
				other.pending[0].ResolveRest(nil)
				other.pending = other.pending[1:]
			}
		}
	}},
	{name: "close-does-not-wait", aimedAt: "send/close-drains", closeProducer: func(context.Context, *refProducer) {}},
	{name: "close-forgets-batches", aimedAt: "send/close-cancelled", closeProducer: func(ctx context.Context, p *refProducer) {
		if ctx.Err() == nil {
			p.flush()
		}
		p.pending = nil
	}},
	{name: "close-confirms-the-unsent", aimedAt: "send/close-cancelled send/close-drains", closeProducer: func(_ context.Context, p *refProducer) {
		for _, b := range p.pending {
			b.ResolveRest(nil)
		}
	}},
	{name: "confirms-the-unroutable", aimedAt: "send/unroutable send/unroutable-in-part", producerSpec: func(s *sdk.ProducerSpec) { s.AllowUnroutable = true }},
	{name: "ignores-allow-unroutable", aimedAt: "send/unroutable-allowed", producerSpec: func(s *sdk.ProducerSpec) { s.AllowUnroutable = false }},
	{name: "refusal-fails-the-batch", aimedAt: "send/unroutable-in-part send/oversize", store: func(p *refProducer, b *sdk.Batch) {
		var outcome error
		for _, m := range b.Messages {
			outcome = errors.Join(outcome, p.store(m))
		}
		b.ResolveRest(outcome)
	}},
	{name: "refusal-breaks-the-producer", aimedAt: "send/after-unroutable send/oversize", store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range b.Messages {
			outcome := p.store(m)
			b.Resolve(i, outcome)
			p.broken = p.broken || outcome != nil
		}
	}},
}

// altering makes a mutant that changes each message.
func altering(name, aimedAt string, alter func(*sdk.Message)) mutant {
	return mutant{name: name, aimedAt: aimedAt, alter: func(_ *refProducer, m *sdk.Message) { alter(m) }}
}

// rewriting makes a mutant that changes each header, or drops it by returning no name.
func rewriting(name, aimedAt string, rewrite func(string, any) (string, any)) mutant {
	return altering(name, aimedAt, func(m *sdk.Message) {
		headers := map[string]any{}
		for name, value := range m.Headers.All() {
			name, value = rewrite(name, value)
			if name != "" {
				headers[name] = value
			}
		}
		m.Headers = sample.HeadersOf(headers)
	})
}

var messageMutants = []mutant{
	altering("payload-as-text", "message/binary-payload", func(m *sdk.Message) {
		if len(m.Payload) > 0 {
			m.Payload = bytes.ToValidUTF8(m.Payload, []byte("?"))
		}
	}),
	altering("null-becomes-empty", "message/empty-payload", func(m *sdk.Message) { m.Payload = append([]byte{}, m.Payload...) }),
	altering("cuts-payloads", "message/large-payload send/oversize", func(m *sdk.Message) { m.Payload = m.Payload[:min(len(m.Payload), 64<<10)] }),
	altering("drops-keys", "message/key", func(m *sdk.Message) { m.Key = nil }),
	altering("empty-key-becomes-null", "message/key", func(m *sdk.Message) { m.Key = append([]byte(nil), m.Key...) }),
	altering("drops-charset", "message/content-type", func(m *sdk.Message) { m.ContentType, _, _ = strings.Cut(m.ContentType, ";") }),
	rewriting("drops-empty-headers", "message/text-headers", func(name string, value any) (string, any) {
		if value == "" {
			return "", nil
		}
		return name, value
	}),
	rewriting("lowers-header-names", "message/header-names", func(name string, value any) (string, any) { return strings.ToLower(name), value }),
	rewriting("widens-integers", "message/typed-headers", func(name string, value any) (string, any) {
		if narrow, ok := value.(int32); ok {
			return name, int64(narrow)
		}
		return name, value
	}),
	rewriting("structures-as-text", "message/structured-headers", func(name string, value any) (string, any) {
		switch value.(type) {
		case time.Time, []any, map[string]any:
			return name, fmt.Sprint(value)
		}
		return name, value
	}),
	rewriting("cuts-header-names", "message/awkward-headers", func(name string, value any) (string, any) { return name[:min(len(name), 255)], value }),
	altering("keeps-64-headers", "message/many-headers", func(m *sdk.Message) {
		count := 0
		m.Headers = m.Headers.Without(func(string) bool { count++; return count > 64 })
	}),
	{name: "headers-pile-up", aimedAt: "message/headers-stay-apart", alter: func(p *refProducer, m *sdk.Message) {
		m.Headers = p.previous.Headers.With(m.Headers)
	}},
	{name: "reuses-its-read-buffer", aimedAt: "message/bytes-unchanged", deliver: func(c *refConsumer, d *sdk.Delivery) {
		if len(d.Payload) == 512 {
			c.scratch = append(c.scratch[:0], d.Payload...)
			d.Payload = c.scratch
		}
	}},
}

func declareFair(spec *sdk.Spec) { spec.Capabilities.FairPartitions = true }

var featureMutants = []mutant{
	{name: "one-partition-takes-all", aimedAt: "fairness/stuck-partition", log: true, spec: declareFair, eligible: (*refConsumer).owns},
	{name: "stops-at-the-window", aimedAt: "fairness/stuck-partition", log: true, spec: declareFair, eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && len(c.fetched)+len(c.held) < c.spec.Window.Messages
	}},
	{name: "watch-returns-at-once", aimedAt: "watch/waits", watch: func(context.Context) error { return nil }},
	{name: "watch-sees-nothing", aimedAt: "watch/reports-loss", watch: func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}},
	{name: "backlog-omits-the-buffer", aimedAt: "backlog/counts-fetched", backlog: func(c *refConsumer) int64 { return int64(len(c.queue.ready)) }},
	{name: "new-group-starts-at-the-end", aimedAt: "retains/later-group", log: true, consumerBound: func(_ context.Context, c *refConsumer) error {
		if c.founder {
			c.queue.ready = nil
		}
		return nil
	}},
	altering("ignores-delay", "delay/waits", func(m *sdk.Message) { m.Delay = 0 }),
	{name: "delays-in-one-line", aimedAt: "delay/holds-up-nothing", alter: func(p *refProducer, m *sdk.Message) { m.Delay = max(m.Delay, p.previous.Delay) }},
	altering("ignores-time-to-live", "expiry/discards", func(m *sdk.Message) { m.TTL = 0 }),
	altering("time-to-live-in-wrong-unit", "expiry/keeps-the-living", func(m *sdk.Message) { m.TTL /= 1000 }),
	{
		name: "ignores-header-mode", aimedAt: "header-modes/none header-modes/embedded",
		producerSpec: func(s *sdk.ProducerSpec) { s.HeaderMode = sdk.NativeHeaders },
		consumerSpec: func(s *sdk.ConsumerSpec, _ *refBinder) { s.HeaderMode = sdk.NativeHeaders },
	},
}

var crashMutants = []mutant{
	{name: "close-deletes-groups", aimedAt: "durable/reopen", closeBinder: func(b *refBinder) error {
		for _, c := range b.consumers {
			delete(c.topic.queues, c.queueName())
		}
		return nil
	}},
	{name: "only-close-gives-back", aimedAt: "kill/unsettled-returns shared/takeover cut/recovers model/queue model/partitions", loseConsumer: forgetHeld},
	{name: "acks-live-in-memory", aimedAt: "kill/acks-survive", killed: func(b *refBinder) {
		for _, c := range b.consumers {
			c.queue.add(c.acked...)
		}
	}},
	{name: "parks-in-memory", aimedAt: "kill/parked-survives", killed: func(b *refBinder) {
		for _, c := range b.consumers {
			clear(c.topic.parked)
		}
	}},
	{name: "sees-only-its-own-sends", aimedAt: "shared/across-processes", eligible: func(c *refConsumer, r *refRecord) bool {
		return c.owns(r) && r.sender == c.binder
	}},
	{name: "group-per-process", aimedAt: "shared/members-share", consumerSpec: func(s *sdk.ConsumerSpec, b *refBinder) {
		if t := b.broker.topic(s.Destination); s.Group != "" && !s.Parked {
			t.change(func() {
				if len(t.producers) > 0 && t.producers[0].binder != b {
					s.Group += fmt.Sprint(b.number)
				}
			})
		}
	}},
	{name: "never-notices-a-lost-member", aimedAt: "shared/takeover restart/recovers cut/recovers", loseConsumer: func(c *refConsumer) {
		c.spec.Window.Messages = 0
	}},
	{name: "transient-messages", aimedAt: "restart/keeps-messages", restarted: func(b *refBroker) {
		for _, t := range b.topics {
			for _, q := range t.queues {
				q.ready = nil
			}
		}
	}},
	{name: "keeps-a-dead-connection", aimedAt: "restart/recovers cut/recovers", producerBound: func(_ context.Context, p *refProducer) error {
		return failIf(p.binder.cuts > 0)
	}},
	{name: "goes-on-after-a-loss", aimedAt: "cut/order", loseProducer: (*refProducer).dropPending},
}
