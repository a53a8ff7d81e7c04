package core_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/plugins/kafka"
)

type callerKey struct{}

// signing writes and reads what it is told beside the payload.
type signing struct{}

func (signing) Marshal(any) ([]byte, error) { return nil, errors.ErrUnsupported }
func (signing) Unmarshal([]byte, any) error { return errors.ErrUnsupported }

func (signing) MarshalMessage(ctx context.Context, m core.Metadata, payload any) ([]byte, error) {
	return fmt.Appendf(nil, "%v from %v to %s for %s", payload, ctx.Value(callerKey{}), m.Destination, m.Headers.Text("tenant")), nil
}

func (signing) UnmarshalMessage(ctx context.Context, m core.Metadata, body []byte, into any) error {
	*into.(*string) = fmt.Sprintf("%s, read by %v at %s with key %s", body, ctx.Value(callerKey{}), m.Binding, m.Key)
	return nil
}

func TestAConverterCanHaveTheContextAndTheMetadata(t *testing.T) {
	h := newRig(t).hostWith([]core.Option{core.WithConverter("text/x-signed", signing{})},
		"bindings.out.destination=d", "bindings.out.content-type=text/x-signed",
		"bindings.in.destination=d", "bindings.in.group=g")
	got := make(chan string, 1)
	core.Consume(h, "in", func(_ context.Context, m core.Message[string]) error {
		key, err := core.DecodeKey[int](m.Metadata)
		got <- fmt.Sprint(m.Payload, ", which is ", key+1, " less 1")
		return err
	})
	must(t, h.Start(context.WithValue(t.Context(), callerKey{}, "host")))
	must(t, h.Send(context.WithValue(t.Context(), callerKey{}, "sender"), "out", 1, core.Header("tenant", "t"), core.Key(7)))
	equal(t, <-got, "1 from sender to d for t, read by host at in with key 7, which is 8 less 1")
}

// This package's tests do not import the one for schema registries.
func TestConfluentsSerializersNameTheImportThatTheyNeed(t *testing.T) {
	const class = "io.confluent.kafka.serializers.KafkaAvro"
	for _, pairs := range [][]string{
		{"bindings.b.serialization.value.serializer=protobuf"},
		{"spring.kafka.producer.key-serializer=" + class + "Serializer"},
		{"kafka.bindings.b.consumer.configuration.value.deserializer=" + class + "Deserializer"},
		{"spring.kafka.consumer.value-deserializer=org.springframework.kafka.support.serializer.ErrorHandlingDeserializer",
			"spring.kafka.consumer.properties.spring.deserializer.value.delegate.class=" + class + "Deserializer"},
	} {
		cfg := load(t, append(pairs, "bindings.b.binder=kafka", "bindings.b.consumer.use-native-decoding=true")...)
		_, err := core.Check(t.Context(), cfg, core.WithBinder(kafka.Plugin))
		mentions(t, err, `import _ "github.com/streamhost/streamhost/core/schemaregistry"`)
	}
}

func TestOnlyThatImportLinksTheFormats(t *testing.T) {
	linked := func(packages ...string) int {
		list, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, packages...)...).Output()
		must(t, err)
		return len(regexp.MustCompile(`(?m)^.*(twmb/|avro|protocompile|jhump|jsonschema|golang-lru|schemaregistry).*$`).FindAll(list, -1))
	}
	equal(t, linked(".", "./admin", "./config", "./streamtest", "../plugins/...", "../examples/first"), 0)
	if linked("../cmd/streamhost") == 0 {
		t.Error("the command lacks them")
	}
}
