package main

import (
	"bytes"
	"context"
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

// memoryHost returns a host whose binding "out" leads to its binding "in".
func memoryHost(t testing.TB) *core.Host {
	t.Helper()
	cfg, err := config.Load(config.Environ(nil), config.YAML(`
streamhost:
  default-binder: memory
  bindings: {in: {destination: d, group: g}, out: {destination: d}}`))
	testkit.Must(t, err)
	host, err := core.New(cfg, core.WithBinder(memory.Plugin))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, host.Shutdown(context.Background())) })
	return host
}

// carrier returns a function that gives the message which a line becomes.
func carrier(t testing.TB) func(line []byte) (core.Message[[]byte], error) {
	host, received := memoryHost(t), make(chan core.Message[[]byte], 1)
	core.Consume(host, "in", func(_ context.Context, m core.Message[[]byte]) error {
		received <- m
		return nil
	})
	out := core.Output[[]byte](host, "out")
	testkit.Must(t, host.Start(context.Background()))
	return func(line []byte) (m core.Message[[]byte], err error) {
		payload, options, err := parseRecord(line)
		if err == nil {
			err = out.Send(context.Background(), payload, options...)
		}
		if err == nil {
			m = <-received
		}
		return m, err
	}
}

func headerValues(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.String().AsAny(), rapid.SliceOf(rapid.Byte()).AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(),
		rapid.Float64().AsAny(), rapid.Bool().AsAny(),
		rapid.SampledFrom([]any{nil, math.Inf(-1), time.Unix(1700000000, 5)}),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(headerValues(depth-1), 0, 3).AsAny(), rapid.MapOfN(rapid.String(), headerValues(depth-1), 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestRecordsRoundTrip(t *testing.T) {
	carry := carrier(t)
	bodies := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.SampledFrom([][]byte{
		nil, {}, []byte("null"), []byte(`"text"`), []byte(" 1"), []byte("{\n}"), []byte(`{"a": 1.50, "b":"\u00e9` + "\u009b" + `"}`), []byte(`{"a":1,"a":2}`),
	}))
	testkit.Property(t, func(t *rapid.T) {
		headers, err := sdk.NewHeaders(rapid.MapOfN(rapid.String(), headerValues(2), 0, 4).Draw(t, "headers"))
		testkit.Must(t, err)
		want := core.Message[[]byte]{Payload: bodies.Draw(t, "payload"), Metadata: core.Metadata{
			Key: bodies.Draw(t, "key"), Headers: headers, ContentType: rapid.SampledFrom([]string{"application/json", "text/plain"}).Draw(t, "type"),
		}}
		line := appendRecord(nil, &want, "a reason")
		if bytes.ContainsAny(line, "\r\n") || !json.Valid(line) || !json.Valid(appendVisible(nil, line)) {
			t.Fatalf("not one line of JSON: %q", line)
		}
		got, err := carry(line)
		testkit.Must(t, err)
		if !reflect.DeepEqual([]any{got.Payload, got.Key, got.ContentType, got.Headers.Map()}, []any{want.Payload, want.Key, want.ContentType, want.Headers.Map()}) {
			t.Fatalf("%s gave %#v", line, got)
		}
	})
}

func TestRecordWrittenByHand(t *testing.T) {
	m, err := carrier(t)([]byte(`{"payload": {"id": 12345678901234567890123}, "key": 7,
		"headers": {"small": 1, "big": 9007199254740993, "real": 1.0, "yes": true, "contentType": "text/x"}}`))
	testkit.Must(t, err)
	want := map[string]any{"small": int32(1), "big": int64(9007199254740993), "real": 1.0, "yes": true}
	if string(m.Payload) != `{"id": 12345678901234567890123}` || string(m.Key) != "7" || m.ContentType != "text/x" || !reflect.DeepEqual(m.Headers.Map(), want) {
		t.Errorf("got %s, key %s, %s, %#v", m.Payload, m.Key, m.ContentType, m.Headers.Map())
	}
}

var badRecords = map[string]string{
	`hello`:                                "not JSON at byte 1",
	`{"payload":1} {"payload":2}`:          "not JSON",
	`{"payload":1,"payload":2}`:            "duplicate",
	"{\"payload\":\"caf\xe9\"}":            "UTF-8",
	`[1]`:                                  "not a JSON object",
	`{"name":1}`:                           `unknown field "name"`,
	`{"key":"k"}`:                          `no "payload"`,
	`{"payload":1,"headers":[]}`:           `"headers" has the wrong type`,
	`{"payloadBase64":"!"}`:                `"payloadBase64" has the wrong type`,
	`{"payload":1,"payloadBase64":"AA=="}`: "not both",
	`{"payload":1,"headers":{"n":9223372036854775808}}`:         "in quotes",
	`{"payload":1,"headers":{"n":[0.1234567890123456789]}}`:     "in quotes",
	`{"payload":1,"headers":{"n":{"m":1e-999}}}`:                "in quotes",
	`{"payload":1,"headers":{"n":1},"headerTypes":{"n":"int"}}`: `unknown type "int"`,
}

func TestBadRecords(t *testing.T) {
	for line, want := range badRecords {
		if _, _, err := parseRecord([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for line := range badRecords {
		f.Add([]byte(line))
	}
	f.Add([]byte(`{"payload":[1],"key":"k","headers":{"a":[{"b":1}]},"headerTypes":{"a":[{"b":"int64"}]}}`))
	carry := carrier(f)
	f.Fuzz(func(t *testing.T, line []byte) {
		first, err := carry(line)
		if err != nil {
			return
		}
		second, err := carry(appendRecord(nil, &first, ""))
		if err != nil || !reflect.DeepEqual(first.Payload, second.Payload) || !reflect.DeepEqual(first.Key, second.Key) {
			t.Fatalf("%v came back as %v, %v", first, second, err)
		}
	})
}

func TestHeadersKeepTheOrderOfTheLine(t *testing.T) {
	const headers = `"headers":{"z":1,"a":"two","m":true,"b":null,"y":[5],"c":"six"}`
	m, err := carrier(t)([]byte(`{"payload":1,` + headers + `}`))
	testkit.Must(t, err)
	if got := string(appendHeaders(nil, m.Headers)); got != headers {
		t.Errorf("got %s", got)
	}
}
