package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

var featureCases = []testCase{
	{
		id: "retains/later-group", rule: "9.1", needs: []need{retains},
		cause: "A new group starts at the end of the log.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer()
			ids := out.send(10)
			first := d.group("a").join(acking)
			first.acks(ids...)
			first.leave()
			d.group("b").join().getsOnly(out, ids...)
		},
	},
	{
		id: "delay/waits", rule: "9.4", needs: []need{delays},
		cause: "The delay is not passed on, or is read in the wrong unit.",
		run: func(p *probe) {
			out, g := p.pipe()
			m, message := g.join(), out.numbered(1)[0]
			m.gets(out.sentinels()...)
			message.Delay = 1500 * time.Millisecond
			sent := time.Now()
			m.gets(out.put(message)...)
			// The margin is for a broker that rounds its clock.
			if took := time.Since(sent); took < message.Delay-100*time.Millisecond {
				p.failf("a message with a delay of %v came after %v", message.Delay, took)
			}
		},
	},
	{
		id: "delay/holds-up-nothing", rule: "9.4", needs: []need{delays},
		cause: "Delayed messages wait in one queue, of which only the head is looked at.",
		run: func(p *probe) {
			out, g := p.pipe()
			m, messages := g.join(), out.numbered(3)
			messages[0].Delay, messages[1].Delay = time.Hour, 100*time.Millisecond
			m.getsOnly(out, out.put(messages...)[1:]...)
		},
	},
	{
		id: "expiry/discards", rule: "9.5", needs: []need{expires},
		cause: "The time to live is not passed on, or is read in the wrong unit.",
		run: func(p *probe) {
			out, g := p.pipe()
			messages := out.numbered(3)
			messages[1].TTL = time.Second
			ids := out.put(messages...)
			p.pause(2 * time.Second)
			g.join().getsOnly(out, ids[0], ids[2])
		},
	},
	{
		id: "expiry/keeps-the-living", rule: "9.5", needs: []need{expires},
		cause: "The time to live is read in the wrong unit.",
		run: func(p *probe) {
			out, g := p.pipe()
			message := out.numbered(1)[0]
			message.TTL = 10 * time.Minute
			ids := out.put(message)
			p.pause(time.Second)
			g.join().gets(ids...)
		},
	},
	{
		id: "header-modes/none", rule: "9.6", needs: []need{headerModes},
		cause: "The producer's HeaderMode is not read.",
		run: func(p *probe) {
			out, g := p.pipe(func(o *producer) { o.spec.HeaderMode = sdk.NoHeaders })
			message := out.dressed()
			got := g.join().gets(out.put(message)...)[0]
			if _, written := got.Headers.Get("tenant"); written {
				p.failf("a message that was sent with NoHeaders came with %v", got.Headers)
			}
			p.same(sdk.Message{Payload: message.Payload, Key: got.Key}, got)
		},
	},
	{
		id: "header-modes/embedded", rule: "9.6", needs: []need{headerModes},
		cause: "The headers travel natively, or the consumer does not take them out of the payload.",
		run: func(p *probe) {
			out, g := p.pipe(func(o *producer) { o.spec.HeaderMode = sdk.EmbeddedHeaders })
			reading := func(mode sdk.HeaderMode) memberOption { return func(m *member) { m.spec.HeaderMode = mode } }
			decoder, raw := g.join(reading(sdk.EmbeddedHeaders)), g.destination.group("b").join(reading(sdk.NoHeaders))
			message := withHeaders(map[string]any{"correlationId": "order-7"})
			out.put(message)
			p.same(message, decoder.getsAny(1)[0])
			if wire := raw.getsAny(1)[0].Payload; !bytes.HasSuffix(wire, message.Payload) || !bytes.Contains(wire, []byte("order-7")) {
				p.failf("a consumer with NoHeaders got the payload %q, which is not the headers and then the payload", wire)
			}
		},
	},
	{
		id: "fairness/stuck-partition", rule: "9.7", needs: []need{fairPartitions},
		cause: "Receive returns whatever is ready up to its limit, so one partition takes all the room.",
		run: func(p *probe) {
			const size = 8
			out, g := p.pipe(partitioned(2))
			m := g.join(window(size), func(m *member) { m.beyondWindow = size })
			sendTo := func(partition, n int) []string {
				messages := out.numbered(n)
				for i := range messages {
					messages[i].Partition = partition
				}
				return out.put(messages...)
			}
			stuck := sendTo(0, 100)
			m.gets(stuck[0])
			p.pause(300 * time.Millisecond) // for the binder to deliver all that it would
			m.gets(sendTo(1, 1)...)
			if held := read(p, func() int { return len(m.subjects()) }) - 1; held > size {
				p.failf("with a window of %d, one partition has %d unsettled", size, held)
			}
		},
	},
	{
		id: "watch/waits", rule: "9.8", needs: []need{watches},
		cause: "Watch returns at once, holds a lock that Receive or Settle needs, or does not heed its context.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(acking)
			ctx, cancel := context.WithCancel(p.ctx)
			defer cancel()
			lost := m.watch(ctx)
			m.acks(out.send(20)...)
			if lost.Err() != nil {
				p.failf("Watch of a working consumer ended with: %v", context.Cause(lost))
			}
			cancel()
			p.must("Watch, with a context that ends", p.call(func(context.Context) error {
				<-lost.Done()
				if err := context.Cause(lost); !errors.Is(err, context.Canceled) {
					return err
				}
				return nil
			}))
		},
	},
	{
		id: "watch/reports-loss", rule: "9.8", needs: []need{watches, cuttable},
		cause: "Only a fetch notices a lost connection, and none is made while the window is full.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(window(4))
			out.send(8)
			held := m.getsAny(4)
			lost := m.watch(p.ctx)
			p.disturb("cut the connections", p.runner.CutConnections)
			if !wake.Sleep(lost, p.runner.Patience/3) {
				return
			}
			// Silence is right for a consumer that has survived.
			p.update(func() { m.decide(held[0], sdk.Ack) })
			p.awaitThat(func() bool { return m.broken || len(m.subjects()) > len(held) }, "Watch reported nothing, and the consumer delivers no more")
			if read(p, func() bool { return m.broken }) {
				p.failf("the consumer was broken, and Watch had reported nothing after %v", p.runner.Patience/3)
			}
		},
	},
	{
		id: "backlog/counts-fetched", rule: "9.9", needs: []need{countsFetched},
		cause: "The count is only the broker's, and leaves out the binder's own buffer.",
		run: func(p *probe) {
			out, g := p.pipe()
			out.send(100)
			m := g.join(manual, window(50))
			want := int64(100 - len(m.take(sdk.Limit{Messages: 10, Bytes: 1 << 20})))
			p.pause(300 * time.Millisecond) // for the binder to fetch ahead
			p.eventually(func() string {
				var count int64
				p.must("Backlog", p.call(func(ctx context.Context) (err error) {
					count, err = m.bound.(sdk.Backlogger).Backlog(ctx)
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

// watch runs Watch. The result ends when it returns, with its error as the cause.
func (m *member) watch(ctx context.Context) context.Context {
	lost, lose := context.WithCancelCause(context.Background())
	go func() { lose(guarded(func() error { return m.bound.(sdk.Watcher).Watch(ctx) })) }()
	return lost
}
