package codec

import (
	"bytes"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

func TestDelayedExchangeGetsItsHeader(t *testing.T) {
	encoder, _ := NewEncoder(&config.Producer{Common: config.Common{DelayedExchange: true}}, &sdk.ProducerSpec{Destination: "d"}, 1)
	var out Outgoing
	rest, err := encoder.Encode(&out, &sdk.Message{Delay: 1500 * time.Microsecond}, nil, time.Now())
	if err != nil || rest != 0 || out.Headers["x-delay"] != int64(2) || out.Mandatory {
		t.Errorf("got %+v, %v, %v", out, rest, err)
	}
}

func TestSpringsReasonLeadsWithTheRootCause(t *testing.T) {
	const trace = "a.Wrapper: exhausted\r\n\tat a.b\r\nCaused by: a.Middle: x\r\n\tat a.c\r\nCaused by: a.Root: no stock\r\n\t... 3 more"
	for _, c := range []struct{ message, trace, want string }{
		{"exhausted", trace, "a.Root: no stock (exhausted)"},
		{"no stock", "a.Root: no stock\n\tat a.b", "no stock"},
		{"", trace, trace},
		{trace, trace, trace}, // Our own copies have the reason in both.
	} {
		if got := explain(c.message, c.trace); got != c.want {
			t.Errorf("explain(%q, %q) = %q, want %q", c.message, c.trace, got, c.want)
		}
	}
}

func FuzzBody(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01a\x00\x00\x00\x00"), "")
	f.Add([]byte("\xff\xff\xff\xffa"), "UTF-8")
	f.Add([]byte("\x78\x9c\x63\x60\x60\x60\x00\x00\x00\x04\x00\x01"), "deflate, UTF-8")
	f.Add([]byte("PK"), "zip")
	f.Fuzz(func(t *testing.T, body []byte, encoding string) {
		d := NewDecoder(&config.Consumer{}, 1<<10)
		e := &Incoming{Delivery: amqp.Delivery{Body: body, ContentEncoding: encoding, Headers: amqp.Table{headerBatchFormat: batchFormat}}}
		delivery := d.Decode(e, "q")
		if delivery.Fault != "" {
			return
		}
		var parts [][]byte
		for rest, left := e.Split(delivery), e.Parts; left > 0; left-- {
			part, _ := rest.Next()
			parts = append(parts, part.Payload)
		}
		rebuilt := join(parts)
		if !bytes.Equal(rebuilt, delivery.Payload) || len(rebuilt) > d.limit {
			t.Fatalf("%d parts make %q, not %q", e.Parts, rebuilt, delivery.Payload)
		}
	})
}
