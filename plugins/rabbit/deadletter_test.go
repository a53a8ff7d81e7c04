package rabbit_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

func TestDeadLettersComeRoundAgain(t *testing.T) {
	for name, options := range map[string]sdk.Options{"classic": {}, "quorum": {"quorum.enabled": "true", "dlq-quorum.enabled": "true"}} {
		t.Run("without auto-bind-dlq/"+name, func(t *testing.T) {
			f := shared(t)
			options["dlq-ttl"], options["dlq-dead-letter-exchange"] = "10", ""
			in := f.consumer(options)
			f.producer(nil).send(texts("a")...)
			for round := range 3 {
				got := in.expect("a")[0]
				wantEqual(t, []any{got.Rounds, got.Route}, []any{round, f.name})
				in.settle(sdk.Park, got)
			}
		})
	}
	t.Run("requeued to the delivery limit", func(t *testing.T) {
		f := shared(t)
		in := f.consumer(f.withDLQ(sdk.Options{
			"quorum.enabled": "true", "quorum.delivery-limit": "3", "dlq-ttl": "10", "dlq-dead-letter-exchange": "",
		}))
		f.producer(nil).send(texts("a")...)
		for got := in.take(1)[0]; got.Rounds < 2; got = in.take(1)[0] {
			if got.Fault == "" {
				in.settle(sdk.Release, got)
			} else {
				in.settle(sdk.Park, got)
			}
		}
	})
}

func TestAPolicysDeadLetterExchangeGetsRejectedMessages(t *testing.T) {
	f := shared(t)
	own := f.name + "-failed"
	f.cleanUp(own)
	f.declare(own, nil)
	f.setPolicy(f.queue+"$", map[string]any{"dead-letter-exchange": "", "dead-letter-routing-key": own})
	in := f.consumer(sdk.Options{"republish-to-dlq": "false"})
	f.producer(nil).send(texts("a")...)
	in.settle(sdk.Park, in.expect("a")...)
	wantEqual(t, []any{f.get(own).Headers["x-first-death-reason"], f.count(f.dlq)}, []any{"rejected", -1})
}

func TestHeadersGrownPastAFrameHarmNoNeighbour(t *testing.T) {
	f := shared(t)
	in := f.consumer(nil)
	detour := f.name + "-detour"
	f.cleanUp(detour)
	f.declare(detour, amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": f.name})
	// The second leaves one byte of its frame, for the delivery mode of its copy.
	for _, size := range []int{131_000, 131_034} {
		trail := strings.Repeat("x", size)
		f.publish("", detour, amqp.Publishing{Body: []byte("grown"), Headers: amqp.Table{"trail": trail}})
		got := in.expect("grown")[0]
		wantEqual(t, got.Headers.Text("x-first-death-queue"), detour)
		f.producer(nil).send(texts("healthy")...)
		in.settle(sdk.Ack, in.expect("healthy")...)
		in.settle(sdk.Park, got)
		parked := f.get(f.dlq)
		wantEqual(t, []any{string(parked.Body), parked.Headers["trail"] == trail}, []any{"grown", true})
	}
}
