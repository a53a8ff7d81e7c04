// Package rabbit is the RabbitMQ binder. It uses the names, arguments and wire
// formats of Spring Cloud Stream's, so that Go and Java can share a group.
package rabbit

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// Plugin is the RabbitMQ binder, to serve as a program or link into an application.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:    "rabbit",
		Version: sdk.Version(),
		Capabilities: sdk.Capabilities{
			Durable: true, Shared: true, Delay: true, Expiry: true, Parks: true, ReplaysToGroup: true,
		},
		BinderOptions:   declaredBinderOptions(),
		ProducerOptions: sdk.OptionsOf[producerOptions](),
		ConsumerOptions: sdk.OptionsOf[consumerOptions](),
		Prefixes:        []string{springPrefix, "spring.cloud.stream.override-cloud-connectors"},
		MetadataHeaders: map[string]sdk.Field{
			"amqp_receivedRoutingKey": sdk.FieldRoute,
			"amqp_receivedExchange":   sdk.FieldSource,
			"amqp_redelivered":        sdk.FieldRedelivered,
			headerTimestamp:           sdk.FieldTime,
		},
	},
	Open: open,
}

type binder struct {
	options  binderOptions
	broker   *broker
	log      *slog.Logger
	maxBytes int

	// The broker stops reading from a connection that publishes during an alarm,
	// so everything else goes over another.
	publishing *slot
	consuming  *slot
	// local holds a consuming connection to each of options.Nodes.
	local []*slot

	// life ends when the binder closes, and with it any dial.
	life context.Context
	end  context.CancelFunc

	// sizeLimit is the broker's max_message_size, which only a refusal reveals.
	sizeLimit    atomic.Int64
	consumerTags atomic.Int64
	// ghosts holds, by queue, the time until which a lost consumer may still be subscribed.
	ghosts sync.Map
}

func open(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	options, err := decodeBinderOptions(config.Options)
	if err != nil {
		return nil, err
	}
	broker, err := newBroker(config.Name, &options)
	if err != nil {
		return nil, err
	}
	b := &binder{options: options, broker: broker, log: config.Logger, maxBytes: config.MaxMessageBytes}
	if b.maxBytes <= 0 {
		b.maxBytes = 64 << 20
	}
	b.sizeLimit.Store(math.MaxInt64)
	b.life, b.end = context.WithCancel(context.Background())
	b.publishing = &slot{binder: b, purpose: "publisher", first: anyAddress}
	b.consuming = &slot{binder: b, purpose: "consumer", first: anyAddress}
	for i := range options.Nodes {
		b.local = append(b.local, &slot{binder: b, purpose: "consumer", first: i})
	}
	return b, nil
}

// Ping makes a round trip to the broker.
func (b *binder) Ping(ctx context.Context) error {
	return b.administer(ctx, func(a *admin) error {
		return a.call(func(*amqp.Channel) error { return nil })
	})
}

// Delete removes the exchange, queues and delay topology that default options give.
func (b *binder) Delete(ctx context.Context, destination string, groups []string, partitions int) error {
	return b.administer(ctx, func(a *admin) error {
		var errs []error
		for _, group := range append([]string{sdk.AnonymousGroup}, groups...) {
			base := destination + "." + group
			errs = append(errs, a.deleteQueue(base), a.deleteQueue(base+dlqSuffix))
			for i := range partitions {
				errs = append(errs, a.deleteQueue(withPartition(base, i)))
			}
		}
		return errors.Join(append(errs,
			newLadder(destination, false).remove(a), newLadder(destination, true).remove(a),
			a.deleteExchange(destination))...)
	})
}

// Close ends every connection.
func (b *binder) Close(ctx context.Context) error {
	b.end()
	var closing sync.WaitGroup
	for _, each := range append([]*slot{b.publishing, b.consuming}, b.local...) {
		closing.Go(func() { each.close(ctx) })
	}
	closing.Wait()
	return nil
}
