package rabbit

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// When a connection falls silent, the broker may notice later than the binder, and go on sending to
// its consumer. A successor that subscribed beside that ghost would get later messages before the
// ghost's came back. So a partition's only consumer waits for its ghost to go.
//
// That is no use on a quorum queue, which keeps a lost node's consumers until the node is back.

// defaultHeartbeat is RabbitMQ's own.
const defaultHeartbeat = time.Minute

// checkGhost fails while this binder's lost consumer of a partition may still be subscribed.
func (c *consumer) checkGhost(a *admin) error {
	if c.partition == sdk.NoPartition || c.SingleActive || c.Quorum.Enabled {
		return nil
	}
	state, err := a.inspectQueue(c.queue)
	if err != nil {
		return nil // Subscribing says better what is wrong.
	}
	if until, lost := c.binder.ghosts.Load(c.queue); lost && state.Consumers > 0 && time.Now().Before(until.(time.Time)) {
		return fmt.Errorf("queue %q may still have the consumer that was lost; waiting for it to go, to keep the order", c.queue)
	}
	c.binder.ghosts.Delete(c.queue)
	c.alone = state.Consumers == 0
	return nil
}

// noteGhost is for a consumer that has broken. The broker needs up to three heartbeats to notice.
func (c *consumer) noteGhost() {
	// The client keeps only the text of a connection's error.
	if c.alone && strings.Contains(context.Cause(c.life).Error(), os.ErrDeadlineExceeded.Error()) {
		c.binder.ghosts.Store(c.queue, time.Now().Add(3*cmp.Or(c.binder.options.Heartbeat, defaultHeartbeat)))
	}
}
