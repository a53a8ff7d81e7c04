package schemaregistry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/shoppb"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestABadMessageIsParkedAloneOnEveryBinder(t *testing.T) {
	t.Parallel()
	for _, binder := range []string{"memory", "rabbit", "kafka"} {
		t.Run(binder, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			header := r.register(r.name+"-value", sr.TypeAvro, itemSchema)
			h := r.host(bindings, append(r.on(binder), "streamhost.bindings.in.consumer.max-attempts=3",
				"streamhost.bindings.out.serialization.key.serializer=avro", "streamhost.bindings.check.serialization.key.deserializer=avro")...)
			core.Process(h, "in", "out", func(_ context.Context, m core.Message[item]) (core.Reply, error) {
				if m.Payload.N == 9 {
					return core.Reply{}, core.Permanent(os.ErrInvalid)
				}
				return core.ReplyWith(m.Payload, core.Key(int64(m.Payload.N))), nil
			})
			got, raw := collect[item](h, "check"), core.Output[[]byte](h, "raw")
			r.start(h)
			for _, body := range [][]byte{
				itemBody(header, 1), {0, 0x7f, 0, 0, 0, 2}, append(header, 0x80), append(header, 2, 2), []byte(`{"n":3}`), itemBody(header, 9), itemBody(header, 2),
			} {
				testkit.Must(t, raw.Send(t.Context(), body))
			}
			for i, m := range awaitAll(t, got, 2) {
				key, err := core.DecodeKey[int64](m.Metadata)
				testkit.Must(t, err)
				wantEqual(t, fmt.Sprint(m.Payload.N, key), fmt.Sprint(i+1, i+1))
			}
			testkit.Eventually(t, "five parked", func() bool { return statsOf(h, "in").Parked == 5 })
			wantEqual(t, statsOf(h, "in").Retried, 0)

			page := httptest.NewRecorder()
			const token = "a-token-for-this-test"
			handler, err := admin.NewHandler(h, admin.Options{Token: token})
			testkit.Must(t, err)
			request := httptest.NewRequestWithContext(t.Context(), "GET", "http://localhost/api/parked/in", nil)
			request.Header.Set("Authorization", "Bearer "+token)
			handler.ServeHTTP(page, request)
			for _, want := range []string{"not in the registry", "longer than its schema", "wire format", `"payload":"{\"n\":9}"`} {
				if !strings.Contains(page.Body.String(), want) {
					t.Errorf("the page lacks %s: %s", want, page.Body)
				}
			}
		})
	}
}

// One that came too early must not spoil the id for those that follow the schema.
func TestAnUnknownIDIsAskedForAgain(t *testing.T) {
	r := newRig(t)
	next := r.register(r.name+"-a", sr.TypeAvro, strings.Replace(itemSchema, "item", r.name+"a", 1))
	next[4]++
	h := r.host(bindings)
	got, raw := collect[item](h, "in"), core.Output[[]byte](h, "raw")
	r.start(h)
	testkit.Must(t, raw.Send(t.Context(), itemBody(next, 1)))
	testkit.Eventually(t, "one parked", func() bool { return statsOf(h, "in").Parked == 1 })
	wantEqual(t, string(r.register(r.name+"-b", sr.TypeAvro, strings.Replace(itemSchema, "item", r.name+"b", 1))), string(next))
	testkit.Must(t, raw.Send(t.Context(), itemBody(next, 2)))
	wantEqual(t, awaitAll(t, got, 1)[0].Payload.N, 2)
}

func TestSubjectStrategies(t *testing.T) {
	t.Parallel()
	for strategy, subject := range map[string]string{"TopicName": "NAME.out-value", "RecordName": "NAME.Item", "TopicRecordName": "NAME.out-NAME.Item"} {
		r := newRig(t)
		h := r.host(bindings, "streamhost.bindings.out.serialization.value.record.name="+r.name+".Item",
			"streamhost.bindings.out.serialization.value.subject.name.strategy=io.confluent.kafka.serializers.subject."+strategy+"Strategy")
		got, out := collect[item](h, "check"), core.Output[any](h, "out")
		r.start(h)
		for _, payload := range []any{item{1}, &item{2}, map[string]any{"n": 3}, []byte(`{"n":4}`)} {
			testkit.Must(t, out.Send(t.Context(), payload))
		}
		for i, m := range awaitAll(t, got, 4) {
			wantEqual(t, m.Payload.N, i+1)
		}
		versions, err := r.api.SubjectVersions(t.Context(), strings.ReplaceAll(subject, "NAME", r.name))
		testkit.Must(t, err)
		wantEqual(t, len(versions), 1)
		for _, payload := range []any{map[string]any{"n": 1, "m": 2}, []byte(`{"n":1,"m":2}`), []byte(`{}`), []byte("n")} {
			testkit.WantError(t, out.Send(t.Context(), payload), core.ErrRefused)
		}
	}
}

func TestASchemaThatCannotBeUsedStopsTheStart(t *testing.T) {
	t.Parallel()
	const other = `{"type":"record","name":"item","fields":[{"name":"n","type":"string"},{"name":"m","type":"int"}]}`
	for pair, words := range map[string][]string{
		"auto.register.schemas=true":  {"refuses the schema", "ncompatible"},
		"auto.register.schemas=false": {"not in the registry", "use.latest.version"},
		"use.latest.version=true":     {"does not fit", "m"},
		"value.serializer=protobuf":   {"of type AVRO"},
	} {
		r := newRig(t)
		r.register(r.name+".out-value", sr.TypeAvro, other)
		testkit.Must(t, r.api.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatBackward}, r.name+".out-value")[0].Err)
		h := r.host(bindings, "streamhost.bindings.out.serialization."+pair)
		core.Process(h, "in", "out", func(_ context.Context, m core.Message[item]) (core.Message[item], error) { return m, nil })
		testkit.WantError(t, h.Start(t.Context()), nil, append(words, `output "out"`, r.name+".out-value")...)
	}
}

func TestUseLatestVersionFollowsTheSubject(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.register(r.name+".out-value", sr.TypeAvro, itemSchema)
	h := r.host(bindings, "streamhost.bindings.out.serialization.use.latest.version=true", "streamhost.bindings.out.serialization.latest.cache.ttl.sec=0")
	got, out := collect[json.RawMessage](h, "check"), core.Output[item](h, "out")
	r.start(h)
	testkit.Must(t, out.Send(t.Context(), item{1}))
	wantEqual(t, string(awaitAll(t, got, 1)[0].Payload), `{"n":1}`)
	r.register(r.name+".out-value", sr.TypeAvro, strings.Replace(itemSchema, "}]", `},{"name":"unit","type":"string","default":"kg"}]`, 1))
	testkit.Eventually(t, "the new field", func() bool {
		count := got.Len()
		testkit.Must(t, out.Send(t.Context(), item{2}))
		return string(awaitAll(t, got, count+1)[count].Payload) == `{"n":2,"unit":"kg"}`
	})
}

func TestPipesTranslateBetweenFormats(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.register(r.name+".a-value", sr.TypeAvro, `{"type":"record","name":"a","fields":[{"name":"id","type":"long"},{"name":"tags","type":{"type":"array","items":"string"}}]}`)
	r.register(r.name+".p-value", sr.TypeProtobuf, `syntax = "proto3"; message P { int64 id = 1; repeated string tags = 2; int32 zero = 3; }`)
	r.register(r.name+".j-value", sr.TypeJSON, `{"type":"object","properties":{"next":{"type":"integer","maximum":10}}}`)
	h := r.host(`
streamhost:
  default: {group: g, serialization.schema.registry.url: URL}
  bindings:
    raw.destination: NAME
    in.destination: NAME
    a-out: {destination: NAME.a, serialization.value.serializer: avro}
    a-in: {destination: NAME.a, serialization.value.serializer: avro}
    p-out: {destination: NAME.p, serialization.value.serializer: protobuf}
    p-in: {destination: NAME.p, serialization.value.serializer: protobuf}
    j-out: {destination: NAME.j, serialization.value.serializer: json-schema}
    j-in: {destination: NAME.j, serialization.value.serializer: json-schema}
    out.destination: NAME.out
    check.destination: NAME.out
  pipes:
    a: {from: in, to: a-out}
    p: {from: a-in, to: p-out}
    j: {from: p-in, to: j-out, filter: payload.zero == 0, transform: "{next: payload.id + 1, tags: payload.tags}"}
    plain: {from: j-in, to: out}
`)
	core.Pipes(h)
	got, raw := collect[[]byte](h, "check"), core.Output[[]byte](h, "raw")
	r.start(h)
	testkit.Must(t, raw.Send(t.Context(), []byte(`{"id":77,"tags":[]}`)))
	testkit.Must(t, raw.Send(t.Context(), []byte(`{"id":7,"tags":["x"]}`)))
	m := awaitAll(t, got, 1)[0]
	wantEqual(t, m.ContentType+" "+string(m.Payload), `application/json {"next":8,"tags":["x"]}`)
	testkit.Eventually(t, "the one past the maximum is parked", func() bool { return statsOf(h, "p-in").Parked == 1 })
}

func TestNestedMessagesKeyExpressionsEventsAndNull(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	h := r.host(bindings+`
  kafka.bindings.out.producer.message-key-expression: "payload == null ? 'none' : payload.item"
`, append(r.on("kafka"), "streamhost.bindings.out.serialization.value.serializer=protobuf", "streamhost.bindings.out.serialization.key.serializer=avro",
		"streamhost.bindings.check.serialization.key.deserializer=avro", "streamhost.bindings.out.producer.cloud-events=structured")...)
	got, out := collect[*shoppb.Order_Line](h, "check"), core.Output[any](h, "out")
	r.start(h)
	testkit.Must(t, out.Send(t.Context(), &shoppb.Order_Line{Item: "tea"}))
	testkit.Must(t, out.Send(t.Context(), nil))
	for i, m := range awaitAll(t, got, 2) {
		key, err := core.DecodeKey[string](m.Metadata)
		testkit.Must(t, err)
		wantEqual(t, fmt.Sprint(key, " ", m.Payload.GetItem(), " ", m.Payload == nil, " ", m.Event != nil), []string{"tea tea false true", "none  true true"}[i])
	}
}

func TestSettingsThatCannotWorkAreNamed(t *testing.T) {
	t.Parallel()
	for pair, word := range map[string]string{
		"schema.registry.url=":                            "needs schema.registry.url",
		"schema.registry.url=user:" + secret + "@host":    "schema.registry.url: want",
		"value.serializer=com.example.Own":                "want avro",
		"auto.register.schema=false":                      "did you mean auto.register.schemas",
		"value.subject.name.strategy=com.example.Own":     "want TopicNameStrategy",
		"basic.auth.user.info=" + secret:                  "KEY:SECRET",
		"basic.auth.credentials.source=SASL_INHERIT":      "USER_INFO",
		"schema.registry.ssl.truststore.location=missing": "schema.registry.ssl.truststore",
		"use.schema.id=7":                                 "use.schema.id",
	} {
		r := &rig{T: t, name: "unused", url: "http://127.0.0.1:1"}
		h := r.host(bindings, "streamhost.bindings.out.serialization."+pair)
		core.Output[[]byte](h, "out")
		err := h.Start(t.Context())
		testkit.WantError(t, err, nil, word)
		if strings.Contains(err.Error(), secret) {
			t.Errorf("the secret is in %v", err)
		}
	}
}

func TestRequestsAndRepliesHaveSchemas(t *testing.T) {
	t.Parallel()
	type total struct{ Sum int }
	r := newRig(t)
	h := r.host(bindings, "streamhost.bindings.raw.serialization.value.serializer=avro")
	core.Answer(h, "in", func(_ context.Context, m core.Message[item]) (total, error) { return total{m.Payload.N + 1}, nil })
	asker := core.Ask[item, total](h, "raw")
	r.start(h)
	answer, err := asker.Ask(t.Context(), item{1})
	testkit.Must(t, err)
	wantEqual(t, answer, total{2})
	_, err = r.api.SchemaByVersion(t.Context(), r.name+".replies-value", 1)
	testkit.Must(t, err)
}

func TestRetriesAndDelaysKeepTheirBytes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	header := r.register(r.name+"-other", sr.TypeAvro, itemSchema)
	h := r.host(bindings, append(r.on("kafka"), "streamhost.bindings.in.consumer.retry-delays=1s", "streamhost.bindings.out.producer.max-delay=1s")...)
	later, out := collect[item](h, "check"), core.Output[item](h, "out")
	var tries testkit.List[item]
	core.Consume(h, "in", func(_ context.Context, m core.Message[item]) error {
		tries.Add(m.Payload)
		if tries.Len() == 1 {
			return os.ErrInvalid
		}
		return nil
	})
	raw := core.Output[[]byte](h, "raw")
	r.start(h)
	testkit.Must(t, raw.Send(t.Context(), itemBody(header, 5)))
	testkit.Must(t, out.Send(t.Context(), item{6}, core.Delay(time.Second)))
	wantEqual(t, awaitAll(t, later, 1)[0].Payload, item{6})
	wantEqual(t, fmt.Sprint(awaitAll(t, &tries, 2)), "[{5} {5}]")
	_, err := r.api.SubjectVersions(t.Context(), r.name+"-value")
	testkit.WantError(t, err, nil, "not found")
}

func TestAKeyInAHeaderIsEncoded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	h := r.host(bindings, append(r.on("kafka"), "streamhost.bindings.out.serialization.key.serializer=avro", "streamhost.bindings.check.serialization.key.deserializer=avro")...)
	got, out := collect[item](h, "check"), core.Output[item](h, "out")
	r.start(h)
	testkit.Must(t, out.Send(t.Context(), item{1}, core.Key("eu")))
	testkit.Must(t, out.Send(t.Context(), item{2}, core.Header("kafka_messageKey", "eu")))
	testkit.Must(t, out.Send(t.Context(), item{3}))
	all := awaitAll(t, got, 3)
	wantEqual(t, string(all[1].Key), string(all[0].Key))
	wantEqual(t, all[2].Key == nil, true)
}

// Apicurio keeps no rules, so a proxy adds them to the latest version, as Confluent's registry shows them.
func TestASubjectWithRulesIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.register(r.name+".out-value", sr.TypeAvro, strings.Replace(itemSchema, "}]", `},{"name":"unit","type":"string","default":"kg"}]`, 1))
	header, registry := r.register(r.name+"-value", sr.TypeAvro, itemSchema), r.newGate()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		answer := httptest.NewRecorder()
		request.Header.Del("Accept-Encoding")
		registry.ServeHTTP(answer, request)
		body := answer.Body.String()
		if strings.Contains(request.URL.Path, ".out-value/versions/") {
			body = strings.TrimSuffix(strings.TrimSpace(body), "}") + `,"ruleSet":{"domainRules":[{"name":"pii","kind":"TRANSFORM","mode":"WRITEREAD","type":"ENCRYPT"}]}}`
		}
		w.WriteHeader(answer.Code)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	h := r.host(bindings)
	out := core.Output[any](h, "out")
	r.start(h)
	for _, payload := range []any{item{1}, map[string]any{"n": 1}, itemBody(header, 1)} {
		testkit.WantError(t, out.Send(t.Context(), payload), core.ErrRefused, "has rules")
	}
	versions, err := r.api.SubjectVersions(t.Context(), r.name+".out-value")
	testkit.Must(t, err)
	wantEqual(t, len(versions), 1)
}
