package core_test

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// partitionedConsumer gives orders partitions, and rebalances as a broker does:
// it delivers nothing until the revoked messages are settled.
type partitionedConsumer struct {
	sdk.Consumer
	spec    sdk.ConsumerSpec
	count   int
	changed wake.Broadcast

	mu         sync.Mutex
	open       map[sdk.Token]int
	revoked    []sdk.Token
	generation int
}

func (c *partitionedConsumer) state() (generation int, rebalancing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.generation, len(c.revoked) > 0
}

func (c *partitionedConsumer) rebalancing() bool {
	_, rebalancing := c.state()
	return rebalancing
}

func (c *partitionedConsumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	for c.changed.Until(ctx, func() bool { return !c.rebalancing() }) {
		generation, rebalancing := c.state()
		deliveries, err := c.Consumer.Receive(ctx, limit)
		if err != nil || !rebalancing && c.admit(deliveries, generation) {
			return deliveries, err
		}
		var back []sdk.Settlement
		for _, d := range deliveries {
			back = append(back, sdk.Settlement{Token: d.Token, Action: sdk.Release})
		}
		if _, err := c.Consumer.Settle(ctx, back); err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (c *partitionedConsumer) admit(deliveries []sdk.Delivery, generation int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(deliveries) && generation == c.generation; i++ {
		var o order
		_ = json.Unmarshal(deliveries[i].Payload, &o) // anything else is in partition 0
		deliveries[i].Partition = o.ID % c.count
		c.open[deliveries[i].Token] = o.ID % c.count
	}
	return generation == c.generation
}

func (c *partitionedConsumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	failures, err := c.Consumer.Settle(ctx, settlements)
	defer c.changed.Raise()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range settlements {
		delete(c.open, s.Token)
		c.revoked = slices.DeleteFunc(c.revoked, func(token sdk.Token) bool { return token == s.Token })
	}
	return failures, err
}

func (c *partitionedConsumer) revoke(partition int) {
	c.mu.Lock()
	c.generation++
	var through sdk.Token
	for _, token := range slices.Sorted(maps.Keys(c.open)) {
		if c.open[token] == partition {
			c.revoked, through = append(c.revoked, token), token
		}
	}
	c.mu.Unlock()
	c.spec.Recall(partition, through)
}

// member returns the latest consumer of "in".
func (r *rig) member() *partitionedConsumer { return r.consumer(-1).Consumer.(*partitionedConsumer) }

func (r *rig) publishOrders(ids ...int) {
	var bodies []string
	for _, id := range ids {
		bodies = append(bodies, fmt.Sprintf(`{"id":%d}`, id))
	}
	r.publishBodies("in", bodies...)
}

// firstsByPartition leaves out repeats.
func firstsByPartition(ids []int, count int) [][]int {
	firsts := make([][]int, count)
	for _, id := range ids {
		if !slices.Contains(firsts[id%count], id) {
			firsts[id%count] = append(firsts[id%count], id)
		}
	}
	return firsts
}

func TestABatchThatEndsAfterAWithdrawalKeepsTheOrderOfPartitionsThatStay(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.partitions = 2
		host := r.host("bindings.in.group=g", "bindings.in.consumer.batch-size=2", "bindings.out.producer.required-groups=g")
		out := core.Output[int](host, "out")
		core.ConsumeBatch(host, "in", func(ctx context.Context, batch []core.Message[order]) (err error) {
			time.Sleep(100 * time.Millisecond)
			for _, m := range batch {
				err = out.Emit(ctx, m.Payload.ID)
			}
			return err
		})
		must(t, host.Start(t.Context()))
		must(t, host.Pause("out"))
		r.publishOrders(2)
		time.Sleep(time.Second)
		r.publishOrders(4, 1)
		synctest.Wait()
		r.publishOrders(3)
		synctest.Wait()
		r.member().revoke(0)
		time.Sleep(time.Minute)
		must(t, host.Resume("out"))
		time.Sleep(time.Minute)
		equal(t, firstsByPartition(r.drain("out"), 2), [][]int{{2, 4}, {1, 3}})
	})
}

func TestARebalanceDoesNotWaitForTheBackOffOfABatchsOtherPartition(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.partitions = 2
		r.publishOrders(1, 2)
		host := r.host("bindings.in.group=g")
		var batches seen[[]order]
		core.ConsumeBatch(host, "in", func(_ context.Context, batch []core.Message[order]) error {
			if batches.add(payloads(batch)); len(batch) == 2 {
				return errBoom
			}
			return nil
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		must(t, host.Pause("in"))
		r.member().revoke(0)
		equal(t, r.consumer(0).settled(), []sdk.Action{sdk.Release})
		must(t, host.Resume("in"))
		time.Sleep(time.Minute)
		equal(t, batches.all(), [][]order{{{ID: 1}, {ID: 2}}, {{ID: 1}}, {{ID: 2}}})
	})
}

func TestNestedWindowsKeepTheOrderOfPartitionsThatStay(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.partitions = 2
		r.publishOrders(1, 2)
		host := r.host("bindings.in.group=g")
		var got seen[int]
		core.Stream(host, "in", "", func(items iter.Seq[core.Item[order]]) iter.Seq[core.Item[bool]] {
			return core.Map(core.Window(core.Window(items, 2, 0), 2, 0), func(windows [][]order) (bool, error) {
				for _, o := range slices.Concat(windows...) {
					got.add(o.ID)
				}
				return true, nil
			})
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		r.publishOrders(3)
		synctest.Wait()
		r.member().revoke(0)
		time.Sleep(time.Minute)
		r.publishOrders(4)
		time.Sleep(time.Minute)
		equal(t, firstsByPartition(got.all(), 2), [][]int{{2, 4}, {1, 3}})
	})
}

func TestARebalanceDoesNotWaitForMessagesBehindAWindowsResult(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.partitions = 2
		host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g")
		core.Stream(host, "in", "out", func(items iter.Seq[core.Item[order]]) iter.Seq[core.Item[int]] {
			return core.Map(core.Window(items, 1, 0), func(window []order) (int, error) { return window[0].ID, nil })
		})
		must(t, host.Start(t.Context()))
		must(t, host.StopBinding(t.Context(), "out"))
		r.publishOrders(1, 2, 3, 4)
		synctest.Wait()
		r.member().revoke(0)
		time.Sleep(time.Second)
		equal(t, r.member().rebalancing(), false)
		must(t, host.StartBinding(t.Context(), "out"))
		time.Sleep(time.Minute)
		equal(t, firstsByPartition(r.drain("out"), 2), [][]int{{2, 4}, {1, 3}})
	})
}

func TestARebalanceParksNothingWhoseErrorHandlersResultIsWithdrawn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.max-attempts=1", "bindings.out.producer.auto-startup=false")
		out := core.Output[int](host, "out")
		core.Consume(host, "in", func(context.Context, core.Message[int]) error { return errBoom })
		core.OnError(host, "in", func(ctx context.Context, _ core.Message[[]byte], _ error) error { return out.Emit(ctx, 1) })
		must(t, host.Start(t.Context()))
		synctest.Wait()
		r.consumer(0).recallAll()
		time.Sleep(time.Second)
		must(t, host.Shutdown(t.Context()))
		equal(t, [][]int{r.drain("in"), r.drain("in.g.dlq")}, [][]int{{1}, nil})
	})
}

func TestNoResultOvertakesOneThatAFullQueueTurnsAwayAtShutdown(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2, 3)
		var once sync.Once
		r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, forward func() error) error {
			time.Sleep(time.Second)
			full := false
			once.Do(func() { full = true })
			if full {
				batch.ResolveRest(sdk.ErrFull)
				return nil
			}
			return forward()
		}
		for _, life := range []time.Duration{time.Millisecond, time.Minute} {
			host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g", "bindings.out.producer.window=4")
			forward(host)
			must(t, host.Start(t.Context()))
			time.Sleep(life)
			must(t, host.Shutdown(t.Context()))
		}
		equal(t, firstsByPartition(r.drain("out"), 1), [][]int{{1, 2, 3}})
	})
}

func TestShutdownParksNothingThatWaitsForAStoppedOutput(t *testing.T) {
	for range 20 {
		bubble(t, func(t *testing.T) {
			r := newRig(t)
			host := r.host("bindings.in.group=g", "bindings.in.consumer.max-attempts=1", "bindings.in.consumer.concurrency=20")
			forward(host)
			for i := range 200 { // these make the shutdown's first step last
				core.Output[int](host, fmt.Sprint("other", i))
			}
			must(t, host.Start(t.Context()))
			must(t, host.StopBinding(t.Context(), "out"))
			r.publishBodies("in", slices.Repeat([]string{"1"}, 20)...)
			synctest.Wait()
			must(t, host.Shutdown(t.Context()))
			equal(t, r.drain("in.g.dlq"), nil)
		})
	}
}

func TestARebalanceDoesNotWaitForAnOutputThatBindsAndBreaksInTurn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		r.onSend = func(sdk.ProducerSpec, *sdk.Batch, func() error) error { return errCut }
		host := r.host("bindings.in.group=g", "shutdown-grace=1s")
		forward(host)
		must(t, host.Start(t.Context()))
		time.Sleep(time.Minute)
		r.consumer(0).recallAll()
		time.Sleep(time.Second)
		equal(t, r.consumer(0).settled(), []sdk.Action{sdk.Release})
	})
}

func TestWhatAFailedBatchSentEarlyOvertakesNoWithdrawnResult(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g", "bindings.out.producer.window=2",
			"bindings.in.consumer.batch-wait=100ms", "shutdown-grace=1ms")
		forms["batch"].register(host, func(m core.Message[order], emit func(int, ...core.SendOption) error) error { return emit(m.Payload.ID) })
		must(t, host.Start(t.Context()))
		must(t, host.Pause("out"))
		r.publishOrders(1)
		time.Sleep(time.Second)
		r.publishOrders(2, 3, 4, 5)
		time.Sleep(1020 * time.Millisecond) // between two sweeps
		mentions(t, host.StopBinding(t.Context(), "in"), "unfinished")
		time.Sleep(time.Second)
		must(t, host.Resume("out"))
		must(t, host.StartBinding(t.Context(), "in"))
		time.Sleep(time.Minute)
		equal(t, firstsByPartition(r.drain("out"), 1), [][]int{upTo(5)})
	})
}

func TestARebalanceDuringAStopDoesNotWaitForWhatTheStopGaveUp(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.partitions = 2
		r.publishOrders(1, 2)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.concurrency=2")
		core.Consume(host, "in", func(_ context.Context, m core.Message[order]) error {
			if m.Payload.ID == 2 {
				return errBoom
			}
			time.Sleep(20 * time.Second)
			return nil
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		defer time.Sleep(time.Minute)
		go func() { _ = host.StopBinding(t.Context(), "in") }()
		synctest.Wait()
		r.member().revoke(0)
		equal(t, r.consumer(0).settled(), []sdk.Action{sdk.Release})
	})
}
