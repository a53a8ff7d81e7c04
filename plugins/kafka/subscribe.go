package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// joinPatience is how long BindConsumer waits for a slow rebalance that is not
// needed to fix where the group starts.
const joinPatience = 3 * time.Second

// BindConsumer implements [sdk.Binder].
func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if spec.Parked {
		return b.bindParked(ctx, spec)
	}
	if spec.Returned {
		return b.bindReturns(ctx, spec)
	}
	c, err := b.bindConsumer(ctx, spec)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (b *binder) bindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (*consumer, error) {
	c, err := b.newConsumer(spec)
	if err != nil {
		return nil, err
	}
	found, err := c.prepare(ctx)
	if err != nil {
		return nil, err
	}
	c.ctx, c.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	c.commitCtx, c.abandon = context.WithCancel(context.WithoutCancel(ctx))
	c.unwatch = b.watch(c.cluster, c.topics)
	c.running.Go(c.commitInBackground)
	c.running.Go(c.locateInBackground)
	c.running.Go(func() {
		if c.member != nil {
			c.fail(c.member.run(c.ctx, c, found, &c.stalls))
		} else if err := c.runAlone(found); err != nil {
			c.fail(err)
		}
	})
	if err := c.awaitReady(ctx, found); err != nil {
		c.fail(err)
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = c.Close(cleanup)
		return nil, err
	}
	b.sawDeletion.Delete(c.deletionKey())
	return c, nil
}

func (b *binder) newConsumer(spec sdk.ConsumerSpec) (*consumer, error) {
	spec.MemberID = cmp.Or(spec.MemberID, rand.Text())
	spec.Window = sdk.Limit{Messages: max(1, spec.Window.Messages), Bytes: cmp.Or(spec.Window.Bytes, 16<<20)}
	c := &consumer{
		binder: b, spec: spec, group: spec.Group, decoder: decoder{mode: spec.HeaderMode, lenient: spec.Parked}, noteBytes: maxNoteBytes,
		ready: make(chan struct{}), arrived: wake.NewSignal(), settled: wake.NewSignal(), dirty: wake.NewSignal(),
		overdue: wake.NewSignal(), unlocated: wake.NewSignal(), stalls: stalls{report: spec.Stalled},
		claims: map[place]*claim{}, fetchers: map[string]*fetcher{}, bound: time.Now(),
	}
	c.markReady = sync.OnceFunc(func() { close(c.ready) })
	err := spec.Options.Decode(&c.options)
	if err != nil {
		return nil, err
	}
	if c.cluster, c.props, err = b.connect("consumer", c.options.Configuration); err != nil {
		return nil, err
	}
	if c.decoder.values, err = b.valueFormat("value.deserializer", c.props.ValueDeserializer, "use-native-decoding", spec.NativeDecoding); err != nil {
		return nil, err
	}
	if err := c.readDestination(); err != nil {
		return nil, err
	}
	if group, set := c.options.Configuration["group.id"]; set && group != spec.Group {
		return nil, invalid("configuration.group.id differs from the binding's group; set group to %q instead", group)
	}
	if c.props.Isolation == "read_committed" {
		c.isolation = sarama.ReadCommitted
	}
	if c.options.AckMode == "" && c.options.AckEachRecord && c.options.AutoCommitOffset {
		c.options.AckMode = "RECORD"
	}
	if c.options.EnableDLQ != nil && !*c.options.EnableDLQ {
		b.warn("enable-dlq=false does not discard failed messages: they are parked unless consumer.on-failure says otherwise")
	}
	c.start = cmp.Or(c.options.StartOffset, c.props.OffsetReset)
	if spec.Returned {
		c.readReturns()
	}
	switch {
	case spec.Parked:
		c.group, c.start = parkedGroup(spec.Destination, c.parksAs()), "earliest"
		c.options.AckMode, c.options.ResetOffsets = "RECORD", false
	case spec.Group == "":
		// The commits let this consumer go on where it was after a failure.
		c.group, c.start = "anonymous."+digest(spec.MemberID, spec.Destination), cmp.Or(c.start, "latest")
	case c.options.AutoRebalance:
		// A member may replace only one that read the same topics.
		instance := cmp.Or(c.props.InstanceID, spec.MemberID+"-"+digest(spec.Destination)[:8])
		c.member, err = newMember(c.cluster, c.props, c.group, instance)
	}
	if c.options.ResetOffsets {
		c.resetMark = " reset:" + digest(spec.MemberID)
	}
	return c, err
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:12])
}

func (c *consumer) readDestination() (err error) {
	if c.options.Pattern {
		if c.pattern, err = regexp.Compile("^(?:" + c.spec.Destination + ")$"); err != nil {
			return invalid("with destination-is-pattern the destination must be a regular expression: %w", err)
		}
		return nil
	}
	for topic := range strings.SplitSeq(c.spec.Destination, ",") {
		c.topics = append(c.topics, strings.TrimSpace(topic))
		err = errors.Join(err, checkTopicName(strings.TrimSpace(topic)))
	}
	slices.Sort(c.topics)
	c.topics = slices.Compact(c.topics)
	return err
}

// prepare provisions the topics, and notes where they end now.
func (c *consumer) prepare(ctx context.Context) (found layout, err error) {
	if _, _, err := c.deadLetterSettings(); err != nil {
		return nil, err
	}
	if c.spec.Parked {
		if found, err = c.findDeadLetterTopics(ctx); err == nil {
			c.ends, err = c.cluster.listOffsets(ctx, found.places(), sarama.OffsetNewest, c.isolation)
		}
		return found, err
	}
	if c.spec.Returned {
		return c.findTopics(ctx)
	}
	need := max(1, c.spec.InstanceCount) * max(1, c.spec.Concurrency)
	for _, topic := range c.topics {
		plan := topicPlan{topicOptions: c.options.Topic, name: topic, partitions: max(need, c.binder.options.MinPartitionCount)}
		if !c.options.AutoRebalance {
			plan.required = c.spec.InstanceCount
		}
		if _, err := c.binder.provision(ctx, c.cluster, plan); err != nil {
			return nil, err
		}
		if c.options.EnableDLQ != nil && *c.options.EnableDLQ {
			if err := c.provisionDeadLetters(ctx, topic); err != nil {
				return nil, err
			}
		}
	}
	_, again := c.binder.sawDeletion.Load(c.deletionKey())
	if found, err = c.findTopics(ctx); err == nil && c.start == "latest" && !again {
		err = c.noteEnds(ctx, c.share(found))
	}
	return found, err
}

// deleted returns the error for a topic that is gone. The group's offsets go with it, so the
// binder remembers that this member has begun, and must not skip the start of a new topic.
func (c *consumer) deleted(topic string) error {
	if c.ctx != nil && c.start == "latest" {
		c.binder.sawDeletion.Store(c.deletionKey(), nil)
	}
	return errDeleted(topic)
}

func (c *consumer) deletionKey() [3]string {
	return [...]string{c.spec.MemberID, c.group, c.spec.Destination}
}

// noteEnds fixes what "latest" means. It leaves out topics that the group has
// read before: a partition there without a position is new, and is read whole.
func (c *consumer) noteEnds(ctx context.Context, places []place) error {
	commits, err := c.cluster.committed(ctx, c.group, places)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for at, commit := range commits {
		if !c.options.ResetOffsets || strings.HasSuffix(commit.note, c.resetMark) {
			known[at.topic] = true
		}
	}
	places = slices.DeleteFunc(places, func(at place) bool { return known[at.topic] || c.pattern != nil && len(known) > 0 })
	if c.ends, err = c.cluster.listLedOffsets(ctx, places, sarama.OffsetNewest, c.isolation); err != nil {
		return err
	}
	for _, at := range places {
		if _, listed := c.ends[at]; !listed {
			c.ends[at] = unknownEnd
		}
	}
	return nil
}

// findTopics describes the topics that the destination stands for.
func (c *consumer) findTopics(ctx context.Context) (layout, error) {
	found, err := c.cluster.layout(ctx, c.topics)
	if err != nil {
		return nil, err
	}
	for _, topic := range c.topics {
		if found[topic] == nil {
			return nil, c.deleted(topic)
		}
	}
	if c.pattern != nil {
		found = c.match(found)
	}
	if c.spec.Returned {
		return c.findReturnTopics(ctx, found)
	}
	return found, nil
}

// awaitReady returns once every record written from now on is sure to reach the group.
func (c *consumer) awaitReady(ctx context.Context, found layout) error {
	for {
		select {
		case <-c.ready:
			return nil
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		case <-ctx.Done():
			return fmt.Errorf("joining group %q at %s: %w", c.group, c.cluster.Servers, ctx.Err())
		case <-time.After(joinPatience):
		}
		c.mu.Lock()
		located := c.located
		c.mu.Unlock()
		if located && !c.spec.Parked {
			return nil // the partitions that have not started must not hold up the others
		}
		places := c.share(found)
		commits, err := c.cluster.committed(ctx, c.group, places)
		if err != nil || c.member != nil && (c.start != "latest" || len(commits) >= len(places)) {
			return err
		}
	}
}

// runAlone reads the partitions that fall to this instance, with no group protocol.
func (c *consumer) runAlone(found layout) error {
	for renewed := time.Now(); ; {
		c.assign(membership{group: c.group, generation: noGeneration}, c.share(found))
		// Without members, a group's offsets expire when they have not been committed for days.
		if time.Since(renewed) > time.Hour {
			renewed = time.Now()
			c.recommitAll()
		}
		if c.spec.Parked || !wake.Sleep(c.ctx, c.props.MetadataAge) {
			return nil
		}
		var err error
		if found, err = c.findTopics(c.ctx); err != nil {
			return err
		}
	}
}

// share returns the partitions that this consumer, or its rebalancing group, reads.
func (c *consumer) share(found layout) []place {
	if c.options.AutoRebalance || c.spec.Parked || c.spec.InstanceCount <= 1 {
		return found.places()
	}
	return slices.DeleteFunc(found.places(), func(at place) bool { return int(at.partition)%c.spec.InstanceCount != c.spec.InstanceIndex })
}

// Backlog implements [sdk.Backlogger]. It is the group's lag, less what this member has
// delivered. Of a partition without a leader it counts only what is fetched.
func (c *consumer) Backlog(ctx context.Context) (int64, error) {
	find := c.findTopics
	if c.spec.Parked {
		find = c.findDeadLetterTopics
	}
	found, err := find(ctx)
	if err != nil {
		return 0, err
	}
	places := c.share(found)
	commits, err := c.cluster.committed(ctx, c.group, places)
	if err != nil {
		return 0, err
	}
	firsts, err := c.cluster.listLedOffsets(ctx, places, sarama.OffsetOldest, c.isolation)
	if err != nil {
		return 0, err
	}
	ends, err := c.cluster.listLedOffsets(ctx, places, sarama.OffsetNewest, c.isolation)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var backlog int64
	for _, at := range places {
		next := commits[at].offset
		if claim := c.claims[at]; claim != nil && claim.tracker != nil {
			next = claim.offset
			backlog += int64(claim.waiting())
		}
		backlog += max(0, ends[at]-max(next, firsts[at]))
	}
	return backlog, nil
}
