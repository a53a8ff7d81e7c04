// Package avro reads and writes Avro's binary encoding.
package avro

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/twmb/avro"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
)

// Format is Avro.
var Format = format.Format{Parse: func(source *format.Source, options format.Options) (format.Schema, error) {
	return parse(source, options.MaxSize)
}, Describe: describe}

// anyNames leaves the judging of names to the registry, and admits those of Go's fields.
var anyNames = avro.WithLaxNames(func(string) error { return nil })

type schema struct {
	parsed *avro.Schema
	root   *node
	// repeats is set if one part of the schema can stand for many values.
	repeats bool
	hasMaps bool
	maxSize int
	readers sync.Map // reflect.Type -> *reader
}

func parse(source *format.Source, maxSize int) (*schema, error) {
	s := &schema{maxSize: maxSize}
	var named avro.SchemaCache
	err := source.Walk(func(each *format.Source) (err error) {
		s.parsed, err = named.Parse(each.Text, anyNames)
		return err
	})
	if err == nil && len(source.References) > 0 {
		s.parsed, err = s.parsed.Root().Schema(anyNames) // which has the referenced types within it
	}
	if err != nil {
		return nil, err
	}
	l := linker{named: map[string]*node{}}
	s.root = l.link(s.parsed.Root(), "")
	s.repeats, s.hasMaps = l.repeats, l.hasMaps
	return s, l.err
}

// reader decodes one schema's bodies into one type.
type reader struct {
	resolved *avro.Schema
	itemSize int
	untyped  bool
	err      error
}

func (s *schema) Decode(body []byte, into any) error {
	t := reflect.TypeOf(into).Elem()
	cached, ok := s.readers.Load(t)
	if !ok {
		r := new(reader)
		r.itemSize, r.untyped = format.ItemSize(t)
		r.resolved, r.err = s.resolve(format.Indirect(t))
		cached, _ = s.readers.LoadOrStore(t, r)
	}
	r := cached.(*reader)
	if r.err != nil {
		return r.err
	}
	if s.repeats {
		if err := s.measure(body, r.itemSize, r.untyped); err != nil {
			return err
		}
	}
	rest, err := r.resolved.Decode(body, into)
	if err == nil && len(rest) > 0 {
		return errLeftOver
	}
	return err
}

var errLeftOver = errors.New("the body is longer than its schema allows")

// resolve reads by the type's own schema if it declares one, and else by the names of its fields.
func (s *schema) resolve(t reflect.Type) (*avro.Schema, error) {
	own, f := s, fitter{rename: true, addDefaults: true}
	if text := declared(t); text != "" {
		var err error
		own, err = parse(&format.Source{Text: text}, s.maxSize)
		if err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", t, err)
		}
		f.addDefaults = false
	}
	fitted, err := f.schema(own.root, t)
	if err != nil || own == s && !f.dropped && !f.added {
		return fitted, err
	}
	return avro.Resolve(s.parsed, fitted)
}

func (s *schema) Encoder(t reflect.Type) (format.Encoder, error) {
	encode, err := s.encoder(t)
	return s.sorting(encode), err
}

func (s *schema) encoder(t reflect.Type) (format.Encoder, error) {
	if t.Kind() == reflect.Map {
		return func(out []byte, value any) ([]byte, error) {
			if err := checkKeys(s.root, value); err != nil {
				return nil, err
			}
			return s.parsed.AppendEncode(out, value)
		}, nil
	}
	f := fitter{rename: true}
	fitted, err := f.schema(s.root, t)
	switch {
	case err != nil:
		return nil, err
	case f.unused != "" && declared(t) == "":
		return nil, fmt.Errorf(`the schema has no field for %s; add one, or tag it avro:"-"`, f.unused)
	case !f.dropped:
		return func(out []byte, value any) ([]byte, error) { return fitted.AppendEncode(out, value) }, nil
	}
	// The fields that the type lacks get their defaults as they would for a reader.
	partial, err := new(fitter).schema(s.root, t)
	if err != nil {
		return nil, err
	}
	filling, err := avro.Resolve(partial, s.parsed)
	if err != nil {
		return nil, err
	}
	return func(out []byte, value any) ([]byte, error) {
		var whole any
		body, err := fitted.Encode(value)
		if err == nil {
			_, err = filling.Decode(body, &whole, avro.TaggedUnions())
		}
		if err != nil {
			return nil, err
		}
		return s.parsed.AppendEncode(out, whole)
	}, nil
}

// checkKeys refuses a map with a key that its record would silently leave out.
func checkKeys(n *node, value any) error {
	n = n.unlessNull()
	v := reflect.ValueOf(value)
	switch {
	case v.Kind() == reflect.Slice && n.Type == "array":
		for _, item := range v.Seq2() {
			if err := checkKeys(n.item, item.Interface()); err != nil {
				return err
			}
		}
	case v.Kind() == reflect.Map && (n.isRecord() || n.Type == "map"):
		for key, item := range v.Seq2() {
			inner := n.item
			if at := slices.IndexFunc(n.Fields, func(f avro.SchemaField) bool { return f.Name == key.String() }); at >= 0 {
				inner = n.children[at]
			} else if key.String() == n.fullName() && v.Len() == 1 { // a union's branch, by name
				inner = n
			}
			if inner == nil {
				return fmt.Errorf("the record %s has no field %q", n.fullName(), key.String())
			} else if err := checkKeys(inner, item.Interface()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *schema) AppendJSON(out, text []byte, _ string) ([]byte, error) {
	var value any
	if err := s.parsed.DecodeJSON(text, &value, avro.RejectUnknownKeys(), avro.TaggedUnions()); err != nil {
		return nil, err
	}
	return s.sorting(func(out []byte, value any) ([]byte, error) { return s.parsed.AppendEncode(out, value) })(out, value)
}
