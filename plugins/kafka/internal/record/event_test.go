package record

import (
	"testing"

	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

func TestThePayloadDecidesBetweenTwoContentTypes(t *testing.T) {
	const event, plain = "application/cloudevents+json; charset=UTF-8", "application/json"
	for payload, want := range map[string]string{`{"specversion":"1.0","data":{}}`: event, `{"id":3}`: plain, `specversion`: plain} {
		var got sdk.Delivery
		new(Decoder).Decode(wire.Record{Value: []byte(payload), Headers: wire.AppendHeaders(nil, []wire.Header{
			{Key: []byte("contentType"), Value: []byte(plain)}, {Key: []byte("content-type"), Value: []byte(event)},
		})}, &got)
		if got.ContentType != want {
			t.Errorf("%s: got %s", payload, got.ContentType)
		}
	}
}
