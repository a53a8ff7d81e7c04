package rabbit

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOptionTables(t *testing.T) {
	sdktest.CheckOptionTables(t, Plugin.Spec, "../../docs/rabbit.md")
}

func TestAddresses(t *testing.T) {
	t.Setenv("VCAP_SERVICES", "")
	for text, want := range map[string][]any{
		"one, two:1":                   {[]string{"one:5672", "two:1"}, "guest", "guest", "/"},
		"amqps://u:p%40:/@@one/v,two":  {[]string{"one:5671", "two:5671"}, "u", "p%40:/@", "v"},
		"amqp://u@[::1]:1/%2F":         {[]string{"[::1]:1"}, "u", "guest", "/"},
		"amqp://u:@rabbit_1.internal/": {[]string{"rabbit_1.internal:5672"}, "u", "", "/"},
		"http://u:p@one":               nil,
		"http://one":                   nil,
		"one:99999":                    nil,
		"amqp://":                      nil,
		"one/v?heartbeat=5":            nil,
	} {
		options, err := decodeBinderOptions(sdk.Options{"addresses": text})
		if err != nil {
			t.Fatal(err)
		}
		var got []any
		if b, err := newBroker("rabbit", &options); err == nil {
			got = []any{b.addresses, b.username, b.password, b.vhost}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

func TestSeveralBoundServices(t *testing.T) {
	const services = `{"mq": [{"name": "a", "credentials": {"uri": "amqp://one"}},
		{"name": "b", "credentials": {"uris": ["amqps://u:p%40@two/v", "amqps://three"]}}]}`
	if _, err := boundService(services, "rabbit"); err == nil {
		t.Error("one of two services was picked without a reason")
	}
	got, err := boundService(services, "b")
	if err != nil || len(got) != 2 || got[0].host != "two" || *got[0].password != "p@" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDelayedExchangeGetsItsHeader(t *testing.T) {
	options := &producerOptions{commonOptions: commonOptions{DelayedExchange: true, ExchangeType: "topic"}}
	if e := options.exchange("d"); e.kind != "x-delayed-message" || e.arguments["x-delayed-type"] != "topic" {
		t.Errorf("exchange %+v", e)
	}
	encoder := newEncoder(options, &sdk.ProducerSpec{Destination: "d"})
	var out outgoing
	rest, err := encoder.encode(&out, &sdk.Message{Delay: 1500 * time.Microsecond}, time.Now())
	if err != nil || rest != 0 || out.Headers["x-delay"] != int64(2) || out.mandatory {
		t.Errorf("got %+v, %v, %v", out, rest, err)
	}
}

func TestRungsAddUpToTheDelay(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		delay := time.Duration(rapid.Int64Range(1, int64(maxDelay)).Draw(t, "delay"))
		out := outgoing{Publishing: amqp.Publishing{Headers: amqp.Table{}}}
		newLadder("d", false).route(&out, rungsFor(delay))
		var total time.Duration
		for rung := range delayRungs {
			if out.Headers[rungHeader(rung)] == true {
				total += delayStep << rung
			}
		}
		if total < delay || total >= delay+delayStep {
			t.Fatalf("waits %s", total)
		}
	})
}

func TestInboxStaysWithinItsBudget(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		const budget, largest = 100, 80
		in := inbox{budget: budget, log: slog.New(slog.DiscardHandler)}
		defer in.close(func(*envelope) bool { return false })
		var want [][]byte
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				body := bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, rapid.IntRange(0, largest).Draw(t, "size"))
				in.put(&envelope{Delivery: amqp.Delivery{Body: body}})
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

func FuzzBody(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01a\x00\x00\x00\x00"), "")
	f.Add([]byte("\xff\xff\xff\xffa"), "UTF-8")
	f.Add([]byte("\x78\x9c\x63\x60\x60\x60\x00\x00\x00\x04\x00\x01"), "deflate, UTF-8")
	f.Add([]byte("PK"), "zip")
	f.Fuzz(func(t *testing.T, body []byte, encoding string) {
		d := decoder{expander: expander{limit: 1 << 10}}
		e := &envelope{Delivery: amqp.Delivery{Body: body, ContentEncoding: encoding, Headers: amqp.Table{headerBatchFormat: batchFormat}}}
		delivery := d.decode(e, "q")
		if delivery.Fault != "" {
			return
		}
		var rebuilt []byte
		for rest, left := delivery.Payload, e.parts; left > 0; left-- {
			var part []byte
			part, rest, _ = cutPart(rest)
			rebuilt = appendPart(rebuilt, part)
		}
		if !bytes.Equal(rebuilt, delivery.Payload) || len(rebuilt) > d.limit {
			t.Fatalf("%d parts make %q, not %q", e.parts, rebuilt, delivery.Payload)
		}
	})
}

func FuzzFrames(f *testing.F) {
	const start = "\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	f.Add([]byte(start + "\xa0\x00\x01t\x00\x00\x00\x0b\x01nL\x00\x00\x00\x00\x00\x00\x00\x01"))
	f.Add([]byte(start + "\x20\x00\x00\x00\x00\x08\x01aA\x00\x00\x00\x01V"))
	f.Add([]byte(start + "\xe0\x00\xff"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		const heartbeat = "\x08\x00\x00\x00\x00\x00\x00\xce"
		stream := append(appendPart([]byte{contentHeaderFrame, 0, 1}, payload), "\xce"+heartbeat...)
		got, err := io.ReadAll(&frameReader{source: bufio.NewReader(bytes.NewReader(stream))})
		if _, rest, ok := cutPart(got[3:]); err != nil || !ok || string(rest) != "\xce"+heartbeat {
			t.Fatalf("the frames became %q, %v", got, err)
		}
	})
}
