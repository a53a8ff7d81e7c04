package everybinder

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

var errDown = errors.New("the provider is down")

// call is one that a handler has had.
type call struct {
	core.Message[string]
	at time.Time
}

type calls struct{ testkit.List[call] }

func (c *calls) note(m core.Message[string]) { c.Add(call{m, time.Now()}) }

func (c *calls) of(payload string) []call {
	return slices.DeleteFunc(slices.Clone(c.All()), func(each call) bool { return each.Payload != payload })
}

// handler notes each call, and returns what result says, if there is one.
func (c *calls) handler(result func(core.Message[string]) error) func(context.Context, core.Message[string]) error {
	return func(_ context.Context, m core.Message[string]) error {
		c.note(m)
		if result == nil {
			return nil
		}
		return result(m)
	}
}

func failsOnce(m core.Message[string]) error {
	if m.Retries == 0 && strings.HasPrefix(m.Payload, "bad") {
		return errDown
	}
	return nil
}

func notEarly(t *testing.T, what string, from, to time.Time, wait time.Duration) {
	t.Helper()
	if got := to.Sub(from); got < wait {
		t.Errorf("%s came after %s, and was to wait %s", what, got, wait)
	}
}

func retrying(consumer string) string {
	return "bindings:\n  out: {destination: NAME}\n  in: {destination: NAME, group: NAME-a, consumer: {" + consumer + "}}\n"
}

func TestARetryIsTheOriginalAndOnlyForItsGroup(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got, other calls
		host := b.start(retrying("retry-delays: '300ms,3s'")+"  other: {destination: NAME, group: NAME-b}", func(h *core.Host) {
			core.Consume(h, "in", got.handler(func(m core.Message[string]) error {
				if m.Payload == "bad" && m.Rounds == 0 {
					return fmt.Errorf("round %d: %w", m.Retries, errDown)
				}
				return failsOnce(m)
			}))
			core.Consume(h, "other", other.handler(nil))
		})
		testkit.Must(t, host.Send(t.Context(), "out", "bad", core.Key("k"), core.ContentType("text/plain"), core.Route("orders.eu"),
			core.Header("tenant", "a"), core.Header("size", int64(7)), core.Header("raw", []byte{0, 255})))

		letter := parked(t, host, "in", 1, core.Replay)[0]
		tries := await(t, &got.List, 5)
		for i, wait := range []time.Duration{300 * time.Millisecond, 3 * time.Second} {
			notEarly(t, "a retry", tries[i].at, tries[i+1].at, wait)
			want := tries[0].Message
			want.Retries, want.LastError = i+1, fmt.Sprintf("round %d: %s", i, errDown)
			again := tries[i+1].Message
			if !again.Time.Equal(want.Time) || !reflect.DeepEqual(again.Headers.Map(), want.Headers.Map()) {
				t.Errorf("retry %d has %v at %s, want %v at %s", i+1, again.Headers, again.Time, want.Headers, want.Time)
			}
			again.Time, again.Headers = want.Time, want.Headers
			if !reflect.DeepEqual(again, want) {
				t.Errorf("retry %d is\n%+v, want\n%+v", i+1, again, want)
			}
		}
		_, marked := letter.Headers.Get(sdk.RetryHeader)
		if !strings.Contains(letter.Reason, "round 2") || letter.Destination != b.name || letter.ID != tries[0].ID || marked {
			t.Errorf("parked %+v", letter)
		}
		// A replay starts the delays afresh, and a retry keeps the count of replays.
		if replayed, retried := tries[3], tries[4]; replayed.Retries != 0 || replayed.Rounds != 1 || retried.Retries != 1 || retried.Rounds != 1 {
			t.Errorf("after the replay came %+v and %+v", replayed, retried)
		}
		testkit.Must(t, host.Send(t.Context(), "out", "last"))
		if seen := await(t, &other.List, 2); seen[1].Payload != "last" {
			t.Errorf("another group got %+v", seen[1])
		}
	})
}

func TestEveryHandlerFormRetriesOnlyWhatFailed(t *testing.T) {
	forms := map[string]func(*testing.T, *core.Host, func(context.Context, core.Message[string]) error){
		"batch": func(_ *testing.T, h *core.Host, handle func(context.Context, core.Message[string]) error) {
			core.ConsumeBatch(h, "batch", func(ctx context.Context, batch []core.Message[string]) error {
				failed := core.BatchErrors{}
				for i, m := range batch {
					failed[i] = handle(ctx, m)
				}
				return failed
			})
		},
		"held": func(_ *testing.T, h *core.Host, handle func(context.Context, core.Message[string]) error) {
			core.Consume(h, "held", func(ctx context.Context, m core.Message[string]) error {
				receipt := core.Hold(ctx)
				go func() {
					if err := handle(ctx, m); err != nil {
						_ = receipt.Fail(err)
					} else {
						_ = receipt.Ack()
					}
				}()
				return nil
			})
		},
		"polled": func(t *testing.T, h *core.Host, handle func(context.Context, core.Message[string]) error) {
			poller := core.Polled[string](h, "polled")
			go func() {
				for ; t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
					_, _ = poller.Poll(t.Context(), handle)
				}
			}()
		},
		"stream": func(t *testing.T, h *core.Host, handle func(context.Context, core.Message[string]) error) {
			core.Stream(h, "stream", "", func(items iter.Seq[core.Item[string]]) iter.Seq[core.Item[string]] {
				return func(func(core.Item[string]) bool) {
					for item := range items {
						item.Done(handle(t.Context(), item.Message))
					}
				}
			})
		},
	}
	for form, register := range forms {
		t.Run(form, func(t *testing.T) {
			onEveryBinder(t, func(t *testing.T, b *broker) {
				var got calls
				yaml := strings.Replace(retrying("retry-delays: 400ms"), "  in:", "  "+form+":", 1)
				host := b.start(yaml, func(h *core.Host) { register(t, h, got.handler(failsOnce)) })
				for _, payload := range []string{"first", "bad", "last"} {
					testkit.Must(t, host.Send(t.Context(), "out", payload))
				}
				testkit.Eventually(t, "not all are acked", func() bool { return status(host, form).Acked == 3 })
				bad := got.of("bad")
				if got.Len() != 4 || len(bad) != 2 || bad[1].Retries != 1 || status(host, form).Retried != 1 {
					t.Fatalf("handled %+v", got.All())
				}
				notEarly(t, "the retry", bad[0].at, bad[1].at, 400*time.Millisecond)
			})
		})
	}
}

func TestLongWaitsHoldUpNothing(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		const long = 5000 // more than the windows of an input and a rung
		var got calls
		host := b.start(retrying("window: 1000"), func(h *core.Host) {
			core.Consume(h, "in", func(_ context.Context, m core.Message[string]) error {
				if m.Payload == "long" && m.Retries == 0 {
					return core.RetryAfter(time.Hour, errDown)
				}
				got.note(m)
				return core.RetryAfter(time.Second, failsOnce(m))
			})
		})
		out := core.Output[string](host, "out")
		for range long {
			out.SendAsync(t.Context(), "long")
		}
		testkit.Must(t, out.Send(t.Context(), "bad"))
		tries := await(t, &got.List, 2)
		if tries[1].Payload != "bad" || len(got.of("long")) > 0 {
			t.Fatalf("handled %+v", tries[:2])
		}
		notEarly(t, "the retry", tries[0].at, tries[1].at, time.Second)
		testkit.Await(t, func() error {
			count, err := host.Waiting(t.Context(), "in")
			if count == long || b.binder == "memory" && errors.Is(err, errors.ErrUnsupported) {
				return nil
			}
			return fmt.Errorf("%d wait (%w), want %d", count, err, long)
		})
	})
}

// The second host has no retry-delays and never calls RetryAfter, so only the broker can tell it that something waits.
func TestRetriesOutliveTheirHostAndItsSettings(t *testing.T) {
	for name, consumer := range map[string]string{"listed": "retry-delays: 5s", "asked": ""} {
		t.Run(name, func(t *testing.T) {
			onEveryBinder(t, func(t *testing.T, b *broker) {
				if !b.outlivesHosts() {
					t.Skip("the broker ends with its host")
				}
				var got calls
				first := b.start(retrying(consumer), func(h *core.Host) {
					core.Consume(h, "in", func(_ context.Context, m core.Message[string]) error {
						if m.Retries > 0 {
							return core.Requeue(errDown) // on a slow machine, it is still left to the second host
						}
						got.note(m)
						if consumer == "" {
							return core.RetryAfter(5*time.Second, errDown)
						}
						return errDown
					})
				})
				testkit.Must(t, first.Send(t.Context(), "out", "bad"))
				testkit.Eventually(t, "nothing waits", func() bool { return status(first, "in").Retried == 1 })
				testkit.Must(t, first.Shutdown(t.Context()))

				b.start(retrying(""), func(h *core.Host) { core.Consume(h, "in", got.handler(nil)) })
				tries := await(t, &got.List, 2)
				if tries[1].Retries != 1 {
					t.Errorf("got %+v, want the retry", tries[1])
				}
				notEarly(t, "the retry", tries[0].at, tries[1].at, 5*time.Second)
			})
		})
	}
}

func TestARetryComesBackToItsPartition(t *testing.T) {
	for name, consumer := range map[string]string{
		"indexes": "partitioned: true, instance-count: 3, instance-index-list: '0,1,2'",
		"shared":  "partitioned: true, partition-count: 3",
	} {
		t.Run(name, func(t *testing.T) {
			onEveryBinder(t, func(t *testing.T, b *broker) {
				if name == "shared" && (b.binder == "nats" || b.binder == "redis") {
					t.Skip("its partitions do not follow the instances")
				}
				var got calls
				yaml := strings.Replace(retrying(consumer+", retry-delays: 300ms"), "{destination: NAME}",
					"{destination: NAME, producer: {partition-count: 3, partition-key-expression: headers.n}}", 1)
				host := b.start(yaml, func(h *core.Host) {
					core.Output[string](h, "out")
					core.Consume(h, "in", got.handler(failsOnce))
				})
				for n := range 3 {
					testkit.Must(t, host.Send(t.Context(), "out", "bad"+strconv.Itoa(n), core.Header("n", n)))
				}
				for n := range 3 {
					testkit.Eventually(t, "a retry is missing", func() bool {
						return slices.ContainsFunc(got.of("bad"+strconv.Itoa(n)), func(c call) bool { return c.Retries == 1 && c.Partition == n })
					})
				}
			})
		})
	}
}

func TestARetryHeaderFromASenderCountsForNothing(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got calls
		host := b.start(retrying("retry-delays: 1h"), func(h *core.Host) { core.Consume(h, "in", got.handler(nil)) })
		for _, header := range []string{"garbage", `{"group":"` + b.name + `-a","count":1,"source":"elsewhere"}`} {
			testkit.Must(t, host.Send(t.Context(), "out", "plain", core.Header(sdk.RetryHeader, header)))
		}
		for _, m := range await(t, &got.List, 2) {
			if _, shown := m.Headers.Get(sdk.RetryHeader); shown || m.Retries != 0 || m.Destination != b.name {
				t.Errorf("got %+v", m)
			}
		}
	})
}

func TestACorruptRetryHeaderOnTheReturnPathParksItsMessage(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got calls
		path := map[string]string{"kafka": "return.NAME.NAME-a"}[b.binder]
		if path == "" {
			path = "NAME.NAME-a.return"
		}
		host := b.start(retrying("retry-delays: 1h, on-failure: drop")+"  path: {destination: "+path+"}", func(h *core.Host) {
			core.Consume(h, "in", got.handler(nil))
		})
		if b.binder == "rabbit" {
			publishToQueue(t, b.name+"."+b.name+"-a", `"odd"`, map[string]any{sdk.RetryHeader: "{"})
		} else {
			testkit.Must(t, host.Send(t.Context(), "path", "odd", core.Header(sdk.RetryHeader, "{")))
		}
		if letter := parked(t, host, "in", 1, core.Replay)[0]; !strings.Contains(letter.Reason, "streamhost_retry is corrupt") {
			t.Errorf("parked %+v", letter)
		}
		if m := await(t, &got.List, 1)[0]; m.Payload != "odd" || m.Rounds != 1 {
			t.Errorf("got %+v, want only the replay", m)
		}
	})
}

func TestRetryAfterIsBounded(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got calls
		waits := map[string]time.Duration{"negative": -time.Second, "too long": 31 * 24 * time.Hour, "for ever": 0}
		host := b.start(retrying(""), func(h *core.Host) {
			core.Consume(h, "in", got.handler(func(m core.Message[string]) error { return core.RetryAfter(waits[m.Payload], errDown) }))
		})
		for payload := range waits {
			testkit.Must(t, host.Send(t.Context(), "out", payload))
		}
		for _, letter := range parked(t, host, "in", 3, core.Purge) {
			if named := strings.Contains(letter.Reason, "from 0 to 30 days"); named == strings.Contains(string(letter.Payload), "for ever") {
				t.Errorf("parked %s because %s", letter.Payload, letter.Reason)
			}
		}
		if tries := got.of("for ever"); len(tries) != 3 || got.Len() != 5 {
			t.Errorf("handled %+v, want as many tries as max-attempts", got.All())
		}
	})
}
