// Package rabbit is the RabbitMQ binder. It uses the names, arguments and wire
// formats of Spring Cloud Stream's, so that Go and Java can share a group.
package rabbit

import (
	"context"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/consume"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/produce"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/roster"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// Plugin is the RabbitMQ binder, to serve as a program or link into an application.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:    "rabbit",
		Version: sdk.Version(),
		Capabilities: sdk.Capabilities{
			Durable: true, Shared: true, Delay: true, Expiry: true, Parks: true, ReplaysToGroup: true,
			Waits: true, Watches: true, CountsFetched: true, JoinsNames: true, Rosters: true,
		},
		BinderOptions:   config.DeclareBinder(),
		ProducerOptions: sdk.OptionsOf[config.Producer](),
		ConsumerOptions: sdk.OptionsOf[config.Consumer](),
		Prefixes:        []string{config.SpringPrefix, keystore.BundlePrefix, "spring.cloud.stream.override-cloud-connectors"},
		MetadataHeaders: map[string]sdk.Field{
			"amqp_receivedRoutingKey": sdk.FieldRoute,
			"amqp_receivedExchange":   sdk.FieldSource,
			"amqp_redelivered":        sdk.FieldRedelivered,
			"amqp_timestamp":          sdk.FieldTime,
			"amqp_messageId":          sdk.FieldID,
		},
		Replies: sdk.Replies{
			AddressHeader: "amqp_replyTo", CorrelationHeader: "amqp_correlationId", Direct: true,
			// Direct reply-to, and the temporary queues that the broker and Spring name.
			TemporaryPrefixes: []string{"amq.rabbitmq.reply-to.", "amq.gen-", "spring.gen-"},
		},
		RoutingHeaders: codec.RoutingHeaders,
		EventPrefix:    "cloudEvents:", // AMQP allows an underscore too, but Spring reads only this
	},
	Open: open,
}

type binder struct {
	client    *client.Client
	consumers *consume.Binder
}

func open(_ context.Context, settings sdk.Config) (sdk.Binder, error) {
	c, err := client.New(settings)
	if err != nil {
		return nil, err
	}
	return &binder{client: c, consumers: consume.NewBinder(c)}, nil
}

func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	return produce.Bind(ctx, b.client, spec)
}

func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if spec.Roster {
		return roster.Bind(ctx, b.client, spec, b.consumers.Reads)
	}
	return b.consumers.Bind(ctx, spec)
}

func (b *binder) Ping(ctx context.Context) error {
	return topology.Administer(ctx, b.client, (*topology.Admin).Ping)
}

func (b *binder) Delete(ctx context.Context, destination string, groups []string, partitions int) error {
	return topology.Administer(ctx, b.client, func(a *topology.Admin) error { return a.Delete(destination, groups, partitions) })
}

func (b *binder) Lag(ctx context.Context, spec sdk.ConsumerSpec) ([]sdk.Position, error) {
	options, err := config.DecodeConsumer(spec.Options)
	if err != nil {
		return nil, err
	}
	var positions []sdk.Position
	err = topology.Administer(ctx, b.client, func(a *topology.Admin) (err error) {
		positions, err = a.Lag(options, &spec)
		return err
	})
	if err != nil { // a call that was given up on may still write the positions
		return nil, err
	}
	return positions, nil
}

func (b *binder) Close(ctx context.Context) error {
	b.client.Close(ctx)
	return nil
}
