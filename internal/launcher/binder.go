package launcher

import (
	"context"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

// binder is the open binder of one process.
type binder struct{ process *Process }

func (b binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	s, bound, err := b.process.bind(ctx, pb.BinderService_Produce_FullMethodName, encodeProducerSpec(spec), &pb.ProduceResponse{})
	if err != nil {
		return nil, err
	}
	return newProducer(s, spec, int(bound.GetPartitionCount())), nil
}

func (b binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	s, _, err := b.process.bind(ctx, pb.BinderService_Consume_FullMethodName, encodeConsumerSpec(spec), &pb.ConsumeResponse{})
	if err != nil {
		return nil, err
	}
	return newConsumer(s, spec), nil
}

func (b binder) Ping(ctx context.Context) error {
	response, err := b.process.rpc.Ping(ctx, &pb.PingRequest{})
	return b.process.result(ctx, response, err)
}

func (b binder) Delete(ctx context.Context, destination string, groups []string, partitions int) error {
	response, err := b.process.rpc.Delete(ctx, &pb.DeleteRequest{
		Destination: []byte(destination), Groups: encodeTexts(groups), Partitions: int64(partitions),
	})
	return b.process.result(ctx, response, err)
}

func (b binder) Close(ctx context.Context) error { return b.process.Stop(ctx) }
