package kafka

import (
	"cmp"
	"context"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/parking"
	"github.com/streamhost/streamhost/plugins/kafka/internal/produce"
	"github.com/streamhost/streamhost/plugins/kafka/internal/transact"
	"github.com/streamhost/streamhost/sdk"
)

type transactionOptions struct {
	Prefix        string            `option:"transaction-id-prefix" role:"transactions" doc:"Turns transactions on: each input commits its results, parked copies and offsets together. Replicas can share one prefix."`
	Configuration map[string]string `option:"producer.configuration,secret" role:"producer-properties" doc:"Client properties for transactions and all outputs, once there is a prefix."`
	Compression   string            `option:"producer.compression-type" choices:"none,gzip,snappy,lz4,zstd" doc:"How a transaction's record batches are compressed. Without it, compression.type decides."`

	_ sdk.Ignored `option:"producer" doc:"Only its configuration and compression-type apply; set the rest on each output."`
}

// connectTransactions returns how transactions are written, or what keeps them from being exactly once.
func (b *binder) connectTransactions() (transact.Config, error) {
	options := b.options.Transaction
	c, props, err := b.connect("producer", nil)
	props.Compression = cmp.Or(options.Compression, props.Compression)
	switch {
	case err != nil:
	case props.Acks == "1":
		err = client.Invalid("transactions need acks=all; remove required-acks or the client property acks")
	case !props.Idempotence:
		err = client.Invalid("transactions need idempotence; remove the client property enable.idempotence")
	}
	return transact.Config{Cluster: c, Props: props, Logger: b.config.Logger, Prefix: cmp.Or(options.Prefix, "streamhost-")}, err
}

// checkSameCluster refuses a binding that transactions would not reach.
func checkSameCluster(transactions transact.Config, binding *client.Cluster) error {
	if binding.Servers != transactions.Cluster.Servers {
		return client.Invalid("transactions are written to %s, and this binding names %s; give it the same bootstrap.servers, or a binder of its own",
			transactions.Cluster.Servers, binding.Servers)
	}
	return nil
}

// checkOutputCluster tells at start-up of an output that no transaction could write to.
func (b *binder) checkOutputCluster(output *client.Cluster) error {
	if b.options.Transaction.Prefix == "" {
		return nil
	}
	transactions, err := b.connectTransactions()
	if err != nil {
		return err
	}
	return checkSameCluster(transactions, output)
}

// transactionsOf returns how an input's transactions are written, or why they could not fence.
func (b *binder) transactionsOf(in *parking.Input, options consumerOptions) (*parking.Transactions, error) {
	config, err := b.connectTransactions()
	switch {
	case err != nil:
		return nil, err
	case in.Props.Isolation != "read_committed":
		return nil, client.Invalid("a transactional input reads only committed records; remove isolation.level")
	case !in.Rebalance && in.Spec.Group != "":
		return nil, client.Invalid("transactions need the group to fence a member that has lost its partitions; remove auto-rebalance-enabled")
	case in.Spec.Waiting == "" && (len(options.DLQ.Configuration) > 0 || options.DLQ.Compression != ""):
		b.warn("dlq-producer-properties has no effect on how a transaction writes parked copies; use transaction.producer")
	}
	output := func(ctx context.Context, spec sdk.ProducerSpec) (produce.Config, error) {
		_, _, config, err := b.prepareOutput(ctx, spec)
		return config, err
	}
	return &parking.Transactions{Config: config, Output: output}, checkSameCluster(config, in.Cluster)
}
