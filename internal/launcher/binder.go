package launcher

import (
	"context"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

// source is a [Process], or a [Supervisor] with whichever process is running.
type source interface {
	running(context.Context) (*Process, error)
	Stop(context.Context) error
}

func (p *Process) running(context.Context) (*Process, error) { return p, nil }

// binder is the open binder of a source.
type binder struct{ source source }

func (b binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	s, bound, err := b.bind(ctx, pb.BinderService_Produce_FullMethodName, encodeProducerSpec(spec), &pb.ProduceResponse{})
	if err != nil {
		return nil, err
	}
	return newProducer(s, spec, int(bound.GetPartitionCount())), nil
}

func (b binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	s, bound, err := b.bind(ctx, pb.BinderService_Consume_FullMethodName, encodeConsumerSpec(spec), &pb.ConsumeResponse{})
	if err != nil {
		return nil, err
	}
	return newConsumer(s, spec, bound.GetResizes()), nil
}

func (b binder) Ping(ctx context.Context) error {
	p, err := b.source.running(ctx)
	if err != nil {
		return err
	}
	response, err := p.rpc.Ping(ctx, &pb.PingRequest{})
	return p.result(ctx, response, err)
}

func (b binder) Delete(ctx context.Context, destination string, groups []string, partitions int) error {
	p, err := b.source.running(ctx)
	if err != nil {
		return err
	}
	response, err := p.rpc.Delete(ctx, &pb.DeleteRequest{
		Destination: []byte(destination), Groups: encodeTexts(groups), Partitions: int64(partitions),
	})
	return p.result(ctx, response, err)
}

func (b binder) Close(ctx context.Context) error { return b.source.Stop(ctx) }
