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
	"github.com/streamhost/streamhost/sdk"
)

// These tests are of what a binder tells the host beside confirms and deliveries.

func (r *rig) declareRoutingHeaders(names ...string) { r.spec.RoutingHeaders = names }

// limitQueue has "out" turn messages away once it has taken room more. It returns every try.
func (r *rig) limitQueue(room *int) *seen[string] {
	var tries seen[string]
	r.onSend = func(spec sdk.ProducerSpec, batch *sdk.Batch, forward func() error) error {
		if spec.Destination != "out" {
			return forward()
		}
		fits := true
		r.set(func() {
			fits = len(batch.Messages) <= *room
			if fits {
				*room -= len(batch.Messages)
			}
		})
		for _, m := range batch.Messages {
			tries.add(string(m.Payload))
		}
		if fits {
			return forward()
		}
		batch.ResolveRest(sdk.ErrFull)
		return nil
	}
	return &tries
}

func TestASendToAFullQueueFailsAfterOneTry(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		tries := r.limitQueue(new(0))
		host := r.host("bindings.out.producer.required-groups=g")
		must(t, host.Start(t.Context()))
		err := host.Send(t.Context(), "out", 1)
		is(t, err, core.ErrUnconfirmed, core.ErrFull)
		mentions(t, err, "other groups may have it")
		time.Sleep(time.Minute)
		equal(t, [2]any{tries.all(), errors.Is(err, core.ErrRefused)}, [2]any{[]string{"1"}, false})
	})
}

func TestResultsProbeAFullQueueWithOneMessage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(500)...)
		room := 0
		tries := r.limitQueue(&room)
		host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g")
		forward(host)
		must(t, host.Start(t.Context()))
		time.Sleep(time.Second)
		first := len(tries.all())
		time.Sleep(time.Minute)
		probes := tries.all()[first:]
		equal(t, [2]any{slices.Compact(slices.Clone(probes)), len(probes) < 30}, [2]any{[]string{"1"}, true})
		must(t, host.Ready(t.Context()))
		stalled(t, host, "out", "full subscription")

		r.set(func() { room = 500 })
		time.Sleep(time.Minute)
		equal(t, [][]int{r.drain("out"), r.drain("in.g.dlq")}, [][]int{upTo(500), nil})
		stalled(t, host, "out", "")
	})
}

func TestOneStuckMessageHoldsUpNoOtherOfItsBatch(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, _ func() error) error {
			for i, m := range batch.Messages {
				if string(m.Payload) != "0" {
					batch.Resolve(i, nil)
				}
			}
			return nil
		}
		host := r.host("bindings.out.producer.window=16", "shutdown-grace=1s")
		out := core.Output[int](host, "out")
		must(t, host.Start(t.Context()))
		must(t, host.Pause("out"))
		stuck, beside := out.SendAsync(t.Context(), 0), out.SendAsync(t.Context(), 1)
		must(t, host.Resume("out"))
		must(t, beside.Wait(t.Context()))
		for range 100 { // more than the window
			must(t, out.Send(t.Context(), 1))
		}
		equal(t, status(t, host, "out").InFlight, 1)
		is(t, stuck.Wait(t.Context()), core.ErrUnconfirmed)
	})
}

func TestAnOutputFollowsAGrownDestinationOnlyWhereSpringWould(t *testing.T) {
	for name, c := range map[string]struct {
		prefix, setting string
		used            int
	}{
		"streamhost":    {"bindings.out.producer.", "partition-hash=hash-code", 8},
		"spring":        {"spring.cloud.stream.bindings.out.producer.", "partition-hash=hash-code", 2},
		"spring, asked": {"spring.cloud.stream.bindings.out.producer.", "dynamic-partition-updates-enabled=true", 8},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				used := map[int]bool{}
				r.onSend = func(spec sdk.ProducerSpec, batch *sdk.Batch, _ func() error) error {
					spec.PartitionsChanged(8)
					used[batch.Messages[0].Partition] = true
					batch.ResolveRest(nil)
					return nil
				}
				host := r.host(c.prefix+"partition-key-expression=payload", c.prefix+"partition-count=2", c.prefix+"partition-hash=hash-code", c.prefix+c.setting)
				must(t, host.Start(t.Context()))
				for key := range 8 {
					must(t, host.Send(t.Context(), "out", key))
				}
				equal(t, len(used), c.used)
			})
		})
	}
}

func TestWaitingMessagesFollowADestinationThatIsMadeAgainSmaller(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		var resize func(int)
		var partitions seen[int]
		r.onSend = func(spec sdk.ProducerSpec, batch *sdk.Batch, _ func() error) error {
			resize = spec.PartitionsChanged
			for _, m := range batch.Messages {
				partitions.add(m.Partition)
			}
			batch.ResolveRest(nil)
			return nil
		}
		host := r.host("bindings.out.producer.partition-key-expression=payload")
		out := core.Output[int](host, "out")
		must(t, host.Start(t.Context()))
		must(t, out.Send(t.Context(), 0))
		resize(8)
		must(t, host.Pause("out"))
		for _, key := range []int{7, 9, -5} {
			out.SendAsync(t.Context(), key)
		}
		resize(3)
		must(t, host.Resume("out"))
		must(t, out.Flush(t.Context()))
		equal(t, partitions.all(), []int{0, 1, 0, 2})
	})
}

func TestAFairBinderGetsRoomForStarvedPartitions(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(20)...)
		r.spec.Capabilities.FairPartitions = true
		host := r.host("bindings.in.group=g", "bindings.in.consumer.window=4", "shutdown-grace=1s")
		core.Consume(host, "in", func(ctx context.Context, _ core.Message[int]) error { core.Hold(ctx); return nil })
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, [2]int{r.consumer(0).spec.Window.Messages, int(status(t, host, "in").InFlight)}, [2]int{4, 8})
	})
}

func stalled(t *testing.T, host *core.Host, name, reason string) {
	t.Helper()
	if stall := status(t, host, name).Stall; !strings.Contains(stall, reason) || reason == "" && stall != "" {
		t.Fatalf("the stall of %s is %q, want %q", name, stall, reason)
	}
}

func TestABindingThatStandsStillSaysWhy(t *testing.T) {
	handle := func(handler func(context.Context) error) func(*rig, *core.Host) {
		return func(_ *rig, h *core.Host) {
			core.Consume(h, "in", func(ctx context.Context, _ core.Message[int]) error { return handler(ctx) })
		}
	}
	for i, c := range []struct {
		binding, reason string
		register        func(*rig, *core.Host)
		paused          string
	}{
		{"in", "been with a handler", handle(func(ctx context.Context) error { <-ctx.Done(); return nil }), ""},
		{"in", "been failing", handle(func(context.Context) error { return errBoom }), ""},
		{"in", "window is full", handle(func(ctx context.Context) error { core.Hold(ctx); return nil }), ""},
		{"in", "wait for Poll", func(_ *rig, h *core.Host) { core.Polled[int](h, "in") }, ""},
		{"in", "room in an output", func(_ *rig, h *core.Host) { forward(h) }, "out"},
		{"out", "resumed or started", func(_ *rig, h *core.Host) { forward(h) }, "out"},
		{"out", "has not confirmed", func(r *rig, h *core.Host) { r.withhold(); forward(h) }, ""},
		{"in", "", handle(func(context.Context) error { time.Sleep(20 * time.Second); return nil }), ""},
		{"in", "", handle(func(context.Context) error { return errBoom }), "in"},
	} {
		t.Run(fmt.Sprint(i, " ", c.reason), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				host := r.host("bindings.in.group=g", "bindings.in.consumer.window=2", "bindings.in.consumer.max-attempts=100",
					"bindings.out.producer.required-groups=g", "bindings.out.producer.window=1")
				c.register(r, host)
				must(t, host.Start(t.Context()))
				if c.paused != "" {
					must(t, host.Pause(c.paused))
				}
				r.publishBodies("in", "1", "2", "3")
				time.Sleep(25 * time.Second)
				stalled(t, host, c.binding, "")
				time.Sleep(20 * time.Second)
				stalled(t, host, c.binding, c.reason)
				must(t, host.Ready(t.Context()))
			})
		})
	}
}

func TestABindersOwnReasonForAStallIsShown(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.in.group=g")
		forward(host)
		must(t, host.Start(t.Context()))
		r.consumer(0).spec.Stalled("partition 3 has no leader")
		stalled(t, host, "in", "no leader")
		r.consumer(0).cut()
		time.Sleep(time.Second)
		stalled(t, host, "in", "")
	})
}
