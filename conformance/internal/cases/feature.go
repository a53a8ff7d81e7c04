package cases

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var featureCases = []probe.Case{
	{
		ID: "retains/later-group", Rule: "9.1", Needs: []rig.Need{rig.Retains},
		Cause: "A new group starts at the end of the log.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			ids := out.Send(10)
			first := d.Group("a").Join(probe.Acking)
			first.Acks(ids...)
			first.Leave()
			d.Group("b").Join().GetsOnly(out, ids...)
		},
	},
	{
		ID: "delay/waits", Rule: "9.4", Needs: []rig.Need{rig.Delays},
		Cause: "The delay is not passed on, or is read in the wrong unit.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, message := g.Join(), out.Numbered(1)[0]
			m.Gets(out.Sentinels()...)
			message.Delay = 1500 * time.Millisecond
			sent := time.Now()
			m.Gets(out.Put(message)...)
			// The margin is for a broker that rounds its clock.
			if took := time.Since(sent); took < message.Delay-100*time.Millisecond {
				p.Failf("a message with a delay of %v came after %v", message.Delay, took)
			}
		},
	},
	{
		ID: "delay/holds-up-nothing", Rule: "9.4", Needs: []rig.Need{rig.Delays},
		Cause: "Delayed messages wait in one queue, of which only the head is looked at.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, messages := g.Join(), out.Numbered(3)
			messages[0].Delay, messages[1].Delay = time.Hour, 100*time.Millisecond
			m.GetsOnly(out, out.Put(messages...)[1:]...)
		},
	},
	{
		ID: "expiry/discards", Rule: "9.5", Needs: []rig.Need{rig.Expires},
		Cause: "The time to live is not passed on, or is read in the wrong unit.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := out.Numbered(3)
			messages[1].TTL = time.Second
			ids := out.Put(messages...)
			p.Pause(2 * time.Second)
			g.Join().GetsOnly(out, ids[0], ids[2])
		},
	},
	{
		ID: "expiry/keeps-the-living", Rule: "9.5", Needs: []rig.Need{rig.Expires},
		Cause: "The time to live is read in the wrong unit.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			message := out.Numbered(1)[0]
			message.TTL = 10 * time.Minute
			ids := out.Put(message)
			p.Pause(time.Second)
			g.Join().Gets(ids...)
		},
	},
	{
		ID: "header-modes/none", Rule: "9.6", Needs: []rig.Need{rig.HeaderModes},
		Cause: "The producer's HeaderMode is not read.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(func(o *probe.Producer) { o.Spec.HeaderMode = sdk.NoHeaders })
			message := out.Dressed()
			got := g.Join().Gets(out.Put(message)...)[0]
			if _, written := got.Headers.Get("tenant"); written {
				p.Failf("a message that was sent with NoHeaders came with %v", got.Headers)
			}
			p.Same(sdk.Message{Payload: message.Payload, Key: got.Key}, got)
		},
	},
	{
		ID: "header-modes/embedded", Rule: "9.6", Needs: []rig.Need{rig.HeaderModes},
		Cause: "The headers travel natively, or the consumer does not take them out of the payload.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(func(o *probe.Producer) { o.Spec.HeaderMode = sdk.EmbeddedHeaders })
			reading := func(mode sdk.HeaderMode) probe.MemberOption {
				return func(m *probe.Member) { m.Spec.HeaderMode = mode }
			}
			decoder, raw := g.Join(reading(sdk.EmbeddedHeaders)), g.Destination.Group("b").Join(reading(sdk.NoHeaders))
			message := sample.WithHeaders(map[string]any{"correlationId": "order-7"})
			out.Put(message)
			p.Same(message, decoder.GetsAny(1)[0])
			if wire := raw.GetsAny(1)[0].Payload; !bytes.HasSuffix(wire, message.Payload) || !bytes.Contains(wire, []byte("order-7")) {
				p.Failf("a consumer with NoHeaders got the payload %q, which is not the headers and then the payload", wire)
			}
		},
	},
	{
		ID: "fairness/stuck-partition", Rule: "9.7", Needs: []rig.Need{rig.FairPartitions},
		Cause: "Receive returns whatever is ready up to its limit, so one partition takes all the room.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			const size = 8
			out, g := p.Pipe(probe.Partitioned(2))
			m := g.Join(probe.Window(size), func(m *probe.Member) { m.BeyondWindow = size })
			sendTo := func(partition, n int) []string {
				messages := out.Numbered(n)
				for i := range messages {
					messages[i].Partition = partition
				}
				return out.Put(messages...)
			}
			stuck := sendTo(0, 100)
			m.Gets(stuck[0])
			p.Pause(300 * time.Millisecond) // for the binder to deliver all that it would
			m.Gets(sendTo(1, 1)...)
			if held := probe.Read(p, func() int { return len(m.Subjects()) }) - 1; held > size {
				p.Failf("with a window of %d, one partition has %d unsettled", size, held)
			}
		},
	},
	{
		ID: "watch/waits", Rule: "9.8", Needs: []rig.Need{rig.Watches},
		Cause: "Watch returns at once, holds a lock that Receive or Settle needs, or does not heed its context.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			ctx, cancel := context.WithCancel(p.Ctx)
			defer cancel()
			lost := m.Watch(ctx)
			m.Acks(out.Send(20)...)
			if lost.Err() != nil {
				p.Failf("Watch of a working consumer ended with: %v", context.Cause(lost))
			}
			cancel()
			p.Must("Watch, with a context that ends", p.Call(func(context.Context) error {
				<-lost.Done()
				if err := context.Cause(lost); !errors.Is(err, context.Canceled) {
					return err
				}
				return nil
			}))
		},
	},
	{
		ID: "backlog/counts-fetched", Rule: "9.9", Needs: []rig.Need{rig.CountsFetched},
		Cause: "The count is only the broker's, and leaves out the binder's own buffer.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			out.Send(100)
			m := g.Join(probe.Manual, probe.Window(50))
			want := int64(100 - len(m.Take(sdk.Limit{Messages: 10, Bytes: 1 << 20})))
			p.Pause(300 * time.Millisecond) // for the binder to fetch ahead
			p.Eventually(func() string {
				var count int64
				p.Must("Backlog", p.Call(func(ctx context.Context) (err error) {
					count, err = m.Bound.(sdk.Backlogger).Backlog(ctx)
					return err
				}))
				if count != want {
					return fmt.Sprintf("the backlog is %d, while Receive has not returned %d", count, want)
				}
				return ""
			})
		},
	},
}
