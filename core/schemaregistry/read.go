package schemaregistry

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/client"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/internal/serde"
)

var errNotFramed = errors.New("it is not in the schema registry's wire format, which starts with a zero byte and a schema's id")

// parsed is a schema that the registry has.
type parsed struct {
	format.Schema
	id int
}

func idOf(data []byte) (int, error) {
	if !serde.Framed(data) {
		return 0, errNotFramed
	}
	id := binary.BigEndian.Uint32(data[1:])
	if id > math.MaxInt32 {
		return 0, errNotFramed
	}
	return int(id), nil
}

func (r *registry) loadSchema(ctx context.Context, id int) (parsed, error) {
	found, err := r.client.ByID(ctx, id)
	if err != nil {
		return parsed{}, fmt.Errorf("schema %d: %w", id, err)
	}
	return r.parse(found)
}

func (r *registry) parse(found client.Schema) (parsed, error) {
	schema, err := formats[found.Type].Parse(found.Source, r.options)
	if err != nil {
		return parsed{}, fmt.Errorf("cannot parse schema %d: %w", found.ID, err)
	}
	return parsed{schema, found.ID}, nil
}

// schemaOf goes by the id alone, whatever format the settings name.
func (r *registry) schemaOf(ctx context.Context, data []byte, received time.Time) (parsed, error) {
	id, err := idOf(data)
	if err != nil {
		return parsed{}, err
	}
	return r.schemas.get(ctx, id, received)
}

func (r *registry) Fetch(ctx context.Context, data []byte, received time.Time) error {
	if _, err := r.schemaOf(ctx, data, received); errors.Is(err, serde.ErrUnavailable) {
		return err
	}
	return nil
}

func (r *registry) JSON(ctx context.Context, data []byte) (text []byte, err error) {
	defer catch(&err)
	schema, err := r.schemaOf(ctx, data, time.Time{})
	if err != nil {
		return nil, err
	}
	text, err = schema.JSON(data[serde.HeaderSize:])
	return text, schema.wrap(err)
}

func (r *registry) Decode(ctx context.Context, data []byte, into any) (err error) {
	defer catch(&err)
	if t := format.Indirect(reflect.TypeOf(into)); t.Kind() == reflect.String || t == reflect.TypeFor[json.RawMessage]() {
		text, err := r.JSON(ctx, data)
		if err != nil {
			return err
		}
		return format.JSON.Unmarshal(text, into)
	}
	schema, err := r.schemaOf(ctx, data, time.Time{})
	if err != nil {
		return err
	}
	return schema.wrap(schema.Decode(data[serde.HeaderSize:], into))
}

func (p parsed) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("schema %d: %w", p.id, err)
}
