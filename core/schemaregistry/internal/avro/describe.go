package avro

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/avro"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
)

// declared returns the schema that a type gives itself, as generated ones do, or empty text.
func declared(t reflect.Type) string {
	switch v := reflect.New(t).Interface().(type) {
	case interface{ AvroSchema() string }:
		return v.AvroSchema()
	case interface {
		Schema() string
		SchemaName() string
	}: // gogen-avro's
		return v.Schema()
	}
	return ""
}

func describe(t reflect.Type, record string) (*format.Source, error) {
	if text := declared(t); text != "" {
		s, err := parse(&format.Source{Text: text}, 0)
		if err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", t, err)
		}
		return &format.Source{Name: s.root.fullName(), Text: text}, nil
	}
	if t.Kind() == reflect.Map || t.Kind() == reflect.Interface || format.Indirect(elem(t)) == reflect.TypeFor[any]() {
		return nil, nil
	}
	d := deriver{root: record, namespace: record[:max(strings.LastIndexByte(record, '.'), 0)]}
	tree, err := d.node(t, "")
	if err != nil {
		return nil, fmt.Errorf("%w; or give %s the method AvroSchema() string", err, t)
	}
	parsed, err := tree.Schema()
	if err != nil {
		return nil, fmt.Errorf("the schema derived from %s: %w", t, err)
	}
	return &format.Source{Name: cmp.Or(tree.Name, tree.Type), Text: parsed.String()}, nil
}

// deriver makes a schema from a Go type.
type deriver struct {
	// root replaces the name of the first record.
	root, namespace string
	names           map[reflect.Type]string
}

var (
	primitives = map[reflect.Kind]string{
		reflect.Bool: "boolean", reflect.String: "string", reflect.Float32: "float", reflect.Float64: "double",
		reflect.Int8: "int", reflect.Int16: "int", reflect.Int32: "int", reflect.Uint8: "int", reflect.Uint16: "int",
		reflect.Int: "long", reflect.Int64: "long", reflect.Uint: "long", reflect.Uint32: "long", reflect.Uint64: "long",
	}
	logicalOption = regexp.MustCompile(`(?:^|,)(date|uuid|time-m(?:illi|icro)s|(?:local-)?timestamp-(?:milli|micro|nano)s|decimal\((\d+), ?(\d+)\))(?:,|$)`)
	notInName     = regexp.MustCompile(`\W+`)
)

// node takes the options of the field's tag.
func (d *deriver) node(t reflect.Type, options string) (n avro.SchemaNode, err error) {
	logical := logicalOption.FindStringSubmatch(options)
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		n, err = d.node(format.Indirect(t), options)
		return avro.SchemaNode{Type: "union", Branches: []avro.SchemaNode{{Type: "null"}, n}}, err
	case (kind == reflect.Slice || kind == reflect.Array) && t.Elem().Kind() != reflect.Uint8:
		n, err = d.node(t.Elem(), options)
		return avro.SchemaNode{Type: "array", Items: new(n)}, err
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		n, err = d.node(t.Elem(), options)
		return avro.SchemaNode{Type: "map", Values: new(n)}, err
	case logical != nil:
		return logicalNode(logical), nil
	case t == reflect.TypeFor[time.Time]():
		return avro.SchemaNode{Type: "long", LogicalType: "timestamp-micros"}, nil
	case t == reflect.TypeFor[big.Rat]():
		return n, fmt.Errorf(`%s needs a tag such as avro:",decimal(9,2)"`, t)
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return avro.SchemaNode{Type: "string"}, nil
	case kind == reflect.Slice || kind == reflect.Array:
		return avro.SchemaNode{Type: "bytes"}, nil
	case kind == reflect.Struct:
		return d.record(t)
	case primitives[kind] == "":
		return n, fmt.Errorf("%s has no Avro type; use another", t)
	default:
		return avro.SchemaNode{Type: primitives[kind]}, nil
	}
}

func logicalNode(option []string) avro.SchemaNode {
	switch name := option[1]; name {
	case "uuid":
		return avro.SchemaNode{Type: "string", LogicalType: name}
	case "date", "time-millis":
		return avro.SchemaNode{Type: "int", LogicalType: name}
	}
	if option[2] == "" {
		return avro.SchemaNode{Type: "long", LogicalType: option[1]}
	}
	precision, _ := strconv.Atoi(option[2]) // the parser refuses what is out of range
	scale, _ := strconv.Atoi(option[3])
	return avro.SchemaNode{Type: "bytes", LogicalType: "decimal", Precision: precision, Scale: scale}
}

func (d *deriver) record(t reflect.Type) (avro.SchemaNode, error) {
	if name, ok := d.names[t]; ok {
		return avro.SchemaNode{Type: name}, nil
	}
	name := qualify(d.namespace, cmp.Or(notInName.ReplaceAllString(t.Name(), "_"), "Record"+strconv.Itoa(len(d.names))))
	if d.names == nil {
		d.names, name = map[reflect.Type]string{}, cmp.Or(d.root, name)
	}
	d.names[t] = name
	record := avro.SchemaNode{Type: "record", Name: name, Fields: []avro.SchemaField{}}
	for _, f := range fieldsOf(t) {
		field, err := d.field(f)
		if err != nil {
			return record, err
		}
		record.Fields = append(record.Fields, field)
	}
	return record, nil
}

func (d *deriver) field(f goField) (field avro.SchemaField, err error) {
	field.Name = f.name
	if field.Type, err = d.node(f.Type, f.options); err != nil {
		return field, fmt.Errorf("field %s: %w", f.Name, err)
	}
	if alias, ok := f.option("alias"); ok {
		field.Aliases = []string{alias}
	}
	text, given := f.option("default")
	nullable, inner := field.Type.Type == "union", field.Type
	field.HasDefault = given || nullable
	if !given || nullable && text == "null" {
		return field, nil
	}
	if nullable { // a default is of the first branch
		inner = field.Type.Branches[1]
		field.Type.Branches = []avro.SchemaNode{inner, {Type: "null"}}
	}
	field.Default = text
	if inner.Type != "string" && inner.Type != "bytes" {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&field.Default) != nil {
			return field, fmt.Errorf("field %s: the default %q is not JSON", f.Name, text)
		}
	}
	return field, nil
}
