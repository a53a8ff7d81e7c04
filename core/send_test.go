package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/sdk"
)

func is(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want %v", err, target)
		}
	}
	if errors.Is(err, core.ErrRefused) && errors.Is(err, core.ErrUnconfirmed) {
		t.Fatalf("%v is both refused and unconfirmed", err)
	}
}

// withhold keeps batches from the broker until the returned function is called.
func (r *rig) withhold() (release func()) {
	var held []func() error
	r.set(func() {
		r.onSend = func(_ sdk.ProducerSpec, _ *sdk.Batch, forward func() error) error {
			r.set(func() { held = append(held, forward) })
			return nil
		}
	})
	return func() {
		// Batches that follow meanwhile must queue up behind the others.
		for synctest.Wait(); len(held) > 0; synctest.Wait() {
			forward := held[0]
			held = held[1:]
			must(r.t, forward())
		}
		r.set(func() { r.onSend = nil })
	}
}

func TestRefusals(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.spec.Capabilities = sdk.Capabilities{}
		host := r.host("max-message-size=100", "bindings.lenient.producer.allow-unroutable=true")
		out := core.Output[any](host, "out")
		ctx := t.Context()
		must(t, host.Start(ctx))

		err := out.Send(ctx, 1)
		is(t, err, core.ErrUnroutable, core.ErrRefused)
		mentions(t, err, `output "out"`, "required-groups", "producer.allow-unroutable")
		must(t, host.Send(ctx, "lenient", 1))

		is(t, out.Send(ctx, strings.Repeat("x", 101)), core.ErrTooLarge, core.ErrRefused)
		is(t, out.Send(ctx, 1, core.Header("h", strings.Repeat("x", 2<<20))), core.ErrTooLarge)
		var many []core.SendOption
		for i := range 1025 {
			many = append(many, core.Header(fmt.Sprint(i), i))
		}
		mentions(t, out.Send(ctx, 1, many...), "1025 headers")
		mentions(t, out.Send(ctx, make(chan int)), "refused", "cannot encode chan int")
		mentions(t, out.Send(ctx, 1, core.Header("h", order{})), "refused", `header "h"`)
		mentions(t, out.Send(ctx, 1, core.Delay(time.Second)), "refused", "cannot delay")
		mentions(t, out.Send(ctx, 1, core.TTL(time.Second)), "refused", "cannot expire")
		mentions(t, out.Emit(ctx, 1), "context of a handler")

		must(t, host.Shutdown(ctx))
		is(t, out.Send(ctx, 1), core.ErrStopped)
		is(t, host.Send(ctx, "other", 1), core.ErrStopped)
	})
}

func TestSendEndsOnTimeWhileTheBrokerIsDown(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.out.producer.required-groups=g", "bindings.out.producer.window=2")
		out := core.Output[int](host, "out")
		must(t, host.Start(t.Context()))
		r.set(func() {
			r.down = errors.New("connection refused")
			r.onSend = func(sdk.ProducerSpec, *sdk.Batch, func() error) error { return errCut }
		})
		for i := range 4 { // more than the window, which abandoned sends must not fill
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			start := time.Now()
			err := out.Send(ctx, i)
			cancel()
			is(t, err, core.ErrUnconfirmed, context.DeadlineExceeded)
			mentions(t, err, "connection refused")
			equal(t, time.Since(start), 2*time.Second)
		}
		mentions(t, host.Ready(t.Context()), `binding "out"`, "connection refused")

		start := time.Now()
		is(t, out.Send(t.Context(), 4), core.ErrUnconfirmed)
		equal(t, time.Since(start).Truncate(time.Second), 30*time.Second)

		r.set(func() { r.down, r.onSend = nil, nil })
		must(t, out.Send(t.Context(), 5))
		equal(t, r.drain("out"), []int{5})
	})
}

func TestPipelinedSendsAreBoundedAndFlushed(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.out.producer.required-groups=g", "bindings.out.producer.window=8")
		out := core.Output[[]byte](host, "out")
		var outcomes seen[string]
		core.OnSend(host, "out", func(m core.Message[[]byte], err error) { outcomes.add(fmt.Sprint(string(m.Payload), " ", err)) })
		must(t, host.Start(t.Context()))

		release := r.withhold()
		var accepted seen[int]
		flushed := make(chan error, 1)
		go func() {
			buffer := []byte("0")
			for _, i := range upTo(9) {
				buffer[0]++ // the host must have its own copy
				out.SendAsync(t.Context(), buffer)
				accepted.add(i)
			}
			flushed <- out.Flush(t.Context())
		}()
		synctest.Wait()
		equal(t, [2]int{len(accepted.all()), len(flushed)}, [2]int{8, 0})
		release()
		must(t, <-flushed)
		equal(t, r.drain("out"), upTo(9))
		equal(t, slices.Sorted(slices.Values(outcomes.all()))[8], "9 <nil>")
	})
}

func TestAnAsyncFailureIsNeverSilent(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host := newRig(t).host()
		out := core.Output[int](host, "out")
		must(t, host.Start(t.Context()))
		is(t, out.SendAsync(t.Context(), 1).Wait(t.Context()), core.ErrUnroutable)
		is(t, out.SendAsync(t.Context(), 1, core.Header("h", order{})).Err(), core.ErrRefused)
		is(t, out.Flush(t.Context()), core.ErrUnroutable)
		must(t, out.Flush(t.Context()))
		out.SendAsync(t.Context(), 2, core.To("elsewhere"))
		is(t, out.Flush(t.Context()), core.ErrUnroutable)
		out.SendAsync(t.Context(), 3)
		is(t, host.Shutdown(t.Context()), core.ErrUnroutable)
	})
}

func TestASendWaitsForTheHostToStart(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host := newRig(t).host("bindings.in.destination=out")
		var got seen[int]
		core.Consume(host, "in", got.handle)
		sent := make(chan error)
		go func() { sent <- core.Output[int](host, "out").Send(t.Context(), 1) }()
		synctest.Wait()
		must(t, host.Start(t.Context()))
		must(t, <-sent)
		must(t, core.Output[int](host, "out").Send(t.Context(), 2))
		synctest.Wait()
		equal(t, got.all(), []int{1, 2})
	})
}

func TestAProcessorPipelinesAndAcksOnlyAfterTheConfirm(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(5)...)
		host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g")
		var handled seen[int]
		core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) {
			handled.add(m.Payload)
			return m.Payload, nil
		})
		release := r.withhold()
		must(t, host.Start(t.Context()))
		time.Sleep(time.Hour) // an input's output has no deadline
		equal(t, handled.all(), upTo(5))
		equal(t, r.consumer(0).settled(), nil)
		release()
		equal(t, len(r.consumer(0).settled()), 5)
		equal(t, r.drain("out"), upTo(5))
	})
}

func TestAnInputIsParkedWhenItsOutputIsRefused(t *testing.T) {
	app := streamtest.New(t, load(t, "max-message-size=50"))
	out := core.Output[string](app.Host, "out")
	core.Consume(app.Host, "in", func(ctx context.Context, _ core.Message[int]) error {
		_ = out.Emit(ctx, strings.Repeat("x", 51)) // ignoring the error must not ack the input
		return nil
	})
	app.Send("in", 1)
	parkedFor(t, app, "in", "too large")
}

func TestDynamicDestinations(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("dynamic-destinations=a,b,c", "dynamic-destination-cache-size=2", "default.producer.required-groups=g",
			"bindings.named.destination=elsewhere")
		out := core.Output[int](host, "out")
		must(t, host.Start(t.Context()))
		for i, name := range []string{"a", "b", "a", "c", "a", "b", "named"} {
			must(t, out.Send(t.Context(), i, core.To(name)))
			synctest.Wait()
		}
		mentions(t, host.Send(t.Context(), "d", 9), `"d"`, "dynamic-destinations")
		equal(t, r.binds, map[string]int{"out": 1, "a": 1, "b": 2, "c": 1, "elsewhere": 1})
		equal(t, r.open, 4)
		equal(t, [][]int{r.drain("a"), r.drain("b"), r.drain("elsewhere")}, [][]int{{0, 2, 4}, {1, 5}, {6}})
	})
}

func TestDelayAndExpiry(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("default.producer.required-groups=g")
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "d", 1, core.Delay(time.Hour)))
		must(t, host.Send(t.Context(), "d", 2, core.Delay(time.Second)))
		must(t, host.Send(t.Context(), "d", 3, core.TTL(time.Second)))
		time.Sleep(time.Minute)
		equal(t, r.drain("d"), []int{2})
		time.Sleep(time.Hour)
		equal(t, r.drain("d"), []int{1})
	})
}

func TestTheHostActsOnTheRolesOfABindersOptions(t *testing.T) {
	type producerOptions struct {
		Route string `option:"routing-key-expression" role:"route"`
		Key   string `option:"key-expression" role:"key"`
		Delay string `option:"delay-expression" role:"delay"`
	}
	type consumerOptions struct {
		Prefetch int `option:"prefetch" default:"7" role:"window"`
		Threads  int `option:"max-concurrency" role:"max-concurrency"`
	}
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.spec.ProducerOptions, r.spec.ConsumerOptions = sdk.OptionsOf[producerOptions](), sdk.OptionsOf[consumerOptions]()
		r.spec.MetadataHeaders = map[string]sdk.Field{"x_route": sdk.FieldRoute}
		host := r.host("bindings.in.destination=out", "memory.bindings.in.consumer.max-concurrency=3",
			"memory.bindings.out.producer.routing-key-expression='to.' + payload.customer",
			"memory.default.producer.key-expression=payload.id", "memory.bindings.out.producer.delay-expression=headers['wait']")
		start := time.Now()
		var got seen[string]
		core.Consume(host, "in", func(_ context.Context, m core.Message[order]) error {
			got.add(fmt.Sprint(string(m.Key), " ", time.Since(start)))
			return nil
		}, core.When("headers['x_route'] == 'to.c'"))
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "out", order{42, "c"}, core.Header("wait", 1500)))
		mentions(t, host.Send(t.Context(), "out", order{}, core.Header("wait", "soon")), "refused", "milliseconds")
		time.Sleep(time.Minute)
		equal(t, got.all(), []string{"42 1.5s"})
		spec := r.consumer(0).spec
		equal(t, [2]int{spec.Window.Messages, spec.Concurrency}, [2]int{7, 3})
	})
}

func TestPartitionChoice(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		register func(*core.Host)
		payload  any
		want     int
	}{
		"text key":       {[]string{"partition-key-expression=payload.customer"}, nil, order{Customer: "customer-42"}, 3},
		"JSON as bytes":  {[]string{"partition-key-expression=payload.customer"}, nil, []byte(`{"customer":"customer-42"}`), 3},
		"JSON as text":   {[]string{"partition-key-expression=payload.id"}, nil, `{"id":-8}`, 1},
		"JSON long":      {[]string{"partition-key-expression=payload.id"}, nil, `{"id":1700000000000}`, 807048821 % 7},
		"header":         {[]string{"partition-key-expression=headers.h"}, nil, order{}, 6},
		"murmur2":        {[]string{"partition-key-expression=payload.id", "partition-hash=murmur2"}, nil, order{ID: 21}, 1173551340 % 7},
		"selector":       {[]string{"partition-key-expression=payload.id", "partition-selector-expression=#root + 1"}, nil, order{ID: 8}, 2},
		"key by binding": {nil, byID("out"), order{ID: 12}, 5},
		"key by name":    {[]string{"partition-key-extractor-name=byID"}, byID("byID"), `{"id":12}`, 5},
		"selector by name": {[]string{"partition-key-expression=payload.id", "partition-selector-name=last"}, func(h *core.Host) {
			core.SelectPartition(h, "last", func(_ any, count int) int { return 1 - count })
		}, order{}, 6},
	} {
		t.Run(name, func(t *testing.T) {
			settings := []string{"bindings.out.producer.partition-count=7"}
			for _, setting := range c.settings {
				settings = append(settings, "bindings.out.producer."+setting)
			}
			app := streamtest.New(t, load(t, settings...))
			if c.register != nil {
				c.register(app.Host)
			}
			out := core.Output[any](app.Host, "out")
			app.Start()
			must(t, out.Send(t.Context(), c.payload, core.Header("h", int64(-7))))
			equal(t, streamtest.Receive[order](app, "out").Partition, c.want)
		})
	}
}

func byID(name string) func(*core.Host) {
	return func(h *core.Host) { core.PartitionBy(h, name, func(m core.Message[order]) any { return m.Payload.ID }) }
}

func TestANullPartitionKeyIsRefused(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.out.producer.partition-key-expression=headers.h"))
	app.Start()
	err := app.Host.Send(t.Context(), "out", 1)
	is(t, err, core.ErrRefused)
	mentions(t, err, "partition", "null")
}
