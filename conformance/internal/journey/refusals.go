package journey

import (
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var refusalCases = []probe.Case{
	{
		ID: "journey/oversize", Rule: "2.6",
		Cause: "Some setting or part of a message leads past the check of its size, or takes its refusal for another.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Disorder,
		Run: func(p *probe.Probe) {
			EachProducer(p, func(s Setting, out *probe.Producer, g *probe.Group) {
				large := s.Kinds(p, out)
				large = slices.DeleteFunc(slices.Concat(large[1:2], large[len(large)-1:]), func(m sdk.Message) bool { return sample.IDOf(m.Payload) == "" })
				for i := range large {
					sample.Pad(&large[i], 1<<20+1)
				}
				var due []string
				for _, f := range []*probe.PostedBatch{out.Post(large[0]), out.Post(slices.Concat(s.Shapes(p, out), large[1:], s.Shapes(p, out))...)} {
					for i, outcome := range p.Outcomes(f) {
						if outcome != nil && (len(f.Messages[i].Payload) < 1<<20 || !errors.Is(outcome, sdk.ErrTooLarge)) {
							p.Failf("beside messages of 1 MiB (%s), %s was %s", s.Name, sample.Describe(f.Messages[i].Payload), sample.Fate(outcome))
						}
					}
					confirmed, _ := p.Sift(f)
					due = append(due, confirmed...)
				}
				g.Readers(out, s.Consuming, probe.Acking)
				g.GetsOnly(out, due...)
				out.Close()
			})
		},
	},
	{
		ID: "journey/unroutable", Rule: "2.5", Needs: []rig.Need{rig.Unwaived("Retains"), rig.Unwaived("DropsUnroutable")},
		Cause: "Some setting or shape of message is sent without asking whether it was routed, or what an earlier binding has left counts as a subscription.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			all := Settings(p)
			p.Together(len(all), func(i int) {
				s, d := all[i], p.Destination()
				out := d.Producer(s.Producing)
				want := sdk.ErrUnroutable
				if s.allowUnroutable {
					want = nil
				}
				try := func() string {
					f := out.Post(s.Shapes(p, out)...)
					if at := slices.IndexFunc(p.Outcomes(f), func(outcome error) bool { return !errors.Is(outcome, want) }); at >= 0 {
						return fmt.Sprintf("with no subscription (%s), %s was %s", s.Name, sample.IDsOf(f.Messages)[at], sample.Fate(f.Outcomes[at]))
					}
					return ""
				}
				p.Eventually(try)
				// None of these leaves a subscription.
				d.Use(sdk.AnonymousGroup)
				m := d.Anonymous().Join(s.Consuming)
				held := m.Gets(out.Send(3)...)
				m.Park(held[0])
				m.Settle(sdk.Release, held[1])
				m.Leave()
				d.Group("a").Parked().Leave()
				if s.reading == following {
					roster, _ := d.Group("a").JoinRoster(out.Partitions, func(m *probe.Member) { m.Spec.PartitionCount = 0 })
					roster.Leave()
				}
				p.Eventually(try)
				out.Close()
			})
		},
	},
}

// EachProducer takes steps with a producer in each setting that matters to one, and a group that it requires.
func EachProducer(p *probe.Probe, steps func(Setting, *probe.Producer, *probe.Group)) {
	all := slices.DeleteFunc(Settings(p), func(s Setting) bool {
		return s.transactional || s.reading != alone && s.reading != instances
	})
	p.Together(len(all), func(i int) {
		d := p.Destination()
		g := d.Group(fmt.Sprint("a", i))
		g.Label = "the group (" + all[i].Name + ")"
		steps(all[i], d.Producer(all[i].Producing, probe.Requiring(g)), g)
	})
}
