package optional

import (
	"fmt"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var (
	hasReplies = rig.Need{
		Name: "Replies", Lacking: "the binder declares no convention for replies",
		Met: func(r *rig.Rig) bool { return r.Spec.Replies.AddressHeader != "" },
	}
	hasDirectReplies = rig.Need{
		Name: "Replies.Direct", Lacking: "the binder does not declare Replies.Direct",
		Met: func(r *rig.Rig) bool { return r.Spec.Replies.Direct },
	}
)

var replyCases = []probe.Case{
	{
		ID: "replies/headers", Rule: "15.1", Needs: []rig.Need{hasReplies},
		Cause: "A header that the broker has a property for is written to it, and not read back.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			convention := p.Rig.Spec.Replies
			asker := newAsker(p, p.Home)
			out, g := p.Pipe()
			request := out.Dressed()
			request.Headers = request.Headers.With(correlated(p, "request-1")).With(replyHeader(p, convention.AddressHeader, asker.Spec.Destination))
			m, ids := g.Join(), out.Put(request)
			m.Settle(sdk.Release, m.Gets(ids...)...)
			m.Gets(ids[0], ids[0])

			answerer := newAnswerer(p, asker, p.Home)
			reply := answerer.Dressed()
			reply.Headers = reply.Headers.With(correlated(p, "request-1"))
			asker.Gets(answerer.Put(addressed(p, asker, reply)...)...)
		},
	},
	{
		ID: "replies/reach-the-asker", Rule: "15.2", Needs: []rig.Need{hasReplies}, Slow: true,
		Cause: "A batch goes to the address of its first message, or the consumer of replies is ready only after BindConsumer has returned.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Changed,
		Run: func(p *probe.Probe) {
			other := p.Elsewhere()
			askers := []*probe.Member{newAsker(p, p.Home), newAsker(p, other), newAsker(p, p.Home)}
			shared := newAnswerer(p, askers[0], other)
			answerers := []*probe.Producer{shared, shared, shared}
			if !p.Rig.Spec.Replies.Direct {
				answerers[1], answerers[2] = newAnswerer(p, askers[1], p.Home), newAnswerer(p, askers[2], other)
			}
			due := make([][]string, len(askers))
			for round := range 2 {
				if round > 0 {
					p.Pause(p.LongTime()) // An address lasts as long as its consumer.
				}
				batches := map[*probe.Producer][]sdk.Message{}
				for i := range p.Size(30, 300, 3000) {
					at := i % len(askers)
					replies := answerers[at].Numbered(1)
					if i < len(askers) {
						replies = append(replies, answerers[at].Specimens()...)
					}
					replies[0].Headers = correlated(p, fmt.Sprint("request-", i/6))
					due[at] = append(due[at], sample.IDsOf(replies)...)
					batches[answerers[at]] = append(batches[answerers[at]], addressed(p, askers[at], replies...)...)
				}
				for answerer, batch := range batches {
					answerer.Put(batch...)
				}
				for i, asker := range askers {
					asker.Gets(due[i]...)
					asker.HasOnly(due[i]...)
				}
			}
		},
	},
	{
		ID: "replies/lost-askers", Rule: "15.3", Needs: []rig.Need{hasDirectReplies},
		Cause: "A reply that the broker returns is refused, or an address is made for it.",
		Fits:  verdict.Unconfirmed | verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			live, gone, stalled := newAsker(p, p.Home), newAsker(p, p.Elsewhere()), newAsker(p, p.Home, probe.Manual, probe.Window(1))
			answerer := newAnswerer(p, live, p.Home)
			gone.Gets(answerer.Put(addressed(p, gone, answerer.Numbered(1)...)...)...)
			gone.Leave()
			never := answerer.Numbered(2)
			never[0].Route, never[1].Route = p.Name+"-nobody", p.Name+"-nobody"
			answerer.Put(never...)
			answerer.Put(addressed(p, stalled, answerer.Numbered(p.Size(100, 1100, 5200))...)...)
			for range 3 {
				replies := append(addressed(p, gone, answerer.Numbered(2)...), addressed(p, live, answerer.Numbered(1)...)...)
				live.Gets(answerer.Put(replies...)[2])
			}
			heir := gone.Group.Destination.Anonymous().Join(probe.Replacing(gone))
			ids := answerer.Put(addressed(p, heir, answerer.Numbered(1)...)...)
			heir.Gets(ids...)
			heir.HasOnly(ids...)
		},
	},
}

// newAsker binds a consumer of replies, at a fresh destination or address.
func newAsker(p *probe.Probe, process *rig.Process, options ...probe.MemberOption) *probe.Member {
	return p.Destination().Anonymous().Join(append(options, probe.Acking, probe.Within(process), func(m *probe.Member) { m.Spec.Replies = true })...)
}

// newAnswerer binds a producer of replies to an asker. Under Direct it reaches any.
func newAnswerer(p *probe.Probe, asker *probe.Member, process *rig.Process) *probe.Producer {
	d := asker.Group.Destination
	if p.Rig.Spec.Replies.Direct {
		d = p.Destination()
	}
	return d.Producer(func(o *probe.Producer) { o.Process, o.Spec.Replies, o.Spec.AllowUnroutable = process, true, true })
}

func addressed(p *probe.Probe, asker *probe.Member, replies ...sdk.Message) []sdk.Message {
	for i := range replies {
		if p.Rig.Spec.Replies.Direct {
			replies[i].Route = asker.Spec.Destination
		}
	}
	return replies
}

// correlated returns the header that a reply repeats.
func correlated(p *probe.Probe, request string) sdk.Headers {
	if p.Rig.Spec.Replies.Binary {
		request += "\x00\xff\xc3" // Spring's ids are random bytes.
	}
	return replyHeader(p, p.Rig.Spec.Replies.CorrelationHeader, request)
}

func replyHeader(p *probe.Probe, name, value string) sdk.Headers {
	if p.Rig.Spec.Replies.Binary {
		return sample.HeadersOf(map[string]any{name: []byte(value)})
	}
	return sample.HeadersOf(map[string]any{name: value})
}
