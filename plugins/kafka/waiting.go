package kafka

import (
	"cmp"
	"context"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/parking"
	"github.com/streamhost/streamhost/plugins/kafka/internal/produce"
	"github.com/streamhost/streamhost/sdk"
)

// prepareWaiting is prepareOutput for a return path or a waiting topic.
func (b *binder) prepareWaiting(ctx context.Context, spec sdk.ProducerSpec) (_ *client.Cluster, props client.Properties, config produce.Config, _ error) {
	in, err := b.ownerOf(sdk.ConsumerSpec{
		Binding: spec.Binding, Destination: spec.Destination, Group: spec.ReturnTo, NativeDecoding: spec.NativeEncoding, Waiting: spec.Waiting, Options: spec.Options,
	})
	switch {
	case err != nil:
		return nil, props, config, err
	case spec.Waiting != "":
		config, err = in.PrepareWaiting(ctx, spec)
	default:
		config, err = in.PrepareReturns(ctx, spec)
	}
	return in.CopyCluster, in.CopyProps, config, err
}

// ownerOf returns the input whose retries wait. For delays it makes one up, with the output's cluster and login.
func (b *binder) ownerOf(spec sdk.ConsumerSpec) (*parking.Input, error) {
	var options consumerOptions
	if spec.Group != "" {
		if err := spec.Options.Decode(&options); err != nil {
			return nil, err
		}
		options.DLQ.Topic.ReplicationFactor = cmp.Or(options.DLQ.Topic.ReplicationFactor, options.Topic.ReplicationFactor)
		return b.newInput(spec, options)
	}
	var output producerOptions
	if err := spec.Options.Decode(&output); err != nil {
		return nil, err
	}
	options.DLQ, options.Configuration, options.AutoRebalance = output.writerOptions, map[string]string{}, true
	properties := b.mergeProperties("producer", output.Configuration)
	for _, option := range connectionOptions {
		if value, set := properties[option.Name]; set {
			options.Configuration[option.Name] = value
		}
	}
	return b.newInput(spec, options)
}
