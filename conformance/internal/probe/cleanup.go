package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
)

// cleanUp closes what the case left open and removes its topology, also after
// a failure or an interrupt.
func (p *Probe) cleanUp() {
	if p.Home == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(p.Ctx))
	defer cancel()
	if network := p.Network(); network != nil {
		network.Impair(faultproxy.Fault{})
	}
	var closing sync.WaitGroup
	for _, closer := range Read(p, func() []func(context.Context) error { return slices.Clone(p.closers) }) {
		closing.Go(func() {
			if err := rig.Bounded(ctx, p.Patience(), closer); err != nil && !p.outage.Load() {
				p.End(&verdict.Verdict{Rule: "1.4", Symptom: verdict.Incidental, Seen: "Close, at the end of the case: " + err.Error()})
			}
		})
	}
	closing.Wait()
	if err := p.removeTopology(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		p.Note = fmt.Sprintf("destinations that start with %s may be left on the broker: %v", p.Name, err)
	}
	ownProxy := p.proxy != p.Rig.SharedProxy && p.proxy != nil
	for _, used := range p.processes {
		if ownProxy || !p.reuse(used) {
			_ = used.Stop(ctx, p.Patience()) // The case binder/close judges what Close returns.
		}
		if leak := used.Log.Leak(); leak != "" {
			p.End(&verdict.Verdict{Rule: "1.11", Symptom: verdict.Leaked, Seen: "the log shows a secret: " + leak})
		}
	}
	if ownProxy {
		p.proxy.Close()
	}
}

// reuse leaves a binder that has passed to another case, if there is room for it.
func (p *Probe) reuse(used *rig.Process) bool {
	if used != p.Home || used.Ended.Load() || p.Ctx.Err() != nil || p.outage.Load() || used.Log.Leak() != "" {
		return false
	}
	select {
	case p.Rig.Idle <- used:
		return true
	default:
		return false
	}
}

func (p *Probe) removeTopology(ctx context.Context) error {
	if len(p.destinations) == 0 {
		return nil
	}
	if p.Home.Ended.Load() {
		fresh, err := p.Rig.Start(ctx, p.options, &secret.Detector{})
		if err != nil {
			return err
		}
		p.Home, p.processes = fresh, append(p.processes, fresh)
	}
	var errs []error
	for _, d := range p.destinations {
		// A name that the binder refuses has left nothing behind.
		if err := rig.Bounded(ctx, p.Patience(), d.Remove); !errors.Is(err, sdk.ErrInvalid) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
