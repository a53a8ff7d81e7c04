package mutants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

// renaming makes a mutant that maps the names of destinations and groups to those of the broker.
func renaming(name, aimedAt string, rename func(string) string) mutant {
	return mutant{
		name: name, aimedAt: aimedAt,
		producerSpec: func(s *sdk.ProducerSpec) {
			s.Destination, s.RequiredGroups = rename(s.Destination), slices.Clone(s.RequiredGroups)
			for i, group := range s.RequiredGroups {
				s.RequiredGroups[i] = rename(group)
			}
		},
		consumerSpec: func(s *sdk.ConsumerSpec, _ *refBinder) {
			s.Destination, s.Group = rename(s.Destination), rename(s.Group)
		},
	}
}

// enforcing makes a mutant that keeps to other limits than it declares.
func enforcing(name, aimedAt string, change func(*sdk.Spec)) mutant {
	return mutant{name: name, aimedAt: aimedAt, leases: true, enforced: change}
}

// opening makes a mutant that changes the error of Open.
func opening(name, aimedAt string, change func(sdk.Config, error) error) mutant {
	return mutant{name: name, aimedAt: aimedAt, opened: change}
}

func declarePartitionLimit(spec *sdk.Spec) { spec.Limits.Partitions = 8 }

var edgeMutants = []mutant{
	refusing("takes-64-byte-names", "names/plain", func(c *refConsumer) bool { return len(c.spec.Group) > 64 }),
	renaming("folds-case", "names/destinations names/groups names/parked", strings.ToLower),
	renaming("replaces-colons", "names/destinations names/groups", strings.NewReplacer(":", "_").Replace),
	renaming("cuts-long-names", "names/long", func(name string) string { return name[:min(len(name), 255)] }),
	bound("joins-names-with-a-colon", "names/joined", func(c *refConsumer) {
		for _, other := range c.binder.consumers {
			if other.topic != c.topic && other.spec.Destination+":"+other.spec.Group == c.spec.Destination+":"+c.spec.Group {
				delete(c.topic.queues, c.spec.Group)
			}
		}
	}),
	{name: "partitions-are-destinations", aimedAt: "names/derived-destinations", alter: func(p *refProducer, m *sdk.Message) {
		if other := p.topic.broker.topics[fmt.Sprint(p.topic.name, "-", m.Partition)]; other != nil {
			other.publish(&refRecord{Message: *m})
			other.dispatch()
		}
	}},
	acting("parks-in-a-group", "names/derived-groups", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.act(r, s)
		if q := c.topic.queues[c.spec.Group+".dlq"]; q != nil {
			q.add(r)
		}
	}),
	{name: "deletes-by-prefix", aimedAt: "names/delete", remove: func(b *refBroker, destination string) error {
		b.locked(func() {
			maps.DeleteFunc(b.topics, func(name string, _ *refTopic) bool { return strings.HasPrefix(name, destination) })
		})
		return nil
	}},

	altering("length-of-65536-is-zero", "content/payload-sizes", func(m *sdk.Message) {
		if len(m.Payload) == 1<<16 {
			m.Payload = []byte{}
		}
	}),
	altering("null-is-a-word", "content/lookalikes", func(m *sdk.Message) {
		if string(m.Key) == "null" {
			m.Key = nil
		}
	}),
	altering("cuts-keys-at-64-kb", "content/large-parts", func(m *sdk.Message) { m.Key = m.Key[:min(len(m.Key), 1<<16-1)] }),
	altering("cuts-keys-at-256", "content/long-key", func(m *sdk.Message) { m.Key = m.Key[:min(len(m.Key), 256)] }),
	{name: "content-type-stays", aimedAt: "content/content-types", alter: func(p *refProducer, m *sdk.Message) {
		m.ContentType = cmp.Or(m.ContentType, p.previous.ContentType)
	}},
	rewriting("floats-have-32-bits", "content/header-values content/odd-headers", func(name string, value any) (string, any) {
		if number, ok := value.(float64); ok && number != 0.1 {
			return name, float64(float32(number)) + 0
		}
		return name, value
	}),
	altering("key-is-a-header", "content/own-header-names", func(m *sdk.Message) {
		if key := m.Headers.Text("x-key"); key != "" {
			m.Key = []byte(key)
		}
	}),
	{name: "obeys-its-own-mark", aimedAt: "content/forwarded", alter: func(_ *refProducer, m *sdk.Message) {
		if m.Payload == nil || m.Headers.Text("was-null") != "" {
			m.Payload, m.Headers = nil, m.Headers.With(sample.HeadersOf(map[string]any{"was-null": "1"}))
		}
	}},
	{name: "key-stays-within-a-batch", aimedAt: "content/mixed-batch", store: func(p *refProducer, b *sdk.Batch) {
		for i, m := range b.Messages {
			if i > 0 && m.Key == nil {
				m.Key = p.previous.Key
			}
			b.Resolve(i, p.store(m))
		}
	}},
	storing("drops-repeated-ids", "content/same-key", func(p *refProducer, b *sdk.Batch, i int) bool {
		id := b.Messages[i].Headers.Text("message-id")
		return id != "" && id == p.previous.Headers.Text("message-id")
	}),
	acting("release-loses-null", "content/redelivered", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.Payload = append([]byte{}, r.Payload...)
		c.act(r, s)
	}),
	acting("replay-loses-an-empty-key", "content/parked", sdk.Replay, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.Key = append([]byte(nil), r.Key...)
		c.act(r, s)
	}),
	altering("delay-forgets-the-partition", "content/delayed", func(m *sdk.Message) {
		if m.Delay > 0 {
			m.Partition = min(m.Partition, 0)
		}
	}),
	altering("time-to-live-in-seconds", "content/short-lives", func(m *sdk.Message) { m.TTL = m.TTL.Truncate(time.Second) }),
	storing("limits-only-the-payload", "content/oversize", func(_ *refProducer, b *sdk.Batch, i int) bool {
		return b.Messages[i].Size() > refMaxBytes && len(b.Messages[i].Payload) <= refMaxBytes
	}),

	enforcing("message-limit-is-off-by-one", "limits/message", func(s *sdk.Spec) { s.Limits.MessageBytes-- }),
	enforcing("key-limit-is-not-checked", "limits/key", func(s *sdk.Spec) { s.Limits.KeyBytes = 0 }),
	enforcing("header-limit-is-off-by-one", "limits/header-bytes", func(s *sdk.Spec) { s.Limits.HeaderBytes-- }),
	enforcing("own-header-counts", "limits/headers", func(s *sdk.Spec) { s.Limits.Headers-- }),
	enforcing("suffix-counts", "limits/destination", func(s *sdk.Spec) { s.Limits.DestinationBytes -= 5 }),
	enforcing("group-limit-is-not-checked", "limits/group", func(s *sdk.Spec) { s.Limits.GroupBytes = 0 }),
	enforcing("accepts-partitions", "limits/no-partitions", func(s *sdk.Spec) { s.Capabilities.NoPartitions = false }),
	{name: "partition-limit-is-not-checked", aimedAt: "limits/partitions", spec: declarePartitionLimit, enforced: func(s *sdk.Spec) { s.Limits.Partitions = 0 }},
	{name: "never-deletes", aimedAt: "limits/duplicates-are-rare", leases: true, closeConsumer: func(c *refConsumer) {
		c.queue.add(c.acked...)
		c.disconnect()
	}},
	opening("hides-errinvalid", "invalid/options invalid/wrong-secret", func(_ sdk.Config, err error) error { return failIf(err != nil) }),
	opening("quotes-a-wrong-password", "secrets/not-shown", func(config sdk.Config, err error) error {
		if errors.Is(err, errLogin) {
			return fmt.Errorf("%w: %s", err, config.Options["password"])
		}
		return err
	}),
	opening("logs-its-options", "secrets/not-shown", func(config sdk.Config, err error) error {
		config.Logger.Debug("opened", "options", config.Options)
		return err
	}),

	acting("release-behind-a-held-message-is-late", "interleave/release-behind-held", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if held := c.holding(); len(held) > 0 && held[0].serial < r.serial {
			r = c.topic.renumbered(r)
		}
		c.act(r, s)
	}),
	acting("releases-go-in-front", "interleave/releases-keep-order", sdk.Release, func(c *refConsumer, r *refRecord, _ sdk.Settlement) {
		c.fetched = slices.Insert(c.fetched, 0, r)
		c.arrived.Raise()
	}),
	{name: "one-action-for-a-call", aimedAt: "interleave/mixed-settlements", settleAll: func(_ context.Context, c *refConsumer, s []sdk.Settlement) ([]sdk.Failure, error) {
		s = slices.Clone(s)
		for i := range s {
			s[i].Action = s[0].Action
		}
		return c.settleAll(s)
	}},
	bound("claims-all-that-is-pending", "interleave/join-takes-nothing", func(c *refConsumer) {
		for _, other := range c.queue.members {
			c.queue.add(other.holding()...)
		}
	}),
	closing("close-loses-releases-beside-others", "interleave/release-to-another", func(c *refConsumer) {
		if len(c.queue.members) > 1 && len(c.acked) > 0 {
			clear(c.held)
		}
	}),
	acting("anonymous-cannot-release", "interleave/anonymous", sdk.Release, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		if c.spec.Group != "" {
			c.act(r, s)
		}
	}),
	{name: "required-groups-replace-others", aimedAt: "interleave/later-group", producerBound: func(_ context.Context, p *refProducer) error {
		maps.DeleteFunc(p.topic.queues, func(name string, q *refQueue) bool {
			return len(p.spec.RequiredGroups) > 0 && len(q.members) == 0 && !slices.Contains(p.spec.RequiredGroups, name)
		})
		return nil
	}},
	{name: "first-producer-fixes-the-partitions", aimedAt: "interleave/more-partitions", alter: func(p *refProducer, m *sdk.Message) {
		m.Partition %= p.topic.producers[0].spec.PartitionCount
	}},
	refusing("instances-need-a-producer", "interleave/instances-first", func(c *refConsumer) bool { return c.spec.InstanceIndex >= c.topic.partitions }),
	closing("one-position-for-all-partitions", "interleave/partitions-settle-apart", func(c *refConsumer) {
		maps.DeleteFunc(c.held, func(_ sdk.Token, r *refRecord) bool { return len(c.acked) > 0 && c.acked[0].Partition != r.Partition })
	}),
	{name: "fetches-side-by-side", aimedAt: "interleave/concurrency", deliver: func(c *refConsumer, _ *sdk.Delivery) {
		if c.spec.Concurrency > 1 {
			slices.Reverse(c.fetched)
		}
	}},
	{name: "keeps-the-send-context", aimedAt: "interleave/send-context", sending: func(ctx context.Context, b *sdk.Batch) {
		context.AfterFunc(ctx, func() { b.ResolveRest(ctx.Err()) })
	}},
	{name: "close-removes-all-anonymous", aimedAt: "interleave/other-process-closes", closeBinder: func(b *refBinder) error {
		for _, c := range b.consumers {
			maps.DeleteFunc(c.topic.queues, func(_ string, q *refQueue) bool { return len(q.members) > 0 && q.members[0].spec.Group == "" })
		}
		return nil
	}},
	acting("keeps-the-first-reason", "interleave/reasons", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		s.Reason = cmp.Or(r.reason, s.Reason)
		c.act(r, s)
	}),
	acting("removes-earlier-parked-messages", "interleave/parked-one-by-one", sdk.Ack, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		c.act(r, s)
		if c.spec.Parked {
			c.queue.ready = slices.DeleteFunc(c.queue.ready, func(other *refRecord) bool { return other.serial < r.serial })
		}
	}),
	bound("lists-one-window", "interleave/listing-window", func(c *refConsumer) {
		if c.spec.Parked {
			c.fetched = c.fetched[:min(len(c.fetched), c.spec.Window.Messages)]
		}
	}),
	acting("parks-one-digit-of-the-partition", "interleave/replay-partitions", sdk.Park, func(c *refConsumer, r *refRecord, s sdk.Settlement) {
		r.Partition %= 10
		c.act(r, s)
	}),
}
