package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
)

func TestShutdownFinishesWhatHasStartedAndReturnsTheRest(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(4)...)
		host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g")
		core.Process(host, "in", "out", func(ctx context.Context, m core.Message[int]) (int, error) {
			time.Sleep(10 * time.Second)
			return m.Payload, ctx.Err()
		})
		ctx, stop := context.WithTimeout(t.Context(), 15*time.Second)
		defer stop()
		start := time.Now()
		must(t, host.Run(ctx))
		equal(t, time.Since(start), 20*time.Second)
		equal(t, [][]int{r.drain("out"), r.drain("in"), r.drain("in.g.dlq")}, [][]int{{1, 2}, {3, 4}, nil})
	})
}

func TestShutdownIsNeverAFailureOfTheMessage(t *testing.T) {
	for name, c := range map[string]struct {
		attempts int
		handle   func(context.Context) error
		takes    time.Duration
	}{
		"past the grace period": {1, func(ctx context.Context) error { <-ctx.Done(); return core.Permanent(ctx.Err()) }, 30 * time.Second},
		"in back-off":           {2, func(context.Context) error { return errBoom }, 0},
		"failing meanwhile":     {1, func(context.Context) error { time.Sleep(time.Second); return errBoom }, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				r.publish("in", 1, 2)
				host := r.host("bindings.in.group=g", fmt.Sprint("bindings.in.consumer.max-attempts=", c.attempts))
				core.Consume(host, "in", func(ctx context.Context, _ core.Message[int]) error { return c.handle(ctx) })
				must(t, host.Start(t.Context()))
				synctest.Wait()
				start := time.Now()
				err := host.Shutdown(t.Context())
				equal(t, time.Since(start), c.takes)
				equal(t, err != nil, c.takes == 30*time.Second)
				equal(t, [][]int{r.drain("in"), r.drain("in.g.dlq")}, [][]int{{1, 2}, nil})
			})
		})
	}
}

func TestShutdownIsBoundedWhenAHandlerOrBrokerIsStuck(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		host := r.host("bindings.in.group=g", "shutdown-grace=5s", "send-timeout=1h")
		out := core.Output[int](host, "out")
		stuck := make(chan struct{})
		defer close(stuck)
		core.Consume(host, "in", func(context.Context, core.Message[int]) error { <-stuck; return nil })
		must(t, host.Start(t.Context()))
		r.withhold()
		pending := out.SendAsync(t.Context(), 1)
		synctest.Wait()
		start := time.Now()
		mentions(t, host.Shutdown(t.Context()), "1 messages were unfinished", "1 messages were not confirmed")
		equal(t, time.Since(start), 7*time.Second)
		is(t, pending.Wait(t.Context()), core.ErrUnconfirmed)
		equal(t, r.drain("in"), []int{1})
	})
}

func TestALateAckCannotSettleAnotherDelivery(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		host := r.host("bindings.in.group=g")
		var receipts seen[*core.Receipt]
		core.Consume(host, "in", func(ctx context.Context, _ core.Message[int]) error {
			receipts.add(core.Hold(ctx))
			return nil
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		r.consumer(0).cut()
		time.Sleep(time.Second)
		is(t, receipts.all()[0].Ack(), core.ErrStale)
		synctest.Wait()
		equal(t, r.consumer(1).settled(), nil)
		must(t, receipts.all()[1].Ack())
		is(t, receipts.all()[1].Ack(), core.ErrStale)
		must(t, host.Shutdown(t.Context()))
		equal(t, r.drain("in"), nil)
	})
}

func TestARecallReleasesAllButTheRunningHandler(t *testing.T) {
	for name, c := range map[string]struct {
		first error
		want  []sdk.Action
	}{
		"running":     {nil, []sdk.Action{sdk.Release, sdk.Release, sdk.Ack}},
		"in back-off": {errBoom, []sdk.Action{sdk.Release, sdk.Release, sdk.Release}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				r.publish("in", 1, 2, 3)
				host := r.host("bindings.in.group=g", "bindings.in.consumer.back-off-initial-interval=10s")
				core.Consume(host, "in", func(context.Context, core.Message[int]) error {
					if c.first == nil {
						time.Sleep(time.Second)
					}
					return c.first
				})
				must(t, host.Start(t.Context()))
				synctest.Wait()
				must(t, host.Pause("in"))
				r.consumer(0).recallAll()
				time.Sleep(2 * time.Second)
				equal(t, r.consumer(0).settled(), c.want)
			})
		})
	}
}

func TestTheWindowBoundsWhatIsFetched(t *testing.T) {
	for setting, want := range map[string]int64{"window=10": 10, fmt.Sprint("window-bytes=", 3*smallMessage-1): 3} {
		bubble(t, func(t *testing.T) {
			r := newRig(t)
			r.publish("in", upTo(100)...)
			host := r.host("bindings.in.group=g", "bindings.in.consumer."+setting)
			core.Consume(host, "in", func(ctx context.Context, _ core.Message[int]) error { core.Hold(ctx); return nil })
			must(t, host.Start(t.Context()))
			synctest.Wait()
			equal(t, status(t, host, "in").InFlight, want)
			backlog, err := host.Backlog(t.Context(), "in")
			must(t, err)
			equal(t, backlog, 100)
		})
	}
}

func TestConcurrencyAndOrder(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		takes    time.Duration
		ordered  bool
	}{
		"one at a time": {nil, 16 * time.Second, true},
		"unpartitioned": {[]string{"consumer.concurrency=8"}, 2 * time.Second, false},
		"by key":        {[]string{"consumer.concurrency=8", "consumer.ordering=key"}, 4 * time.Second, true},
		"by key expression": {[]string{"consumer.concurrency=8", "consumer.ordering=key", "consumer.ordering-key-expression=payload.id % 2"},
			8 * time.Second, true},
		"by partition": {[]string{"consumer.concurrency=8", "consumer.partitioned=true", "consumer.instance-count=2",
			"consumer.instance-index-list=0,1"}, 8 * time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				settings := []string{"bindings.in.group=g", "bindings.in.destination=out",
					"bindings.out.producer.partition-key-expression=payload.id", "bindings.out.producer.partition-count=2"}
				for _, setting := range c.settings {
					settings = append(settings, "bindings.in."+setting)
				}
				host := newRig(t).host(settings...)
				var finished seen[int]
				core.Consume(host, "in", func(_ context.Context, m core.Message[order]) error {
					time.Sleep(time.Second - time.Duration(m.Payload.ID)) // later ones would finish first
					finished.add(m.Payload.ID)
					return nil
				})
				must(t, host.Start(t.Context()))
				for i := range 16 {
					must(t, host.Send(t.Context(), "out", order{ID: i}, core.Key(i%4)))
				}
				time.Sleep(c.takes - time.Second)
				equal(t, len(finished.all()) < 16, true)
				time.Sleep(time.Second)
				equal(t, len(finished.all()), 16)
				equal(t, slices.IsSorted(slices.DeleteFunc(finished.all(), func(id int) bool { return id%4 != 0 })), c.ordered)
			})
		})
	}
}

func TestPauseResumeStopAndStart(t *testing.T) {
	bubble(t, func(t *testing.T) {
		ctx := t.Context()
		host := newRig(t).host("bindings.in.destination=out", "bindings.in.group=g", "bindings.out.producer.required-groups=g",
			"default.consumer.auto-startup=false", "default.producer.auto-startup=false")
		var got seen[int]
		core.Consume(host, "in", got.handle)
		out := core.Output[int](host, "out")
		must(t, host.Start(ctx))
		check := func(in, out core.State, want ...int) {
			t.Helper()
			synctest.Wait()
			equal(t, [2]core.State{status(t, host, "in").State, status(t, host, "out").State}, [2]core.State{in, out})
			equal(t, got.all(), want)
			must(t, host.Ready(ctx))
		}
		is(t, out.Send(ctx, 0), core.ErrStopped)
		check(core.Stopped, core.Stopped)

		must(t, host.StartBinding(ctx, "out"))
		must(t, out.Send(ctx, 1))
		check(core.Stopped, core.Running)
		must(t, host.StartBinding(ctx, "in"))
		check(core.Running, core.Running, 1)

		must(t, host.Pause("in"))
		must(t, out.Send(ctx, 2))
		must(t, host.Pause("out"))
		out.SendAsync(ctx, 3)
		check(core.Paused, core.Paused, 1)
		must(t, host.Resume("in"))
		check(core.Running, core.Paused, 1, 2)

		must(t, host.StopBinding(ctx, "in"))
		must(t, host.StopBinding(ctx, "out"))
		must(t, host.StartBinding(ctx, "in"))
		check(core.Running, core.Stopped, 1, 2, 3)
		is(t, host.Pause("inn"), core.ErrUnknownBinding)
	})
}

func TestABrokerThatIsDownAtStart(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		start := func(settings ...string) (*core.Host, error) {
			host := r.host(append(settings, "bindings.in.group=g", "bindings.out.producer.required-groups=g")...)
			core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil })
			return host, host.Start(t.Context())
		}
		r.down = fmt.Errorf("%w: wrong password", sdk.ErrInvalid)
		_, err := start("binding-retry-interval=30")
		mentions(t, err, "wrong password")

		r.down = errors.New("connection refused")
		_, err = start()
		equal(t, err.Error(), `output "out": connection refused`)

		host, err := start("binding-retry-interval=30")
		must(t, err)
		mentions(t, host.Ready(t.Context()), `binding "in"`, `binding "out"`, "connection refused")
		r.set(func() { r.down = nil })
		time.Sleep(time.Minute)
		must(t, host.Ready(t.Context()))
		equal(t, r.drain("out"), []int{1})
	})
}

func TestShutdownIsCleanWhenAnIdleOutputHasLostItsBroker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("default.producer.required-groups=g")
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "out", 1))
		r.set(func() { r.down = errCut })
		must(t, host.Shutdown(t.Context()))
	})
}

func TestAnOutagesBackOffEndsWithIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.in.group=g")
		core.Consume(host, "in", new(seen[int]).handle)
		must(t, host.Start(t.Context()))
		r.set(func() { r.down = errCut })
		r.consumer(-1).cut()
		time.Sleep(time.Minute)
		r.set(func() { r.down = nil })
		for status(t, host, "in").Err != nil {
			time.Sleep(10 * time.Millisecond)
		}
		r.consumer(-1).cut()
		time.Sleep(100 * time.Millisecond)
		must(t, status(t, host, "in").Err)
	})
}
