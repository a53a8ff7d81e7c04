package core_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/sdk"
)

func TestAFunctionNeverFeedsItself(t *testing.T) {
	for _, setting := range []string{"function.bindings.upper-in-0=upper", "bindings.upper.group=g"} {
		app := streamtest.New(t, load(t, setting))
		core.Function(app.Host, "upper", upper)
		app.Send("upper", "a")
		equal(t, payloads(streamtest.ReceiveAll[string](app, "upper-out-0")), []string{"A"})
	}
	host := newRig(t).host("function.bindings.upper-in-0=both", "function.bindings.upper-out-0=both")
	core.Function(host, "upper", upper)
	mentions(t, host.Start(t.Context()), "output of its own handler")
}

func TestAnInputPrefersItsSuffixedBinding(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.orders.destination=out", "bindings.orders-in-0.destination=in"))
	core.Consume(app.Host, "orders", ignore)
	app.Start()
	equal(t, bindingNames(app.Host), []string{"orders-in-0"})
}

func TestAnErrorJoinedToAHarmlessOneStillFails(t *testing.T) {
	app := streamtest.New(t, load(t))
	core.ConsumeBatch(app.Host, "batch", func(context.Context, []core.Message[int]) error { return errors.Join(core.BatchErrors{}, errBoom) })
	core.Process(app.Host, "skip", "out", func(context.Context, core.Message[int]) (int, error) { return 0, errors.Join(core.ErrSkip, errBoom) })
	core.Consume(app.Host, "only", func(context.Context, core.Message[int]) error {
		return fmt.Errorf("why: %w", errors.Join(core.ErrSkip))
	})
	for _, input := range []string{"batch", "skip", "only"} {
		app.Send(input, 1)
	}
	parkedFor(t, app, "batch", "boom")
	parkedFor(t, app, "skip", "boom")
	equal(t, len(app.Parked("only")), 0)
}

func TestResultsWaitForASubscription(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(5)...)
		start := func() *core.Host {
			host := r.host("bindings.in.group=g")
			core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil })
			must(t, host.Start(t.Context()))
			time.Sleep(time.Minute)
			synctest.Wait()
			return host
		}
		host := start()
		mentions(t, host.Ready(t.Context()), `binding "out"`, "required-groups")
		began := time.Now()
		must(t, host.Shutdown(t.Context()))
		equal(t, time.Since(began) <= 5*time.Second, true)

		host = start()
		r.publish("out")
		r.drain("out")
		time.Sleep(time.Minute)
		must(t, host.Ready(t.Context()))
		equal(t, [][]int{r.drain("out"), r.drain("in.g.dlq")}, [][]int{upTo(5), nil})
	})
}

func TestAResultThatWasOvertakenWhileUnroutableIsParkedNotReordered(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2)
		host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g")
		core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) {
			time.Sleep(time.Second)
			return m.Payload, nil
		})
		// The first result is returned only after the second has been stored.
		sends := 0
		r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, forward func() error) error {
			if sends++; sends > 1 {
				return forward()
			}
			time.AfterFunc(5*time.Second, func() { batch.ResolveRest(sdk.ErrUnroutable) })
			return nil
		}
		must(t, host.Start(t.Context()))
		time.Sleep(time.Minute)
		equal(t, [][]int{r.drain("out"), r.drain("in.g.dlq")}, [][]int{{2}, {1}})
	})
}

func TestAHeldMessageKeepsNoOtherAlive(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host := newRig(t).host("bindings.in.group=g", "bindings.in.destination=out", "shutdown-grace=1s")
		var receipts seen[*core.Receipt]
		core.Consume(host, "in", func(ctx context.Context, m core.Message[[]byte]) error {
			if m.Payload[0] == 0 {
				receipts.add(core.Hold(ctx))
			}
			return nil
		})
		out := core.Output[[]byte](host, "out")
		must(t, host.Start(t.Context()))
		payload := make([]byte, 32<<10)
		for i := range 5000 {
			payload[0] = byte(i % 50)
			out.SendAsync(t.Context(), payload)
		}
		must(t, out.Flush(t.Context()))
		synctest.Wait()
		runtime.GC()
		var memory runtime.MemStats
		if runtime.ReadMemStats(&memory); memory.HeapAlloc > 50<<20 {
			t.Errorf("%d held messages of 32 KiB keep %d MiB alive", len(receipts.all()), memory.HeapAlloc>>20)
		}
	})
}

func TestAMessageAsAResultKeepsItsHeadersAndKey(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g"))
	core.Process(app.Host, "in", "out", func(_ context.Context, m core.Message[string]) (core.Message[string], error) {
		m.Payload = fmt.Sprint(m.Binding, m.Group, m.Route)
		return m, nil
	})
	app.Send("in", core.ReplyWith("a", core.Header("h", 1)), core.Key(new("k")), core.Route("r"))
	app.Send("in", "b", core.Key((*string)(nil)))
	got := streamtest.ReceiveAll[string](app, "out")
	equal(t, [4]any{got[0].Payload, got[0].Headers.Map(), got[0].Key, got[1].Key}, [4]any{"ingr", map[string]any{"h": int32(1)}, []byte("k"), []byte(nil)})
}

func TestTheRouterRespectsConditions(t *testing.T) {
	app := streamtest.New(t, load(t, "spring.cloud.function.routing-expression='sink'"))
	core.Consume(app.Host, "sink", ignore, core.When("headers['v'] == 2"))
	app.Send("functionRouter", "a", core.Header("v", 2))
	app.Send("functionRouter", "b", core.Header("v", 1))
	parkedFor(t, app, "functionRouter", "no handler's condition")
}

func TestACompositionCarriesOptionsAndErrorHandlers(t *testing.T) {
	app := streamtest.New(t, load(t, "spring.cloud.function.definition=tag|upper"))
	core.Function(app.Host, "tag", func(_ context.Context, m core.Message[int]) (core.Reply, error) {
		return core.ReplyWith("a", core.Key(m.Payload), core.To("elsewhere")), nil
	})
	core.Function(app.Host, "upper", upper)
	core.OnError(app.Host, "upper", func(context.Context, core.Message[[]byte], error) error { return nil })
	app.Send("tagupper", 7)
	app.Send("tagupper", "no number")
	got := streamtest.Receive[string](app, "elsewhere")
	equal(t, [3]any{got.Payload, string(got.Key), len(app.Parked("tagupper"))}, [3]any{"A", "7", 0})
}

func TestASuppliedMessageIsNotDroppedInSilence(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host := newRig(t).host("spring.cloud.function.definition=tick|sink")
		next := 0
		core.Supply(host, "tick", func(context.Context) (int, error) { next++; return next, nil })
		var calls seen[int]
		core.Consume(host, "sink", func(_ context.Context, m core.Message[int]) error {
			calls.add(m.Payload)
			return errBoom
		})
		must(t, host.Start(t.Context()))
		time.Sleep(4 * time.Second)
		mentions(t, host.Shutdown(t.Context()), `supplier "tick"`, "not delivered", "boom")
		equal(t, calls.all(), []int{1, 1, 1})
	})
}

func TestJSONNullIsNoStruct(t *testing.T) {
	app := streamtest.New(t, load(t))
	var got seen[order]
	core.Consume(app.Host, "in", got.handle)
	app.Send("in", " null")
	app.Send("in", `[{"id":1},null]`)
	equal(t, [2]int{len(app.Parked("in")), len(got.all())}, [2]int{2, 0})
}

func TestPauseHoldsRetries(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		host := r.host("bindings.in.group=g")
		var calls seen[int]
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			if calls.add(m.Attempt); m.Attempt == 1 {
				return errors.Join(errBoom, host.Pause("in"))
			}
			return nil
		})
		must(t, host.Start(t.Context()))
		time.Sleep(time.Hour)
		equal(t, calls.all(), []int{1})
		must(t, host.Resume("in"))
		synctest.Wait()
		equal(t, calls.all(), []int{1, 2})
	})
}

func TestABatchHandlerSaysWhichMessageARefusalConcerns(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.consumer.batch-size=3", "bindings.in.consumer.batch-wait=1m"))
	out := core.Output[any](app.Host, "out")
	core.ConsumeBatch(app.Host, "in", func(ctx context.Context, _ []core.Message[int]) error {
		return core.BatchErrors{0: out.Emit(ctx, 0), 1: out.Emit(ctx, make(chan int)), 2: out.Emit(ctx, 2)}
	})
	for i := range 3 {
		app.Send("in", i)
	}
	parkedFor(t, app, "in", "cannot encode")
}

func TestAFailedStreamCanBeStartedAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		starts := 0
		host := startStream(r, func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
			if starts++; starts == 1 {
				panic("ouch")
			}
			return items
		})
		equal(t, status(t, host, "in").State, core.Stopped)
		mentions(t, host.Ready(t.Context()), "ouch")
		must(t, host.StartBinding(t.Context(), "in"))
		synctest.Wait()
		equal(t, r.drain("out"), []int{1})
	})
}

func TestAHandlerCanStopItsOwnInput(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2)
		host := r.host("bindings.in.group=g")
		core.Consume(host, "in", func(ctx context.Context, _ core.Message[int]) error { return host.StopBinding(ctx, "in") })
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, status(t, host, "in").State, core.Stopped)
		equal(t, r.drain("in"), []int{2})
	})
}

func TestShutdownDoesNotWaitForAPausedOrStoppedOutput(t *testing.T) {
	for name, left := range map[string][]int{"paused": nil, "stopped": {1}} {
		bubble(t, func(t *testing.T) {
			r := newRig(t)
			r.publish("in", 1)
			host := r.host("bindings.in.group=g", "bindings.in.consumer.auto-startup=false", "bindings.out.producer.required-groups=g",
				fmt.Sprint("bindings.out.producer.auto-startup=", name == "paused"))
			core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil })
			must(t, host.Start(t.Context()))
			must(t, errors.Join(host.Pause("out"), host.StartBinding(t.Context(), "in")))
			synctest.Wait()
			began := time.Now()
			must(t, host.Shutdown(t.Context()))
			equal(t, time.Since(began), 0)
			equal(t, r.drain("in"), left)
		})
	}
}

func TestStartReportsTheMistakesOfAllBindings(t *testing.T) {
	host := newRig(t).host("bindings.a.producer.partition-key-expression=@a", "bindings.b.producer.partition-key-expression=@b")
	core.Output[int](host, "a")
	core.Output[int](host, "b")
	mentions(t, host.Start(t.Context()), `output "a"`, `output "b"`)
}

func TestInTestsEachBinderHasItsOwnDestinations(t *testing.T) {
	app := streamtest.New(t, load(t, "default.destination=orders", "bindings.upper-in-0.binder=rabbit", "bindings.upper-out-0.binder=kafka"))
	core.Function(app.Host, "upper", upper)
	app.Send("upper", "a")
	equal(t, payloads(streamtest.ReceiveAll[string](app, "upper")), []string{"A"})
}
