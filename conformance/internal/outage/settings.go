package outage

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/conformance/internal/journey"
	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
)

// settingCases put every kind of producer, message and call through a fault.
var settingCases = []probe.Case{
	{
		ID: "stall/every-send", Rule: "2.2", Needs: proxied, Slow: true,
		Cause: "Some setting or shape of message is confirmed without the broker's answer, or overtakes what waits for one.",
		Fits:  verdict.Missing | verdict.Disorder | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			var senders []*sender
			journey.EachProducer(p, func(s journey.Setting, out *probe.Producer, g *probe.Group) {
				p.Update(func() { senders = append(senders, &sender{Setting: s, p: p, out: out, group: g}) })
			})
			p.ExpectOutage()
			for _, fault := range []struct {
				faultproxy.Fault
				end func()
			}{
				{faultproxy.Fault{Hold: true}, func() { network.Impair(faultproxy.Fault{}) }},
				{faultproxy.Fault{Hold: true}, func() { cutAndHeal(network) }},
				{faultproxy.Fault{DropAnswers: true}, func() { cutAndHeal(network) }},
			} {
				p.Together(len(senders), func(i int) { senders[i].persist(senders[i].out.Post(senders[i].out.Numbered(1)...)) })
				network.Impair(fault.Fault)
				p.Together(len(senders)+1, func(i int) {
					if i < len(senders) {
						senders[i].sendEverything()
						return
					}
					p.Pause(stallTime)
					for _, s := range senders {
						s.checkUnconfirmed()
					}
					fault.end()
				})
			}
			p.Together(len(senders), func(i int) { senders[i].checkStored() })
		},
	},
	{
		ID: "stall/hasty-close", Rule: "2.4", Needs: proxied,
		Cause: "Close confirms or forgets the batches that were written and not answered, when its context ends.",
		Fits:  verdict.Unconfirmed | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			faults := []faultproxy.Fault{{Hold: true}, {DropAnswers: true}}
			for _, fault := range faults {
				out, _ := p.Pipe(probe.PartitionedIfAble(2))
				out.Persist(out.Post(out.Numbered(2)...))
				out = out.Latest()
				p.ExpectOutage()
				network.Impair(fault)
				out.Bound = briefSends{out.Bound}
				batches := out.Pipeline(3, 4)
				p.Pause(stallTime / 10)
				briefly(p, "Producer.Close", out.Shut)
				if confirmed, _ := p.Sift(batches...); len(confirmed) > 0 {
					p.Failf("no answer came from the broker, and Close confirmed %s", sample.List(confirmed))
				}
				cutAndHeal(network)
			}
		},
	},
	{
		ID: "down/every-call", Rule: "10.5", Needs: proxied,
		Cause: "One of the calls that are used less takes any error of the broker's client for a wrong configuration, or for success.",
		Run: func(p *probe.Probe) {
			network := intercept(p)
			calls, check := otherCalls(p)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Refuse: true})
			network.Cut()
			p.Pause(stallTime / 2) // for the binder to see its connections end
			methods := slices.Sorted(maps.Keys(calls))
			p.Together(len(methods), func(i int) {
				err := p.Call(func(ctx context.Context) error {
					ctx, cancel := context.WithTimeout(ctx, stallTime)
					defer cancel()
					return calls[methods[i]].call(ctx)
				})
				if errors.Is(err, sdk.ErrRefused) || err == nil && calls[methods[i]].needsBroker {
					p.Failf("while the broker could not be reached, %s returned %v", methods[i], err)
				}
			})
			network.Impair(faultproxy.Fault{})
			check()
		},
	},
}

// briefSends gives up on a Send that blocks.
type briefSends struct{ sdk.Producer }

func (b briefSends) Send(ctx context.Context, batch *sdk.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, stallTime/5)
	defer cancel()
	return b.Producer.Send(ctx, batch)
}

// sender is a producer that goes through faults.
type sender struct {
	journey.Setting
	p     *probe.Probe
	out   *probe.Producer
	group *probe.Group
	ids   []string

	mu sync.Mutex
	// posted has the batches since the fault began.
	posted []*probe.PostedBatch
}

func (s *sender) persist(batches ...*probe.PostedBatch) {
	s.ids = append(s.ids, s.out.Persist(batches...)...)
	s.out = s.out.Latest()
}

// sendEverything posts each kind of message alone, then all in one batch, and then a large batch.
func (s *sender) sendEverything() {
	batches := slices.Collect(slices.Chunk(s.Kinds(s.p, s.out), 1))
	for _, batch := range append(batches, s.Kinds(s.p, s.out), s.out.Numbered(s.p.Size(110, 520, 1100)), s.out.Numbered(1)) {
		f := s.out.Post(batch...)
		s.mu.Lock()
		s.posted = append(s.posted, f)
		s.mu.Unlock()
	}
	s.persist(s.posted...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.posted = nil
}

func (s *sender) checkUnconfirmed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.posted {
		if confirmed := s.p.ConfirmedSoFar(f); len(confirmed) > 0 {
			s.p.Failf("no answer came from the broker, and %s (%s) was confirmed", sample.List(confirmed), s.Name)
		}
	}
}

func (s *sender) checkStored() {
	members := s.group.Readers(s.out, s.Consuming, probe.Acking)
	s.p.Together(len(members), func(i int) { members[i].PersistUntilAcked(s.ids) })
	s.group.InOrder()
}
