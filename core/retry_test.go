package core_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/sdk"
)

func TestBackOffFollowsSpringsSettingsAndKeepsOrder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.max-attempts=5", "bindings.in.consumer.back-off-initial-interval=100",
			"bindings.in.consumer.back-off-multiplier=3", "bindings.in.consumer.back-off-max-interval=1s")
		start := time.Now()
		var calls seen[string]
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			if calls.add(fmt.Sprint(m.Payload, "/", m.Attempt, "@", time.Since(start))); m.Payload == 1 {
				return errBoom
			}
			return nil
		})
		must(t, host.Start(t.Context()))
		time.Sleep(time.Minute)
		equal(t, calls.all(), []string{"1/1@0s", "1/2@100ms", "1/3@400ms", "1/4@1.3s", "1/5@2.3s", "2/1@2.3s"})
		s := status(t, host, "in")
		equal(t, [5]int64{s.Received, s.Acked, s.Retried, s.Parked, s.InFlight}, [5]int64{2, 1, 4, 1, 0})
		equal(t, r.drain("in.g.dlq"), []int{1})
	})
}

func TestWhatIsParkedAndWhy(t *testing.T) {
	for name, c := range map[string]struct {
		payload  any
		handle   func() error
		attempts int
		reason   string
	}{
		"error":       {order{}, func() error { return errBoom }, 3, "boom"},
		"permanent":   {order{}, func() error { return fmt.Errorf("wrapped: %w", core.Permanent(errBoom)) }, 1, "wrapped: boom"},
		"panic":       {order{}, func() error { panic("ouch") }, 3, "panic: ouch"},
		"long reason": {order{}, func() error { return core.Permanent(errors.New(strings.Repeat("é", 1<<20))) }, 1, "ééé"},
		"undecodable": {"{oops", nil, 0, "cannot decode application/json into core_test.order"},
		"null":        {nil, nil, 0, "use a pointer"},
		"too large":   {strings.Repeat("x", 2000), nil, 0, "max-message-size"},
	} {
		t.Run(name, func(t *testing.T) {
			app := streamtest.New(t, load(t, "max-message-size=1000"))
			attempts := 0
			core.Consume(app.Host, "in", func(context.Context, core.Message[order]) error {
				attempts++
				return c.handle()
			})
			app.Send("in", c.payload, core.Header("kept", 7), core.Key("k"))
			parkedFor(t, app, "in", c.reason)
			parked := app.Parked("in")[0]
			equal(t, parked.Headers.Map(), map[string]any{"kept": int32(7)})
			equal(t, [3]any{attempts, string(parked.Key), len(parked.Reason) < 9000}, [3]any{c.attempts, "k", true})
		})
	}
}

func TestARetrySeesTheUnchangedPayload(t *testing.T) {
	app := streamtest.New(t, load(t))
	var bodies []string
	core.Consume(app.Host, "in", func(_ context.Context, m core.Message[[]byte]) error {
		bodies = append(bodies, string(m.Payload))
		clear(m.Payload)
		return errBoom
	})
	app.Send("in", "abc")
	equal(t, string(app.Parked("in")[0].Payload), "abc")
	equal(t, bodies, []string{"abc", "abc", "abc"})
}

func TestRequeueComesBackAtThePaceOfTheBackOff(t *testing.T) {
	for name, c := range map[string]struct {
		setting string
		result  error
		calls   int
	}{
		"by error":         {"max-attempts=3", core.Requeue(errBoom), 10},
		"by policy":        {"on-failure=requeue", errBoom, 5}, // at 0, 1, 3, 7 and 8 s
		"without back-off": {"back-off-initial-interval=0", core.Requeue(errBoom), 191},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				r.publish("in", 1)
				host := r.host("bindings.in.group=g", "bindings.in.consumer."+c.setting)
				var calls seen[bool]
				core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
					calls.add(m.Redelivered)
					return c.result
				})
				must(t, host.Start(t.Context()))
				time.Sleep(9510 * time.Millisecond)
				must(t, host.Shutdown(t.Context()))
				equal(t, len(calls.all()), c.calls)
				equal(t, calls.all()[c.calls-1], true)
				equal(t, r.drain("in"), []int{1})
			})
		})
	}
}

func TestDropIsAnExplicitChoice(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.consumer.on-failure=drop"))
	core.Consume(app.Host, "in", func(context.Context, core.Message[int]) error { return errBoom })
	app.Send("in", 1)
	equal(t, len(app.Parked("in")), 0)
	equal(t, status(t, app.Host, "in").Dropped, 1)
}

func TestErrorHandlers(t *testing.T) {
	var calls seen[string]
	handler := func(name string, result func(error) error) core.ErrorHandler {
		return func(_ context.Context, m core.Message[[]byte], cause error) error {
			calls.add(fmt.Sprint(name, " ", string(m.Payload), " ", m.Attempt, " ", cause))
			return result(cause)
		}
	}
	app := streamtest.New(t, load(t, "bindings.defined.error-handler-definition=mend", "default.consumer.on-failure=drop"),
		core.WithErrorHandler(handler("global", func(cause error) error { return cause })))
	core.OnError(app.Host, "own", handler("own", func(error) error { panic("worse") }))
	core.OnError(app.Host, "mend", handler("mend", func(error) error { return nil }))
	for _, name := range []string{"plain", "own", "defined"} {
		core.Consume(app.Host, name, func(context.Context, core.Message[int]) error { return errBoom })
	}
	app.Send("plain", 1)
	equal(t, app.Parked("plain")[0].Reason, "boom")
	app.Send("own", 2)
	parkedFor(t, app, "own", "boom; the error handler failed: panic: worse")
	app.Send("defined", 3)
	equal(t, len(app.Parked("defined")), 0)
	equal(t, calls.all(), []string{"global 1 3 boom", "own 2 3 boom", "mend 3 3 boom"})
}

func TestAnErrorHandlerWhoseOutputIsRefusedParks(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		host := r.host("bindings.in.group=g")
		nowhere := core.Output[[]byte](host, "nowhere")
		core.Consume(host, "in", func(context.Context, core.Message[int]) error { return core.Permanent(errBoom) })
		core.OnError(host, "in", func(ctx context.Context, m core.Message[[]byte], _ error) error {
			return nowhere.Emit(ctx, m.Payload, core.Route("x"))
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, status(t, host, "nowhere").Failed, 1)
		equal(t, r.drain("in.g.dlq"), []int{1})
	})
}

func TestAMessageStaysUnackedWhileParkingFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1, 2)
		r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, _ func() error) error {
			batch.ResolveRest(fmt.Errorf("%w: no permission", sdk.ErrRefused))
			return nil
		}
		host := r.host("bindings.in.group=g")
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			if m.Payload == 1 {
				return core.Permanent(errBoom)
			}
			return nil
		})
		must(t, host.Start(t.Context()))
		time.Sleep(10 * time.Second)
		mentions(t, host.Ready(t.Context()), `binding "in"`, "cannot park", "no permission")
		equal(t, r.consumer(0).settled(), []sdk.Action{sdk.Ack})
		equal(t, status(t, host, "in").InFlight, 1)

		r.set(func() { r.onSend = nil })
		time.Sleep(2 * time.Second)
		must(t, host.Ready(t.Context()))
		must(t, host.Shutdown(t.Context()))
		equal(t, r.drain("in.g.dlq"), []int{1})
		equal(t, r.drain("in"), nil)
	})
}

func TestReconnectingDoesNotSpeedUpRetries(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 1)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.back-off-initial-interval=5s")
		var calls seen[int]
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			calls.add(m.Attempt)
			return errBoom
		})
		must(t, host.Start(t.Context()))
		for range 11 {
			time.Sleep(2100 * time.Millisecond)
			r.consumer(-1).cut()
		}
		equal(t, calls.all(), []int{1, 1, 1, 1, 1})
	})
}

func TestReplayReachesOnlyTheGroupThatParked(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		host := r.host("bindings.a.destination=d", "bindings.a.group=a", "bindings.b.destination=d", "bindings.b.group=b")
		var a seen[string]
		var b seen[int]
		core.Consume(host, "a", func(_ context.Context, m core.Message[int]) error {
			if m.Rounds == 0 {
				return core.Permanent(errBoom)
			}
			a.add(fmt.Sprint(m.Payload, m.Headers.Text("h"), m.Headers.Text(sdk.ReplayHeader)))
			return nil
		})
		core.Consume(host, "b", b.handle)
		must(t, host.Start(t.Context()))
		for i := range 3 {
			must(t, host.Send(t.Context(), "d", i, core.Header("h", "x")))
		}
		synctest.Wait()
		visit := func(verdicts map[string]core.Verdict) (visited []string) {
			must(t, host.VisitParked(t.Context(), "a", func(m core.ParkedMessage) (core.Verdict, error) {
				visited = append(visited, string(m.Payload)+" "+m.Reason)
				return verdicts[string(m.Payload)], nil
			}))
			synctest.Wait()
			return visited
		}
		equal(t, visit(nil), []string{"0 boom", "1 boom", "2 boom"})
		equal(t, len(visit(map[string]core.Verdict{"0": core.Purge, "2": core.Replay})), 3)
		equal(t, visit(nil), []string{"1 boom"})
		must(t, host.VisitParked(t.Context(), "a", func(core.ParkedMessage) (core.Verdict, error) { return core.Purge, fs.SkipAll }))
		equal(t, visit(nil), []string{"1 boom"})
		equal(t, a.all(), []string{"2x"})
		equal(t, b.all(), []int{0, 1, 2})
	})
}

func TestAReplayIsReadWithTheBindingsNewContentType(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		untyped, err := r.broker.BindProducer(t.Context(), sdk.ProducerSpec{Destination: "in", PartitionCount: 1, RequiredGroups: []string{"g"}})
		must(t, err)
		must(t, untyped.Send(t.Context(), sdk.NewBatch([]sdk.Message{{Payload: []byte("7")}}, func([]error) {})))
		host := r.host("bindings.in.group=g", "bindings.in.content-type=application/x-wrong")
		core.Consume(host, "in", new(seen[int]).handle)
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, status(t, host, "in").Parked, 1)
		must(t, host.StopBinding(t.Context(), "in"))
		must(t, host.VisitParked(t.Context(), "in", func(core.ParkedMessage) (core.Verdict, error) { return core.Replay, nil }))
		equal(t, r.drain("in"), []int{7})
	})
}
