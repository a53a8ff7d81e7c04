package consume

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	foreignInterval = time.Second
	// lifelessTime is how long a quorum queue's other consumers may take none of its waiting
	// messages before they count as those of a lost node, which the queue goes on counting.
	lifelessTime = 10 * time.Second
)

// yield waits until a partition that follows the instances has no consumer that lacks the lock, such as
// Spring's. Only the count of consumers shows one. It returns how many it has given up waiting for.
func (c *consumer) yield(ctx context.Context) (lifeless int) {
	began, moved, before, fewest, logged := time.Now(), time.Now(), 0, math.MaxInt, false
	for {
		state, err := c.inspect(ctx, c.Queue)
		if err != nil || state.Consumers == 0 {
			return 0 // After an error, subscribing says better what is wrong.
		}
		if state.Messages == 0 || state.Messages < before {
			moved = time.Now()
		}
		before, fewest = state.Messages, min(fewest, state.Consumers)
		stuck := time.Since(moved) > lifelessTime
		switch {
		case stuck && c.quorum && state.Consumers == fewest: // One that has come meanwhile is alive.
			c.client.Log.Warn("reading beside another consumer, which seems to take no messages; if it does, order is lost", "queue", c.Queue)
			return state.Consumers
		case stuck:
			c.stall(fmt.Sprintf("queue %q is left to another program's consumer, which does not keep up", c.Queue))
		default:
			c.stall("")
		}
		if !logged && time.Since(began) > handoverTime {
			logged = true
			c.client.Log.Info("leaving a partition to another program's consumer", "queue", c.Queue)
		}
		// The jitter keeps apart members that have no lock to do so.
		pause := min(20*time.Millisecond+time.Since(began)/10, foreignInterval)
		wake.Sleep(ctx, pause/2+rand.N(pause/2))
	}
}

// giveWayToForeign ends the consumer when another appears beside it. The next one then yields.
func (c *consumer) giveWayToForeign(lifeless int) {
	for seen := 0; wake.Sleep(c.staying, foreignInterval); {
		state, err := c.inspect(c.staying, c.Queue)
		if err != nil || c.answering.Acquire(c.staying, 1) != nil {
			continue
		}
		own := 1 + strings.Count(c.tag, "+") // A cancelled predecessor counts while it holds messages.
		c.answering.Release(1)
		lifeless = min(lifeless, max(state.Consumers-1, 0))
		if state.Consumers <= own+lifeless {
			seen = 0
			continue
		}
		// Once may be a consumer that only probes the queue.
		seen++
		if seen > 1 {
			c.end(fmt.Errorf("another program has begun to read queue %q, and gets that partition", c.Queue))
		}
	}
}
