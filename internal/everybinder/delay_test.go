package everybinder

import (
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
)

const delaying = `bindings:
  out: {destination: NAME, producer: {max-delay: 7d, required-groups: NAME-a}}
  in: {destination: NAME, group: NAME-a}
`

func TestADelayedMessageIsNeverEarlyAndWaitsForNoLongerOne(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got calls
		host := b.start(delaying, func(h *core.Host) { core.Consume(h, "in", got.handler(nil)) })
		waits, start := []time.Duration{7 * 24 * time.Hour, time.Minute * 5, 3300 * time.Millisecond, time.Second, time.Millisecond, 0}, time.Now()
		for _, wait := range waits {
			testkit.Must(t, host.Send(t.Context(), "out", wait.String(), core.Delay(wait), core.ID("id"), core.Key("k"), core.Header("n", 7)))
		}
		await(t, &got.List, 4)
		plain := got.of("0s")[0]
		for _, m := range got.All() {
			wait, _ := time.ParseDuration(m.Payload)
			notEarly(t, "a message", start, m.at, wait)
			if m.ID != "id" || string(m.Key) != "k" || m.ContentType != plain.ContentType || m.Destination != b.name || !reflect.DeepEqual(m.Headers.Map(), plain.Headers.Map()) {
				t.Errorf("got %+v, want it to be like %+v", m, plain)
			}
		}
		if confirmed := status(host, "out").Confirmed; confirmed != int64(len(waits)) {
			t.Errorf("%d sends are counted, want %d", confirmed, len(waits))
		}
	})
}

func TestBadDelaysAreRefused(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		host := b.start(delaying+"  bare: {destination: NAME}", func(*core.Host) {})
		testkit.WantError(t, host.Send(t.Context(), "out", "x", core.Delay(8*24*time.Hour)), core.ErrRefused, "producer.max-delay")
		testkit.WantError(t, host.Send(t.Context(), "out", "x", core.Delay(-time.Second)), core.ErrRefused, "negative")
		if err := host.Send(t.Context(), "bare", "x", core.Delay(time.Second)); b.binder == "memory" || b.binder == "rabbit" {
			testkit.Must(t, err)
		} else {
			testkit.WantError(t, err, core.ErrRefused, "producer.max-delay", b.binder)
		}
	})
}

// The hosts that move have no partitions in their settings, and have sent nothing.
func TestOtherHostsMoveWhatAStoppedOneDelayed(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		if !b.outlivesHosts() {
			t.Skip("the broker ends with its host")
		}
		const count, wait = 30, 4 * time.Second
		sender := b.start("bindings.out: {destination: NAME, producer: {max-delay: 1h, required-groups: NAME-a, partition-count: 3, partition-key-expression: headers.n}}",
			func(*core.Host) {})
		start := time.Now()
		for n := range count {
			testkit.Must(t, sender.Send(t.Context(), "out", strconv.Itoa(n), core.Header("n", n), core.Delay(wait)))
		}
		testkit.Must(t, sender.Shutdown(t.Context()))

		var got calls
		b.start("bindings.in: {destination: NAME, group: NAME-a, consumer: {partitioned: true, instance-count: 3, instance-index-list: '0,1,2'}}",
			func(h *core.Host) { core.Consume(h, "in", got.handler(nil)) })
		for range 2 {
			b.start("bindings.out: {destination: NAME, producer.max-delay: 1m}", func(*core.Host) {})
		}
		for n := range count {
			testkit.Eventually(t, "a message is missing", func() bool { return len(got.of(strconv.Itoa(n))) > 0 })
			m := got.of(strconv.Itoa(n))[0]
			notEarly(t, "a message", start, m.at, wait)
			if m.Partition != n%3 {
				t.Errorf("message %d came on partition %d", n, m.Partition)
			}
		}
	})
}

func TestNATSKeepsADelayedMessagePastMaxAgeAndNoLonger(t *testing.T) {
	b := newBroker(t, "nats")
	var got calls
	host := b.start(delaying+"nats.binder.max-age: 1s\n", func(*core.Host) {})
	testkit.Must(t, host.Send(t.Context(), "out", "late", core.Delay(2*time.Second)))
	testkit.Must(t, host.Shutdown(t.Context()))
	time.Sleep(2 * time.Second) // for max-age to pass
	_, url, _ := strings.Cut(b.settings[0], "=")
	conn, err := nats.Connect(url)
	testkit.Must(t, err)
	defer conn.Close()
	js, _ := jetstream.New(conn)
	testkit.Must(t, js.DeleteStream(t.Context(), b.name)) // so that the next one has no max-age

	b.start(delaying, func(h *core.Host) { core.Consume(h, "in", got.handler(nil)); core.Output[string](h, "out") })
	await(t, &got.List, 1)
	name, _ := delay.Plain(b.name, "", "2s")
	testkit.Eventually(t, "the waiting stream keeps the message", func() bool {
		stream, err := js.Stream(t.Context(), strings.ReplaceAll(name, ".", "%2E"))
		return err == nil && stream.CachedInfo().State.Msgs == 0
	})
}

func TestAHostThatHasSentNothingMovesADynamicDestinationsDelays(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		if !b.outlivesHosts() {
			t.Skip("the broker ends with its host")
		}
		if b.binder == "kafka" {
			testbroker.DeleteAfter(t, kafka.Plugin, b.name+".dynamic-destinations", 1)
		}
		b.settings = append(b.settings, "spring.application.name="+b.name)
		const dynamic, wait = "default.producer: {max-delay: 1h, required-groups: NAME-a}\n", 4 * time.Second
		sender, start := b.start(dynamic, func(*core.Host) {}), time.Now()
		testkit.Must(t, sender.Send(t.Context(), b.name, "x", core.Delay(wait)))
		testkit.Must(t, sender.Shutdown(t.Context()))
		var got calls
		b.start(dynamic+"bindings.in: {destination: NAME, group: NAME-a}", func(h *core.Host) { core.Consume(h, "in", got.handler(nil)) })
		notEarly(t, "the message", start, await(t, &got.List, 1)[0].at, wait)
	})
}
