package interop

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkaevents "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	cloudevent "github.com/cloudevents/sdk-go/v2/event"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

type named struct {
	Name string `json:"name"`
}

func (s *system) testEvents(t *testing.T, java *process) {
	var received testkit.List[core.Message[named]]
	var renamed testkit.List[core.Message[[]byte]]
	host := s.startHost(t, func(h *core.Host) {
		consume(h, "personEvent", &received)
		consume(h, "renamed", &renamed)
	})
	event := core.AsEvent(core.Event{Source: "/go", Type: "born", Subject: "é", Extensions: map[string]any{"tenant": "a"}})
	outputs := []string{"personEvent-out-0", "structured-out-0"}
	for i, output := range outputs {
		testkit.Must(t, host.Send(bounded(t), output, named{output}, event, core.ID(output)))
		await(t, i+1, received.All) // Kafka's partitions keep no order among them
		m := java.awaitAcked(t, "personEvent", i+1)[i]
		if got := m.Headers["ce-type"].content() + " " + m.Headers["ce-id"].content(); got != "born "+outputs[i] || !strings.Contains(string(m.Payload.Value), outputs[i]) {
			t.Errorf("Spring read the event from %s as %v with %v", outputs[i], m.Payload, m.Headers)
		}
	}

	headers := map[string]typed{"ce-specversion": inJava("1.0"), "ce-id": inJava("7"), "ce-source": inJava("/java"), "ce-type": inJava("born")}
	java.send(t, "personEvent", message{Payload: inJava(map[string]any{"name": "from Java"}), Headers: headers})
	if m := await(t, 3, received.All)[2]; m.ID != "/java 7" || m.Event.Type != "born" || m.Payload.Name != "from Java" {
		t.Errorf("Spring's event arrived as %+v", m)
	}

	testkit.Must(t, host.Send(bounded(t), "rename-out-0", named{"a"}, core.ID("mine")))
	if m := await(t, 1, renamed.All)[0]; m.ID == "mine" {
		t.Errorf("Spring's result %q has its input's id", m.Payload)
	}
	if k, ok := s.broker.(*kafka); ok {
		k.testOfficialSDK(t, s.run+"-events", outputs, &received)
	}
}

func (k *kafka) testOfficialSDK(t *testing.T, topic string, sent []string, received *testkit.List[core.Message[named]]) {
	cfg := sarama.NewConfig()
	cfg.Producer.Return.Successes = true
	client, err := sarama.NewClient([]string{k.bootstrap}, cfg)
	testkit.Must(t, err)
	defer func() { _ = client.Close() }()
	consumer, err := sarama.NewConsumerFromClient(client)
	testkit.Must(t, err)
	partitions, err := client.Partitions(topic)
	testkit.Must(t, err)
	var stored testkit.List[*sarama.ConsumerMessage]
	for _, partition := range partitions {
		records, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
		testkit.Must(t, err)
		defer records.AsyncClose()
		go func() {
			for record := range records.Messages() {
				stored.Add(record)
			}
		}()
	}
	records := await(t, len(sent)+1, stored.All) // one is Spring's
	for i, encoding := range []binding.Encoding{binding.EncodingBinary, binding.EncodingStructured} {
		at := slices.IndexFunc(records, func(record *sarama.ConsumerMessage) bool { return strings.Contains(string(record.Value), sent[i]) })
		m := kafkaevents.NewMessageFromConsumerMessage(records[at])
		e, err := binding.ToEvent(t.Context(), m)
		testkit.Must(t, err)
		var data named
		testkit.Must(t, e.Validate())
		testkit.Must(t, e.DataAs(&data))
		if m.ReadEncoding() != encoding || e.ID() != sent[i] || e.Subject() != "é" || e.Extensions()["tenant"] != "a" || data.Name != sent[i] || e.DataContentType() != "application/json" {
			t.Errorf("the SDK read %s as %s: %v", sent[i], m.ReadEncoding(), e)
		}
	}

	producer, err := sarama.NewSyncProducerFromClient(client)
	testkit.Must(t, err)
	defer func() { _ = producer.Close() }()
	e, at := cloudevent.New(), time.Date(2026, 2, 3, 4, 5, 6, 7, time.UTC)
	e.SetID("8")
	e.SetSource("/sdk")
	e.SetType("born")
	e.SetTime(at)
	e.SetExtension("tenant", "b")
	testkit.Must(t, e.SetData("application/json", json.RawMessage(`{"name":"from the SDK"}`)))
	for i, mode := range []func(context.Context) context.Context{binding.WithForceBinary, binding.WithForceStructured} {
		record := &sarama.ProducerMessage{Topic: topic}
		testkit.Must(t, kafkaevents.WriteProducerMessage(mode(t.Context()), binding.ToMessage(&e), record))
		_, _, err := producer.SendMessage(record)
		testkit.Must(t, err)
		if m := await(t, 4+i, received.All)[3+i]; m.ID != "/sdk 8" || !m.Event.Time.Equal(at) || m.Event.Extensions["tenant"] != "b" || m.Payload.Name != "from the SDK" {
			t.Errorf("the SDK's event arrived as %+v with %+v", m, m.Event)
		}
	}
}
