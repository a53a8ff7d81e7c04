// Package schemaregistry adds Avro, Protobuf and JSON Schema, in Confluent's wire format,
// to the bindings whose configuration asks for them. An application only imports it:
//
//	import _ "github.com/streamhost/streamhost/core/schemaregistry"
package schemaregistry

import (
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/avro"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/client"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/jsonschema"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/protobuf"
	"github.com/streamhost/streamhost/internal/serde"
)

func init() { serde.Open = open }

var (
	types   = map[string]sr.SchemaType{serde.Avro: sr.TypeAvro, serde.Protobuf: sr.TypeProtobuf, serde.JSONSchema: sr.TypeJSON}
	formats = map[sr.SchemaType]format.Format{sr.TypeAvro: avro.Format, sr.TypeProtobuf: protobuf.Format, sr.TypeJSON: jsonschema.Format}
)

// registry is the serde for keys or for values.
type registry struct {
	serde.PartSettings
	part     serde.Part
	settings serde.Settings
	options  format.Options
	client   *client.Client

	schemas *cache[int, parsed]
	writers *cache[writerKey, *writer]
}

func open(settings serde.Settings, part serde.Part, maxSize int) (serde.Serde, error) {
	c, err := client.New(settings.Connection)
	if err != nil {
		return nil, err
	}
	r := &registry{PartSettings: *settings.Of(part), part: part, settings: settings, client: c, options: format.Options{
		MaxSize: maxSize, ValidateReads: settings.Validate == "true", ValidateWrites: settings.Validate != "false",
	}}
	r.schemas, r.writers = newCache(r.loadSchema), newCache(r.loadWriter)
	return r, nil
}
