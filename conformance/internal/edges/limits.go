package edges

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

var limitCases = []probe.Case{
	{
		ID: "limits/message", Rule: "12.1", Needs: rig.Limit("MessageBytes"),
		Cause: "The declared limit leaves no room for the binder's own encoding, or is not checked.",
		Run: func(p *probe.Probe) {
			limits := p.Rig.Spec.Limits
			if limits.MessageBytes >= 7<<20 {
				p.Skip("the declared limit is beyond what the suite sends")
			}
			atEdge(p, limits.MessageBytes, func(m *sdk.Message, size int) { sample.Pad(m, size-len(m.ContentType)) }, func(m *sdk.Message, size int) {
				m.Key, m.Headers = sample.Noise(sample.AtMost(50, limits.KeyBytes)), sample.HeadersOf(map[string]any{"h": sample.Noise(20)})
				sample.Pad(m, size-m.Size()+len(m.Payload))
			}, func(m *sdk.Message, size int) { // at the other limits too
				m.Key, m.Headers = sample.Noise(sample.AtMost(min(1<<10, size/4), limits.KeyBytes)), sample.HeadersOf(numberedHeaders(sample.AtMost(min(20, size/100), limits.Headers)))
				sample.Pad(m, size-m.Size()+len(m.Payload))
			})
		},
	},
	{
		ID: "limits/key", Rule: "12.1", Needs: rig.Limit("KeyBytes"),
		Cause: "The declared limit leaves no room for escaping the key, or is not checked.",
		Run: func(p *probe.Probe) {
			atEdge(p, p.Rig.Spec.Limits.KeyBytes, func(m *sdk.Message, size int) { m.Key = bytes.Repeat([]byte{0xff}, size) })
		},
	},
	{
		ID: "limits/header-bytes", Rule: "12.1", Needs: rig.Limit("HeaderBytes"),
		Cause: "The declared limit leaves no room for escaping, or for the binder's own headers, or is not checked.",
		Run: func(p *probe.Probe) {
			atEdge(p, p.Rig.Spec.Limits.HeaderBytes, func(m *sdk.Message, size int) {
				// A length may take another byte to write, so that some sizes need a longer name.
				for spare := 0; len(m.Headers.Packed()) != size && spare < min(size, 40)*3; spare++ {
					m.Headers = sample.HeadersOf(map[string]any{strings.Repeat("h", 1+spare%3): sample.Noise(size - spare/3)})
				}
			})
		},
	},
	{
		ID: "limits/headers", Rule: "12.1", Needs: rig.Limit("Headers"),
		Cause: "The declared limit leaves no room for the binder's own headers, or is not checked.",
		Run: func(p *probe.Probe) {
			atEdge(p, p.Rig.Spec.Limits.Headers, func(m *sdk.Message, count int) {
				m.Key, m.Headers = []byte("k"), sample.HeadersOf(numberedHeaders(count))
			})
		},
	},
	{
		ID: "limits/destination", Rule: "12.1", Needs: rig.Limit("DestinationBytes"),
		Cause: "The declared limit leaves no room for escaping or for a suffix, or is not checked.",
		Run: func(p *probe.Probe) {
			namesAtEdge(p, p.Rig.Spec.Limits.DestinationBytes, func(name, other string) pair { return pair{destination: name, group: other} })
		},
	},
	{
		ID: "limits/group", Rule: "12.1", Needs: rig.Limit("GroupBytes"),
		Cause: "The declared limit leaves no room for escaping or for the destination's name, or is not checked.",
		Run: func(p *probe.Probe) {
			limits := p.Rig.Spec.Limits
			longest := stretch(p.Name, "d", limits.DestinationBytes)
			namesAtEdge(p, limits.GroupBytes, func(name, _ string) pair { return pair{destination: longest, group: name} })
		},
	},
	{
		ID: "limits/partitions", Rule: "12.1", Needs: append(rig.Limit("Partitions"), rig.Partitions),
		Cause: "The declared limit is off by one, or is not checked.",
		Run: func(p *probe.Probe) {
			limit := p.Rig.Spec.Limits.Partitions
			refusesPartitions(p, limit+1)
			if limit > p.Size(70, 300, 1100) {
				p.Skip("the declared limit is beyond what a run of this depth creates")
			}
			out, g := p.Pipe(probe.Partitioned(limit))
			g.Join(probe.Instance(limit-1, limit), probe.Acking).Gets(out.Send(limit)[limit-1])
		},
	},
	{
		ID: "limits/no-partitions", Rule: "12.2", Needs: []rig.Need{rig.Capability("NoPartitions")},
		Cause: "Partitioned is not read.",
		Run:   func(p *probe.Probe) { refusesPartitions(p, 2) },
	},
	{
		ID: "limits/duplicates-are-rare", Rule: "12.3", Needs: []rig.Need{rig.Capability("Duplicates")},
		Cause: "Acks do not reach the broker.",
		Run: func(p *probe.Probe) {
			h := p.Holding(200)
			h.Settle(sdk.Ack, h.Got...)
			h.Leave()
			next := h.Group.Afresh().Join(probe.Acking)
			p.Pause(probe.HandlerTime)
			next.Gets(h.Out.Sentinels()...)
			if again := probe.Read(p, func() int { return len(next.Subjects()) }); again > len(h.IDs)/2 {
				p.Failf("%d of %d acked messages came again", again, len(h.IDs))
			}
		},
	},
}

// atEdge sends messages that are just within a limit, at it and just past it.
func atEdge(p *probe.Probe, limit int, shapes ...func(m *sdk.Message, size int)) {
	out, g := p.Pipe()
	m := g.Join(probe.Acking)
	var due []string
	for _, shape := range shapes {
		messages := out.Numbered(3)
		for i, size := range []int{limit, limit + 1, limit - 1} {
			shape(&messages[i], size)
		}
		for i, outcome := range p.Outcomes(out.Post(messages...)) {
			switch past := p.Rig.Spec.Limits.CheckMessage(&messages[i]); {
			case past == nil && outcome == nil:
				due = append(due, sample.IDsOf(messages)[i])
			case past == nil:
				p.Failf("a message within the limit of %d was %s", limit, sample.Fate(outcome))
			case !errors.Is(outcome, sdk.ErrTooLarge):
				p.Failf("a message past the limit of %d was %s", limit, sample.Fate(outcome))
			}
		}
	}
	m.GetsOnly(out, due...)
}

// namesAtEdge binds names that are at a limit and differ only at their ends, and one that is past it.
func namesAtEdge(p *probe.Probe, limit int, pairOf func(name, other string) pair) {
	var pairs []pair
	for i, filler := range []string{"n", "n", "é/ ", "é/ "} {
		pairs = append(pairs, pairOf(stretch(p.Name, filler, limit-1)+strconv.Itoa(i), fmt.Sprint(p.Name, "-g", i)))
	}
	accepted := subscribe(p, pairs)
	if len(accepted) < len(pairs) {
		p.Failf("%d of %d names at the limit of %d bytes were refused", len(pairs)-len(accepted), len(pairs), limit)
	}
	exchange(p, accepted)
	past := pairOf(stretch(p.Name, "n", limit+1), p.Name)
	g := p.DestinationNamed(past.destination).GroupNamed(past.group)
	other := g.Destination.Group("g")
	_, producerErr := g.Destination.TryProducer(probe.Requiring(other, g, other))
	_, consumerErr := g.TryJoin()
	refused(p, fmt.Sprintf("a name of %d bytes", limit+1), producerErr, consumerErr)
	// Limits count bytes, and hold without a group too.
	past = pairOf(stretch(p.Name, "é", limit+1), p.Name)
	g = p.DestinationNamed(past.destination).GroupNamed(past.group)
	_, producerErr = g.Destination.TryProducer(probe.Requiring(g))
	if past.group == p.Name {
		g = g.Destination.Anonymous()
	}
	_, consumerErr = g.TryJoin()
	refused(p, fmt.Sprintf("a name of %d bytes in fewer letters", limit+1), producerErr, consumerErr)
}

func refusesPartitions(p *probe.Probe, count int) {
	d := p.Destination()
	_, producerErr := d.TryProducer(func(o *probe.Producer) { o.Spec.Partitioned, o.Spec.PartitionCount = true, count })
	_, consumerErr := d.Group("a").TryJoin(probe.Instance(0, count))
	refused(p, fmt.Sprint(count, " partitions"), producerErr, consumerErr)
}

func refused(p *probe.Probe, what string, producerErr, consumerErr error) {
	if !errors.Is(producerErr, sdk.ErrInvalid) || !errors.Is(consumerErr, sdk.ErrInvalid) {
		p.Failf("for %s, ErrInvalid was due; BindProducer returned %v, and BindConsumer %v", what, producerErr, consumerErr)
	}
}
