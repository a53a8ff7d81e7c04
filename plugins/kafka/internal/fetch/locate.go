package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk/offsets"
	"github.com/streamhost/streamhost/sdk/wake"
)

// watchGap is less than it takes to delete a topic, make it again and fill it.
const watchGap = 10 * time.Millisecond

// locateInBackground finds a start and a leader for each claim that lacks one, while the others are fetched.
func (c *Consumer) locateInBackground() {
	pauses := client.NewBackOff()
	for last := time.Now(); c.unlocated.Wait(c.ctx, nil); last = time.Now() {
		if time.Since(last) > time.Second {
			pauses.Reset()
		}
		if err := c.locate(); group.MustRejoin(err) {
			c.unlocated.Raise()
		} else if err != nil {
			c.Fail(err)
		}
		wake.Sleep(c.ctx, pauses.NextBackOff())
	}
}

func (c *Consumer) locate() error {
	c.mu.Lock()
	claims := maps.Clone(c.claims)
	maps.DeleteFunc(claims, func(_ client.TopicPartition, claim *claim) bool { return claim.leader != "" || claim.revoked })
	unstarted := maps.Clone(claims)
	maps.DeleteFunc(unstarted, func(_ client.TopicPartition, claim *claim) bool { return claim.tracker != nil })
	c.checkReady()
	c.mu.Unlock()
	if len(claims) == 0 {
		return nil
	}
	found, ids, err := c.Cluster.Describe(c.ctx, client.TopicsOf(slices.Collect(maps.Keys(claims))), true)
	if err != nil {
		return err
	}
	if len(unstarted) > 0 {
		if err := c.startClaims(found, ids, unstarted); err != nil {
			return err
		}
	}
	// Nothing is delivered before the start is safe, or a restart could pass it.
	c.mu.Lock()
	unsafe := slices.ContainsFunc(slices.Collect(maps.Values(claims)), func(claim *claim) bool { return claim.tracker != nil && !claim.startStored })
	c.mu.Unlock()
	if unsafe {
		if err := c.commit(); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.located = true
	for _, claim := range claims {
		switch leader := found.Leader(claim.TopicPartition); {
		case claim.validated != client.NoEpoch && int(claim.Partition) >= len(found[claim.Topic]):
			return client.Deleted(claim.Topic)
		case leader == "":
			c.setAside(claim, errLeaderless)
		case claim.startStored:
			claim.leader, claim.seen = leader, time.Time{}
			if f := c.fetchers[leader]; f != nil && claim.problem == nil {
				f.interrupt() // a new claim does not wait for the end of a long poll
			}
		}
	}
	c.checkReady()
	c.reportProblems()
	c.wakeFetchers()
	return nil
}

// checkReady lets BindConsumer return once all the claims of an assignment have their starts stored.
func (c *Consumer) checkReady() {
	for _, claim := range c.claims {
		if !claim.startStored {
			return
		}
	}
	if !c.startCut {
		c.ready.Raise()
	}
}

var (
	errLeaderless = errors.New("it has no leader")
	errUnstable   = errors.New("an open transaction holds the group's offset")
)

// setAside takes a claim out of the fetches until its leader has been looked up again.
func (c *Consumer) setAside(claim *claim, problem error) {
	if claim.problem == nil {
		claim.failing = time.Now()
	} else if time.Since(claim.failing) > c.Props.RequestTimeout {
		claim.leaderEpoch = client.NoEpoch // no leader has caught up with it, so it was another log's
	}
	c.leaveFollower(claim)
	claim.leader, claim.problem = "", problem
	c.unlocated.Raise()
}

func (c *Consumer) reportProblems() {
	c.reportBarriers()
	failing := slices.DeleteFunc(slices.Collect(maps.Values(c.claims)), func(claim *claim) bool { return claim.problem == nil })
	if len(failing) == 0 {
		c.stalls.end(stalledByPartition)
		return
	}
	name := nameClaims(failing)
	c.stalls.begin(stalledByPartition, fmt.Sprintf("%s cannot be read: %v", name, failing[0].problem))
}

// unknownEnd stands for the end of a partition that had no leader when the consumer was bound.
const unknownEnd = -1

// startClaims gives a position to the claims, and sets aside any that cannot have one yet.
func (c *Consumer) startClaims(found client.Layout, ids map[string]sarama.Uuid, claims map[client.TopicPartition]*claim) error {
	commits, unstable, err := group.FetchCommits(c.ctx, c.Cluster, c.Group, slices.Collect(maps.Keys(claims)), true)
	if err != nil {
		return err
	}
	var unread []client.TopicPartition
	for at, claim := range claims {
		from, known := commits[at]
		switch {
		case unstable[at]:
		case !known && c.Start == "none":
			return client.Invalid("group %q has no position in topic %q, and auto.offset.reset is none; set start-offset", c.Group, claim.Topic)
		case !known || claim.reset && !strings.HasSuffix(from.Note, c.resetMark):
			delete(commits, at)
			unread = append(unread, at)
		}
	}
	starts, problem := c.findStarts(found, unread)
	if problem != nil && !client.Retriable(problem) {
		return problem
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for at, claim := range claims {
		from, known := commits[at]
		if start, ok := starts[at]; ok {
			from = group.Commit{Offset: start, Epoch: client.NoEpoch}
		} else if unstable[at] {
			c.setAside(claim, errUnstable)
			continue
		} else if !known {
			c.setAside(claim, cmp.Or(problem, errLeaderless))
			continue
		}
		note, _, _ := strings.Cut(from.Note, " ")
		claim.topicID, claim.tracker, claim.offset = ids[claim.Topic], offsets.New(from.Offset, note), from.Offset
		claim.epoch = from.Epoch
		claim.uncommitted = !c.Spec.Parked && (!known || from.Note != note+c.Mark(claim.Topic, c.as.ID)+c.resetMark)
		claim.startStored = !claim.uncommitted
	}
	return nil
}

// findStarts says where to begin in partitions without a position. It leaves out those that it could not ask about.
func (c *Consumer) findStarts(found client.Layout, partitions []client.TopicPartition) (map[client.TopicPartition]int64, error) {
	starts, err := c.Cluster.OffsetsAt(c.ctx, found, partitions, sarama.OffsetOldest, c.isolation)
	if c.Start != "latest" {
		return starts, err
	}
	// A partition that has no end on record was made after the binding, so all of it is new.
	late := slices.DeleteFunc(slices.Clone(partitions), func(at client.TopicPartition) bool { return c.ends[at] != unknownEnd })
	ends, endsErr := c.Cluster.OffsetsAt(c.ctx, found, late, sarama.OffsetNewest, c.isolation)
	since, sinceErr := c.Cluster.OffsetsAt(c.ctx, found, late, c.bound.UnixMilli(), c.isolation)
	for at, first := range starts {
		end, hasEnd := ends[at]
		recent, hasRecent := since[at]
		switch {
		case c.ends[at] != unknownEnd:
			starts[at] = max(first, c.ends[at])
		case !hasEnd || !hasRecent:
			delete(starts, at)
		case recent >= 0:
			starts[at] = recent
		default:
			starts[at] = end
		}
	}
	return starts, cmp.Or(err, endsErr, sinceErr)
}

// unwatched names the topics of the picked claims that are new, or whose broker has not shown the topic within a gap.
func (c *Consumer) unwatched(gap time.Duration, picked func(*claim) bool) (topics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	type source struct{ topic, broker string }
	recently, watched, due := time.Now().Add(-gap), map[source]bool{}, map[source]bool{}
	for _, held := range c.claims {
		switch from := (source{held.Topic, held.leader}); {
		case held.seen.After(recently):
			watched[from] = true
		case picked(held):
			due[from] = due[from] || held.seen.IsZero()
		}
	}
	for from, isNew := range due {
		if isNew || !watched[from] {
			topics = append(topics, from.topic)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// checkTopics asks a broker for the topics' leader epochs, and whether they are
// still the same topics; if not, it breaks the consumer. A waiting fetch learns
// of a deletion, but fetches and commits go by name, so after a pause they could
// skip the first records of a new topic.
func (c *Consumer) checkTopics(ctx context.Context, address string, topics []string) error {
	if len(topics) == 0 {
		return nil
	}
	response, err := client.Ask(ctx, c.Cluster, client.Target{Address: address}, (*sarama.Broker).GetMetadata, client.MetadataRequest(topics))
	if err != nil {
		return err
	}
	ids, now := client.TopicIDs(response), time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for at, held := range c.claims {
		switch id, exists := ids[at.Topic]; {
		case !exists:
		case id == held.topicID || id == sarama.Uuid{} || held.topicID == sarama.Uuid{}:
			held.seen = now
		default:
			// The last commit gives the new topic's start, and no position in the old one.
			restart := newClaim(at)
			restart.topicID, restart.tracker, restart.uncommitted = id, offsets.New(0, ""), true
			c.claims[at] = restart
			err = fmt.Errorf("topic %q no longer exists, and a new one has its name", at.Topic)
			c.Fail(err)
		}
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if held := c.claims[client.TopicPartition{Topic: topic.Name, Partition: partition.ID}]; held != nil {
				held.leaderEpoch = max(held.leaderEpoch, partition.LeaderEpoch)
			}
		}
	}
	return err
}
