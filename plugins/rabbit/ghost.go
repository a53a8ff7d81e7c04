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

// The broker goes on sending to a consumer whose host has died, until its plugin has closed, and to
// one whose connection has fallen silent, until it notices. A successor that subscribed beside that
// ghost would get later messages before the ghost's came back. So a partition's consumer waits for
// any other to go, for as long as that could be a ghost.

const (
	// handoverTime is longer than a plugin outlives its host.
	handoverTime = 2 * time.Second
	// defaultHeartbeat is RabbitMQ's own.
	defaultHeartbeat = time.Minute
)

// awaitHandover gives a partition's last consumer time to go. It fails while this binder's own lost
// consumer may still be subscribed, which can take much longer.
func (c *consumer) awaitHandover() error {
	if c.partition == sdk.NoPartition || c.SingleActive {
		return nil
	}
	for deadline := time.Now().Add(handoverTime); ; time.Sleep(10 * time.Millisecond) {
		err := c.binder.administerOn(c.link, func(a *admin) error {
			state, err := a.inspectQueue(c.queue)
			c.alone = state.Consumers == 0
			return err
		})
		if until, lost := c.binder.ghosts.Load(c.queue); lost && err == nil && !c.alone && time.Now().Before(until.(time.Time)) {
			return fmt.Errorf("queue %q may still have the consumer that was lost; waiting for it to go, to keep the order", c.queue)
		}
		// After an error, subscribing says better what is wrong.
		if err != nil || c.alone || time.Now().After(deadline) {
			c.binder.ghosts.Delete(c.queue)
			return nil
		}
	}
}

// noteGhost is for a consumer that has broken. The broker needs up to three heartbeats to notice.
func (c *consumer) noteGhost() {
	// The client keeps only the text of a connection's error. Waiting is no use on a quorum queue,
	// which keeps a lost node's consumers until the node is back.
	if c.alone && !c.Quorum.Enabled && strings.Contains(context.Cause(c.life).Error(), os.ErrDeadlineExceeded.Error()) {
		c.binder.ghosts.Store(c.queue, time.Now().Add(3*cmp.Or(c.binder.options.Heartbeat, defaultHeartbeat)))
	}
}
