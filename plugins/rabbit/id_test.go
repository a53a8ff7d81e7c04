package rabbit_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

func identified(payloads ...string) []sdk.Message {
	messages := texts(payloads...)
	for i := range messages {
		messages[i].SetID("id-" + payloads[i])
	}
	return messages
}

func idsOf(deliveries []sdk.Delivery) (ids []string) {
	for _, d := range deliveries {
		ids = append(ids, cmp.Or(d.ID(), d.BrokerID))
	}
	return ids
}

func TestOtherClientsFindTheIDInMessageID(t *testing.T) {
	f := shared(t)
	long := texts("b")
	long[0].SetID(strings.Repeat("x", 256))
	f.producer(sdk.Options{"header-patterns": "none"}, group).send(append(identified("a"), long...)...)
	first := f.get(f.queue)
	wantEqual(t, first.MessageId, "id-a")
	in := f.consumer(nil)
	wantEqual(t, idsOf(in.expect("b")), []string{long[0].ID()})

	f.publish(f.name, "k",
		amqp.Publishing{Body: []byte("copied"), Headers: first.Headers, MessageId: first.MessageId},
		amqp.Publishing{Body: []byte("renamed"), Headers: first.Headers, MessageId: "theirs"},
		amqp.Publishing{Body: []byte("released"), MessageId: "streamhost-ABCDEFGHIJKL-1"})
	wantEqual(t, idsOf(in.expect("copied", "renamed", "released")), []string{"", "theirs", ""})
}

func TestPartsOfABatchKeepTheirIDsThroughParkingAndReplay(t *testing.T) {
	f := shared(t)
	f.producer(sdk.Options{"batching-enabled": "true"}, group).send(identified("x", "y")...)
	f.wantCount(f.queue, 1)
	foreign := springBatch()
	foreign.MessageId = "theirs"
	f.publish(f.name, "k", foreign)
	payloads, want := []string{"x", "y", "a", "bb", "c"}, []string{"id-x", "id-y", "theirs#0", "theirs#1", "theirs#2"}

	in := f.consumer(nil)
	got := in.expect(payloads...)
	wantEqual(t, idsOf(got), want)
	in.settle(sdk.Park, got...)
	parked := f.parked(nil)
	got = parked.expect(payloads...)
	wantEqual(t, idsOf(got), want)
	parked.settle(sdk.Replay, got...)
	wantEqual(t, idsOf(in.expect(payloads...)), want)
}

func TestALargeBatchsIDsFitAFrame(t *testing.T) {
	f := shared(t)
	payloads := make([]string, 10_000)
	for i := range payloads {
		payloads[i] = fmt.Sprint(i)
	}
	f.producer(sdk.Options{"batching-enabled": "true", "batch-size": "10000", "batch-buffer-limit": "1000000"}, group).send(identified(payloads...)...)
	if batches := f.count(f.queue); batches < 2 || batches > 100 {
		t.Errorf("got %d batches", batches)
	}
}
