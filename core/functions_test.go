package core_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
)

func upper(_ context.Context, m core.Message[string]) (string, error) {
	return strings.ToUpper(m.Payload), nil
}

func ignore(context.Context, core.Message[string]) error { return nil }

func bindingNames(host *core.Host) (names []string) {
	for _, binding := range host.Bindings() {
		names = append(names, binding.Name)
	}
	return names
}

func TestBindingNames(t *testing.T) {
	for name, c := range map[string]struct{ settings, want []string }{
		"unconfigured": {nil, []string{"sink", "upper-in-0", "upper-out-0"}},
		"by convention": {[]string{"bindings.sink-in-0.group=g"},
			[]string{"sink-in-0", "upper-in-0", "upper-out-0"}},
		"renamed": {[]string{"function.bindings.upper-in-0=words", "function.bindings.sink-in-0=end"},
			[]string{"end", "upper-out-0", "words"}},
		"defined":  {[]string{"spring.cloud.function.definition=sink", "bindings.upper-in-0.group=g"}, []string{"sink-in-0"}},
		"composed": {[]string{"spring.cloud.function.definition=upper|sink"}, []string{"uppersink-in-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			app := streamtest.New(t, load(t, c.settings...))
			core.Function(app.Host, "upper", upper)
			core.Consume(app.Host, "sink", ignore)
			app.Start()
			equal(t, bindingNames(app.Host), c.want)
		})
	}
}

func TestMistakesAreReportedAtStart(t *testing.T) {
	for name, c := range map[string]struct {
		setting  string
		register func(*core.Host)
		want     []string
	}{
		"function":      {"spring.cloud.function.definition=uper", nil, []string{`"uper"`, `did you mean "upper"`}},
		"binding":       {"bindings.uppre-in-0.group=g", nil, []string{`"upper-in-0"`, `"uppre-in-0"`}},
		"option":        {"memory.binder.max-mesages=1", nil, []string{"max-mesages", "max-messages"}},
		"binder":        {"bindings.upper-in-0.binder=rabit", nil, []string{`"rabit"`, "rabbit"}},
		"error handler": {"bindings.upper-in-0.error-handler-definition=x", nil, []string{`"x"`, "core.OnError"}},
		"extractor":     {"bindings.upper-out-0.producer.partition-key-extractor-name=x", nil, []string{`"x"`, "core.PartitionBy"}},
		"SpEL":          {"bindings.upper-out-0.producer.partition-key-expression=T(Math).random()", nil, []string{"T(", "core.PartitionBy"}},
		"no group":      {"bindings.upper-in-0.consumer.partitioned=true", nil, []string{"needs a group"}},
		"header mode":   {"bindings.upper-out-0.producer.header-mode=embeddedHeaders", nil, []string{"header-mode"}},
		"router":        {"spring.cloud.function.definition=functionRouter", nil, []string{"routing-expression"}},
		"order": {"spring.cloud.function.definition=sink|upper", func(h *core.Host) { core.Consume(h, "sink", ignore) },
			[]string{`"sink" must come last`}},
		"two handlers": {"", func(h *core.Host) { core.Function(h, "upper", upper) }, []string{"several handlers"}},
		"condition":    {"", func(h *core.Host) { core.Consume(h, "in", ignore, core.When("@bean.ok()")) }, []string{"@", "core.If"}},
		"callback":     {"", func(h *core.Host) { core.OnError(h, "uper", nil) }, []string{"core.OnError", `did you mean "upper"`}},
		"cron": {"bindings.tick-out-0.producer.poller.cron=* * *", func(h *core.Host) {
			core.Supply(h, "tick", func(context.Context) (int, error) { return 0, nil })
		}, []string{"poller.cron", "six fields"}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				host := newRig(t).host(cmp.Or(c.setting, "send-timeout=30s"))
				core.Function(host, "upper", upper)
				if c.register != nil {
					c.register(host)
				}
				mentions(t, host.Start(t.Context()), c.want...)
			})
		})
	}
}

func TestResults(t *testing.T) {
	app := streamtest.New(t, load(t))
	side := core.Output[int](app.Host, "side")
	core.Process(app.Host, "in", "out", func(ctx context.Context, m core.Message[string]) (any, error) {
		switch m.Payload {
		case "nil":
			return (*order)(nil), nil
		case "skip":
			return order{}, core.ErrSkip
		case "many":
			return []core.Reply{core.ReplyWith("a"), core.ReplyWith(nil), core.ReplyWith("b", core.To("other"))}, side.Emit(ctx, 1)
		default:
			return core.ReplyWith("c", core.CopyHeaders(m.Headers), core.Header("x", true), core.Key(7), core.Header("contentType", "text/plain")), nil
		}
	})
	for _, payload := range []string{"nil", "skip", "many", "reply"} {
		app.Send("in", payload, core.Header("x", 1), core.Header("y", 2.5))
	}
	out := streamtest.ReceiveAll[[]byte](app, "out")
	equal(t, payloads(out), [][]byte{[]byte("a"), nil, []byte("c")})
	equal(t, out[0].Headers.Len(), 0)
	equal(t, [3]any{out[2].Headers.Map(), string(out[2].Key), out[2].ContentType}, [3]any{map[string]any{"x": true, "y": 2.5}, "7", "text/plain"})
	equal(t, payloads(streamtest.ReceiveAll[string](app, "other")), []string{"b"})
	equal(t, payloads(streamtest.ReceiveAll[int](app, "side")), []int{1})
}

func TestCompositionConvertsBetweenFunctions(t *testing.T) {
	app := streamtest.New(t, load(t, "spring.cloud.function.definition=parse|describe|upper"))
	core.Function(app.Host, "parse", func(_ context.Context, m core.Message[int]) (core.Reply, error) {
		return core.ReplyWith(map[string]int{"id": m.Payload}, core.Header("by", "parse")), nil
	})
	core.Function(app.Host, "describe", func(_ context.Context, m core.Message[order]) (string, error) {
		return fmt.Sprint("order ", m.Payload.ID, " by ", m.Headers.Text("by")), nil
	})
	core.Function(app.Host, "upper", upper)
	app.Send("parsedescribeupper", 7)
	equal(t, streamtest.Receive[string](app, "parsedescribeupper").Payload, "ORDER 7 BY PARSE")
}

func TestConditions(t *testing.T) {
	app := streamtest.New(t, load(t))
	var got []string
	handler := func(name string) func(context.Context, core.Message[order]) error {
		return func(_ context.Context, m core.Message[order]) error {
			got = append(got, fmt.Sprint(name, m.Payload.ID))
			return nil
		}
	}
	core.Consume(app.Host, "open", handler("fallback"))
	for _, input := range []string{"open", "strict"} {
		core.Consume(app.Host, input, handler("v2-"), core.When("headers['version']=='2.0'"))
		core.Consume(app.Host, input, handler("big"), core.If(func(m core.Message[order]) bool { return m.Payload.ID > 10 }))
	}
	app.Send("open", order{ID: 11}, core.Header("version", "2.0"))
	app.Send("open", order{ID: 12})
	app.Send("open", order{ID: 3})
	app.Wait()
	app.Send("strict", order{ID: 4}, core.Header("version", "headers['version']=='2.0' or true"))
	parkedFor(t, app, "strict", "no handler's condition holds")
	equal(t, got, []string{"v2-11", "big12", "fallback3"})
}

func TestRoutingExpression(t *testing.T) {
	app := streamtest.New(t, load(t, "spring.cloud.function.routing-expression=headers.kind"))
	var sunk seen[string]
	core.Function(app.Host, "upper", upper)
	core.Consume(app.Host, "sink", sunk.handle)
	app.Send("functionRouter", "a", core.Header("kind", "upper"))
	app.Send("functionRouter", "b", core.Header("kind", "sink"), core.Header("spring.cloud.function.definition", "upper"))
	app.Send("functionRouter", "c", core.Header("kind", "other"))
	parkedFor(t, app, "functionRouter", `chose "other"`)
	equal(t, payloads(streamtest.ReceiveAll[string](app, "functionRouter")), []string{"A"})
	equal(t, sunk.all(), []string{"b"})
}

func TestMiddlewareWrapsEveryFormOfHandler(t *testing.T) {
	appending := func(suffix string) core.Middleware {
		return func(next core.Handler) core.Handler {
			return func(ctx context.Context, m core.Message[[]byte]) error {
				if string(m.Payload) == "spam" {
					return nil
				}
				m.Payload = append(m.Payload, suffix...)
				return next(ctx, m)
			}
		}
	}
	app := streamtest.New(t, load(t), core.WithMiddleware(appending("1"), appending("2")))
	var got seen[string]
	core.Consume(app.Host, "single", got.handle)
	core.ConsumeBatch(app.Host, "batch", func(ctx context.Context, batch []core.Message[string]) error { return got.handle(ctx, batch[0]) })
	for _, input := range []string{"single", "batch"} {
		app.Send(input, "spam")
		app.Send(input, input)
		app.Wait()
	}
	equal(t, got.all(), []string{"single12", "batch12"})
}

type csv struct{}

func (csv) Marshal(payload any) ([]byte, error) {
	return fmt.Appendf(nil, "%d", payload.(order).ID), nil
}

func (csv) Unmarshal(body []byte, into any) error {
	_, err := fmt.Sscan(string(body), &into.(*order).ID)
	return err
}

func TestTheMessagesContentTypeBeatsTheBindings(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.content-type=text/csv", "bindings.in.destination=a, b"), core.WithConverter("text/csv", csv{}))
	var got seen[string]
	core.Consume(app.Host, "in", func(_ context.Context, m core.Message[order]) error {
		got.add(fmt.Sprint(m.Destination, m.Payload.ID))
		return nil
	})
	app.Send("in", order{ID: 1})
	app.Wait()
	app.Send("b", `[{"id":"2","unknown":true},{"id":3}]`, core.ContentType("application/json"))
	app.Wait()
	equal(t, got.all(), []string{"a1", "b2", "b3"})
}

func TestSuppliers(t *testing.T) {
	for setting, want := range map[string][]string{
		"fixed-delay=4s":           {"0s", "4s", "8s"},
		"initial-delay=7500ms":     {"7.5s", "8.5s"},
		"cron=*/3 * * * * ?":       {"3s", "6s", "9s"},
		"max-messages-per-poll=-1": {"0s", "0s", "0s"},
	} {
		bubble(t, func(t *testing.T) {
			host := newRig(t).host("bindings.tick-out-0.producer.poller."+setting, "spring.cloud.function.definition=tick;sink",
				"bindings.tick-out-0.destination=sink-in-0")
			start, left := time.Now(), 3
			core.Supply(host, "tick", func(context.Context) (string, error) {
				if left--; left < 0 {
					return "", core.ErrSkip
				}
				return time.Since(start).String(), nil
			})
			var got seen[string]
			core.Consume(host, "sink", got.handle)
			must(t, host.Start(t.Context()))
			time.Sleep(9200 * time.Millisecond)
			equal(t, got.all(), want)
		})
	}
}

func TestASuppliedMessageWaitsForASubscription(t *testing.T) {
	bubble(t, func(t *testing.T) {
		host := newRig(t).host("bindings.in.destination=tick", "bindings.in.consumer.auto-startup=false")
		next := 0
		core.Supply(host, "tick", func(context.Context) (int, error) { next++; return next, nil })
		var got seen[int]
		core.Consume(host, "in", got.handle)
		must(t, host.Start(t.Context()))
		time.Sleep(time.Minute)
		must(t, host.StartBinding(t.Context(), "in"))
		time.Sleep(time.Minute)
		synctest.Wait()
		equal(t, got.all()[:3], []int{1, 2, 3})
	})
}

func TestPipes(t *testing.T) {
	app := streamtest.New(t, load(t, "pipes.copy.from=a", "pipes.copy.to=b", "pipes.also.from=c", "pipes.also.to=e", "pipes.shape.from=c", "pipes.shape.to=d",
		"pipes.shape.filter=payload.id > 1", "pipes.shape.transform={n: payload.id * 2}"))
	core.Pipes(app.Host)
	app.Send("a", []byte{0xff}, core.Key("k"), core.Header("h", int64(1)), core.ContentType("image/png"))
	app.Send("a", nil)
	copies := streamtest.ReceiveAll[[]byte](app, "b")
	equal(t, payloads(copies), [][]byte{{0xff}, nil})
	equal(t, [3]any{string(copies[0].Key), copies[0].Headers.Map(), copies[0].ContentType}, [3]any{"k", map[string]any{"h": int64(1)}, "image/png"})
	equal(t, copies[1].Key, nil)

	app.Send("c", order{ID: 1})
	app.Send("c", order{ID: 2})
	app.Send("c", "not JSON")
	equal(t, payloads(streamtest.ReceiveAll[string](app, "d")), []string{`{"n":4}`})
	parkedFor(t, app, "c", "filter")
	equal(t, len(streamtest.ReceiveAll[string](app, "e")), 2) // nothing of the parked message
	equal(t, status(t, app.Host, "c").Outputs, []string{"e", "d"})
}
