// Package client connects to RabbitMQ: addresses, logins, TLS and alarms. It also gives the AMQP
// library what that lacks: deadlines, coalesced writes, and headers that it can always read.
package client

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

// Client holds a binder's connections, and dials each when it is needed.
type Client struct {
	Options config.Binder
	Log     *slog.Logger
	// MaxBytes is the host's limit on a message.
	MaxBytes int
	// SizeLimit is the broker's max_message_size, which only a refusal reveals.
	SizeLimit atomic.Int64

	broker *broker
	// accepted is the index of the login that last worked.
	accepted atomic.Int32

	// The broker stops reading from a connection that publishes during an alarm,
	// so everything else goes over another.
	publishing, consuming *slot
	// local holds a consuming connection to each of Options.Nodes.
	local []*slot

	// life ends when the client closes, and with it any dial.
	life context.Context
	end  context.CancelFunc
}

// New checks the options, and does not connect.
func New(settings sdk.Config) (*Client, error) {
	options, err := config.DecodeBinder(settings.Options)
	if err != nil {
		return nil, err
	}
	c := &Client{Options: options, Log: settings.Logger, MaxBytes: cmp.Or(max(settings.MaxMessageBytes, 0), 64<<20)}
	if c.broker, err = newBroker(settings, &options); err != nil {
		return nil, err
	}
	c.SizeLimit.Store(math.MaxInt64)
	c.life, c.end = context.WithCancel(context.Background())
	c.publishing = &slot{client: c, purpose: "publisher", first: anyAddress}
	c.consuming = &slot{client: c, purpose: "consumer", first: anyAddress}
	for i := range options.Nodes {
		c.local = append(c.local, &slot{client: c, purpose: "consumer", first: i})
	}
	return c, nil
}

// Publishing returns the connection that publishes.
func (c *Client) Publishing(ctx context.Context) (*Conn, error) { return c.publishing.get(ctx) }

// Consuming returns the connection for everything else.
func (c *Client) Consuming(ctx context.Context) (*Conn, error) { return c.consuming.get(ctx) }

// Close ends every connection.
func (c *Client) Close(ctx context.Context) {
	c.end()
	var closing sync.WaitGroup
	for _, each := range append([]*slot{c.publishing, c.consuming}, c.local...) {
		closing.Go(func() { each.close(ctx) })
	}
	closing.Wait()
}

// anyAddress leaves a slot's first address to address-shuffle-mode.
const anyAddress = -1

// slot holds the current connection for one purpose, and dials when it has none.
type slot struct {
	client  *Client
	purpose string
	first   int

	mu      sync.Mutex
	attempt *attempt
	dials   int
}

// attempt is a dial, whose result all who wait for it share.
type attempt struct {
	done chan struct{}
	conn *Conn
	err  error
}

func (a *attempt) spent() bool {
	select {
	case <-a.done:
		return a.err != nil || a.conn.IsClosed() || a.conn.socket.readErr.Load() != nil
	default:
		return false
	}
}

func (s *slot) get(ctx context.Context) (*Conn, error) {
	s.mu.Lock()
	if s.attempt == nil || s.attempt.spent() {
		next, first := &attempt{done: make(chan struct{})}, s.nextFirst()
		s.attempt = next
		go func() {
			defer close(next.done)
			next.conn, next.err = s.client.dial(s.client.life, s.purpose, first)
		}()
	}
	current := s.attempt
	s.mu.Unlock()
	select {
	case <-current.done:
		return current.conn, current.err
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer yet from RabbitMQ at %v (check %s): %w",
			s.client.broker.addresses, s.client.broker.addressFrom, ctx.Err())
	}
}

func (s *slot) nextFirst() int {
	s.dials++
	switch {
	case s.first != anyAddress:
		return s.first
	case s.client.Options.Shuffle == "random":
		return rand.IntN(len(s.client.broker.addresses))
	case s.client.Options.Shuffle == "inorder":
		return s.dials - 1
	}
	return 0
}

// close must follow the end of the client's life, which cuts a dial short.
func (s *slot) close(ctx context.Context) {
	s.mu.Lock()
	last := s.attempt
	s.mu.Unlock()
	if last == nil {
		return
	}
	<-last.done
	if last.conn != nil {
		last.conn.close(ctx)
	}
}
