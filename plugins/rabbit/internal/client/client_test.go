package client

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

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
		options, err := config.DecodeBinder(sdk.Options{"addresses": text})
		if err != nil {
			t.Fatal(err)
		}
		var got []any
		if b, err := newBroker(sdk.Config{Name: "rabbit"}, &options); err == nil {
			got = []any{b.addresses, b.logins[0].username, b.logins[0].password, b.vhost}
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
	t.Setenv("VCAP_SERVICES", services)
	got, err := newBroker(sdk.Config{Name: "b"}, &config.Binder{})
	if err != nil || !slices.Equal(got.addresses, []string{"two:5671", "three:5671"}) || !slices.Equal(got.logins, []login{{"u", "p@"}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzFrames(f *testing.F) {
	const start = "\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	f.Add([]byte(start + "\xa0\x00\x01t\x00\x00\x00\x0b\x01nL\x00\x00\x00\x00\x00\x00\x00\x01"))
	f.Add([]byte(start + "\x20\x00\x00\x00\x00\x08\x01aA\x00\x00\x00\x01V"))
	f.Add([]byte(start + "\xe0\x00\xff"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		const heartbeat = "\x08\x00\x00\x00\x00\x00\x00\xce"
		stream := slices.Concat(binary.BigEndian.AppendUint32([]byte{contentHeaderFrame, 0, 1}, uint32(len(payload))), payload, []byte("\xce"+heartbeat))
		got, err := io.ReadAll(&frameReader{source: bufio.NewReader(bytes.NewReader(stream))})
		if _, rest, ok := CutSized(got[3:]); err != nil || !ok || string(rest) != "\xce"+heartbeat {
			t.Fatalf("the frames became %q, %v", got, err)
		}
	})
}
