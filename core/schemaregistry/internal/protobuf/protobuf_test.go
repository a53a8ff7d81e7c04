package protobuf

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/shoppb"
	"github.com/streamhost/streamhost/internal/testkit"
)

// fromSource parses the files' text, as a registry gives it.
func fromSource(t *testing.T, references ...string) format.Schema {
	load := func(name string) *format.Source {
		text, err := os.ReadFile("../shoppb/" + name)
		testkit.Must(t, err)
		return &format.Source{Name: name, Text: string(text)}
	}
	source := load("order.proto")
	for _, name := range references {
		source.References = append(source.References, load(name))
	}
	s, err := parse(source, format.Options{MaxSize: 1 << 20})
	testkit.Must(t, err)
	return s
}

func encode(t *testing.T, s format.Schema, m proto.Message) []byte {
	encoder, err := s.Encoder(reflect.TypeOf(m).Elem())
	testkit.Must(t, err)
	body, err := encoder(nil, m)
	testkit.Must(t, err)
	return body
}

var order = &shoppb.Order{
	Id: 1 << 60, Labels: map[string]string{"a": "b"}, Total: &shoppb.Money{Cents: 5}, PlacedAt: &timestamppb.Timestamp{Seconds: 60},
	Lines: []*shoppb.Order_Line{{Item: "tea"}}, Contact: &shoppb.Order_Phone{Phone: 7},
}

func TestAMessageSurvivesJSON(t *testing.T) {
	s := fromSource(t, "money.proto")
	text, err := s.JSON(encode(t, s, order))
	testkit.Must(t, err)
	const want = `{"email":null,"id":1152921504606846976,"labels":{"a":"b"},"lines":[{"item":"tea"}],"phone":7,` +
		`"placed_at":"1970-01-01T00:01:00Z","state":"OPEN","total":{"cents":5,"currency":""}}`
	if string(text) != want {
		t.Errorf("got %s", text)
	}
	body, err := s.AppendJSON(nil, text, "shop.Order")
	testkit.Must(t, err)
	var got *shoppb.Order
	if err := s.Decode(body, &got); err != nil || !proto.Equal(got, order) {
		t.Errorf("got %v and %v", got, err)
	}
}

func TestIndexesFindTheMessage(t *testing.T) {
	s := fromSource(t, "money.proto")
	for want, m := range map[string]proto.Message{"\x00": &shoppb.OrderKey{}, "\x02\x02": &shoppb.Order{}, "\x04\x02\x00": &shoppb.Order_Line{}} {
		if got := encode(t, s, m); string(got) != want {
			t.Errorf("%T: got %x", m, got)
		}
	}
	testkit.WantError(t, s.Decode([]byte{0}, new(shoppb.Order)), nil, "shop.OrderKey")
	for _, body := range []string{"", "\x01", "\x02", "\x02\x08", "\x04\x00\x00", "\xfe\xff\xff\xff\x0f\x02"} {
		testkit.WantError(t, s.Decode([]byte(body), new(shoppb.Order)), errIndexes)
	}
}

func TestAMissingImportFailsOnlyWhatNeedsIt(t *testing.T) {
	s := fromSource(t)
	body := encode(t, s, order)
	testkit.Must(t, s.Decode(body, new(shoppb.Order)))
	_, err := s.JSON(body)
	testkit.WantError(t, err, nil, "Money")
}

func TestManySmallMessagesAreRefused(t *testing.T) {
	s := fromSource(t, "money.proto")
	body := append([]byte{2, 2}, bytes.Repeat([]byte{5<<3 | 2, 0}, 100_000)...)
	testkit.WantError(t, s.Decode(body, new(shoppb.Order)), nil, "max-message-size")
	_, err := s.JSON(body)
	testkit.WantError(t, err, nil, "max-message-size")
}

func TestEntriesOfMapsCountOnlyWhereTheyAreSpelledOut(t *testing.T) {
	for entry, body := range map[string]string{
		`map<string, string> labels = 1;`: "\x04\x00\x00",
		`repeated .M.LabelsEntry labels = 1; message LabelsEntry { option map_entry = true; string key = 1; string value = 2; }`: "\x04\x00\x02",
	} {
		s, err := parse(&format.Source{Text: `syntax = "proto3"; message M { ` + entry + ` message Line { optional int32 n = 1; } }`}, format.Options{MaxSize: 1 << 20})
		testkit.Must(t, err)
		if text, err := s.JSON([]byte(body)); string(text) != `{"n":null}` {
			t.Errorf("%s: got %s and %v", entry, text, err)
		}
	}
}

func TestCommonTypesNeedNoReference(t *testing.T) {
	s, err := parse(&format.Source{Text: `syntax = "proto3";
		import "google/type/date.proto"; import "google/type/dayofweek.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";
		message M { google.type.Date date = 1; google.type.DayOfWeek day = 2; confluent.type.Decimal sum = 3 [(confluent.field_meta) = {doc: "net"}]; }`,
	}, format.Options{MaxSize: 1 << 20})
	testkit.Must(t, err)
	const body = "\x00\x0a\x04\x10\x02\x18\x03\x10\x05\x1a\x05\x0a\x01\x07\x18\x02"
	text, err := s.JSON([]byte(body))
	if string(text) != `{"date":{"day":3,"month":2,"year":0},"day":"FRIDAY","sum":{"precision":0,"scale":2,"value":"Bw=="}}` {
		t.Fatalf("got %s and %v", text, err)
	}
	if again, err := s.AppendJSON(nil, text, ""); string(again) != body {
		t.Errorf("got %x and %v", again, err)
	}
}
