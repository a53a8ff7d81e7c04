package schemaregistry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/shoppb"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// peerSchema is the schema of Python's keys or values.
type peerSchema struct {
	Schema     string
	References map[string]string
	Files      [][]byte
	Message    string
}

// exchange is one format's part in the test. Python writes two versions, a Go processor
// passes them on, and Python reads what that has written.
type exchange struct {
	format, class string
	key           peerSchema
	versions      [2]peerSchema
	written, read [2]string
	process       func(*core.Host)

	*rig
	host *core.Host
}

func (e *exchange) python(topic string, value peerSchema, write [][2]string, read int) string {
	e.Helper()
	python, err := testbroker.ConfluentPython(e.Context())
	skipUnlessThere(e.T, err)
	request, err := json.Marshal(map[string]any{
		"Registry": e.url, "Brokers": testbroker.Kafka(e), "Format": e.format, "Topic": topic, "Key": e.key, "Value": value, "Write": write, "Read": read,
	})
	testkit.Must(e, err)
	var log bytes.Buffer
	cmd := exec.CommandContext(e.Context(), python, "testdata/peer.py")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), &log
	out, err := cmd.Output()
	if err != nil {
		e.Fatalf("%s: %v\n%s", e.format, err, &log)
	}
	return string(out)
}

func (e *exchange) write(version int) {
	e.python(e.name, e.versions[version], [][2]string{{`{"region":"eu"}`, e.written[version]}}, 0)
}

// passOn decodes and encodes both the key and the value.
func passOn[K, T any](h *core.Host) {
	keyed := core.Output[T](h, "out")
	core.Consume(h, "in", func(ctx context.Context, m core.Message[T]) error {
		key, err := core.DecodeKey[K](m.Metadata)
		if err != nil {
			return err
		}
		return keyed.Emit(ctx, m.Payload, core.Key(key))
	}, core.When("payload.id > 0 and payload.total.currency == 'EUR' and headers['kafka_receivedMessageKey'].region == 'eu'"))
}

type orderKey struct {
	Region string `json:"region"`
}

type avroOrder struct {
	ID    int64
	Total struct {
		Amount   big.Rat `json:"amount" avro:",decimal(9,2)"`
		Currency string  `json:"currency"`
	} `json:"total"`
	PlacedAt time.Time `avro:"placed_at"`
	Email    *string   `json:"email"`
	State    string    `json:"state"`
	Channel  string    `avro:"channel,default=shop"`
}

type jsonOrder struct {
	ID    int64 `json:"id"`
	Total struct {
		Currency string `json:"currency"`
	} `json:"total"`
	Channel string `json:"channel,omitempty"`
}

func avroExchange() *exchange {
	references := map[string]string{"shop.Money": `{"type":"record","name":"Money","namespace":"shop","fields":[
		{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},{"name":"currency","type":"string"}]}`}
	const order = `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"id","type":%q},{"name":"total","type":"shop.Money"},
		{"name":"placed_at","type":{"type":"long","logicalType":"timestamp-millis"}},{"name":"email","type":["null","string"],"default":null},
		{"name":"state","type":{"type":"enum","name":"State","symbols":["OPEN","PAID"]}}%s]}`
	const common = `"total":{"amount":"12.34","currency":"EUR"},`
	return &exchange{
		format: "avro", class: "KafkaAvro", process: passOn[orderKey, avroOrder],
		key: peerSchema{Schema: `{"type":"record","name":"Key","fields":[{"name":"region","type":"string"}]}`},
		versions: [2]peerSchema{
			{Schema: fmt.Sprintf(order, "int", ""), References: references},
			{Schema: fmt.Sprintf(order, "long", `,{"name":"notes","type":{"type":"array","items":"string"},"default":[]},{"name":"channel","type":"string","default":""}`), References: references},
		},
		written: [2]string{
			`{"id":1,` + common + `"placed_at":"2024-05-01T10:00:00.250+00:00","email":null,"state":"OPEN"}`,
			`{"id":5000000000,` + common + `"placed_at":"2024-05-02T10:00:00+00:00","email":"a@example.com","state":"PAID","notes":["x"],"channel":"web"}`,
		},
		read: [2]string{
			`{"ID":1,"channel":"shop","email":null,"placed_at":"2024-05-01 10:00:00.250000+00:00","state":"OPEN","total":{"amount":"12.34","currency":"EUR"}}`,
			`{"ID":5000000000,"channel":"web","email":"a@example.com","placed_at":"2024-05-02 10:00:00+00:00","state":"PAID","total":{"amount":"12.34","currency":"EUR"}}`,
		},
	}
}

func protobufExchange(t *testing.T) *exchange {
	files := func(change func(order *descriptorpb.DescriptorProto)) (all [][]byte) {
		order := protodesc.ToFileDescriptorProto(shoppb.File_order_proto)
		change(order.MessageType[1])
		for _, file := range []proto.Message{protodesc.ToFileDescriptorProto(shoppb.File_money_proto), order} {
			binary, err := proto.Marshal(file)
			testkit.Must(t, err)
			all = append(all, binary)
		}
		return all
	}
	first := files(func(*descriptorpb.DescriptorProto) {})
	second := files(func(order *descriptorpb.DescriptorProto) {
		order.Field = append(order.Field, &descriptorpb.FieldDescriptorProto{
			Name: new("channel"), Number: new(int32(9)), Type: descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum(),
			Label: descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
		})
	})
	orders := [2]string{
		`{"id":"1","labels":{"a":"b"},"lines":[{"item":"tea"}],"phone":"7","placed_at":"2024-05-01T10:00:00.250Z","total":{"cents":"1234","currency":"EUR"}}`,
		`{"channel":"web","email":"a@example.com","id":"5000000000","state":"PAID","total":{"currency":"EUR"}}`,
	}
	return &exchange{
		format: "protobuf", class: "protobuf.KafkaProtobuf", process: passOn[*shoppb.OrderKey, *shoppb.Order],
		key:      peerSchema{Files: first, Message: "shop.OrderKey"},
		versions: [2]peerSchema{{Files: first, Message: "shop.Order"}, {Files: second, Message: "shop.Order"}},
		written:  orders, read: orders, // the generated message keeps the field that it does not know
	}
}

func jsonExchange() *exchange {
	references := map[string]string{"money.json": `{"type":"object","properties":{"currency":{"type":"string"}},"required":["currency"]}`}
	const order = `{"$schema":"http://json-schema.org/draft-07/schema#","title":"Order","type":"object","additionalProperties":false,
		"properties":{"id":{"type":"integer"},"total":{"$ref":"money.json"}%s}}`
	orders := [2]string{`{"id":1,"total":{"currency":"EUR"}}`, `{"channel":"web","id":5000000000,"total":{"currency":"EUR"}}`}
	return &exchange{
		format: "json-schema", class: "json.KafkaJsonSchema", process: passOn[orderKey, jsonOrder],
		key: peerSchema{Schema: `{"title":"Key","type":"object","properties":{"region":{"type":"string"}}}`},
		versions: [2]peerSchema{
			{Schema: fmt.Sprintf(order, ""), References: references},
			{Schema: fmt.Sprintf(order, `,"channel":{"type":"string"}`), References: references},
		},
		written: orders, read: orders,
	}
}

const springFile = `
spring.kafka:
  properties.schema.registry.url: URL
  producer.key-serializer: io.confluent.kafka.serializers.CLASSSerializer
  consumer.key-deserializer: io.confluent.kafka.serializers.CLASSDeserializer
spring.cloud.stream:
  bindings:
    in: {destination: NAME, group: NAME, consumer: {useNativeDecoding: true, maxAttempts: 1}}
    out: {destination: NAME.out, producer.useNativeEncoding: true}
  kafka:
    binder.producerProperties.value.serializer: io.confluent.kafka.serializers.CLASSSerializer
    bindings.in.consumer.configuration:
      value.deserializer: io.confluent.kafka.serializers.CLASSDeserializer
      specific.avro.reader: true
      json.fail.invalid.schema: true
`

// It stops the registry, and so runs alone.
func TestEachFormatWithPythonThroughANewSchemaAndAnOutage(t *testing.T) {
	exchanges := []*exchange{avroExchange(), protobufExchange(t), jsonExchange()}
	for _, e := range exchanges {
		e.rig = newRig(t)
		e.host = e.rig.host(strings.ReplaceAll(springFile, "CLASS", e.class), e.on("kafka")...)
		e.process(e.host)
		e.start(e.host)
		e.write(0)
		testkit.Eventually(t, e.format+"'s first message", func() bool { s := statsOf(e.host, "in"); return s.Acked+s.Parked == 1 })
		testkit.Must(t, e.host.StopBinding(t.Context(), "in"))
		e.write(1)
	}
	apicurio.Kill()
	for _, e := range exchanges {
		testkit.Must(t, e.host.StartBinding(t.Context(), "in"))
		awaitNotReady(t, e.host, `binding "in"`, "schema registry is unavailable")
	}
	testkit.Must(t, apicurio.Restart(t.Context()))
	for _, e := range exchanges {
		testkit.Eventually(t, e.format+"'s second message", func() bool { s := statsOf(e.host, "in"); return s.Acked+s.Parked == 2 })
		testkit.Must(t, e.host.Ready(t.Context()))
		if s := statsOf(e.host, "in"); s.Parked+s.Retried+s.Requeued > 0 {
			t.Fatalf("%s: %+v", e.format, s)
		}
		want := fmt.Sprintf("[{\"region\":\"eu\"},%s]\n[{\"region\":\"eu\"},%s]\n", e.read[0], e.read[1])
		wantEqual(t, e.python(e.name+".out", e.versions[1], nil, 2), want)
		if log := e.log.String(); strings.Contains(log, "no meaning") || strings.Contains(log, "no effect") {
			t.Errorf("a setting was not taken:\n%s", log)
		}
	}
}
