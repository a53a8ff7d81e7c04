package core_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/plugins/memory"
)

// transactional returns a host on a memory binder with transactions, and what reaches the destination out.
func transactional(t *testing.T, pairs ...string) (*core.Host, *seen[int]) {
	host, err := core.New(load(t, append([]string{
		"memory.binder.transactions=true", "default.group=g", "bindings.results.destination=out", "bindings.feed.destination=in",
		"default.consumer.back-off-initial-interval=10",
	}, pairs...)...), core.WithBinder(memory.Plugin), core.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil))))
	must(t, err)
	t.Cleanup(func() { _ = host.Shutdown(context.Background()) })
	results := new(seen[int])
	core.Consume(host, "results", results.handle)
	return host, results
}

func feed(t *testing.T, host *core.Host, name string, values ...int) {
	for _, value := range values {
		must(t, host.Send(t.Context(), name, value))
	}
	time.Sleep(time.Second)
}

func passOn(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil }

func TestResultsWaitForTheirPartitionsPrefix(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host, results := transactional(t, "bindings.in.consumer.partitioned=true", "bindings.feed.producer.partition-key-expression=0")
		var receipts seen[*core.Receipt]
		core.Process(host, "in", "out", func(ctx context.Context, m core.Message[int]) (int, error) {
			if m.Payload == 2 {
				receipts.add(core.Hold(ctx))
			}
			return m.Payload, nil
		})
		must(t, host.Start(t.Context()))
		feed(t, host, "feed", 1, 2, 3)
		equal(t, results.all(), []int{1})
		equal(t, status(t, host, "in").Acked, 1)
		must(t, receipts.all()[0].Ack())
		time.Sleep(time.Second)
		equal(t, results.all(), []int{1, 2, 3})
		equal(t, status(t, host, "out").Confirmed, 3)
	})
}

func TestAFailedAttemptCommitsNothingHoweverMuchItEmits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host, results := transactional(t, "bindings.out.producer.window=2")
		out := core.Output[int](host, "out")
		core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error {
			for _, value := range upTo(10) {
				must(t, out.Emit(ctx, value))
			}
			if m.Payload == 1 || m.Attempt == 1 {
				return errBoom
			}
			return nil
		})
		must(t, host.Start(t.Context()))
		feed(t, host, "feed", 1, 2)
		equal(t, results.all(), upTo(10))
		equal(t, status(t, host, "in").Parked, 1)
	})
}

func TestTransactionsWaitForAPausedOrMissingOutput(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host, results := transactional(t, "bindings.results.consumer.auto-startup=false")
		core.Process(host, "in", "out", passOn)
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "feed", 1))
		time.Sleep(100 * time.Millisecond)
		mentions(t, host.Ready(t.Context()), "results wait", "required-groups")
		must(t, host.StartBinding(t.Context(), "results"))
		feed(t, host, "feed", 2) // before the first is tried again
		must(t, host.Ready(t.Context()))
		must(t, host.Pause("out"))
		feed(t, host, "feed", 3)
		equal(t, results.all(), []int{1, 2})
		must(t, host.Resume("out"))
		time.Sleep(time.Second)
		equal(t, results.all(), []int{1, 2, 3})
	})
}

func TestWindowsThatAlwaysOverlapAreAStall(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host, results := transactional(t)
		core.Stream(host, "in", "out", func(items iter.Seq[core.Item[order]]) iter.Seq[core.Item[int]] {
			return core.Map(core.Window(items, 2, 0), func(pair []order) (int, error) { return pair[0].ID + pair[1].ID, nil })
		})
		must(t, host.Start(t.Context()))
		for _, elements := range [][]order{{{ID: 1}}, {{ID: 2}, {ID: 3}}, {{ID: 4}, {ID: 5}}} {
			must(t, host.Send(t.Context(), "feed", elements))
		}
		time.Sleep(time.Minute)
		equal(t, len(results.all()), 0)
		mentions(t, errors.New(status(t, host, "in").Stall), "overlap")
		must(t, host.Send(t.Context(), "feed", order{ID: 6}))
		time.Sleep(time.Minute)
		equal(t, results.all(), []int{3, 7, 11})
		equal(t, status(t, host, "in").Stall, "")
	})
}

// The second array spans two windows, and shares the first with a neighbour.
func TestAnArrayThatFailsInPartIsCountedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		failing  func(element int, window []int) bool
		attempts string
		want     []int
	}{
		"in its second window": {func(_ int, window []int) bool { return slices.Contains(window, 3) }, "2", []int{0, 1, 2, 3, 4, 5}},
		"in one element":       {func(element int, _ []int) bool { return element == 3 }, "2", []int{0, 1, 2, 3, 4, 5}},
		"for good":             {func(element int, _ []int) bool { return element == 3 }, "1", []int{0, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				host, _ := transactional(t, "bindings.in.consumer.max-attempts="+c.attempts, "bindings.windows.destination=sums")
				var counted, neighbours seen[int]
				core.Consume(host, "windows", func(_ context.Context, m core.Message[[]int]) error {
					for _, element := range m.Payload {
						counted.add(element)
					}
					return nil
				})
				var failed atomic.Bool
				failOnce := func(element int, window []int) error {
					if c.failing(element, window) && !failed.Swap(true) {
						return errBoom
					}
					return nil
				}
				core.Stream(host, "in", "sums", func(items iter.Seq[core.Item[order]]) iter.Seq[core.Item[[]int]] {
					watched := func(yield func(core.Item[order]) bool) {
						items(func(item core.Item[order]) bool {
							if item.Payload.ID == 0 {
								neighbours.add(item.Attempt)
							}
							return yield(item)
						})
					}
					ids := core.Map(watched, func(o order) (int, error) { return o.ID, failOnce(o.ID, nil) })
					return core.Map(core.Window(ids, 2, time.Second), func(window []int) ([]int, error) { return window, failOnce(0, window) })
				})
				must(t, host.Start(t.Context()))
				for _, elements := range [][]order{{{ID: 0}}, {{ID: 1}, {ID: 2}, {ID: 3}}, {{ID: 4}, {ID: 5}}} {
					must(t, host.Send(t.Context(), "feed", elements))
				}
				time.Sleep(time.Minute)
				equal(t, slices.Sorted(slices.Values(counted.all())), c.want)
				equal(t, neighbours.all(), []int{1, 1}) // handled again, at no cost in attempts
			})
		})
	}
}

func TestAStopCommitsWhatIsFinished(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host, results := transactional(t)
		core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) {
			time.Sleep(1500 * time.Millisecond)
			return m.Payload, nil
		})
		must(t, host.Start(t.Context()))
		feed(t, host, "feed", 1, 2)
		must(t, host.StopBinding(t.Context(), "in"))
		synctest.Wait()
		equal(t, results.all(), []int{1})
		must(t, host.StartBinding(t.Context(), "in"))
		time.Sleep(2 * time.Second)
		equal(t, results.all(), []int{1, 2})
	})
}

func TestBatchesAndWindowsKeepToOneSubscription(t *testing.T) {
	for name, register := range map[string]func(*core.Host){
		"batch": func(host *core.Host) {
			out := core.Output[int](host, "out")
			core.ConsumeBatch(host, "in", func(ctx context.Context, batch []core.Message[int]) error { return out.Emit(ctx, len(batch)) })
		},
		"window": func(host *core.Host) {
			core.Stream(host, "in", "out", func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
				return core.Map(core.Window(items, 10, 100*time.Millisecond), func(all []int) (int, error) { return len(all), nil })
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				host, results := transactional(t, "bindings.in.destination=a,b", "bindings.in.consumer.batch-wait=100")
				register(host)
				must(t, host.Start(t.Context()))
				must(t, host.Send(t.Context(), "a", 1))
				feed(t, host, "b", 1)
				equal(t, results.all(), []int{1, 1})
			})
		})
	}
}

func TestAnOutputOnAnotherBinderIsRefused(t *testing.T) {
	two := []string{"binders.one.type=memory", "binders.two.type=memory", "default-binder=one", "bindings.other.binder=two"}
	t.Run("at start-up", func(t *testing.T) {
		host, _ := transactional(t, two...)
		core.Process(host, "in", "other", passOn)
		mentions(t, host.Start(t.Context()), `input "in"`, `output "other"`, "outbox")
	})
	t.Run("when only the handler knows of it", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			host, _ := transactional(t, two...)
			other := core.Output[int](host, "other")
			core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error { return other.Emit(ctx, m.Payload) })
			must(t, host.Start(t.Context()))
			feed(t, host, "feed", 1)
			equal(t, status(t, host, "in").Parked, 1)
			equal(t, status(t, host, "other").Confirmed, 0)
		})
	})
}
