// Package server is a plugin's end of the protocol: its process, its gRPC service
// and its streams. It sees a binder in the protocol's types, to which package sdk adapts it.
package server

import (
	"context"
	"log/slog"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// Plugin is what a program serves.
type Plugin struct {
	// Spec is what --describe prints.
	Spec        any
	Description *pb.DescribeResponse
	Open        func(context.Context, *pb.OpenRequest, *slog.Logger) (Binder, error)
}

// Binder is an sdk.Binder. Here and below, what a binder lacks returns [errors.ErrUnsupported].
type Binder interface {
	BindProducer(context.Context, *pb.BindProducer, ProducerEvents) (Producer, error)
	BindConsumer(context.Context, *pb.BindConsumer, ConsumerEvents) (Consumer, error)
	Ping(context.Context) error
	Delete(context.Context, *pb.DeleteRequest) error
	Close(context.Context) error
}

// ProducerEvents passes the callbacks of an sdk.ProducerSpec on to the host.
type ProducerEvents interface {
	PartitionsChanged(count int)
	Stalled(reason string)
}

// ConsumerEvents passes the callbacks of an sdk.ConsumerSpec on to the host.
type ConsumerEvents interface {
	Recall(partition int, through uint64)
	Stalled(reason string)
}

// Producer is an sdk.Producer.
type Producer interface {
	PartitionCount() int
	// Decode returns nil for a batch that is empty or cannot be read.
	Decode(encoded wire.Batch, done func(id uint64, outcomes []error)) (id uint64, batch Batch)
	Close(context.Context) error
}

// Batch is an sdk.Batch, with the producer that decoded it.
type Batch interface {
	Send(context.Context) error
	Confirmed() []int
	ResolveRest(error)
}

// Limit is an sdk.Limit.
type Limit struct{ Messages, Bytes int }

// Consumer is an sdk.Consumer.
type Consumer interface {
	// Receive queues deliveries within the credit, and says how much of it they use.
	Receive(ctx context.Context, credit Limit, out *wire.SendQueue) (Limit, error)
	Settle(context.Context, *pb.Settle) *pb.Settled
	Backlog(context.Context) (int64, error)
	Watch(context.Context) error
	Close(context.Context) error
}
