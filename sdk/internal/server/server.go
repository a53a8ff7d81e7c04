// Package server is a plugin's end of the protocol: its process and its gRPC
// service. Package sdk serves the streams, where messages have its types.
package server

import (
	"context"
	"log/slog"

	"google.golang.org/grpc"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// Plugin is what a program serves.
type Plugin struct {
	// Spec is what --describe prints.
	Spec        any
	Description *pb.DescribeResponse
	Open        func(context.Context, *pb.OpenRequest, *slog.Logger) (Binder, error)
}

// ProduceStream is the stream of one producer.
type ProduceStream = grpc.BidiStreamingServer[pb.ProduceRequest, pb.ProduceResponse]

// ConsumeStream is the stream of one consumer.
type ConsumeStream = grpc.BidiStreamingServer[pb.ConsumeRequest, pb.ConsumeResponse]

// Binder is an sdk.Binder. Produce and Consume serve a stream whose first request
// has been read, and call done when its binding is closed, which may be after they return.
type Binder interface {
	Produce(ctx context.Context, bind *pb.BindProducer, stream ProduceStream, done func()) error
	Consume(ctx context.Context, bind *pb.BindConsumer, stream ConsumeStream, done func()) error
	Ping(context.Context) error
	Delete(context.Context, *pb.DeleteRequest) error
	Lag(context.Context, *pb.LagRequest) ([]*pb.Position, error)
	Seek(context.Context, *pb.SeekRequest) error
	Retries(context.Context, *pb.RetriesRequest) (int64, error)
	Close(context.Context) error
}
