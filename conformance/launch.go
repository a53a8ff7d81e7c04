package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/internal/launcher"
	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
)

func (t Target) launch(ctx context.Context, config sdk.Config) (*rig.Process, error) {
	if (t.Plugin == nil) == (t.Command == "") {
		return nil, errors.New("set either Command or Plugin in the Target")
	}
	if t.Plugin != nil {
		binder, err := t.Plugin.Open(ctx, config)
		if err != nil {
			return nil, err
		}
		p := rig.NewProcess(t.Plugin.Spec, binder, nil)
		if simulated, ok := binder.(simulator); ok {
			p.Kill, p.Network = simulated.SimulateKill, simulated.SimulatedNetwork()
		}
		return p, nil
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
	p := rig.NewProcess(program.Spec(), binder, func() { program.Kill() })
	p.ReusesPayloads = true
	return p, nil
}

// simulator is a linked binder that plays its own death and network, as the suite's reference does.
type simulator interface {
	SimulateKill()
	SimulatedNetwork() rig.Network
}

// checksum returns that of the program, which is empty for a linked binder.
func (t Target) checksum() (string, error) {
	if t.Command == "" {
		return "", nil
	}
	path, err := registry.Manifest{Command: t.Command}.Program()
	if err != nil {
		return "", err
	}
	program, err := os.ReadFile(path)
	return fmt.Sprintf("%x", sha256.Sum256(program)), err
}

// suiteVersion is that of this module, also where it is a dependency of a binder's tests.
func suiteVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "github.com/streamhost/streamhost" {
				return module.Version
			}
		}
	}
	return sdk.Version()
}
