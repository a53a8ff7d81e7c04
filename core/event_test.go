package core_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/internal/testkit"
)

const envelope = `{"specversion":"1.0","id":"7","source":"/shop","type":"placed","time":"2026-02-03T04:05:06Z","tenant":"a","data":{"id":3}}`

var (
	structured = core.ContentType("application/cloudevents+json; charset=UTF-8")
	placed     = core.Event{ID: "7", Source: "/shop", Type: "placed", Time: time.Date(2026, 2, 3, 4, 5, 6, 0, time.UTC), Extensions: map[string]any{"tenant": "a"}}
)

// eachMode sends the same event in every way that other programs do.
func eachMode(t *testing.T, test func(t *testing.T, send func(*streamtest.App))) {
	t.Run("structured", func(t *testing.T) {
		test(t, func(app *streamtest.App) { app.Send("in", []byte(envelope), structured) })
	})
	for _, prefix := range []string{"ce-", "ce_", "cloudEvents_", "cloudEvents:"} {
		var options []core.SendOption
		for name, value := range map[string]string{"specversion": "1.0", "id": "7", "source": "/shop", "type": "placed", "time": "2026-02-03T04:05:06Z", "tenant": "a"} {
			options = append(options, core.Header(prefix+name, []byte(value)))
		}
		t.Run(prefix, func(t *testing.T) { test(t, func(app *streamtest.App) { app.Send("in", order{ID: 3}, options...) }) })
	}
}

func TestAHandlerGetsAnEventsDataAndAttributes(t *testing.T) {
	eachMode(t, func(t *testing.T, send func(*streamtest.App)) {
		unchanged := core.WithMiddleware(func(next core.Handler) core.Handler { return next })
		app := streamtest.New(t, load(t, "bindings.in.group=g"), unchanged)
		var got seen[core.Message[order]]
		core.Consume(app.Host, "in", func(context.Context, core.Message[order]) error { return errBoom }, core.OfType("cancelled"))
		core.Consume(app.Host, "in", func(_ context.Context, m core.Message[order]) error {
			got.add(m)
			return nil
		}, core.OfType("paid", "placed"), core.When("payload.id == 3 and headers['ce-tenant'] == 'a' and headers['ce_type'] == 'placed'"))
		app.Start()
		send(app)
		app.Wait()
		equal(t, payloads(got.all()), []order{{ID: 3}})
		equal(t, *got.all()[0].Event, placed)
		equal(t, got.all()[0].ID, "/shop 7")
	})
}

func TestAPipeKeepsAnEventAndAResultIsAnotherOne(t *testing.T) {
	eachMode(t, func(t *testing.T, send func(*streamtest.App)) {
		app := streamtest.New(t, load(t, "bindings.in.group=g", "bindings.between.group=g",
			"pipes.a.from=in", "pipes.a.to=same", "pipes.b.from=in", "pipes.b.to=changed", "pipes.b.transform=payload.id",
			"pipes.c.from=in", "pipes.c.to=binary", "bindings.binary.producer.cloud-events=binary",
			"pipes.d.from=in", "pipes.d.to=wrapped", "bindings.wrapped.producer.cloud-events=structured", "pipes.e.from=in", "pipes.e.to=between"))
		core.Pipes(app.Host)
		core.Process(app.Host, "between", "result", func(_ context.Context, m core.Message[order]) (core.Message[order], error) {
			m.Payload.ID++
			return m, nil
		})
		app.Start()
		send(app)
		for _, output := range []string{"same", "binary", "wrapped"} {
			m := streamtest.Receive[order](app, output)
			equal(t, []any{m.Payload, m.ID, *m.Event, m.Headers.Len() == 0}, []any{order{ID: 3}, "/shop 7", placed, output == "wrapped" || output == "same" && strings.HasSuffix(t.Name(), "structured")})
		}
		changed, result := streamtest.Receive[int](app, "changed"), streamtest.Receive[order](app, "result")
		equal(t, []int{changed.Payload, result.Payload.ID}, []int{3, 4})
		equal(t, distinct(changed.ID, result.ID, "/shop 7"), 3)
		for _, event := range []core.Event{*changed.Event, *result.Event} {
			event.ID = placed.ID
			equal(t, event, placed)
		}
	})
}

func TestBytesAndEnvelopesGetTheWholeBody(t *testing.T) {
	type whole struct {
		Version string `json:"specversion"`
		Data    order
	}
	app := streamtest.New(t, load(t))
	var bodies seen[[]byte]
	var envelopes seen[*whole]
	core.Consume(app.Host, "bytes", bodies.handle)
	core.Consume(app.Host, "whole", envelopes.handle)
	app.Start()
	app.Send("bytes", []byte(envelope), structured)
	app.Send("bytes", []byte("broken"), structured)
	app.Send("whole", []byte(envelope), structured)
	app.Wait()
	equal(t, bodies.all(), [][]byte{[]byte(envelope), []byte("broken")})
	equal(t, envelopes.all(), []*whole{{"1.0", order{ID: 3}}})
}

func TestAnUnreadableEventIsParked(t *testing.T) {
	for _, c := range []struct{ contentType, body, reason string }{
		{"application/cloudevents+json", `{"id":3}`, "no specversion"},
		{"application/cloudevents+json", `{"specversion":"1.0","data":`, "cannot read the CloudEvent"},
		{"application/cloudevents+json", `{"specversion":"1.0","data_base64":"!"}`, "base64"},
		{"application/cloudevents+json", `{"specversion":"1.0"}`, "payload is null"},
		{"application/cloudevents-batch+json", "[" + envelope + "]", "batch of events"},
	} {
		app := streamtest.New(t, load(t, "bindings.in.group=g"))
		core.Consume(app.Host, "in", func(context.Context, core.Message[order]) error { return nil })
		app.Start()
		app.Send("in", []byte(c.body), core.ContentType(c.contentType))
		parkedFor(t, app, "in", c.reason)
	}
}

func TestAnEventsDefaults(t *testing.T) {
	app := streamtest.New(t, load(t, "spring.application.name=shop", "bindings.out.producer.cloud-events=binary"))
	out := core.Output[order](app.Host, "out")
	app.Start()
	must(t, out.Send(t.Context(), order{ID: 1}, core.ID("7")))
	e := streamtest.Receive[order](app, "out").Event
	equal(t, []any{e.ID, e.Source, e.Type, e.Time.IsZero()}, []any{"7", "shop", "core_test.order", false})
	for name, value := range map[string]any{"Tenant": "a", "type": "a", "data": "a", "ratio": 0.5, "large": 1 << 40} {
		mentions(t, out.Send(t.Context(), order{}, core.AsEvent(core.Event{Extensions: map[string]any{name: value}})), `extension "`+name)
	}
}

func TestEventsComeBackAsTheyWereSent(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.binary.producer.cloud-events=binary", "bindings.structured.producer.cloud-events=structured"))
	outputs := map[string]*core.Sender[string]{"binary": core.Output[string](app.Host, "binary"), "structured": core.Output[string](app.Host, "structured")}
	app.Start()
	word := rapid.StringN(1, -1, -1)
	testkit.Property(t, func(r *rapid.T) {
		event := core.Event{
			ID: word.Draw(r, "id"), Source: word.Draw(r, "source"), Type: word.Draw(r, "type"), Subject: rapid.String().Draw(r, "subject"),
			Time: time.Unix(0, rapid.Int64().Draw(r, "time")).UTC(), Extensions: map[string]any{"x1": word.Draw(r, "extension")},
		}
		data, contentType := rapid.StringMatching(`[ -~é世]*`).Draw(r, "data"), rapid.SampledFrom([]string{"text/plain", "text/plain;charset=UTF-16BE"}).Draw(r, "contentType")
		for name, out := range outputs {
			testkit.Must(r, out.Send(t.Context(), data, core.AsEvent(event), core.ContentType(contentType)))
			m := streamtest.Receive[string](app, name)
			equal(t, []any{m.Payload, *m.Event}, []any{data, event})
		}
	})
}

func TestAnOutputsExpressionsSeeAnEventsData(t *testing.T) {
	eachMode(t, func(t *testing.T, send func(*streamtest.App)) {
		app := streamtest.New(t, load(t, "bindings.in.group=g", "pipes.a.from=in", "pipes.a.to=out", "bindings.out.producer.partition-count=8",
			"bindings.out.producer.partition-key-expression=payload.id"))
		core.Pipes(app.Host)
		app.Start()
		send(app)
		equal(t, streamtest.Receive[order](app, "out").Partition, 3)
	})
}

func TestAResultDoesNotClaimToBeTheEnvelopeWhoseHeadersItCopies(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g"))
	core.Process(app.Host, "in", "out", func(_ context.Context, m core.Message[order]) (core.Reply, error) {
		return core.ReplyWith(m.Payload, core.CopyHeaders(m.Headers)), nil
	})
	app.Start()
	app.Send("in", []byte(envelope), structured, core.Header("content-type", []byte("application/cloudevents+json")))
	equal(t, streamtest.Receive[order](app, "out").Headers.Len(), 0)
}
