package fetch

import (
	"testing"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// backlogged returns a consumer whose partitions all have records at one broker.
func backlogged(partitions int32) (*Consumer, *fetcher) {
	c := &Consumer{claims: map[client.TopicPartition]*claim{}}
	c.Spec.Window, c.Spec.Concurrency, c.Props.FetchMaxBytes = sdk.Limit{Messages: 2048, Bytes: 32 << 20}, 1, 16<<20
	for partition := range partitions {
		at := client.TopicPartition{Partition: partition}
		c.claims[at] = &claim{TopicPartition: at, leader: "broker", behind: true}
	}
	return c, &fetcher{address: "broker", ahead: minAhead, density: 1}
}

func (c *Consumer) fill(partition int32, bytes int, moved time.Time) {
	filled := c.claims[client.TopicPartition{Partition: partition}]
	filled.fresh, filled.bytes, filled.moved, c.buffered = make([]Record, 4096), bytes, moved, c.buffered+bytes
}

func TestPartitionsWithABacklogTakeTurns(t *testing.T) {
	c, f := backlogged(256)
	asked := map[client.TopicPartition]bool{}
	for len(asked) < len(c.claims) {
		p := c.planFetch(f, nil)
		if len(p.claims) == 0 || p.bytes > minAhead {
			t.Fatalf("asked %d partitions for %d bytes", len(p.claims), p.bytes)
		}
		for at, claim := range p.claims {
			if asked[at] {
				t.Fatalf("partition %d has a second turn, when only %d have had one", at.Partition, len(asked))
			}
			asked[at], claim.asked = true, time.Unix(int64(len(asked)), 0)
		}
	}
}

func TestAStockPutsOffOnlyWhatNoHandlerLacks(t *testing.T) {
	moving, stuck := time.Now().Add(time.Hour), time.Now().Add(-stuckAfter)
	for name, test := range map[string]struct {
		other               claim
		moved               time.Time
		unsettled, handlers int
		asked               bool
	}{
		"a backlog waits":              {claim{behind: true}, moving, 2048, 1, false},
		"also while the host pauses":   {claim{behind: true}, stuck, 0, 1, false},
		"and so does a busy partition": {claim{lastFetch: minAhead}, moving, 2048, 1, false},
		"a quiet one does not":         {claim{lastFetch: 1000}, moving, 2048, 1, true},
		"nor any for a stuck one":      {claim{behind: true}, stuck, 2048, 1, true},
		"nor with a free handler":      {claim{behind: true}, moving, 2048, 2, true},
	} {
		c, f := backlogged(2)
		c.fill(0, minAhead, test.moved)
		c.countUnsettled(c.claims[client.TopicPartition{}], test.unsettled, 0)
		other := c.claims[client.TopicPartition{Partition: 1}]
		c.Spec.Concurrency, other.behind, other.lastFetch = test.handlers, test.other.behind, test.other.lastFetch
		if p := c.planFetch(f, nil); (p.claims[other.TopicPartition] != nil) != test.asked || len(p.claims) > 1 || p.putOff == test.asked {
			t.Errorf("%s: planned %+v", name, p)
		}
	}
}

func TestFetchesGrowToCoverTheRoundTrip(t *testing.T) {
	for _, partitions := range []int32{1, 24} {
		const demand = 6 << 20 // what handlers can take during one fetch
		c, f := backlogged(partitions)
		stock := 0
		for round := range 30 {
			c.buffered, stock = 0, min(stock, f.ahead-1) // the fetcher waits for that
			c.fill(0, stock, time.Now().Add(time.Hour))
			p := c.planFetch(f, nil)
			f.taken = min(stock, demand)
			if round > 6 && f.taken < demand || round > 20 && stock > 3*demand {
				t.Fatalf("with %d partitions, %d bytes wait in round %d", partitions, stock, round)
			}
			brought := p.bytes / 4 * 3 // the rest is batches that were cut
			stock += brought - f.taken
			f.adapt(p, brought, brought)
		}
	}
}

func TestALargeBatchIsAskedForByItsSize(t *testing.T) {
	c, large := new(Consumer), &claim{nextBatch: 3 << 20}
	if got := c.bytesOf(large, minShare); got != large.nextBatch+wire.LengthEnd {
		t.Errorf("asked for %d bytes", got)
	}
	c.Props.PartitionBytes = 1000
	if got := c.bytesOf(large, minShare); got != 1000 {
		t.Errorf("asked for %d bytes, past max.partition.fetch.bytes", got)
	}
}
