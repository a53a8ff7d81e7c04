package client

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk/wake"
)

// closeTimeout bounds the goodbye to a broker that has stopped answering.
const closeTimeout = 2 * time.Second

// Conn is one connection. It is never revived, so neither are its delivery tags.
type Conn struct {
	*amqp.Connection
	Address, Username string
	// Answering has the names of the delay queues that have been found to answer since the connection was made.
	Answering sync.Map

	client *Client
	socket *socket

	mu sync.Mutex
	// flowing ends, with the cause, when an alarm blocks the connection.
	flowing      context.Context
	alarms       wake.Broadcast
	major, minor int
}

func (c *Client) newConn(connection *amqp.Connection, socket *socket, address, username string) *Conn {
	conn := &Conn{Connection: connection, Address: address, Username: username, client: c, socket: socket}
	version, _ := connection.Properties["version"].(string)
	_, _ = fmt.Sscanf(version, "%d.%d", &conn.major, &conn.minor)
	block := conn.unblock()
	notices := connection.NotifyBlocked(make(chan amqp.Blocking, 4))
	go func() {
		for notice := range notices {
			if notice.Active {
				c.Log.Warn("RabbitMQ is blocking publishers", "address", address, "reason", notice.Reason)
				block(fmt.Errorf("RabbitMQ at %s is blocking publishers: %s", address, notice.Reason))
			} else {
				c.Log.Info("RabbitMQ accepts messages again", "address", address)
				block = conn.unblock()
			}
			conn.alarms.Raise()
		}
	}()
	return conn
}

func (c *Conn) unblock() (block context.CancelCauseFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flowing, block = context.WithCancelCause(context.Background())
	return block
}

func (c *Conn) flow() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.flowing
}

// WatchAlarms reports why publishers are blocked, and then "" when they no longer are, until the context ends.
func (c *Conn) WatchAlarms(ctx context.Context, report func(reason string)) {
	reported := ""
	c.alarms.Until(ctx, func() bool {
		reason := ""
		if cause := context.Cause(c.flow()); cause != nil {
			reason = cause.Error()
		}
		if reason != reported {
			reported = reason
			report(reason)
		}
		return false
	})
}

// WhileFlowing returns a context that also ends when an alarm blocks the connection.
func (c *Conn) WhileFlowing(ctx context.Context) (context.Context, context.CancelFunc) {
	flowing := c.flow()
	ctx, cancel := context.WithCancelCause(ctx)
	if flowing.Err() != nil {
		cancel(context.Cause(flowing))
	}
	stop := context.AfterFunc(flowing, func() { cancel(context.Cause(flowing)) })
	return ctx, func() { stop(); cancel(nil) }
}

// AtLeast reports whether the broker has this version or a later one.
func (c *Conn) AtLeast(major, minor int) bool {
	return c.major > major || c.major == major && c.minor >= minor
}

// FrameSize is the most that a message's properties may take.
func (c *Conn) FrameSize() int { return c.Config.FrameSize }

// Coalesce sends all that write writes at once. It must not wait for the broker.
func (c *Conn) Coalesce(write func() error) error {
	c.socket.cork()
	err := write()
	return cmp.Or(err, c.socket.uncork())
}

// Apart runs work on a new connection, which it may lose without harm to this one.
func (c *Conn) Apart(work func(*Conn) error) error {
	spare, err := c.client.dial(c.client.life, "declarer", 0)
	if err != nil {
		return err
	}
	defer spare.close(c.client.life)
	return work(spare)
}

// Lost describes the end of a channel or of the connection.
func (c *Conn) Lost(cause error) error {
	return fmt.Errorf("lost the channel to RabbitMQ at %s: %w", c.Address, cause)
}

func (c *Conn) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	ctx, stop := c.WhileFlowing(ctx)
	defer stop()
	_ = Await(ctx, c.Close)
	_ = c.socket.Close()
}
