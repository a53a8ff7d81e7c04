package main

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// Only the output names a format, and the commands that read take it from there.
func TestCommandsUseTheSchemaRegistry(t *testing.T) {
	t.Parallel()
	registry := testbroker.PrivateApicurio(t, testbroker.Options{})
	s := newSystem(t, `
spring.kafka.properties.schema.registry.url: `+registry.Addr()+`
streamhost:
  bindings:
    out: {destination: NAME, producer.use-native-encoding: true}
    in: {destination: NAME, group: a, serialization: {value.serializer: avro, key.serializer: avro}}
    next.destination: NAME.next
  kafka.bindings.out.producer.configuration:
    key.serializer: io.confluent.kafka.serializers.KafkaAvroSerializer
    value.serializer: io.confluent.kafka.serializers.KafkaAvroSerializer
  pipes.p: {from: in, to: next, filter: payload.missing.field}`, "kafka")
	api, err := sr.NewClient(sr.URLs(registry.Addr()))
	testkit.Must(t, err)
	testkit.Await(t, func() error {
		_, err := api.RegisterSchema(t.Context(), s.name+"-value", sr.Schema{Schema: `{"type":"record","name":"Order","fields":[
			{"name":"id","type":"long"},{"name":"note","type":["null","string"],"default":null}]}`}, -1, -1)
		return err
	})
	s.send("out --json", `{"payload":{"id":1,"note":"rush"},"key":"k"}`+"\n")
	s.send("NAME", `{"id":2}`+"\n")
	refused := s.command("send out")
	refused.Stdin = strings.NewReader(`{"id":3,"nte":"x"}` + "\n")
	refused.start().says("nte").exits(1)

	const first, second = `{"id":1,"note":"rush"}`, `{"id":2,"note":null}`
	s.expect("tail out --group b --count 2", first+"\n"+second+"\n")
	running := s.command("run").start()
	testkit.Eventually(t, "both are parked", func() bool { return strings.Count(s.output("dlq list in"), `{"id":`) == 2 })
	testkit.Must(t, running.Process.Kill())
	_ = running.Wait()
	listed := s.output("dlq list in --json --payload rush")
	if !strings.Contains(listed, `"payload":`+first) || !strings.Contains(listed, `"key":"\"k\""`) || strings.Contains(listed, second) {
		t.Errorf("got %s", listed)
	}

	registry.Kill()
	s.command("dlq list in").start().says("shown as they are stored").exits(0)
	s.command("dlq list in --payload rush").start().says("schema registry is unavailable").exits(1)
}
