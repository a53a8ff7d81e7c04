package schemaregistry_test

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

type item struct {
	N int `json:"n"`
}

const (
	itemSchema = `{"type":"record","name":"item","fields":[{"name":"n","type":"long"}]}`
	// The binding raw writes bytes to in, and check reads out.
	bindings = `
streamhost:
  default.serialization.schema.registry.url: URL
  bindings:
    raw: {destination: NAME}
    in: {destination: NAME, group: NAME, consumer.max-attempts: 1, serialization.value.deserializer: avro}
    out: {destination: NAME.out, serialization.value.serializer: avro}
    check: {destination: NAME.out, group: NAME, serialization.value.deserializer: avro}
`
)

// itemBody takes a number below 64.
func itemBody(header []byte, n int) []byte { return append(header, byte(2*n)) }

func TestEveryFormWaitsForTheRegistry(t *testing.T) {
	t.Parallel()
	type form struct {
		pairs    []string
		register func(*core.Host, func(context.Context, core.Message[item]) error)
	}
	consume := func(h *core.Host, handle func(context.Context, core.Message[item]) error) {
		core.Consume(h, "in", handle)
	}
	for name, f := range map[string]form{
		"single":          {register: consume},
		"handler timeout": {[]string{"streamhost.bindings.in.consumer.handler-timeout=10s"}, consume},
		"ordering key":    {[]string{"streamhost.bindings.in.consumer.ordering=key", "streamhost.bindings.in.consumer.ordering-key-expression=payload.n >= 0"}, consume},
		"conditions": {register: func(h *core.Host, handle func(context.Context, core.Message[item]) error) {
			core.Consume(h, "in", handle, core.When("payload.n < 2"))
			core.Consume(h, "in", handle, core.If(func(m core.Message[item]) bool { return m.Payload.N >= 2 }))
			core.Consume(h, "in", func(context.Context, core.Message[[]byte]) error { return nil })
		}},
		"router": {[]string{"spring.cloud.function.routing-expression=payload.n >= 0 ? 'f' : 'g'", "streamhost.function.bindings.functionRouter-in-0=in"},
			func(h *core.Host, handle func(context.Context, core.Message[item]) error) {
				core.Consume(h, "f", handle)
			}},
		"batch": {register: func(h *core.Host, handle func(context.Context, core.Message[item]) error) {
			core.ConsumeBatch(h, "in", func(ctx context.Context, batch []core.Message[item]) error {
				for _, m := range batch {
					_ = handle(ctx, m)
				}
				return nil
			})
		}},
		"stream": {register: func(h *core.Host, handle func(context.Context, core.Message[item]) error) {
			core.Stream(h, "in", "", func(items iter.Seq[core.Item[item]]) iter.Seq[core.Item[int]] {
				return core.Map(items, func(i item) (int, error) { return 0, handle(context.Background(), core.Message[item]{Payload: i}) })
			})
		}},
		"polled": {register: func(h *core.Host, handle func(context.Context, core.Message[item]) error) {
			poller := core.Polled[item](h, "in")
			go func() {
				for t.Context().Err() == nil {
					if _, err := poller.Poll(t.Context(), handle); err != nil {
						time.Sleep(10 * time.Millisecond)
					}
				}
			}()
		}},
		"pipe": {[]string{"streamhost.pipes.p.from=in", "streamhost.pipes.p.to=out", "streamhost.pipes.p.filter=payload.n >= 0"},
			func(h *core.Host, handle func(context.Context, core.Message[item]) error) {
				core.Pipes(h)
				core.Consume(h, "check", handle)
			}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			header, g := r.register(r.name+"-value", sr.TypeAvro, itemSchema), r.gated()
			h := r.host(bindings, f.pairs...)
			var got testkit.List[int]
			f.register(h, func(_ context.Context, m core.Message[item]) error { got.Add(m.Payload.N); return nil })
			raw := core.Output[[]byte](h, "raw")
			g.status.Store(http.StatusServiceUnavailable)
			r.start(h)
			for n := range 4 {
				testkit.Must(t, raw.Send(t.Context(), itemBody(header, n)))
			}
			awaitNotReady(t, h, `"in"`, "503")
			g.status.Store(http.StatusNotFound) // a proxy's, which says nothing about the schema
			awaitNotReady(t, h, `"in"`, "check schema.registry.url")
			g.status.Store(0)
			wantEqual(t, fmt.Sprint(awaitAll(t, &got, 4)), "[0 1 2 3]")
			testkit.Must(t, h.Ready(t.Context()))
			testkit.Eventually(t, "nothing in flight", func() bool { return statsOf(h, "in").InFlight == 0 })
			s := statsOf(h, "in")
			wantEqual(t, s.Parked+s.Retried+s.Requeued, 0)
		})
	}
}

func TestSendsWaitForTheRegistry(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"result", "result with a handler timeout", "send in a handler", "send", "supplier"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			g := r.gated()
			pairs := []string{"streamhost.bindings.in.serialization.value.deserializer=", "streamhost.bindings.in.consumer.back-off-initial-interval=10ms"}
			switch how {
			case "result with a handler timeout":
				pairs = append(pairs, "streamhost.bindings.in.consumer.handler-timeout=200ms")
			case "send":
				pairs = append(pairs, "streamhost.send-timeout=300ms")
			}
			h := r.host(bindings, pairs...)
			got, raw, out := collect[item](h, "check"), core.Output[item](h, "raw"), core.Output[item](h, "out")
			if how == "supplier" {
				core.Supply(h, "out", func(context.Context) (item, error) { return item{7}, nil })
			}
			core.Consume(h, "in", func(ctx context.Context, m core.Message[item]) error {
				if how != "send in a handler" {
					return out.Emit(ctx, m.Payload)
				}
				ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
				defer cancel()
				if g.status.Load() == 0 {
					ctx = context.WithoutCancel(ctx)
				}
				return out.Send(ctx, m.Payload)
			})
			g.status.Store(http.StatusBadGateway)
			r.start(h)
			switch how {
			case "send":
				testkit.WantError(t, out.Send(t.Context(), item{1}), core.ErrUnconfirmed, "schema registry")
				patient, cancel := context.WithTimeout(t.Context(), testkit.Patience)
				defer cancel()
				go func() { _ = out.Send(patient, item{7}) }()
			case "supplier":
			default:
				testkit.Must(t, raw.Send(t.Context(), item{7}))
			}
			awaitNotReady(t, h, `"out"`, "502")
			if how == "send in a handler" || how == "result with a handler timeout" {
				testkit.Eventually(t, "more tries than max-attempts", func() bool { return statsOf(h, "in").Requeued >= 2 })
			}
			g.status.Store(0)
			wantEqual(t, awaitAll(t, got, 1)[0].Payload, item{7})
			wantEqual(t, statsOf(h, "in").Parked, 0)
		})
	}
}

// Whether its input or its output waits, a member gives up partitions and stops, and leaves every message to the next.
func TestAMemberThatWaitsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for _, side := range []string{"in", "out"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			header := r.register(r.name+"-value", sr.TypeAvro, itemSchema)
			pairs := append(r.on("kafka"), "streamhost.shutdown-grace=10m", "streamhost.kafka.binder.min-partition-count=2",
				"streamhost.bindings.raw.producer.partition-count=2", "streamhost.bindings.raw.producer.partition-key-expression=headers['n']")
			forward := func(_ context.Context, m core.Message[item]) (item, error) { return m.Payload, nil }
			healthy := r.host(bindings, pairs...)
			direct := r.url
			r.gated().status.Store(http.StatusServiceUnavailable)
			cutOff := r.url
			r.url = direct
			waiting := r.host(bindings, append(pairs, "streamhost.bindings."+side+".serialization.schema.registry.url="+cutOff)...)
			core.Process(waiting, "in", "out", forward)
			raw := core.Output[[]byte](waiting, "raw")
			r.start(waiting)
			for n := range 8 {
				testkit.Must(t, raw.Send(t.Context(), itemBody(header, n), core.Header("n", int32(n))))
			}
			awaitNotReady(t, waiting, `"`+side+`"`, "503")

			var got testkit.List[int]
			core.Consume(healthy, "in", func(_ context.Context, m core.Message[item]) error { got.Add(m.Payload.N); return nil })
			r.start(healthy)
			awaitAll(t, &got, 4)
			testkit.Must(t, waiting.Shutdown(t.Context()))
			wantEqual(t, fmt.Sprint(slices.Sorted(slices.Values(awaitAll(t, &got, 8)))), "[0 1 2 3 4 5 6 7]")
			wantEqual(t, statsOf(waiting, "in").Parked, 0)
		})
	}
}

func TestATimeoutAfterAWaitForTheRegistryUsesNoAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g := r.gated()
	h := r.host(bindings, "streamhost.bindings.in.serialization.value.deserializer=", "streamhost.bindings.in.consumer.handler-timeout=3s")
	got, raw, out := collect[item](h, "check"), core.Output[item](h, "raw"), core.Output[item](h, "out")
	core.Consume(h, "in", func(ctx context.Context, m core.Message[item]) error {
		waits := g.status.Load() != 0
		err := out.Emit(ctx, m.Payload)
		if waits { // the wait has left too little for the rest of its work
			<-ctx.Done()
		}
		return err
	})
	g.status.Store(http.StatusBadGateway)
	r.start(h)
	testkit.Must(t, raw.Send(t.Context(), item{7}))
	awaitNotReady(t, h, `"out"`, "502")
	g.status.Store(0)
	awaitAll(t, got, 1)
	testkit.Eventually(t, "it is settled", func() bool { s := statsOf(h, "in"); return s.Acked+s.Parked > 0 })
	wantEqual(t, statsOf(h, "in").Parked, 0)
}
