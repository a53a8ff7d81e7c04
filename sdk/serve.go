package sdk

import (
	"context"
	"errors"
	"log/slog"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk/internal/server"
)

// Serve runs a binder as a plugin program, and does not return. The program
// ends with its host, and until then ignores SIGINT and SIGTERM, so that the
// host can drain. A panic ends it too: the host logs the stack and starts another.
//
// Run by hand, the program takes one argument: --describe prints its [Spec] as
// JSON, and --debug lets hosts attach to it, as under a debugger.
func Serve(p Plugin) {
	open := func(ctx context.Context, request *pb.OpenRequest, log *slog.Logger) (server.Binder, error) {
		binder, err := p.Open(ctx, Config{
			Name: string(request.GetName()), Options: decodeSettings(request.GetSettings()),
			MaxMessageBytes: int(request.GetMaxMessageBytes()), Logger: log,
		})
		return servedBinder{binder}, err
	}
	server.Run(server.Plugin{Spec: p.Spec, Description: encodeSpec(p.Spec), Open: open})
}

// The served types adapt a binder to the server, which speaks the protocol's types.
type (
	servedBinder   struct{ Binder }
	servedProducer struct{ Producer }
	servedConsumer struct {
		Consumer
		settlements []Settlement
	}
)

func (b servedBinder) BindProducer(ctx context.Context, bind *pb.BindProducer, host server.ProducerEvents) (server.Producer, error) {
	spec := decodeProducerSpec(bind)
	spec.PartitionsChanged, spec.Stalled = host.PartitionsChanged, host.Stalled
	producer, err := b.Binder.BindProducer(ctx, spec)
	return servedProducer{producer}, err
}

func (b servedBinder) BindConsumer(ctx context.Context, bind *pb.BindConsumer, host server.ConsumerEvents) (server.Consumer, error) {
	spec := decodeConsumerSpec(bind)
	spec.Recall = func(partition int, through Token) { host.Recall(partition, uint64(through)) }
	spec.Stalled = host.Stalled
	consumer, err := b.Binder.BindConsumer(ctx, spec)
	return &servedConsumer{Consumer: consumer}, err
}

func (b servedBinder) Ping(ctx context.Context) error {
	if pinger, ok := b.Binder.(Pinger); ok {
		return pinger.Ping(ctx)
	}
	return errors.ErrUnsupported
}

func (b servedBinder) Delete(ctx context.Context, request *pb.DeleteRequest) error {
	if deleter, ok := b.Binder.(Deleter); ok {
		return deleter.Delete(ctx, string(request.GetDestination()), decodeTexts(request.GetGroups()), int(request.GetPartitions()))
	}
	return errors.ErrUnsupported
}

func (p servedProducer) PartitionCount() int {
	if counter, ok := p.Producer.(PartitionCounter); ok {
		return counter.PartitionCount()
	}
	return 0
}

func (p servedProducer) Decode(encoded wire.Batch, done func(uint64, []error)) (uint64, server.Batch) {
	id, messages, err := decodeBatch(encoded, make([]Message, 0, encoded.Len()))
	if err != nil || len(messages) == 0 {
		return 0, nil
	}
	return id, servedBatch{NewBatch(messages, func(outcomes []error) { done(id, outcomes) }), p.Producer}
}

type servedBatch struct {
	*Batch
	producer Producer
}

func (b servedBatch) Send(ctx context.Context) error { return b.producer.Send(ctx, b.Batch) }

func (c *servedConsumer) Receive(ctx context.Context, credit server.Limit, out *wire.SendQueue) (used server.Limit, err error) {
	deliveries, err := c.Consumer.Receive(ctx, Limit(credit))
	if err != nil {
		return used, err
	}
	used.Messages = len(deliveries)
	for i := range deliveries {
		used.Bytes += deliveries[i].Size()
	}
	for len(deliveries) > 0 {
		frame, count := encodeDeliveries(deliveries)
		out.Put(frame)
		deliveries = deliveries[count:]
	}
	return used, nil
}

func (c *servedConsumer) Settle(ctx context.Context, request *pb.Settle) *pb.Settled {
	c.settlements = appendSettlements(c.settlements[:0], request)
	failures, err := c.Consumer.Settle(ctx, c.settlements)
	settled := &pb.Settled{Id: request.GetId(), Error: wire.EncodeError(err)}
	for _, failure := range failures {
		settled.Failures = append(settled.Failures, &pb.SettleFailure{Token: uint64(failure.Token), Error: wire.EncodeError(failure.Err)})
	}
	return settled
}

func (c *servedConsumer) Backlog(ctx context.Context) (int64, error) {
	if backlogger, ok := c.Consumer.(Backlogger); ok {
		return backlogger.Backlog(ctx)
	}
	return 0, errors.ErrUnsupported
}

func (c *servedConsumer) Watch(ctx context.Context) error {
	if watcher, ok := c.Consumer.(Watcher); ok {
		return watcher.Watch(ctx)
	}
	<-ctx.Done()
	return ctx.Err()
}
