package outage

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// repeatedCases have one outage after another.
var repeatedCases = []probe.Case{
	{
		ID: "kill/many-times", Rule: "10.1", Needs: killable, Slow: true,
		Cause: "The broker gives up on a message after some number of holders have died.",
		Fits:  verdict.Missing,
		Run:   func(p *probe.Probe) { holdThrough(p, p.Size(2, 22, 60), p.LongTime(), p.Crash) },
	},
	{
		ID: "cut/many-times", Rule: "10.4", Needs: cuttable, Slow: true,
		Cause: "The broker gives up on a message after some number of lost connections, or the binder on the broker.",
		Fits:  verdict.Missing | verdict.Unbound,
		Run: func(p *probe.Probe) {
			intercept(p)
			within := p.LongTime()
			if rig.Cuttable.Disrupts(p.Rig) { // Then no other case runs meanwhile.
				within /= 20
			}
			holdThrough(p, p.Size(2, 27, 110), within, func() { cut(p) })
			confirm(p)
		},
	},
	{
		ID: "cut/first-calls", Rule: "10.4", Needs: cuttable, Slow: true,
		Cause: "Only some of the binder's methods connect again.",
		Run: func(p *probe.Probe) {
			intercept(p)
			h := p.Holding(1)
			h.Leave()
			h.Out.Close()
			calls := binderCalls(p, h)
			for _, method := range slices.Sorted(maps.Keys(calls)) {
				cut(p)
				p.Eventually(func() string {
					if err := p.Call(calls[method].call); err != nil && !errors.Is(err, errors.ErrUnsupported) {
						return fmt.Sprintf("the broker can be reached, and %s, as the first call after a cut, says: %v", method, err)
					}
					return ""
				})
			}
			confirm(p)
		},
	},
}

// holdThrough has the same messages in hand through one upset after another, as often as time allows.
func holdThrough(p *probe.Probe, times int, within time.Duration, upset func()) {
	h := p.Holding(3)
	returns := h.WithReturns()
	h.Park(h.Got[0])
	h.Group.Replay(sdk.Return, h.IDs[0])
	h.Group.Gets(h.IDs[0], h.IDs[0])
	m, round := h.Member, 0
	p.Epilogue = func() string { return fmt.Sprintf("\nThat was after time %d.", round) }
	for until := time.Now().Add(within); round < times && time.Now().Before(until); {
		upset()
		p.Update(func() { round++ })
		p.LeaveAll([]*probe.Member{m, returns})
		g := h.Group.Afresh()
		m = g.Join(probe.Replacing(m))
		returns = m.WithReturns()
		g.Gets(h.IDs...)
	}
}
