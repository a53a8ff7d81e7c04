package core_test

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/sdk"
)

func TestBatchesFailSingleMessages(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(6)...)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.batch-size=4", "bindings.in.consumer.batch-wait=1m")
		start := time.Now()
		var batches seen[string]
		core.ConsumeBatch(host, "in", func(_ context.Context, batch []core.Message[int]) error {
			batches.add(fmt.Sprint(payloads(batch), time.Since(start)))
			failed := core.BatchErrors{}
			for i, m := range batch {
				if m.Payload == 2 || m.Payload == 3 && m.Attempt == 1 {
					failed[i] = errBoom
				}
			}
			return failed
		})
		must(t, host.Start(t.Context()))
		time.Sleep(time.Hour)
		must(t, host.Shutdown(t.Context()))
		equal(t, batches.all(), []string{"[1 2 3 4] 0s", "[2 3] 1s", "[2] 3s", "[5 6] 1m3s"})
		equal(t, [][]int{r.drain("in"), r.drain("in.g.dlq")}, [][]int{nil, {2}})
	})
}

func TestAWrongBatchIndexAcksNothing(t *testing.T) {
	app := streamtest.New(t, load(t))
	core.ConsumeBatch(app.Host, "in", func(context.Context, []core.Message[int]) error { return core.BatchErrors{1: errBoom} })
	app.Send("in", 1)
	parkedFor(t, app, "in", "index 1")
}

func TestReceiptsSettleLaterAndOutOfOrder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(4)...)
		host := r.host("bindings.in.group=g", "shutdown-grace=1s")
		var receipts seen[*core.Receipt]
		var calls seen[string]
		core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error {
			if calls.add(fmt.Sprint(m.Payload, "/", m.Attempt)); m.Attempt == 1 {
				receipts.add(core.Hold(ctx))
			}
			return nil
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, r.consumer(0).settled(), nil)
		must(t, receipts.all()[3].Ack())
		must(t, receipts.all()[2].Fail(core.Permanent(errBoom)))
		must(t, receipts.all()[1].Fail(errBoom))
		time.Sleep(time.Minute)
		mentions(t, host.Shutdown(t.Context()), "1 messages were unfinished")
		is(t, receipts.all()[0].Ack(), core.ErrStale)
		equal(t, calls.all(), []string{"1/1", "2/1", "3/1", "4/1", "2/2"})
		equal(t, [][]int{r.drain("in"), r.drain("in.g.dlq")}, [][]int{{1}, {3}})
	})
}

func TestPolling(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2, 3)
		host := r.host("bindings.in.group=g")
		poller := core.Polled[int](host, "in")
		var calls []string
		poll := func() (bool, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			return poller.Poll(ctx, func(ctx context.Context, m core.Message[int]) error {
				if calls = append(calls, fmt.Sprint(m.Payload, "/", m.Attempt)); m.Payload == 2 && m.Attempt == 1 {
					return errBoom
				}
				return ctx.Err()
			})
		}
		_, err := poll()
		mentions(t, err, "not running")
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, status(t, host, "in").InFlight, 1)
		for _, want := range []bool{true, true, true, false} {
			got, err := poll()
			must(t, err)
			equal(t, got, want)
		}
		equal(t, calls, []string{"1/1", "2/1", "2/2", "3/1"})
	})
}

func sums(count int, wait time.Duration) func(iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
	return func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
		positive := core.Filter(items, func(n int) bool { return n > 0 })
		return core.Map(core.Window(positive, count, wait), func(window []int) (sum int, _ error) {
			for _, n := range window {
				sum += n
			}
			return sum, nil
		})
	}
}

func startStream(r *rig, pipeline func(iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]], settings ...string) *core.Host {
	host := r.host(append(settings, "bindings.in.group=g", "bindings.out.producer.required-groups=g")...)
	core.Stream(host, "in", "out", pipeline)
	must(r.t, host.Start(r.t.Context()))
	synctest.Wait()
	return host
}

func TestAWindowsInputsAreAckedWithItsOutput(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2, -1, 3, 4, 5, 6, 7)
		release := r.withhold()
		host := startStream(r, sums(5, 0))
		equal(t, len(r.consumer(0).settled()), 1) // the one that was filtered out
		release()
		equal(t, len(r.consumer(0).settled()), 6)
		start := time.Now()
		must(t, host.Shutdown(t.Context()))
		equal(t, time.Since(start), 0)
		equal(t, [][]int{r.drain("out"), r.drain("in")}, [][]int{{15}, {6, 7}})
	})
}

func TestAWindowClosesByTime(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(4)...)
		startStream(r, sums(3, time.Minute))
		time.Sleep(59 * time.Second)
		equal(t, r.drain("out"), []int{6})
		time.Sleep(2 * time.Second)
		equal(t, r.drain("out"), []int{4})
	})
}

func TestAWindowNeverCountsAMessageTwice(t *testing.T) {
	for name, disturb := range map[string]func(*riggedConsumer){
		"lost connection": func(c *riggedConsumer) { c.cut() },
		"recall":          (*riggedConsumer).recallAll,
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				r.publish("in", 1, 10)
				startStream(r, sums(3, 0))
				disturb(r.consumer(0))
				time.Sleep(time.Second)
				if name == "recall" {
					equal(t, r.consumer(0).settled(), []sdk.Action{sdk.Release, sdk.Release})
				}
				r.publish("in", 100)
				synctest.Wait()
				equal(t, r.drain("out"), []int{111})
			})
		})
	}
}

func TestAStreamThatCannotGoOnSaysSoAndLosesNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(6)...)
		host := startStream(r, sums(5, 0), "bindings.in.consumer.window=4")
		mentions(t, host.Ready(t.Context()), "window of 5", "consumer.window")
		equal(t, r.drain("in"), upTo(6))
	})
}

func TestAFailedItemIsRetriedAndParked(t *testing.T) {
	app := streamtest.New(t, load(t))
	core.Stream(app.Host, "in", "out", func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
		return core.Map(items, func(n int) (int, error) { return 6 / n, nil })
	})
	app.Send("in", 0)
	app.Send("in", 2)
	parkedFor(t, app, "in", "divide by zero")
	equal(t, payloads(streamtest.ReceiveAll[int](app, "out")), []int{3})
	equal(t, status(t, app.Host, "in").Retried, 2)
}

func TestAnOperatorOfOnesOwnCanFanOut(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 10)
		twice := func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
			return func(yield func(core.Item[int]) bool) {
				for item := range items {
					first, second := core.Derive(item.Payload, item), core.Derive(item.Payload, item)
					item.Done(nil)
					item.Done(nil) // harmless
					if !yield(first) || !yield(second) {
						return
					}
				}
			}
		}
		host := startStream(r, func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] { return sums(3, 0)(twice(items)) })
		must(t, host.Shutdown(t.Context()))
		equal(t, [][]int{r.drain("out"), r.drain("in")}, [][]int{{12}, {10}})
	})
}

func TestAPollerThatOwnsItsPartitionsFetchesAhead(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.spec.Capabilities.Rebalances = true
		r.publish("in", 1, 2, 3)
		host := r.host("bindings.in.group=g")
		core.Polled[int](host, "in")
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, status(t, host, "in").InFlight, 3)
	})
}

func TestAcksGatherBrieflyUnlessTheyFillAQuarterOfTheWindow(t *testing.T) {
	for window, atOnce := range map[int]int{2048: 0, 40: 10, 4: 10} {
		bubble(t, func(t *testing.T) {
			r := newRig(t)
			r.publish("in", upTo(10)...)
			host := r.host("bindings.in.group=g", fmt.Sprint("bindings.in.consumer.window=", window))
			core.Consume(host, "in", new(seen[int]).handle)
			must(t, host.Start(t.Context()))
			synctest.Wait()
			equal(t, len(r.consumer(0).actions.all()), atOnce)
			equal(t, len(r.consumer(0).settled()), 10)
			if window > 10 {
				equal(t, r.consumer(0).rounds.Load(), 1)
			}
		})
	}
}

func TestAcksDoNotGatherInAWindowThatIsMostlyHeld(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", upTo(100)...)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.window=16")
		var handled seen[int]
		var held seen[*core.Receipt]
		core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error {
			if m.Payload <= 14 {
				held.add(core.Hold(ctx))
			}
			return handled.handle(ctx, m)
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, handled.all(), upTo(100))
		for _, receipt := range held.all() {
			must(t, receipt.Ack())
		}
	})
}

func TestAnAckDoesNotWaitForASlowHandlerBehindIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 0, 1)
		host := r.host("bindings.in.group=g")
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			time.Sleep(time.Duration(m.Payload) * time.Second)
			return nil
		})
		must(t, host.Start(t.Context()))
		equal(t, r.consumer(0).settled(), []sdk.Action{sdk.Ack})
	})
}
