package launcher

import (
	"context"
	"time"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

func (b binder) Lag(ctx context.Context, spec sdk.ConsumerSpec) ([]sdk.Position, error) {
	return b.Locate(ctx, spec, time.Time{})
}

func (b binder) Locate(ctx context.Context, spec sdk.ConsumerSpec, at time.Time) (positions []sdk.Position, _ error) {
	p, err := b.source.running(ctx)
	if err != nil {
		return nil, err
	}
	response, err := p.rpc.Lag(ctx, &pb.LagRequest{Consumer: encodeConsumerSpec(spec).GetBind(), At: wire.EncodeTime(at)})
	for _, position := range response.GetPositions() {
		positions = append(positions, sdk.Position(wire.DecodePosition(position)))
	}
	return positions, p.result(ctx, response, err)
}

func (b binder) Seek(ctx context.Context, spec sdk.ConsumerSpec, to []sdk.Position) error {
	p, err := b.source.running(ctx)
	if err != nil {
		return err
	}
	request := &pb.SeekRequest{Consumer: encodeConsumerSpec(spec).GetBind()}
	for _, position := range to {
		request.Positions = append(request.Positions, wire.Position(position).Encode())
	}
	response, err := p.rpc.Seek(ctx, request)
	return p.result(ctx, response, err)
}

func (b binder) Retries(ctx context.Context, spec sdk.ConsumerSpec, now bool) (int64, error) {
	p, err := b.source.running(ctx)
	if err != nil {
		return 0, err
	}
	response, err := p.rpc.Retries(ctx, &pb.RetriesRequest{Consumer: encodeConsumerSpec(spec).GetBind(), Now: now})
	return response.GetCount(), p.result(ctx, response, err)
}
