package kafka

import (
	"context"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/plugins/kafka/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// Lag implements [sdk.LagReporter].
func (b *binder) Lag(ctx context.Context, spec sdk.ConsumerSpec) ([]sdk.Position, error) {
	if !spec.Parked {
		return b.Locate(ctx, spec, time.Time{})
	}
	var options consumerOptions
	if err := spec.Options.Decode(&options); err != nil {
		return nil, err
	}
	in, err := b.newInput(spec, options)
	if err != nil {
		return nil, err
	}
	return in.CountParked(ctx)
}

// Locate implements [sdk.Seeker].
func (b *binder) Locate(ctx context.Context, spec sdk.ConsumerSpec, at time.Time) ([]sdk.Position, error) {
	view, err := b.view(ctx, spec)
	if err != nil {
		return nil, err
	}
	return view.Positions(ctx, at)
}

// Seek implements [sdk.Seeker].
func (b *binder) Seek(ctx context.Context, spec sdk.ConsumerSpec, to []sdk.Position) error {
	view, err := b.view(ctx, spec)
	if err != nil {
		return err
	}
	return view.Seek(ctx, to)
}

func (b *binder) view(ctx context.Context, spec sdk.ConsumerSpec) (view group.View, err error) {
	var options consumerOptions
	if err := spec.Options.Decode(&options); err != nil {
		return view, err
	}
	in := &parking.Input{Warn: b.warn}
	if in.Config, err = b.fetchConfig(spec, options); err != nil {
		return view, err
	}
	if err := readDestination(in, options.Pattern); err != nil {
		return view, err
	}
	return in.View(ctx)
}
