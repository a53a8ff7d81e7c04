package fetch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
)

const (
	// minFetchBytes keeps a small window from costing a request for each record.
	minFetchBytes = 64 << 10
	// minAhead is the least memory of records that a fetcher tries to have waiting.
	minAhead = 2 << 20
	// minShare is the least of a fetch that goes to one partition, since the batch that a limit cuts is wasted.
	minShare = 256 << 10
	// stuckAfter is how long a claim is held back before its records are no reason to put off a fetch.
	stuckAfter = 100 * time.Millisecond
)

// plan is what a fetch asks for.
type plan struct {
	claims  map[client.TopicPartition]*claim
	share   int // bytes of each partition
	bytes   int // of all
	wait    time.Duration
	putOff  bool // a claim that runs low waits for its turn
	stock   int  // what was waiting
	backlog bool // it asks a claim that has one
	quiet   bool // nothing says that there are records
}

// hasRoom reports whether a claim may be fetched at all.
func (c *Consumer) hasRoom(claim *claim) bool {
	return c.buffered < c.Spec.Window.Bytes && !claim.shed && !c.exhausted(claim)
}

// runsLow reports whether a claim has less than its share of the window waiting.
func (c *Consumer) runsLow(claim *claim) bool {
	window, count := c.Spec.Window, len(c.claims)
	return c.hasRoom(claim) && claim.bytes*count < window.Bytes && len(claim.fresh)*count < window.Messages
}

func (c *Consumer) moving(claim *claim, now time.Time) bool {
	return now.Sub(claim.moved) < stuckAfter || !c.heldBack(claim)
}

// stock measures what a fetcher has waiting in claims that move, and counts all such claims of the consumer.
func (c *Consumer) stock(f *fetcher, now time.Time) (bytes, moving int) {
	for _, claim := range c.claims {
		if len(claim.fresh) == 0 || !c.moving(claim, now) {
			continue
		}
		moving++
		if claim.leader == f.address {
			bytes += claim.bytes
		}
	}
	return bytes, moving
}

// planFetch picks among a broker's claims. One with little traffic is asked whenever it runs low. The others wait until
// the stock runs down or handlers lack partitions, and those with a backlog then take turns, so memory does not grow with their number.
func (c *Consumer) planFetch(f *fetcher, interrupt context.CancelFunc) plan {
	c.mu.Lock()
	defer c.mu.Unlock()
	f.interrupt = interrupt
	p, now := plan{claims: map[client.TopicPartition]*claim{}, wait: c.Props.FetchWait}, time.Now()
	stock, moving := c.stock(f, now)
	ahead := min(f.ahead, c.Spec.Window.Bytes/4*3)
	short := stock < ahead
	due := short || moving < c.Spec.Concurrency
	f.taken, f.spare = 0, max(0, stock-ahead+1)

	var behind []*claim
	for at, claim := range c.claims {
		if claim.leader != f.address || claim.revoked || c.exhausted(claim) {
			continue
		}
		low := c.runsLow(claim)
		switch wanted := low || short && c.moving(claim, now) && c.hasRoom(claim); {
		case wanted && !claim.behind && (due || claim.lastFetch*len(c.claims) < minAhead):
			p.claims[at] = claim
		case wanted && due:
			behind = append(behind, claim)
		default:
			p.wait, p.putOff = 0, p.putOff || low // this claim will soon need a request
		}
	}

	p.stock, p.backlog, p.quiet = stock, len(behind) > 0, !f.busy && len(behind) == 0

	stored := func(memory int) int { return max(minFetchBytes, int(float64(memory)*f.density)) }
	budget := min(stored(ahead-min(stock, ahead)/2), int(c.Props.FetchMaxBytes))
	p.share = min(max(budget/max(1, cmp.Or(len(behind), len(p.claims))), stored(minShare)), stored(c.Spec.Window.Bytes/4))
	if len(p.claims) > 0 {
		p.bytes = budget
	}
	slices.SortFunc(behind, func(a, b *claim) int { return a.asked.Compare(b.asked) })
	for _, claim := range behind {
		if budget <= 0 {
			p.wait, p.putOff = 0, true
			break
		}
		size := c.bytesOf(claim, p.share)
		p.claims[claim.TopicPartition], claim.asked = claim, now
		p.bytes, budget = p.bytes+size, budget-size
	}
	p.bytes = min(p.bytes, int(c.Props.FetchMaxBytes))
	return p
}

// bytesOf is what to ask of a partition. A large batch is asked for alone, with enough of the next to measure that.
func (c *Consumer) bytesOf(claim *claim, share int) int {
	if claim.nextBatch > share/2 {
		share = claim.nextBatch + wire.LengthEnd
	}
	return min(share, cmp.Or(int(c.Props.PartitionBytes), share))
}

// guessBatch is for an answer that does not show the next batch's size. A broker sends nothing
// of a batch that does not fit, unless it is the first in the answer, which it sends whole.
func guessBatch(asked poll.Ask, answer poll.Block, largestAnswer int) int {
	if len(answer.Batches) > 0 {
		return len(answer.Batches)
	}
	return max(2*min(asked.Bytes, wire.MaxSize), largestAnswer)
}

// adapt learns from a fetch that has brought records. To last for the next one, twice what was delivered
// meanwhile must be waiting. If that was all there was, and the log had more, the next is twice as large.
func (f *fetcher) adapt(p plan, stored, memory int) {
	f.ahead = max(minAhead, 2*f.taken, f.ahead/8*7)
	if p.backlog && p.stock > 0 && f.taken >= p.stock {
		f.ahead = max(f.ahead, memory/2*5)
	}
	f.density = min(float64(stored)/float64(memory), 2*f.density, 1)
}

// noteTaken counts delivered records against a fetcher's stock, and wakes it when that runs short.
func (f *fetcher) noteTaken(bytes int) {
	if f.taken < f.spare && f.taken+bytes >= f.spare {
		f.wake.Raise()
	}
	f.taken += bytes
}
