package consume

import (
	"bytes"
	"log/slog"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
)

func TestBufferStaysWithinItsBudget(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		const budget, largest = 100, 80
		in := buffer{budget: budget, log: slog.New(slog.DiscardHandler)}
		defer in.close(func(*envelope) bool { return false })
		var want [][]byte
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				body := bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, rapid.IntRange(0, largest).Draw(t, "size"))
				in.put(&envelope{Incoming: codec.Incoming{Delivery: amqp.Delivery{Body: body}}})
				want = append(want, body)
			},
			"take": func(t *rapid.T) {
				e, err := in.take()
				if err != nil || (e == nil) != (len(want) == 0) || e != nil && !bytes.Equal(e.Body, want[0]) {
					t.Fatalf("got %v, %v", e, err)
				}
				want = want[min(1, len(want)):]
			},
			"": func(t *rapid.T) {
				held := 0
				for _, e := range in.waiting {
					held += len(e.Body)
				}
				if held >= budget+largest {
					t.Fatalf("holds %d bytes", held)
				}
			},
		})
	})
}
