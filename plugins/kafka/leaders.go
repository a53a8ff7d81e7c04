package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk/offsets"
)

// watchGap is less than it takes to delete a topic, make it again and fill it.
const watchGap = 10 * time.Millisecond

func (c *consumer) findLeaders(ctx context.Context) error {
	c.mu.Lock()
	places := slices.Collect(maps.Keys(c.claims))
	c.mu.Unlock()
	found, err := c.cluster.layout(ctx, topicsOf(places))
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range places {
		c.claims[at].seen = time.Time{}
	}
	for _, at := range places {
		if int(at.partition) >= len(found[at.topic]) {
			return errDeleted(at.topic)
		}
		c.claims[at].leader = found.leader(at)
	}
	c.wakeFetchers()
	return nil
}

// checkTopics asks a broker whether the picked claims' topics are still the
// same, and breaks the consumer if not. A waiting fetch learns of a deletion,
// but fetches and commits go by name, so after a pause they could skip the
// first records of a new topic.
func (c *consumer) checkTopics(ctx context.Context, address string, picked func(*claim) bool) error {
	var places []place
	c.mu.Lock()
	recently := time.Now().Add(-watchGap)
	for at, held := range c.claims {
		if picked(held) && held.seen.Before(recently) {
			places = append(places, at)
		}
	}
	c.mu.Unlock()
	if len(places) == 0 {
		return nil
	}
	response, err := ask(ctx, c.cluster, target{address: address}, (*sarama.Broker).GetMetadata, metadataRequest(topicsOf(places)))
	if err != nil {
		return err
	}
	ids, now := topicIDs(response), time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for at, held := range c.claims {
		switch id, exists := ids[at.topic]; {
		case !exists:
		case id == held.topicID || id == sarama.Uuid{} || held.topicID == sarama.Uuid{}:
			held.seen = now
		default:
			// The last commit gives the new topic's start, and no position in the old one.
			c.claims[at] = &claim{place: at, topicID: id, tracker: offsets.New(0, ""), uncommitted: true}
			err = fmt.Errorf("topic %q no longer exists, and a new one has its name", at.topic)
			c.fail(err)
		}
	}
	return err
}
