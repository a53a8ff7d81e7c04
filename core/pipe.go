package core

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
)

// Pipes registers the configuration's streamhost.pipes. Each passes the
// messages of one binding to another, with their keys and headers. Pipes that
// share an input each get every message.
func Pipes(h *Host) {
	byInput := map[string][]pipe{}
	for _, name := range slices.Sorted(maps.Keys(h.config.Pipes)) {
		settings := h.config.Pipes[name]
		p, err := h.newPipe(name, settings)
		if err != nil {
			h.register(func(r *registrations) { r.errs = append(r.errs, err) })
		}
		byInput[settings.From] = append(byInput[settings.From], p)
	}
	for _, from := range slices.Sorted(maps.Keys(byInput)) {
		pipes := byInput[from]
		var outputs []*output
		for _, p := range pipes {
			outputs = append(outputs, p.to)
		}
		h.addFunction(&function{name: from, input: from, pipesTo: outputs, chain: func(sink) stage {
			return func(ctx context.Context, a *attempt, d *sdk.Delivery, _ any) error {
				for i := range pipes {
					if err := pipes[i].pass(ctx, a, d); err != nil {
						return err
					}
				}
				return nil
			}
		}})
	}
}

type pipe struct {
	filter, transform *spel.Expression
	to                *output
}

func (h *Host) newPipe(name string, settings config.Pipe) (p pipe, _ error) {
	var errs [3]error
	p.filter, errs[0] = compile("pipes."+name+".filter", settings.Filter, "core.Process")
	p.transform, errs[1] = compile("pipes."+name+".transform", settings.Transform, "core.Process")
	p.to, errs[2] = h.output(settings.To, never)
	return p, errors.Join(errs[:]...)
}

func (p *pipe) pass(ctx context.Context, a *attempt, d *sdk.Delivery) (err error) {
	in := a.input()
	if p.filter != nil {
		if keep, err := p.filter.Bool(in.view(d)); err != nil {
			return Permanent(fmt.Errorf("filter: %w", err))
		} else if !keep {
			return nil
		}
	}
	if p.transform != nil || p.to.config.Producer.PartitionKeyExpression != "" {
		// An expression's result can share the payload's memory, and may reach the application's functions.
		d.Payload = bytes.Clone(d.Payload)
	}
	options := [...]SendOption{CopyHeaders(d.Headers), Key(d.Key), ContentType(d.ContentType)}
	message := draft{body: d.Payload, options: options[:]}
	if p.transform != nil {
		payload, err := p.transform.Eval(in.view(d))
		if err != nil {
			return Permanent(fmt.Errorf("transform: %w", err))
		}
		message = draftOf(payload, options[:2]) // the output's content type describes the new payload
	}
	message.tied = a
	return p.to.emit(ctx, message)
}
