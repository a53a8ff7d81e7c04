package rabbit_test

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

const threeParts = "\x00\x00\x00\x01a\x00\x00\x00\x02bb\x00\x00\x00\x01c"

func springBatch() amqp.Publishing {
	return amqp.Publishing{
		Headers:     amqp.Table{"springBatchFormat": "lengthHeader4", "amqp_batchSize": int32(3), "h": "v"},
		ContentType: "text/plain", Body: []byte(threeParts),
	}
}

func compressed(t testing.TB, encoding string, body []byte) []byte {
	var buffer bytes.Buffer
	var writer io.Writer
	var closer io.Closer
	switch encoding {
	case "gzip":
		w := gzip.NewWriter(&buffer)
		writer, closer = w, w
	case "deflate":
		w := zlib.NewWriter(&buffer)
		writer, closer = w, w
	default:
		w := zip.NewWriter(&buffer)
		writer, closer = must(w.Create("amqp"))(t), w
	}
	must(writer.Write(body))(t)
	check(t, closer.Close())
	return buffer.Bytes()
}

func wantEqual(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestHeadersBecomeSpringsProperties(t *testing.T) {
	f := shared(t)
	out := f.producer(nil, group)
	message := sdk.Message{Payload: []byte("a"), ContentType: "text/plain", TTL: time.Hour, Headers: f.headers(map[string]any{
		"amqp_messageId": "m", "amqp_correlationId": "c", "amqp_replyTo": "r", "amqp_type": "t", "amqp_appId": "app",
		"amqp_timestamp": time.Unix(1e9, 0), "priority": 3, "amqp_receivedRoutingKey": "x", "scst_partition": 1,
		"int": 1, "long": int64(2), "text": "s",
	})}
	out.send(message, message, texts("b")[0])
	got := f.get(f.queue)
	wantEqual(t, got.Headers, amqp.Table{"int": int32(1), "long": int64(2), "text": "s"})
	wantEqual(t,
		[]any{got.RoutingKey, got.ContentType, got.MessageId, got.CorrelationId, got.ReplyTo, got.Type, got.AppId, got.Expiration},
		[]any{f.name, "text/plain", "m", "c", "r", "t", "app", "3600000"})
	wantEqual(t, []any{got.Priority, got.DeliveryMode, got.Timestamp.Unix()}, []any{uint8(3), amqp.Persistent, int64(1e9)})

	back := f.consumer(nil).expect("a", "b")
	wantEqual(t, back[0].Headers.Map(), map[string]any{
		"amqp_messageId": "m", "amqp_correlationId": "c", "amqp_replyTo": "r", "amqp_type": "t", "amqp_appId": "app",
		"amqp_expiration": "3600000", "priority": int32(3), "int": int32(1), "long": int64(2), "text": "s",
	})
	wantEqual(t, back[1].Headers.Len(), 0)
}

func TestAnOrdinaryMessageHasNoHeadersOfOurs(t *testing.T) {
	f := shared(t)
	f.producer(sdk.Options{"delivery-mode": "NON_PERSISTENT"}, group).send(texts("a")...)
	got := f.get(f.queue)
	wantEqual(t, []any{len(got.Headers), got.DeliveryMode}, []any{0, amqp.Transient})
}

func TestValuesThatAMQPLacksSurvive(t *testing.T) {
	f := shared(t)
	values := map[string]any{"when": []any{time.Unix(5, 123).UTC()}, "far": math.Inf(-1)}
	out := f.producer(nil, group)
	out.send(slices.Repeat([]sdk.Message{{Payload: []byte("a"), Headers: f.headers(values)}}, 2)...)
	changed := f.get(f.queue)
	changed.Headers["far"] = "near"
	f.publish(f.name, "k", amqp.Publishing{Headers: changed.Headers, Body: []byte("b")})
	got := f.consumer(nil).expect("a", "b")
	wantEqual(t, got[0].Headers.Map(), values)
	wantEqual(t, got[1].Headers.Text("far"), "near")
}

func TestForeignHeadersAreDelivered(t *testing.T) {
	f := shared(t)
	in := f.consumer(nil)
	var deep any = "end"
	for range 40 {
		deep = []any{deep}
	}
	many := amqp.Table{}
	for i := range 9000 {
		many[strconv.Itoa(i)] = nil
	}
	f.publish(f.name, "k",
		amqp.Publishing{Body: []byte("bare")},
		amqp.Publishing{Body: []byte("typed"), Headers: amqp.Table{
			"byte": byte(200), "short": int16(-2), "unsigned": uint32(1 << 31), "float": float32(0.5), "null": nil,
			"decimal": amqp.Decimal{Scale: 2, Value: 150}, "binary": []byte{0xff},
			"table": amqp.Table{"list": []any{int8(1), amqp.Decimal{Value: 2}}}, "x-death": "not a list",
		}},
		amqp.Publishing{Body: []byte("huge"), Headers: amqp.Table{"deep": deep, "long": make([]any, 9000), "h": "v"}},
		amqp.Publishing{Body: []byte("many"), Headers: many})
	got := in.expect("bare", "typed", "huge", "many")
	wantEqual(t, got[1].Headers.Map(), map[string]any{
		"byte": int32(200), "short": int32(-2), "unsigned": int64(1 << 31), "float": 0.5, "null": nil, "decimal": 1.5,
		"binary": []byte{0xff}, "table": map[string]any{"list": []any{int32(1), 2.0}}, "x-death": "not a list",
	})
	wantEqual(t, []any{got[2].Headers.Text("h"), got[2].Headers.Text("long")}, []any{"v", strings.Repeat("V", 9000)})
	in.settle(sdk.Park, got...)
	f.parked(nil).expect("bare", "typed", "huge", "many")
}

func TestHeaderPatterns(t *testing.T) {
	f := shared(t)
	in := f.consumer(sdk.Options{"header-patterns": "*,!b2"})
	f.producer(sdk.Options{"header-patterns": "!A2,a*,B*"}).send(sdk.Message{
		Payload: []byte("a"), Key: []byte("k"), Headers: f.headers(map[string]any{"a1": "", "a2": "", "b1": "", "b2": "", "c": ""}),
	})
	got := in.expect("a")[0]
	wantEqual(t, []any{got.Headers.Map(), string(got.Key)}, []any{map[string]any{"a1": "", "b1": ""}, "k"})
}

func TestABadMessageIsRefusedAlone(t *testing.T) {
	f := shared(t)
	in, out := f.consumer(nil), f.producer(nil)
	long := strings.Repeat("x", 256)
	bad := []sdk.Message{{Route: long}, {ContentType: long}, {Delay: time.Second, TTL: time.Second}, {Delay: math.MaxInt64}}
	for _, headers := range []map[string]any{
		{long: 1}, {"nested": map[string]any{long: 1}}, {"amqp_correlationId": long}, {"amqp_expiration": "soon"},
		{"CC": "someone"}, {"amqp_userId": "someone-else"}, {"big": strings.Repeat("x", 200<<10)}, {"list": make([]any, 9000)},
	} {
		bad = append(bad, sdk.Message{Headers: f.headers(headers)})
	}
	for i, message := range bad {
		outcomes := out.try(texts("before")[0], message, texts("after")[0])
		if outcomes[0] != nil || outcomes[2] != nil {
			t.Fatalf("bad message %d: outcomes %v", i, outcomes)
		}
		testkit.WantError(t, outcomes[1], sdk.ErrRefused)
		in.expect("before", "after")
	}
}

func TestReturnsMatchTheirMessages(t *testing.T) {
	for name, options := range map[string]sdk.Options{"confirms": nil, "transacted": {"transacted": "true"}} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			f.consumer(sdk.Options{"binding-routing-key": "0"}).close()
			out := f.producer(options)
			var results []<-chan []error
			for i := range 1000 {
				message := sdk.Message{Payload: []byte("same"), Route: strconv.Itoa(i % 2)}
				if i%3 == 0 {
					message.Headers = f.headers(map[string]any{"amqp_messageId": "same"})
				}
				results = append(results, out.start(message))
			}
			for i, result := range results {
				if outcome := (<-result)[0]; i%2 == 0 {
					check(t, outcome)
				} else {
					testkit.WantError(t, outcome, sdk.ErrUnroutable)
				}
			}
			f.wantCount(f.queue, 500)
		})
	}
}

func TestAFullQueueConfirmsOnlyWhatItTook(t *testing.T) {
	f := shared(t)
	out := f.producer(sdk.Options{"max-length": "50", "overflow-behavior": "reject-publish"}, group)
	for i, outcome := range out.try(texts(make([]string, 200)...)...) {
		if (outcome == nil) != (i < 50) {
			t.Fatalf("message %d: %v", i, outcome)
		}
	}
	f.wantCount(f.queue, 50)
}

func TestWritesSpringsBatchesAndCompression(t *testing.T) {
	f := shared(t)
	out := f.producer(sdk.Options{"batching-enabled": "true", "batch-size": "3", "compress": "true"}, group)
	messages := texts("a", "bb", "c", "d", "e")
	messages[4].Headers = f.headers(map[string]any{"amqp_contentEncoding": "UTF-8"})
	out.send(messages...)
	for _, want := range []amqp.Delivery{
		{Body: []byte(threeParts), ContentEncoding: "gzip", Headers: amqp.Table{
			"springBatchFormat": "lengthHeader4", "amqp_batchSize": int32(3), "springAutoDecompress": true,
		}},
		{Body: []byte("d"), ContentEncoding: "gzip", Headers: amqp.Table{"springAutoDecompress": true}},
		{Body: []byte("e"), ContentEncoding: "gzip, UTF-8", Headers: amqp.Table{"springAutoDecompress": true}},
	} {
		got := f.get(f.queue)
		body := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(got.Body)))(t)))(t)
		wantEqual(t, []any{body, got.ContentEncoding, got.Headers}, []any{want.Body, want.ContentEncoding, want.Headers})
	}
}

func TestReadsSpringsBatchesAndCompression(t *testing.T) {
	f := shared(t)
	in := f.consumer(nil)
	for _, encoding := range []string{"gzip", "deflate", "zip"} {
		batch := springBatch()
		batch.Body, batch.ContentEncoding = compressed(t, encoding, batch.Body), encoding+":UTF-8"
		f.publish(f.name, "k", batch)
		for _, part := range in.expect("a", "bb", "c") {
			wantEqual(t, part.Headers.Map(), map[string]any{"h": "v", "amqp_contentEncoding": "UTF-8"})
		}
	}
}

func TestUnreadableMessagesAreParkedAsTheyCame(t *testing.T) {
	f := shared(t)
	in := f.consumer(nil)
	short := springBatch()
	short.Body = short.Body[:8]
	for fault, message := range map[string]amqp.Publishing{
		"corrupt batch": short,
		"corrupt gzip":  {ContentEncoding: "gzip", Body: []byte("plain")},
		"expands past":  {ContentEncoding: "gzip", Body: bytes.Repeat(compressed(t, "gzip", make([]byte, 1<<20)), 33)},
	} {
		f.publish(f.name, "k", message)
		got := in.take(1)[0]
		if !strings.Contains(got.Fault, fault) {
			t.Errorf("fault %q, want %q", got.Fault, fault)
		}
		in.settle(sdk.Park, got)
		parked := f.get(f.dlq)
		wantEqual(t, []any{parked.Body, parked.ContentEncoding}, []any{message.Body, message.ContentEncoding})
	}
}

func TestAFullQueueFailsASendAfterOneTry(t *testing.T) {
	for _, transacted := range []string{"false", "true"} {
		t.Run("transacted="+transacted, func(t *testing.T) {
			f := shared(t)
			f.producer(sdk.Options{"max-length": "1", "overflow-behavior": "reject-publish"}, group)
			out := f.producer(sdk.Options{"transacted": transacted}, "other")
			out.send(texts("a")...)
			err := out.try(texts("b")...)[0]
			testkit.WantError(t, err, sdk.ErrFull)
			wantEqual(t, errors.Is(err, sdk.ErrRefused), false)
			f.get(f.queue)
			out.send(texts("c")...)
			f.wantCount(f.name+".other", 3)
		})
	}
}

func TestACharsetInTheContentEncodingJoinsTheContentType(t *testing.T) {
	f := shared(t)
	in := f.consumer(nil)
	for _, c := range []struct{ contentType, encoding, wantType, wantEncoding string }{
		{"text/plain", "ISO-8859-1", "text/plain;charset=ISO-8859-1", ""},
		{"application/json", "utf-16", "application/json;charset=utf-16", ""},
		{"text/plain", "Cp1252", "text/plain;charset=Cp1252", ""},
		{"text/plain; charset=GBK", "UTF-16", "text/plain; charset=GBK", ""},
		{"text/plain", "UTF-8", "text/plain", "UTF-8"},
		{"text/plain", "binary", "text/plain", "binary"},
	} {
		f.publish(f.name, "k", amqp.Publishing{Body: []byte("a"), ContentType: c.contentType, ContentEncoding: c.encoding})
		got := in.expect("a")[0]
		wantEqual(t, []string{got.ContentType, got.Headers.Text("amqp_contentEncoding")}, []string{c.wantType, c.wantEncoding})
	}
}

func TestCopiedHeadersSteerNothingOnceTheRoutingHeadersAreLeftOut(t *testing.T) {
	f := shared(t)
	in := f.consumer(sdk.Options{"binding-routing-key": "k"})
	f.publish(f.name, "k", amqp.Publishing{Body: []byte("a"), Expiration: "600000", Headers: amqp.Table{"CC": []any{"k"}, "h": "v"}})
	copied := in.expect("a")[0].Headers.Without(func(name string) bool { return slices.Contains(rabbit.Plugin.Spec.RoutingHeaders, name) })
	outcomes := f.producer(nil).try(sdk.Message{Route: "nobody", Headers: copied}, sdk.Message{Payload: []byte("b"), Route: "k", Headers: copied})
	testkit.WantError(t, outcomes[0], sdk.ErrUnroutable)
	wantEqual(t, in.expect("b")[0].Headers.Map(), map[string]any{"h": "v"})
}
