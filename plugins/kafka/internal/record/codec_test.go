package record

import (
	"bytes"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

func headerValue(depth int) *rapid.Generator[any] {
	values := []*rapid.Generator[any]{
		rapid.String().AsAny(), rapid.SliceOf(rapid.Byte()).AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(), rapid.Bool().AsAny(),
		rapid.Float64().AsAny(), rapid.SampledFrom([]any{nil, math.Inf(1), math.Inf(-1), math.NaN(), `"`, `"a"`}),
		rapid.Map(rapid.Int64(), func(nanos int64) any { return time.Unix(0, nanos) }),
	}
	if depth > 0 {
		inner := headerValue(depth - 1)
		values = append(values, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(rapid.StringOfN(rapid.RuneFrom([]rune(`a0#/~"é`)), 0, 3, -1), inner, 0, 3).AsAny())
	}
	return rapid.OneOf(values...)
}

func TestMessagesSurviveTheTrip(t *testing.T) {
	name := rapid.OneOf(rapid.StringOfN(rapid.RuneFrom([]rune(`ab"\é `)), 1, 3, -1), rapid.SampledFrom([]string{"id", "timestamp"}))
	message := rapid.Custom(func(t *rapid.T) sdk.Message {
		headers, err := sdk.NewHeaders(rapid.MapOfN(name, headerValue(2), 0, 4).Draw(t, "headers"))
		if err != nil {
			t.Fatal(err)
		}
		return sdk.Message{
			Headers: headers, ContentType: rapid.SampledFrom([]string{"", "text/plain", `a/b;c="d"`}).Draw(t, "type"),
			Payload: rapid.SampledFrom([][]byte{nil, {}, []byte("body"), {0xff, 0}, []byte("\xff\x00 looks embedded")}).Draw(t, "payload"),
		}
	})
	testkit.Property(t, func(t *rapid.T) {
		mode := rapid.SampledFrom([]sdk.HeaderMode{sdk.NativeHeaders, sdk.EmbeddedHeaders}).Draw(t, "mode")
		pool := rapid.SliceOfN(message, 1, 3).Draw(t, "pool")
		sent := rapid.SliceOfN(rapid.SampledFrom(pool), 1, 8).Draw(t, "sent") // with repeats, whose classes are remembered
		e, d := NewEncoder(sdk.ProducerSpec{HeaderMode: mode}, Format{}, Format{}, nil, nil), Decoder{Mode: mode}
		records := make([]wire.Record, len(sent))
		for i := range sent {
			if _, err := e.Encode(&sent[i], &records[i]); err != nil {
				t.Fatal(err)
			}
		}
		for i := range sent {
			var got sdk.Delivery
			d.Decode(records[i], &got)
			if !reflect.DeepEqual(got.Message, sent[i]) {
				t.Fatalf("sent %+v\n got %+v", sent[i], got.Message)
			}
		}
	})
}

func FuzzEmbeddedHeaders(f *testing.F) {
	f.Add([]byte("\xff\x02\x0bcontentType\x00\x00\x00\x0c\"text/plain\"\x01n\x00\x00\x00\x017body"))
	f.Add([]byte("\xff\x01\x17streamhost_header_types\x00\x00\x00\x02{}"))
	f.Add([]byte("\xff\xd8\xff\xe0\x00\x10JFIF"))
	f.Add([]byte("\xff\x01\x01n\xff\xff\xff\xff7"))
	f.Fuzz(func(t *testing.T, value []byte) {
		record := wire.Record{Value: value}
		var got sdk.Delivery
		(&Decoder{Mode: sdk.EmbeddedHeaders}).Decode(record, &got)
		headers, payload, ok := extract(record, nil)
		if !ok && !bytes.Equal(got.Payload, value) || !bytes.HasSuffix(value, got.Payload) {
			t.Fatalf("%q gave the payload %q", value, got.Payload)
		}
		if again, err := embed(headers, payload); len(headers) > 0 && err == nil && !bytes.Equal(again, value) {
			t.Fatalf("%q was embedded again as %q", value, again)
		}
	})
}

func FuzzTypedHeaders(f *testing.F) {
	f.Add([]byte(`{"h":"java.lang.Integer"}`), []byte("99999999999"))
	f.Add([]byte(`{"h":"java.util.HashMap","h#/a":"[B","h#/b#/0":"java.util.Date"}`), []byte(`{"a":"AA==","b":[1e999,"x"]}`))
	f.Add([]byte(`{"h":"java.lang.String"}`), []byte(`"unclosed`))
	f.Add([]byte(`{"h":"java.util.ArrayList"}`), slices.Concat(bytes.Repeat([]byte("["), 100), bytes.Repeat([]byte("]"), 100)))
	f.Add([]byte(`null`), []byte(`"\"text/plain\""`))
	f.Fuzz(func(t *testing.T, classes, value []byte) {
		var got sdk.Delivery
		new(Decoder).Decode(wire.Record{Headers: wire.AppendHeaders(nil, []wire.Header{
			{Key: []byte("h"), Value: value}, {Key: []byte(contentTypeHeader), Value: value}, {Key: []byte(typesHeader), Value: classes},
		})}, &got)
		_, err := sdk.UnpackHeaders(got.Headers.Packed())
		if _, found := got.Headers.Get("h"); !found || err != nil || got.Headers.Len() != 1 {
			t.Fatalf("%q as %q gave %v, %v", value, classes, got.Headers, err)
		}
	})
}
