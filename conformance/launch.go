package conformance

import (
	"context"
	"errors"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/internal/launcher"
	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
)

func (t Target) launch(ctx context.Context, config sdk.Config) (*probe.Process, error) {
	if (t.Plugin == nil) == (t.Command == "") {
		return nil, errors.New("set either Command or Plugin in the Target")
	}
	if t.Plugin != nil {
		binder, err := t.Plugin.Open(ctx, config)
		if err != nil {
			return nil, err
		}
		if simulated, ok := binder.(killer); ok {
			return probe.NewProcess(t.Plugin.Spec, binder, simulated.SimulateKill), nil
		}
		return probe.NewProcess(t.Plugin.Spec, binder, nil), nil
	}
	manifest := registry.Manifest{Types: []string{config.Name}, Command: t.Command, Args: t.Args, Env: t.Env, SHA256: t.SHA256}
	program, err := launcher.Start(ctx, manifest, config.Logger)
	if err != nil {
		return nil, err
	}
	binder, err := program.Open(ctx, config)
	if err != nil {
		program.Kill()
		return nil, err
	}
	p := probe.NewProcess(program.Spec(), binder, func() { program.Kill() })
	p.ReusesPayloads = true
	return p, nil
}

// killer is a linked binder that can act as if its process had been killed, as the reference does.
type killer interface{ SimulateKill() }
