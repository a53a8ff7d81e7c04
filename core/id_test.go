package core_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
)

func idsOf[T any](messages []core.Message[T]) (ids []string) {
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	return ids
}

func distinct(ids ...string) int {
	return len(slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool { return id == "" }))
}

func TestASecondRunOfAnyFormGivesTheSameIDs(t *testing.T) {
	forms := map[string]func(*core.Host){
		"process": func(h *core.Host) {
			core.Process(h, "in", "out", func(_ context.Context, m core.Message[order]) (core.Message[order], error) { return m, nil })
		},
		"batch": func(h *core.Host) {
			out := core.Output[order](h, "out")
			core.ConsumeBatch(h, "in", func(ctx context.Context, batch []core.Message[order]) (err error) {
				for _, m := range batch {
					err = errors.Join(err, out.Emit(ctx, m.Payload, core.CopyHeaders(m.Headers)))
				}
				return err
			})
		},
		"stream": func(h *core.Host) {
			core.Stream(h, "in", "out", func(items iter.Seq[core.Item[order]]) iter.Seq[core.Item[order]] { return items })
		},
	}
	for name, register := range forms {
		t.Run(name, func(t *testing.T) {
			app := streamtest.New(t, load(t, "bindings.in.group=g"))
			register(app.Host)
			app.Start()
			run := func(id string) []string {
				app.Send("in", []order{{ID: 1}, {ID: 1}, {ID: 2}}, core.ID(id))
				return idsOf(streamtest.ReceiveAll[order](app, "out"))
			}
			first, other := run("a"), run("b")
			equal(t, run("a"), first)
			equal(t, distinct(slices.Concat(first, other, []string{"a", "b"})...), 8)
		})
	}
}

func TestEachElementHasItsOwnIDInEveryAttempt(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g"))
	var ids seen[string]
	core.Consume(app.Host, "in", func(_ context.Context, m core.Message[order]) error {
		ids.add(m.ID)
		equal(t, m.Headers.Len(), 0)
		if len(ids.all()) == 2 {
			return errBoom
		}
		return nil
	})
	app.Start()
	app.Send("in", []order{{ID: 1}, {ID: 1}})
	app.Wait()
	equal(t, ids.all()[2:], ids.all()[:2])
	equal(t, distinct(ids.all()...), 2)
}

func TestResultsOfAnAnonymousInputNeverShareAnID(t *testing.T) {
	app := streamtest.New(t, load(t))
	core.Process(app.Host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil })
	app.Start()
	app.Send("in", 1, core.ID("a"))
	app.Send("in", 1, core.ID("a"))
	equal(t, distinct(idsOf(streamtest.ReceiveAll[int](app, "out"))...), 2)
}

func TestAHandlerThatOverrunsFailsItsAttempt(t *testing.T) {
	for _, batch := range []bool{false, true} {
		bubble(t, func(t *testing.T) {
			r := newRig(t)
			r.publish("in", 1)
			host := r.host("bindings.in.group=g", "bindings.in.consumer.handler-timeout=5s", "bindings.out.producer.required-groups=g")
			out := core.Output[int](host, "out")
			var took seen[time.Duration]
			handle := func(ctx context.Context, m core.Message[int]) error {
				started := time.Now()
				defer func() { took.add(time.Since(started)) }()
				err := out.Emit(ctx, m.Attempt)
				switch m.Attempt {
				case 1:
					<-ctx.Done()
					return ctx.Err()
				case 2:
					time.Sleep(time.Minute)
				}
				return err
			}
			if batch {
				core.ConsumeBatch(host, "in", func(ctx context.Context, all []core.Message[int]) error { return handle(ctx, all[0]) })
			} else {
				core.Consume(host, "in", handle)
			}
			must(t, host.Start(t.Context()))
			time.Sleep(time.Hour)
			synctest.Wait()
			equal(t, took.all(), []time.Duration{5 * time.Second, time.Minute, 0})
			equal(t, r.drain("out"), []int{3})
		})
	}
}

func TestATimeoutIsParkedByName(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g", "bindings.in.consumer.handler-timeout=1ms"))
	core.Consume(app.Host, "in", func(ctx context.Context, _ core.Message[int]) error {
		<-ctx.Done()
		return nil
	})
	app.Start()
	app.Send("in", 1)
	parkedFor(t, app, "in", "consumer.handler-timeout, which is 1ms")
}

func TestSendMiddleware(t *testing.T) {
	var failures int
	suffix := func(text string) core.Middleware {
		return func(next core.Handler) core.Handler {
			return func(ctx context.Context, m core.Message[[]byte]) error {
				switch body := string(m.Payload); {
				case body == "swallowed":
					return nil
				case body == "refused", strings.HasPrefix(body, "flaky") && failures == 0:
					failures++
					return errBoom
				}
				m.Payload = append(m.Payload, " "+text+" "+m.Destination...)
				return next(ctx, m)
			}
		}
	}
	app := streamtest.New(t, load(t, "bindings.in.group=g", "default.content-type=text/plain"), core.WithSendMiddleware(suffix("outer"), suffix("inner")))
	core.Process(app.Host, "in", "out", func(_ context.Context, m core.Message[string]) (string, error) { return m.Payload, nil })
	app.Start()
	app.Send("in", "flaky")
	equal(t, streamtest.Receive[string](app, "out").Payload, "flaky outer out inner out")
	equal(t, failures, 1)

	must(t, app.Host.Send(t.Context(), "out", "x", core.ID("mine")))
	equal(t, streamtest.Receive[string](app, "out").ID, "mine")
	if err := app.Host.Send(t.Context(), "out", "refused"); !errors.Is(err, errBoom) || !errors.Is(err, core.ErrRefused) {
		t.Errorf("got %v", err)
	}
	mentions(t, app.Host.Send(t.Context(), "out", "swallowed"), "must call next once")
	equal(t, len(streamtest.ReceiveAll[string](app, "out")), 0)
}

func TestSendMiddlewareKeepsItsStateBetweenSends(t *testing.T) {
	onlyOne := func(next core.Handler) core.Handler {
		var used bool
		return func(ctx context.Context, m core.Message[[]byte]) error {
			if used {
				return errBoom
			}
			used = true
			return next(ctx, m)
		}
	}
	app := streamtest.New(t, load(t), core.WithSendMiddleware(onlyOne))
	app.Start()
	must(t, app.Host.Send(t.Context(), "out", 1))
	mentions(t, app.Host.Send(t.Context(), "out", 2), "boom")
}
