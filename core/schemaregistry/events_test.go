package schemaregistry_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestAnEventStaysTheSameThroughPipesWithSchemasAndARetry(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"binary", "structured"} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t)
			r.register(r.name+".a-value", sr.TypeAvro, itemSchema)
			r.register(r.name+".p-value", sr.TypeProtobuf, `syntax = "proto3"; message P { int64 n = 1; }`)
			h := r.host(`
streamhost:
  default: {group: g, serialization.schema.registry.url: URL}
  bindings:
    raw: {destination: NAME, producer.cloud-events: ` + mode + `}
    in.destination: NAME
    a-out: {destination: NAME.a, serialization.value.serializer: avro}
    a-in: {destination: NAME.a, serialization.value.serializer: avro}
    b-out: {destination: NAME.b, serialization.value.serializer: avro}
    b-in: {destination: NAME.b, serialization.value.serializer: avro}
    retried: {destination: NAME.b, group: other, serialization.value.serializer: avro, consumer.retry-delays: 1s}
    p-out: {destination: NAME.p, serialization.value.serializer: protobuf}
    p-in: {destination: NAME.p, serialization.value.serializer: protobuf}
    out.destination: NAME.out
    check.destination: NAME.out
  pipes:
    encode: {from: in, to: a-out}
    keep: {from: a-in, to: b-out}
    translate: {from: b-in, to: p-out}
    decode: {from: p-in, to: out}
`)
			core.Pipes(h)
			got, raw := collect[item](h, "check"), core.Output[item](h, "raw")
			core.Consume(h, "retried", func(_ context.Context, m core.Message[item]) error {
				if m.Retries == 0 {
					return os.ErrInvalid
				}
				got.Add(m)
				return nil
			})
			r.start(h)
			testkit.Must(t, raw.Send(t.Context(), item{3}, core.AsEvent(core.Event{ID: "7", Source: "/shop", Type: "placed", Extensions: map[string]any{"tenant": "a"}})))
			all := awaitAll(t, got, 2)
			for _, m := range all {
				wantEqual(t, fmt.Sprintln(m.Payload, m.ID, m.Event.Type, m.Event.Extensions), "{3} /shop 7 placed map[tenant:a]\n")
				wantEqual(t, m.Event.Time, all[0].Event.Time)
			}
		})
	}
}
