package fetch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// joinPatience is how long Start waits for a slow rebalance that is not
// needed to fix where the group starts.
const joinPatience = 3 * time.Second

// Config says what a consumer reads, and how. A listing of parked messages ends
// where its topics ended at the start, delivers nothing twice, and commits only acks.
type Config struct {
	Spec           sdk.ConsumerSpec
	Cluster        *client.Cluster
	Props          client.Properties
	Logger         *slog.Logger
	Decoder        record.Decoder
	MaxMessageSize int

	Topics       []string // nil with a pattern
	Group        string   // under which it commits; if empty, one of its own
	Rebalance    bool
	Start        string // "latest", "none", or else the earliest
	ResetOffsets bool
	AckMode      string
	// Deletions outlives the consumer, and holds the members that have seen a topic deleted until they are bound again.
	Deletions *sync.Map
	// Polls is shared by a binder's consumers.
	Polls *poll.Shared

	// Store, if set, takes the place of plain commits, none of which may overtake a transaction.
	Store Store

	// Find describes the topics to read.
	Find func(context.Context) (client.Layout, error)
	// Remarked, if set, is raised when Mark may give another result.
	Remarked *wake.Broadcast
	// The rest are called with the consumer's lock held.
	Keep     func(Record) bool                   // picks a listing's records
	Complete func(Record, *sdk.Delivery)         // adds to a decoded record
	Mark     func(topic, memberID string) string // is added to each commit's metadata
}

// Isolation says which records of transactions are read.
func (c *Config) Isolation() sarama.IsolationLevel {
	if c.Props.Isolation == "read_committed" {
		return sarama.ReadCommitted
	}
	return sarama.ReadUncommitted
}

// Start returns once every record written from now on is sure to reach the group.
func Start(ctx context.Context, config Config) (*Consumer, error) {
	c, err := newConsumer(config)
	if err != nil {
		return nil, err
	}
	found, err := c.Find(ctx)
	if err != nil {
		return nil, err
	}
	_, sawDeletion := c.Deletions.Load(c.deletionKey())
	if c.Spec.Parked {
		c.ends, err = c.Cluster.ListOffsets(ctx, found.Partitions(), sarama.OffsetNewest, c.isolation, true)
	} else if c.Start == "latest" && !sawDeletion {
		err = c.noteEnds(ctx, c.share(found))
	}
	if err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	c.commitCtx, c.abandon = context.WithCancel(context.WithoutCancel(ctx))
	c.unwatch = c.Cluster.Watch(c.Topics)
	c.running.Go(c.commitInBackground)
	c.running.Go(c.locateInBackground)
	if c.Remarked != nil {
		c.running.Go(func() { c.Remarked.Until(c.ctx, func() bool { c.recommitAll(); return false }) })
	}
	c.running.Go(func() {
		if c.member != nil {
			c.Fail(c.member.Run(c.ctx, c, found))
		} else if err := c.runAlone(found); err != nil {
			c.Fail(err)
		}
	})
	if err := c.awaitReady(ctx, found); err != nil {
		c.Fail(err)
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = c.Close(cleanup)
		return nil, err
	}
	c.Deletions.Delete(c.deletionKey())
	return c, nil
}

func newConsumer(config Config) (c *Consumer, err error) {
	c = &Consumer{
		Config: config, noteBytes: maxNoteBytes, stalls: stalls{report: config.Spec.Stalled},
		ready: wake.NewSignal(), arrived: wake.NewSignal(), settled: wake.NewSignal(), dirty: wake.NewSignal(),
		overdue: wake.NewSignal(), unlocated: wake.NewSignal(),
		claims: map[client.TopicPartition]*claim{}, fetchers: map[string]*fetcher{}, truncated: map[sdk.Token]bool{}, bound: time.Now(),
	}
	spec := &c.Spec
	spec.MemberID = cmp.Or(spec.MemberID, rand.Text())
	spec.Window = sdk.Limit{Messages: max(1, spec.Window.Messages), Bytes: cmp.Or(spec.Window.Bytes, 16<<20)}
	c.isolation = c.Isolation()
	if !spec.Since.IsZero() {
		c.Start = "latest" // as of that time
	}
	if c.ResetOffsets {
		c.resetMark = " reset:" + client.Digest(spec.MemberID)
	}
	if c.Group == "" {
		// The commits let this consumer go on where it was after a failure.
		c.Group, c.Start = "anonymous."+client.Digest(spec.MemberID, spec.Destination), cmp.Or(c.Start, "latest")
	} else if c.Rebalance && !spec.Parked {
		// A member may replace only one that read the same topics.
		instance := cmp.Or(c.Props.InstanceID, spec.MemberID+"-"+client.Digest(spec.Destination)[:8])
		c.member, err = group.NewMember(c.Cluster, c.Props, c.Group, instance, c.Find)
	}
	return c, err
}

// Fail breaks the consumer. The group's offsets go with a deleted topic, so
// it is remembered that this member has begun, and must not skip the start of a new one.
func (c *Consumer) Fail(err error) {
	if errors.Is(err, client.ErrDeleted) && c.Start == "latest" {
		c.Deletions.Store(c.deletionKey(), nil)
	}
	c.cancel(err)
}

// Joining implements [group.Assignee].
func (c *Consumer) Joining(waits bool) {
	if waits {
		c.stalls.begin(stalledByGroup, fmt.Sprintf("group %q is rebalancing, and waits for another member or for its coordinator", c.Group))
	} else {
		c.stalls.end(stalledByGroup)
	}
}

func (c *Consumer) deletionKey() [3]string {
	return [...]string{c.Spec.MemberID, c.Group, c.Spec.Destination}
}

// noteEnds fixes what "latest" means. It leaves out topics that the group has
// read before: a partition there without a position is new, and is read whole.
func (c *Consumer) noteEnds(ctx context.Context, partitions []client.TopicPartition) error {
	commits, err := group.Committed(ctx, c.Cluster, c.Group, partitions)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for at, commit := range commits {
		if !c.ResetOffsets || strings.HasSuffix(commit.Note, c.resetMark) {
			known[at.Topic] = true
		}
	}
	partitions = slices.DeleteFunc(partitions, func(at client.TopicPartition) bool { return known[at.Topic] || c.Topics == nil && len(known) > 0 })
	if c.Spec.Since.IsZero() {
		c.ends, err = c.Cluster.ListOffsets(ctx, partitions, sarama.OffsetNewest, c.isolation, false)
	} else {
		c.ends, err = c.Cluster.OffsetsFrom(ctx, partitions, c.Spec.Since, c.isolation)
	}
	if err != nil {
		return err
	}
	for _, at := range partitions {
		if _, listed := c.ends[at]; !listed {
			c.ends[at] = unknownEnd
		}
	}
	return nil
}

func (c *Consumer) awaitReady(ctx context.Context, found client.Layout) error {
	for {
		select {
		case <-c.ready:
			return nil
		case <-c.ctx.Done():
			return c.Broken()
		case <-ctx.Done():
			return fmt.Errorf("joining group %q at %s: %w", c.Group, c.Cluster.Servers, ctx.Err())
		case <-time.After(joinPatience):
		}
		c.mu.Lock()
		located := c.located
		c.mu.Unlock()
		if located && !c.Spec.Parked {
			return nil // the partitions that have not started must not hold up the others
		}
		partitions := c.share(found)
		commits, err := group.Committed(ctx, c.Cluster, c.Group, partitions)
		if err != nil || c.member != nil && (c.Start != "latest" || len(commits) >= len(partitions)) {
			return err
		}
	}
}

// runAlone reads the partitions that fall to this instance, with no group protocol.
func (c *Consumer) runAlone(found client.Layout) error {
	for renewed := time.Now(); ; {
		c.Assign(group.Membership{Group: c.Group, Generation: group.NoGeneration}, c.share(found))
		// Without members, a group's offsets expire when they have not been committed for days.
		if time.Since(renewed) > time.Hour {
			renewed = time.Now()
			c.recommitAll()
		}
		if c.Spec.Parked || !wake.Sleep(c.ctx, c.Props.MetadataAge) {
			return nil
		}
		var err error
		if found, err = c.Find(c.ctx); err != nil {
			return err
		}
	}
}

// share returns the partitions that this consumer, or its rebalancing group, reads.
func (c *Consumer) share(found client.Layout) []client.TopicPartition {
	if c.Rebalance || c.Spec.Parked || c.Spec.InstanceCount <= 1 {
		return found.Partitions()
	}
	return slices.DeleteFunc(found.Partitions(), func(at client.TopicPartition) bool {
		return int(at.Partition)%c.Spec.InstanceCount != c.Spec.InstanceIndex
	})
}

// Buffered measures the memory of the records that are fetched and not delivered.
func (c *Consumer) Buffered() (bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range c.claims {
		for _, waiting := range claim.fresh {
			bytes += waiting.memory()
		}
	}
	return bytes
}

// Backlog implements [sdk.Backlogger]. It is the group's lag, less what this member has
// delivered. Of a partition without a leader it counts only what is fetched.
func (c *Consumer) Backlog(ctx context.Context) (int64, error) {
	found, err := c.Find(ctx)
	if err != nil {
		return 0, err
	}
	partitions := c.share(found)
	commits, err := group.Committed(ctx, c.Cluster, c.Group, partitions)
	if err != nil {
		return 0, err
	}
	firsts, err := c.Cluster.ListOffsets(ctx, partitions, sarama.OffsetOldest, c.isolation, false)
	if err != nil {
		return 0, err
	}
	ends, err := c.Cluster.ListOffsets(ctx, partitions, sarama.OffsetNewest, c.isolation, false)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var backlog int64
	for _, at := range partitions {
		next := commits[at].Offset
		if claim := c.claims[at]; claim != nil && claim.tracker != nil {
			next = claim.offset
			backlog += int64(claim.waiting())
		}
		backlog += max(0, ends[at]-max(next, firsts[at]))
	}
	return backlog, nil
}
