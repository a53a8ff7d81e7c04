package core_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	logPartitions, logKeys = 3, 12
	// Every attempt fails at a multiple of poisonEvery. The broker refuses a result that holds refusedValue.
	poisonEvery, refusedValue = 29, 50
)

// faultyLog is a broker that keeps one position for each partition. It recalls
// partitions, and loses transactions and their answers. Value v is at offset v/3 of partition v%3.
type faultyLog struct {
	t      *rapid.T
	length int
	// calm is the odds against each fault.
	calm    int
	refuses bool
	changed wake.Broadcast

	mu              sync.Mutex
	random          *rand.Rand
	position        [logPartitions]int
	results, parked []int
}

func (l *faultyLog) chance(odds int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.random.IntN(odds) == 0
}

func (l *faultyLog) finished() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Min(l.position[:]) == l.length
}

func (*faultyLog) Close(context.Context) error { return nil }

func (l *faultyLog) BindProducer(context.Context, sdk.ProducerSpec) (sdk.Producer, error) {
	return l, nil
}

func (l *faultyLog) Send(context.Context, *sdk.Batch) error {
	l.t.Errorf("a result was sent outside a transaction")
	return errBoom
}

func (l *faultyLog) BindConsumer(_ context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &logConsumer{faultyLog: l, spec: spec, next: l.position}, nil
}

type logConsumer struct {
	*faultyLog
	spec     sdk.ConsumerSpec
	held     sdk.Ledger[int]
	next     [logPartitions]int
	count    [logPartitions]int
	last     [logPartitions]sdk.Token
	recalled [logPartitions]bool
}

func (c *logConsumer) Receive(ctx context.Context, limit sdk.Limit) (got []sdk.Delivery, _ error) {
	wake.Sleep(ctx, time.Millisecond)
	if c.chance(c.calm) {
		c.mu.Lock()
		p := c.random.IntN(logPartitions)
		through := c.last[p]
		c.recalled[p] = true
		c.mu.Unlock()
		c.spec.Recall(p, through)
	}
	if !c.changed.Until(ctx, func() bool { got = c.take(limit.Messages); return len(got) > 0 }) {
		return nil, ctx.Err()
	}
	return got, nil
}

func (c *logConsumer) take(most int) (got []sdk.Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range 8 {
		for p := range logPartitions {
			if c.recalled[p] && c.count[p] == 0 {
				c.recalled[p], c.next[p] = false, c.position[p]
			}
			if c.recalled[p] || c.next[p] == c.length || len(got) == most {
				continue
			}
			value := c.next[p]*logPartitions + p
			c.last[p] = c.held.Add(value)
			c.next[p]++
			c.count[p]++
			got = append(got, sdk.Delivery{Token: c.last[p], Message: sdk.Message{
				Payload: []byte(strconv.Itoa(value)), Key: []byte(strconv.Itoa(value % logKeys)), Partition: p,
			}})
		}
	}
	return got
}

func (c *logConsumer) Settle(_ context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	defer c.changed.Raise()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range settlements {
		value, held := c.held.Take(s.Token)
		if !held || s.Action != sdk.Release || !c.recalled[value%logPartitions] {
			c.t.Errorf("Settle got action %d for %d (held: %t); want only releases of what is recalled", s.Action, value, held)
		}
		c.count[value%logPartitions]--
	}
	return nil, nil
}

func (c *logConsumer) Transact(ctx context.Context, transaction sdk.Transaction) error {
	wake.Sleep(ctx, 3*time.Millisecond)
	if c.chance(3 * c.calm) {
		return errors.New("the transaction was lost")
	}
	err := c.commit(transaction)
	c.changed.Raise()
	if err == nil && c.chance(3*c.calm) {
		return errors.New("the answer was lost")
	}
	return err
}

func (c *logConsumer) commit(transaction sdk.Transaction) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var results []int
	var aborted sdk.AbortError
	for at, output := range transaction.Outputs {
		for i, m := range output.Messages {
			for text := range strings.SplitSeq(strings.Trim(string(m.Payload), "[]"), ",") {
				value, _ := strconv.Atoi(text)
				results = append(results, value)
				if c.refuses && value == refusedValue {
					aborted.Messages = append(aborted.Messages, sdk.MessageFailure{Output: at, Index: i, Err: sdk.ErrTooLarge})
				}
			}
		}
	}
	if len(aborted.Messages) > 0 {
		return &aborted
	}
	for _, s := range transaction.Settlements {
		value, held := c.held.Take(s.Token)
		p := value % logPartitions
		if !held || value/logPartitions != c.position[p] {
			c.t.Errorf("%d (held: %t) is settled while its partition stands at offset %d", value, held, c.position[p])
		}
		c.position[p]++
		c.count[p]--
		if s.Action == sdk.Park {
			c.parked = append(c.parked, value)
		}
	}
	c.results = append(c.results, results...)
	return nil
}

// outcome is that of one attempt.
func (l *faultyLog) outcome(value int) error {
	switch {
	case value%poisonEvery == 0:
		return core.Permanent(errBoom)
	case l.chance(15):
		return errBoom
	case l.chance(40):
		return core.Requeue(errBoom)
	}
	return nil
}

// transactionalForms register a handler that passes each value on. Only the first keeps a failed message's place.
var transactionalForms = map[string]func(*core.Host, *faultyLog){
	"single": func(host *core.Host, l *faultyLog) {
		out := core.Output[int](host, "out")
		core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error {
			return errors.Join(out.Emit(ctx, m.Payload), l.outcome(m.Payload))
		})
	},
	"held": func(host *core.Host, l *faultyLog) {
		core.Process(host, "in", "out", func(ctx context.Context, m core.Message[int]) (int, error) {
			receipt := core.Hold(ctx)
			time.AfterFunc(time.Duration(m.Payload*7%11)*time.Millisecond, func() {
				if err := l.outcome(m.Payload); err != nil {
					_ = receipt.Fail(err)
				} else {
					_ = receipt.Ack()
				}
			})
			return m.Payload, nil
		})
	},
	"batch": func(host *core.Host, l *faultyLog) {
		out := core.Output[int](host, "out")
		core.ConsumeBatch(host, "in", func(ctx context.Context, batch []core.Message[int]) error {
			failed := core.BatchErrors{}
			for i, m := range batch {
				if err := l.outcome(m.Payload); err != nil {
					failed[i] = err
				} else if err := out.Emit(ctx, m.Payload); err != nil {
					return err
				}
			}
			if len(failed) == 0 {
				return nil
			}
			return failed
		})
	},
	"window": func(host *core.Host, l *faultyLog) {
		core.Stream(host, "in", "out", func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[[]int]] {
			return core.Window(core.Map(items, func(value int) (int, error) { return value, l.outcome(value) }), 5, 10*time.Millisecond)
		})
	},
	// Each value becomes several items, which span windows and fail one by one.
	"split": func(host *core.Host, l *faultyLog) {
		core.Stream(host, "in", "out", func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[[]int]] {
			parts := func(yield func(core.Item[int]) bool) {
				for item := range items {
					first, padding := core.Derive(item.Payload, item), core.Derive(-1, item)
					item.Done(l.outcome(item.Payload))
					if !yield(first) {
						padding.Done(core.Requeue(errBoom))
						return
					} else if !yield(padding) {
						return
					}
				}
			}
			windows := core.Map(core.Window(parts, 5, 10*time.Millisecond), func(window []int) ([]int, error) {
				return slices.DeleteFunc(window, func(value int) bool { return value < 0 }), l.outcome(1)
			})
			return core.Filter(windows, func(window []int) bool { return len(window) > 0 })
		})
	},
}

func TestTransactionsRepeatNothingInAnyHandlerForm(t *testing.T) {
	for name, register := range transactionalForms {
		t.Run(name, func(t *testing.T) {
			rapid.Check(t, func(rt *rapid.T) {
				l := &faultyLog{
					t: rt, length: 40, calm: rapid.IntRange(3, 30).Draw(rt, "calm"), refuses: rapid.Bool().Draw(rt, "refuses"),
					random: rand.New(rand.NewPCG(rapid.Uint64().Draw(rt, "seed"), 0)),
				}
				cfg := load(t, "default-binder=log", "bindings.in.group=g", "bindings.out.destination=out",
					"default.consumer.ordering=key", "default.consumer.max-attempts=100", "default.consumer.batch-size=7",
					"default.consumer.back-off-initial-interval=2", "default.consumer.back-off-max-interval=9",
					fmt.Sprint("default.consumer.concurrency=", rapid.IntRange(1, 4).Draw(rt, "concurrency")),
					fmt.Sprint("default.consumer.window=", rapid.IntRange(8, 100).Draw(rt, "window")))
				rapid.SyncTest(rt, func(rt *rapid.T) {
					host, err := core.New(cfg, core.WithLogger(slog.New(slog.DiscardHandler)), core.WithBinder(l.plugin()))
					if err != nil {
						rt.Fatal(err)
					}
					register(host, l)
					if err := host.Start(rt.Context()); err != nil {
						rt.Fatal(err)
					}
					ctx, cancel := context.WithTimeout(rt.Context(), time.Hour)
					defer cancel()
					l.changed.Until(ctx, l.finished)
					_ = host.Shutdown(rt.Context()) // the last answer may be lost
					time.Sleep(time.Second)
				})
				l.check(name == "single")
			})
		})
	}
}

func (l *faultyLog) plugin() sdk.Plugin {
	return sdk.Plugin{
		Spec: sdk.Spec{
			Name: "log", Capabilities: sdk.Capabilities{Transactions: true, Rebalances: true, Parks: true, ReplaysToGroup: true},
			BinderOptions: []sdk.Option{{Name: "once", Type: sdk.TypeBool, Default: "true", Role: sdk.RoleTransactions}},
		},
		Open: func(context.Context, sdk.Config) (sdk.Binder, error) { return l, nil },
	}
}

func (l *faultyLog) check(ordered bool) {
	all := slices.Sorted(slices.Values(slices.Concat(l.results, l.parked)))
	if len(all) != l.length*logPartitions || len(slices.Compact(all)) != l.length*logPartitions {
		l.t.Fatalf("want each value once; positions %v, results %v, parked %v", l.position, l.results, l.parked)
	}
	for _, value := range l.parked {
		// A refused result fails all the inputs of its batch or window.
		if value%poisonEvery != 0 && (!l.refuses || ordered && value != refusedValue) {
			l.t.Fatalf("%d is parked for no failure of its own", value)
		}
	}
	var latest [logKeys]int
	for _, value := range l.results {
		if value%poisonEvery == 0 || ordered && value < latest[value%logKeys] {
			l.t.Fatalf("%d has failed, or is out of order, in %v", value, l.results)
		}
		latest[value%logKeys] = value
	}
}
