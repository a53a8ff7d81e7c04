package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// Lag returns where an input's group stands.
func (h *Host) Lag(ctx context.Context, name string) ([]sdk.Position, error) {
	return h.positions(ctx, name, func(in *inbound.Input, spec sdk.ConsumerSpec) (positions []sdk.Position, err error) {
		err = errors.ErrUnsupported
		if reporter, ok := in.Binder().Unwrapped.(sdk.LagReporter); ok {
			positions, err = reporter.Lag(ctx, spec)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			err = fmt.Errorf("the %s binder cannot report a group's lag: %w", in.Binder().Spec.Name, errors.ErrUnsupported)
		}
		return positions, err
	})
}

// CountParked counts the messages that an input's group has parked.
func (h *Host) CountParked(ctx context.Context, name string) (total int64, _ error) {
	in, err := h.PreparedInput(ctx, name)
	if err != nil {
		return 0, err
	}
	for _, spec := range in.DestinationSpecs() {
		count, err := parking.CountParked(ctx, in.Binder().Unwrapped, in.Binder().Spec.Capabilities, spec)
		if err != nil {
			return 0, in.Wrap(err)
		}
		total += count
	}
	return total, nil
}

// Seek moves an input's group to a time, unless approve fails.
func (h *Host) Seek(ctx context.Context, name string, at time.Time, approve func(from, to []sdk.Position) error) error {
	var from []sdk.Position
	var moves []func() error
	to, err := h.positions(ctx, name, func(in *inbound.Input, spec sdk.ConsumerSpec) ([]sdk.Position, error) {
		seeker, ok := in.Binder().Unwrapped.(sdk.Seeker)
		if !ok || !in.Binder().Spec.Capabilities.Seeks {
			return nil, fmt.Errorf("the %s binder keeps no log to move a group in: %w", in.Binder().Spec.Name, errors.ErrUnsupported)
		}
		now, err := seeker.Lag(ctx, spec)
		if err != nil {
			return nil, err
		} else if slices.ContainsFunc(now, func(p sdk.Position) bool { return p.Consumers > 0 }) {
			return nil, fmt.Errorf("the group %q has members; stop them first", spec.Group)
		}
		then, err := seeker.Locate(ctx, spec, at)
		if err == nil && len(then) != len(now) {
			err = errors.New("the destination's partitions have changed meanwhile; try again")
		}
		from, moves = append(from, now...), append(moves, func() error { return in.Wrap(seeker.Seek(ctx, spec, then)) })
		return then, err
	})
	if err == nil {
		err = approve(from, to)
	}
	for i := 0; i < len(moves) && err == nil; i++ {
		err = moves[i]()
	}
	return err
}

// positions asks about each of an input's destinations.
func (h *Host) positions(ctx context.Context, name string, ask func(*inbound.Input, sdk.ConsumerSpec) ([]sdk.Position, error)) (all []sdk.Position, _ error) {
	in, err := h.PreparedInput(ctx, name)
	if err != nil {
		return nil, err
	} else if in.Binding.Group == "" {
		return nil, in.Wrap(errors.New("it has no group, and so no position that lasts"))
	}
	for _, spec := range in.DestinationSpecs() {
		positions, err := ask(in, spec)
		if err != nil {
			return nil, in.Wrap(err)
		}
		all = append(all, positions...)
	}
	return all, nil
}
