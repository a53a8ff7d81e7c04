// Package model has the cases that play random histories on one group, and check what happens.
package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
)

// Cases lists them.
func Cases() []probe.Case {
	return []probe.Case{
		{
			ID: "model/queue", Rule: "11.1",
			Cause: "Joining, leaving and settling race with fetching. Fix any other failing case first.",
			Run:   func(p *probe.Probe) { explore(p, 0, false, false) },
		},
		{
			ID: "model/partitions", Rule: "11.1", Needs: []rig.Need{rig.Partitions},
			Cause: "A change of a partition's owner races with fetching. Fix any other failing case first.",
			Run:   func(p *probe.Probe) { explore(p, 1, true, false) },
		},
		{
			ID: "model/large", Rule: "11.1",
			Cause: "A size, a name or a fault meets joining, leaving or settling. Fix any other failing case first.",
			Run:   func(p *probe.Probe) { explore(p, 2, !p.Caps.NoPartitions && p.Rig.Seed%2 == 1, true) },
		},
	}
}

// plan is a history, drawn ahead so that the seed alone decides it.
type plan struct {
	partitioned   bool
	seats, window int
	// spelling ends the names of the destination and the group.
	spelling string
	steps    []step
}

// step is one act, with the number that decides its details.
type step struct {
	act  func(m *model, roll int)
	roll int
}

func draw(p *probe.Probe, dice *rand.Rand, partitioned, large bool) plan {
	drawn := plan{partitioned: partitioned, seats: 3, window: 8, steps: make([]step, p.Size(300, 300, 600))}
	usual := []func(*model, int){(*model).send, (*model).send, (*model).ack, (*model).ack, (*model).ack, (*model).release}
	// A change of members can take a log seconds, and a kill a session timeout.
	rare := slices.Repeat([]func(*model, int){(*model).change}, 6)
	if p.Caps.Durable && p.Rig.Killable {
		rare = append(rare, (*model).kill)
	}
	if large {
		drawn.seats, drawn.window = 2+dice.IntN(p.Size(6, 24, 40)), []int{1, 3, 50, 700}[dice.IntN(4)]
		drawn.spelling = []string{".Orders", "_EU-1.v2", ".0", "-DLQ", ".a.b.c.d"}[dice.IntN(5)]
		rare = append(rare, (*model).burst, (*model).burst, (*model).burst, (*model).settleAll, (*model).settleAll, (*model).idle)
	}
	for i := range drawn.steps {
		drawn.steps[i] = step{usual[dice.IntN(len(usual))], dice.IntN(1 << 20)}
	}
	for i, place := range dice.Perm(len(drawn.steps))[:len(rare)] {
		drawn.steps[place].act = rare[i]
	}
	if large && p.Rig.Proxied && p.Rig.SharedProxy == nil {
		// After a cut only loss can be judged, so it comes late.
		drawn.steps[len(drawn.steps)-1-dice.IntN(40)].act = (*model).cut
	}
	return drawn
}

// explore plays plans until one fails, and then reports the shortest part of it that it finds to fail too.
func explore(p *probe.Probe, stream uint64, partitioned, large bool) {
	dice := rand.New(rand.NewPCG(p.Rig.Seed, stream))
	for range p.Size(1, 1, 5) {
		drawn := draw(p, dice, partitioned, large)
		if failure := p.Try(p.Rig.Patience, drawn.play); failure != nil {
			p.Stop(shrink(p, drawn, failure))
		}
	}
}

// shrink leaves out ever shorter runs of steps, for as long as the failure stays of its kind and time allows.
func shrink(p *probe.Probe, failing plan, failure *verdict.Verdict) *verdict.Verdict {
	kind := func(v *verdict.Verdict) string { kind, _, _ := strings.Cut(v.Seen, ":"); return kind }
	drawn, deadline := len(failing.steps), time.Now().Add(2*p.Rig.Patience)
	for size := drawn / 2; size > 0 && !failure.Skip; size /= 2 {
		for end := len(failing.steps); end > 0 && time.Now().Before(deadline); end -= size {
			shorter := failing
			shorter.steps = slices.Delete(slices.Clone(failing.steps), max(0, end-size), end)
			// The verdict stands already, so a hasty try can only mislead about the history.
			if v := p.Try(p.Rig.Patience/30, shorter.play); v != nil && kind(v) == kind(failure) {
				failing, failure = shorter, v
			}
		}
	}
	if len(failing.steps) < drawn {
		failure.Seen += fmt.Sprintf("\nShrunk from %d steps to %d.", drawn, len(failing.steps))
	}
	return failure
}
