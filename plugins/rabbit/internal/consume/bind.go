// Package consume reads queues: an input's consumer, with its prefetch, acks and
// parking, and the browser of its dead-letter queue.
package consume

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Binder binds consumers, and keeps what outlasts each.
type Binder struct {
	client *client.Client
	tags   atomic.Int64
	// silent has the names of the queues that have not answered their last consumer.
	silent sync.Map

	mu sync.Mutex
	// destinations lists those of a binding that share a queue. The first one's consumer reads it.
	destinations map[bindingQueue][]string
	// timeouts has what was learnt of the broker's consumer timeout.
	timeouts map[bindingQueue]timeout
	// handlers counts, by binding, those that a narrow consumer may fetch for.
	handlers map[string]*semaphore.Weighted
}

type bindingQueue struct{ binding, queue string }

// NewBinder returns a binder that connects through a client.
func NewBinder(c *client.Client) *Binder {
	return &Binder{
		client: c, destinations: map[bindingQueue][]string{}, timeouts: map[bindingQueue]timeout{},
		handlers: map[string]*semaphore.Weighted{},
	}
}

// Bind declares the group's queue and returns its consumer, or a browser of its parked messages.
func (b *Binder) Bind(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if spec.Replies {
		spec.Options = nil // They describe the queues of groups.
	}
	options, err := config.DecodeConsumer(spec.Options)
	if err != nil {
		return nil, err
	}
	r := &reader{
		Subscription: topology.Subscribed(options, &spec), options: options, client: b.client,
		decoder: codec.NewDecoder(options, b.client.MaxBytes),
		buffer:  buffer{budget: cmp.Or(spec.Window.Bytes, b.client.MaxBytes), log: b.client.Log, ready: wake.NewSignal()},
	}
	r.ownsQueue = r.Anonymous && r.BindQueue && !spec.Parked
	if spec.Parked || r.Anonymous {
		r.conn, err = b.client.Consuming(ctx)
	} else {
		r.conn, err = b.client.Nearest(ctx, r.Queue)
	}
	if err != nil {
		return nil, err
	}
	destinations := b.share(spec.Binding, &r.Subscription)
	r.life, r.end = context.WithCancelCause(context.Background())
	// A bind that is given up on runs to its end and is closed, which deletes an anonymous queue.
	return client.Acquire(ctx, func() (bound sdk.Consumer, err error) {
		if !spec.Parked {
			if err := r.declare(destinations); err != nil {
				return nil, err
			}
		}
		if destinations[0] != spec.Destination {
			return idle{parked: spec.Parked}, nil
		}
		if r.channel, err = r.conn.Channel(); err != nil {
			return nil, r.conn.Lost(err)
		}
		closed := r.channel.NotifyClose(make(chan *amqp.Error, 1))
		go func() { r.end(r.conn.Lost(client.CloseReason(closed))) }()
		if spec.Parked {
			bound, err = newBrowser(ctx, r)
		} else {
			bound, err = b.newConsumer(r, &spec)
		}
		if err != nil {
			_ = r.leave()
		}
		return bound, err
	}, func(late sdk.Consumer) { _ = late.Close(context.Background()) })
}

// Reads reports whether a destination's consumer reads its queue, or leaves that to another of the binding.
func (b *Binder) Reads(binding string, s *topology.Subscription) bool {
	return b.share(binding, s)[0] == s.Destination
}

// share returns the destinations that a binding has bound to a subscription's queue.
func (b *Binder) share(binding string, s *topology.Subscription) []string {
	if !s.GroupOnly || s.Anonymous {
		return []string{s.Destination}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	key := bindingQueue{binding, s.Base}
	if !slices.Contains(b.destinations[key], s.Destination) {
		b.destinations[key] = append(b.destinations[key], s.Destination)
	}
	return b.destinations[key]
}

// idle stands in for a destination whose queue is read by the consumer of another.
type idle struct {
	sdk.NoDeliveries
	parked bool
}

func (i idle) Receive(ctx context.Context, _ sdk.Limit) ([]sdk.Delivery, error) {
	if i.parked {
		return nil, io.EOF
	}
	return nil, i.Watch(ctx)
}

func (idle) Watch(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (idle) Backlog(context.Context) (int64, error) { return 0, nil }

func (idle) Close(context.Context) error { return nil }
