package core_test

import (
	"context"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
)

func TestExpressionsAndNullFollowTheCharset(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g", "bindings.in.content-type=application/json;charset=UTF-16",
		"bindings.out.destination=in", "bindings.out.content-type=application/json;charset=UTF-16",
		"bindings.in.consumer.ordering=key", "bindings.in.consumer.ordering-key-expression=payload?.customer ?: 'none'"))
	got := make(chan *order, 2)
	core.Consume(app.Host, "in", func(_ context.Context, m core.Message[order]) error {
		got <- &m.Payload
		return nil
	})
	app.Start()
	for _, text := range []string{"null", `{"customer":"Zoë"}`} {
		body, err := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
		must(t, err)
		must(t, app.Host.Send(t.Context(), "out", body))
	}
	parkedFor(t, app, "in", "the payload is null")
	if o := <-got; o.Customer != "Zoë" {
		t.Errorf("got %+v", o)
	}
}
