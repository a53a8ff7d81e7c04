package function

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
)

type pipe struct {
	filter, transform *spel.Expression
	to                *outbound.Output
}

// Pipes returns a function for each input of the configuration's pipes.
func Pipes(outputs *outbound.Set) (functions []Function, _ error) {
	var errs []error
	byInput := map[string][]pipe{}
	for _, name := range slices.Sorted(maps.Keys(outputs.Config.Pipes)) {
		settings := outputs.Config.Pipes[name]
		filter, filterErr := message.Compile("pipes."+name+".filter", settings.Filter, "core.Process")
		transform, transformErr := message.Compile("pipes."+name+".transform", settings.Transform, "core.Process")
		to, err := outputs.Named(settings.To, plan.Never)
		errs = append(errs, filterErr, transformErr, err)
		if err == nil {
			byInput[settings.From] = append(byInput[settings.From], pipe{filter, transform, to})
		}
	}
	for _, from := range slices.Sorted(maps.Keys(byInput)) {
		pipes, f := byInput[from], Function{Function: plan.Function{Name: from, Input: from}}
		for _, p := range pipes {
			f.PipesTo = append(f.PipesTo, p.to.Binding.Name)
		}
		f.Handler = func(Sink) message.Handler {
			return func(ctx context.Context, m message.Message) error {
				for _, p := range pipes {
					if err := p.pass(ctx, m); err != nil {
						return err
					}
				}
				return nil
			}
		}
		functions = append(functions, f)
	}
	return functions, errors.Join(errs...)
}

func (p pipe) pass(ctx context.Context, m message.Message) error {
	if p.filter != nil {
		keep, err := p.filter.Bool(new(m))
		if err != nil {
			return failure.MarkDefault(fmt.Errorf("filter: %w", err), failure.Permanent)
		} else if !keep {
			return nil
		}
	}
	payload, contentType := outbound.Payload{Body: m.Raw.Payload}, m.Raw.ContentType
	if p.transform != nil {
		// The result can share the payload's memory, and may reach the application's functions.
		m.Raw.Payload = bytes.Clone(m.Raw.Payload)
		value, err := p.transform.Eval(new(m))
		if err == nil && p.to.Serdes().Of(serde.Value) != nil {
			value, err = message.Plain(value)
		}
		if err != nil {
			return failure.MarkDefault(fmt.Errorf("transform: %w", err), failure.Permanent)
		}
		payload, contentType = outbound.PayloadOf(value), "" // the output's describes the new payload
	} else if m.Serdes().Of(serde.Value) != nil {
		translated, err := p.translate(ctx, m)
		if err != nil {
			return err
		}
		payload.Body, contentType = translated.Payload, translated.ContentType
	}
	key, err := m.Serdes().Translate(ctx, serde.Key, m.Raw.Key, p.to.Serdes())
	if err != nil {
		return err
	}
	options := outbound.Forward(m.Raw.Headers, key, contentType)
	switch {
	case m.Event == nil:
	case p.transform == nil:
		options = append(options, outbound.ID(m.Event.MessageID())) // it stays the same event
	case m.Event.Structured:
		options = append(options, outbound.DerivedEvent(m.Event.Attributes))
	}
	return p.to.Emit(ctx, payload, options)
}

// translate returns a payload that has a schema as the output is to take it. An envelope stays around its data.
func (p pipe) translate(ctx context.Context, m message.Message) (sdk.Message, error) {
	translated := sdk.Message{ContentType: "application/json"}
	data, err := m.Data()
	if err == nil {
		translated.Payload, err = m.Serdes().Translate(ctx, serde.Value, data.Raw.Payload, p.to.Serdes())
	}
	if err == nil && m.Event != nil && m.Event.Structured {
		err = m.Event.WriteStructured(&translated)
	}
	return translated, err
}
