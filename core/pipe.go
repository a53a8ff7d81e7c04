package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

// Pipes registers the configuration's streamhost.pipes. Each passes the
// messages of one binding to another, with their keys and headers.
func Pipes(h *Host) {
	for _, name := range slices.Sorted(maps.Keys(h.config.Pipes)) {
		pipe := h.config.Pipes[name]
		chain, err := h.pipeChain(name, pipe)
		if err != nil {
			h.register(func(r *registrations) { r.errs = append(r.errs, err) })
			continue
		}
		h.addFunction(&function{name: pipe.From, input: pipe.From, output: pipe.To, chain: chain})
	}
}

func (h *Host) pipeChain(name string, pipe config.Pipe) (func(sink) stage, error) {
	filter, filterErr := compile("pipes."+name+".filter", pipe.Filter, "core.Process")
	transform, transformErr := compile("pipes."+name+".transform", pipe.Transform, "core.Process")
	return func(next sink) stage {
		return func(ctx context.Context, a *attempt, d *sdk.Delivery, _ any) (err error) {
			in := a.delivery.session.run.input
			if filter != nil {
				if keep, err := filter.Bool(in.view(d)); err != nil {
					return Permanent(fmt.Errorf("filter: %w", err))
				} else if !keep {
					return nil
				}
			}
			result := ReplyWith(received(d.Payload), CopyHeaders(d.Headers), Key(d.Key), ContentType(d.ContentType))
			if transform != nil {
				if result.Payload, err = transform.Eval(in.view(d)); err != nil {
					return Permanent(fmt.Errorf("transform: %w", err))
				}
				result.Options = result.Options[:2] // the output's content type describes the new payload
			}
			return next(ctx, a, d, result)
		}
	}, errors.Join(filterErr, transformErr)
}
