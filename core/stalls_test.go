package core_test

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func forward(host *core.Host) {
	core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil })
}

func TestARebalanceWithdrawsResultsThatOnlyWait(t *testing.T) {
	for formName, f := range forms {
		for cause, block := range map[string]func(*rig, *core.Host) (unblock func()){
			"paused": func(r *rig, h *core.Host) func() {
				must(r.t, h.Pause("out"))
				return func() { must(r.t, h.Resume("out")) }
			},
			"stopped": func(r *rig, h *core.Host) func() {
				must(r.t, h.StopBinding(r.t.Context(), "out"))
				return func() { must(r.t, h.StartBinding(r.t.Context(), "out")) }
			},
			"cut off": func(r *rig, _ *core.Host) func() {
				r.set(func() {
					r.down, r.onSend = errCut, func(sdk.ProducerSpec, *sdk.Batch, func() error) error { return errCut }
				})
				return func() { r.set(func() { r.down, r.onSend = nil, nil }) }
			},
		} {
			t.Run(formName+"/"+cause, func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					r := newRig(t)
					host := r.host(append(f.settings, "bindings.in.group=g", "bindings.in.consumer.window=8",
						"bindings.out.producer.required-groups=g", "bindings.out.producer.window=2")...)
					f.register(host, func(m core.Message[order], emit func(int, ...core.SendOption) error) error { return emit(m.Payload.ID) })
					must(t, host.Start(t.Context()))
					unblock := block(r, host)
					r.publishBodies("in", `{"id":1}`, `{"id":2}`, `{"id":3}`, `{"id":4}`, `{"id":5}`)
					time.Sleep(10 * time.Second)
					must(t, host.Pause("in"))
					r.consumer(0).recallAll()
					time.Sleep(200 * time.Millisecond)
					equal(t, r.consumer(0).settled(), slices.Repeat([]sdk.Action{sdk.Release}, 5))

					unblock()
					time.Sleep(10 * time.Second)
					equal(t, r.drain("out"), nil)
				})
			})
		}
	}
}

func TestARebalanceWaitsForResultsThatAreUnderWay(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2)
		release := r.withhold()
		host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g", "bindings.out.producer.window=1")
		forward(host)
		must(t, host.Start(t.Context()))
		synctest.Wait()
		r.consumer(0).recallAll()
		time.Sleep(time.Minute)
		release()
		equal(t, r.consumer(0).settled(), []sdk.Action{sdk.Ack, sdk.Ack})
	})
}

func TestABatchThatSpansMovingAndStayingMessagesKeepsTheirOrder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.batch-size=2", "bindings.in.consumer.batch-wait=1s", "bindings.out.producer.required-groups=g")
		out := core.Output[int](host, "out")
		core.ConsumeBatch(host, "in", func(ctx context.Context, batch []core.Message[int]) (err error) {
			for _, m := range batch {
				err = out.Emit(ctx, m.Payload)
			}
			return err
		})
		must(t, host.Start(t.Context()))
		must(t, host.Pause("out"))
		r.publish("in", upTo(6)...)
		time.Sleep(time.Minute)
		r.consumer(0).spec.Recall(core.NoPartition, r.consumer(0).tokens.all()[0])
		time.Sleep(time.Second)
		equal(t, r.consumer(-1) != r.consumer(0), true)
		must(t, host.Resume("out"))
		time.Sleep(time.Minute)
		equal(t, r.drain("out"), upTo(6))
	})
}

func TestAnAnonymousInputsResultsAreNeverWithdrawn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.out.producer.required-groups=g")
		forward(host)
		must(t, host.Start(t.Context()))
		must(t, host.Pause("out"))
		must(t, host.Send(t.Context(), "in", 1))
		synctest.Wait()
		r.consumer(0).cut()
		time.Sleep(time.Minute)
		must(t, host.Resume("out"))
		synctest.Wait()
		equal(t, r.drain("out"), []int{1})
	})
}

func TestAPausedInputFetchesNothingAfterAReconnect(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.in.group=g")
		var got seen[int]
		core.Consume(host, "in", got.handle)
		must(t, host.Start(t.Context()))
		synctest.Wait()
		must(t, host.Pause("in"))
		r.consumer(0).cut()
		time.Sleep(time.Second)
		r.publish("in", 1, 2)
		time.Sleep(time.Minute)
		equal(t, r.consumer(1).tokens.all(), nil)
		must(t, host.Resume("in"))
		synctest.Wait()
		equal(t, got.all(), []int{1, 2})
	})
}

func TestALostConsumerIsNoticedWhileTheWindowIsFull(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.window=1", "shutdown-grace=1s")
		var got seen[int]
		core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error {
			core.Hold(ctx)
			return got.handle(ctx, m)
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		r.consumer(0).cut()
		time.Sleep(time.Second)
		equal(t, got.all(), []int{1, 1})
	})
}

func TestNestedWindowsThatCannotFitStopAndSaySo(t *testing.T) {
	flatten := func(windows iter.Seq[core.Item[[]int]]) iter.Seq[core.Item[int]] {
		return core.Map(windows, func(window []int) (int, error) { return len(window), nil })
	}
	for shape := range 4 * 4 * 13 {
		inner, outer, size := 1+shape%4, 1+shape/4%4, 1+shape/16
		for _, setting := range []string{fmt.Sprint("window=", size), fmt.Sprint("window-bytes=", size*smallMessage)} {
			t.Run(fmt.Sprint(inner, " by ", outer, " in ", setting), func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					r := newRig(t)
					r.publish("in", slices.Repeat([]int{1, 1, 0}, 12)...) // the zeros are filtered out
					host := startStream(r, func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
						return flatten(core.Window(sums(inner, 0)(items), outer, 0))
					}, "bindings.in.consumer."+setting)
					time.Sleep(time.Second)
					if inner*outer > size {
						mentions(t, host.Ready(t.Context()), "does not fit", "consumer.window")
					} else {
						must(t, host.Ready(t.Context()))
						equal(t, len(r.drain("out")), 24/(inner*outer))
					}
				})
			})
		}
	}
}

func TestARebalanceEmitsNoEmptyWindow(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		slow := func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
			return core.Map(items, func(n int) (int, error) { time.Sleep(time.Second); return n, nil })
		}
		startStream(r, func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
			return sums(0, time.Minute)(slow(items))
		})
		r.consumer(0).recallAll()
		time.Sleep(time.Hour)
		equal(t, r.drain("out"), []int{1})
	})
}

func TestDeadlinesHoldWhileADestinationBindsSlowly(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("default.producer.required-groups=g")
		must(t, host.Start(t.Context()))
		r.set(func() { r.bindTime = 5 * time.Second })
		within := func(limit time.Duration, call func(context.Context) error) error {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			start := time.Now()
			err := call(ctx)
			equal(t, time.Since(start) <= limit, true)
			return err
		}
		send := func(name string) func(context.Context) error {
			return func(ctx context.Context) error { return host.Send(ctx, name, 1) }
		}
		for range 2 {
			is(t, within(100*time.Millisecond, send("slow")), core.ErrUnconfirmed)
		}
		time.Sleep(5 * time.Second)
		must(t, within(0, send("slow"))) // the bind has outlived its senders

		patient := make(chan error, 1)
		go func() { patient <- host.Send(t.Context(), "other", 1) }()
		synctest.Wait()
		is(t, within(100*time.Millisecond, send("other")), core.ErrUnconfirmed)
		must(t, within(100*time.Millisecond, host.Shutdown))
		is(t, <-patient, core.ErrStopped)
	})
}

func TestStoppingABindingEndsItsBind(t *testing.T) {
	for _, name := range []string{"in", "out"} {
		bubble(t, func(t *testing.T) {
			r := newRig(t)
			host := r.host("bindings.in.group=g", "bindings.out.group=g", "default.consumer.auto-startup=false", "default.producer.auto-startup=false")
			forward(host)
			must(t, host.Start(t.Context()))
			r.set(func() { r.bindTime = time.Minute })
			started := make(chan error, 1)
			go func() { started <- host.StartBinding(t.Context(), name) }()
			synctest.Wait()
			began := time.Now()
			must(t, host.StopBinding(t.Context(), name))
			equal(t, [2]any{time.Since(began), <-started != nil}, [2]any{time.Duration(0), true})
			time.Sleep(time.Hour)
			equal(t, status(t, host, name).State, core.Stopped)
			must(t, host.Ready(t.Context()))
			must(t, host.StartBinding(t.Context(), name))
			equal(t, status(t, host, name).State, core.Running)
		})
	}
}

func TestAFailureIsLoggedAtOnceWithItsMessagesPlace(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var log testkit.Transcript
		host := newRig(t).hostWith([]core.Option{core.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))},
			"bindings.in.group=g", "bindings.in.consumer.partitioned=true", "bindings.out.destination=in", "bindings.out.producer.partition-key-expression=payload")
		core.Consume(host, "in", func(context.Context, core.Message[int]) error { return errBoom })
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "out", 1, core.Key("k"), core.Header("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")))
		synctest.Wait()
		for _, part := range []string{"will try again", "error=boom", "partition=0", "offset=0", "key=k", "trace_id=0af7651916cd43dd8448eb211c80319c"} {
			if !strings.Contains(log.String(), part) {
				t.Errorf("the log lacks %q: %s", part, log.String())
			}
		}
	})
}

func TestMetricsEndWithTheHost(t *testing.T) {
	bubble(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		host := newRig(t).hostWith([]core.Option{core.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))})
		forward(host)
		must(t, host.Start(t.Context()))
		var running, stopped metricdata.ResourceMetrics
		must(t, reader.Collect(t.Context(), &running))
		must(t, host.Shutdown(t.Context()))
		must(t, reader.Collect(t.Context(), &stopped))
		equal(t, [2]int{len(running.ScopeMetrics), len(stopped.ScopeMetrics)}, [2]int{1, 0})
	})
}
