package topology

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

// usualWaits are those that people choose. A retry with one of them waits in one queue, where the
// ladder would take it through up to ten. The list only grows, so that all of those queues can be found.
var usualWaits = slices.Concat(
	times(time.Millisecond, 100, 200, 250, 500), times(time.Second, 1, 2, 3, 5, 10, 15, 20, 30),
	times(time.Minute, 1, 2, 5, 10, 15, 30), times(time.Hour, 1, 2, 6, 12, 24))

func times(unit time.Duration, counts ...time.Duration) []time.Duration {
	for i := range counts {
		counts[i] *= unit
	}
	return counts
}

func (l *Ladder) directQueue(wait time.Duration, home string) string {
	return fmt.Sprintf("%s.%d", waitName(l.stem, wait), crc32.ChecksumIEEE([]byte(home)))
}

// Direct returns the queue that takes a retry home after its whole wait, or empty text if it needs [Ladder.Route].
func (l *Ladder) Direct(ctx context.Context, c *client.Client, wait time.Duration, home string) (string, error) {
	if l.destination != amqp.DefaultExchange || !slices.Contains(usualWaits, wait) {
		return "", nil
	}
	l.distrust()
	name := l.directQueue(wait, home)
	if _, refused := l.owners[name]; refused {
		return "", nil
	} else if l.queues[name] {
		return name, nil
	}
	q := waitQueue(name, wait, amqp.DefaultExchange, false)
	q.arguments["x-dead-letter-routing-key"] = home
	err := Administer(ctx, c, func(a *Admin) error { return a.declareWaitQueue(q) })
	if errors.Is(err, sdk.ErrInvalid) || errors.Is(err, errNoLeader) {
		c.Log.Warn("retries take a longer way", "error", err)
		l.owners[name] = nil
		return "", nil
	}
	l.queues[name] = err == nil
	return name, err
}
