package record

import (
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

func TestThePayloadDecidesBetweenTwoContentTypes(t *testing.T) {
	const event, plain = "application/cloudevents+json; charset=UTF-8", "application/json"
	for payload, want := range map[string]string{`{"specversion":"1.0","data":{}}`: event, `{"id":3}`: plain, `specversion`: plain} {
		var got sdk.Delivery
		new(Decoder).Decode(&sarama.Record{Value: []byte(payload), Headers: []*sarama.RecordHeader{
			{Key: []byte("contentType"), Value: []byte(plain)}, {Key: []byte("content-type"), Value: []byte(event)},
		}}, &got)
		if got.ContentType != want {
			t.Errorf("%s: got %s", payload, got.ContentType)
		}
	}
}
