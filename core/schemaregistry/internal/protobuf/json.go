package protobuf

import (
	"encoding/json"
	"fmt"
	"math"

	jsonv2 "github.com/go-json-experiment/json"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
)

// JSON differs from Protobuf's own where expressions need it to: fields have the
// schema's names, are there even when they are zero, and are numbers even at 64 bits.
func (s *schema) JSON(body []byte) ([]byte, error) {
	descriptor, body, err := s.split(body)
	if err != nil {
		return nil, err
	}
	if err := measure(&format.Budget{Left: s.maxSize}, descriptor, body, true, 0); err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(descriptor)
	if err := proto.Unmarshal(body, m); err != nil {
		return nil, err
	}
	var p plain
	value := p.message(m)
	if p.err != nil {
		return nil, p.err
	}
	return jsonv2.Marshal(value, jsonv2.Deterministic(true))
}

// plain turns messages into maps, and keeps a failure.
type plain struct{ err error }

func (p *plain) message(m protoreflect.Message) any {
	descriptor := m.Descriptor()
	if descriptor.FullName().Parent() == "google.protobuf" {
		text, err := protojson.Marshal(m.Interface())
		if err != nil {
			p.err = err
		}
		return json.RawMessage(text)
	}
	object := map[string]any{}
	for i := range descriptor.Fields().Len() {
		field := descriptor.Fields().Get(i)
		if missing := field.Message(); missing != nil && missing.IsPlaceholder() {
			p.err = fmt.Errorf("the schema has no reference for %s; import its generated package", missing.Name())
		} else if field.HasPresence() && !m.Has(field) {
			object[field.TextName()] = nil
		} else {
			object[field.TextName()] = p.field(field, m.Get(field))
		}
	}
	return object
}

func (p *plain) field(field protoreflect.FieldDescriptor, v protoreflect.Value) any {
	switch {
	case field.IsMap():
		entries := map[string]any{}
		for key, item := range v.Map().Range {
			entries[key.String()] = p.single(field.MapValue(), item)
		}
		return entries
	case field.IsList():
		items := make([]any, v.List().Len())
		for i := range items {
			items[i] = p.single(field, v.List().Get(i))
		}
		return items
	}
	return p.single(field, v)
}

func (p *plain) single(field protoreflect.FieldDescriptor, v protoreflect.Value) any {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return p.message(v.Message())
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(v.Enum()); known != nil {
			return known.Name()
		}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		switch f := v.Float(); {
		case math.IsNaN(f):
			return "NaN"
		case math.IsInf(f, 1):
			return "Infinity"
		case math.IsInf(f, -1):
			return "-Infinity"
		}
	default:
	}
	return v.Interface()
}
