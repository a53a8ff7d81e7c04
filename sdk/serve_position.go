package sdk

import (
	"context"
	"errors"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

func (b servedBinder) Lag(ctx context.Context, request *pb.LagRequest) (encoded []*pb.Position, err error) {
	var positions []Position
	spec := decodeConsumerSpec(request.GetConsumer())
	reporter, reports := b.Binder.(LagReporter)
	seeker, seeks := b.Binder.(Seeker)
	switch {
	case request.GetAt() == nil && reports:
		positions, err = reporter.Lag(ctx, spec)
	case seeks:
		positions, err = seeker.Locate(ctx, spec, wire.DecodeTime(request.GetAt()))
	default:
		err = errors.ErrUnsupported
	}
	for _, p := range positions {
		encoded = append(encoded, wire.Position(p).Encode())
	}
	return encoded, err
}

func (b servedBinder) Seek(ctx context.Context, request *pb.SeekRequest) error {
	seeker, ok := b.Binder.(Seeker)
	if !ok {
		return errors.ErrUnsupported
	}
	var positions []Position
	for _, p := range request.GetPositions() {
		positions = append(positions, Position(wire.DecodePosition(p)))
	}
	return seeker.Seek(ctx, decodeConsumerSpec(request.GetConsumer()), positions)
}

func (b servedBinder) Retries(ctx context.Context, request *pb.RetriesRequest) (int64, error) {
	if keeper, ok := b.Binder.(RetryKeeper); ok {
		return keeper.Retries(ctx, decodeConsumerSpec(request.GetConsumer()), request.GetNow())
	}
	return 0, errors.ErrUnsupported
}
