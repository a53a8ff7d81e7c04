// Package format says what Avro, Protobuf and JSON Schema have in common.
package format

import (
	"errors"
	"reflect"
	"sync"
)

// Source is a schema's text.
type Source struct {
	// Name is that by which another schema refers to it.
	Name       string
	Text       string
	References []*Source
}

// Walk visits each source once, after those that it refers to.
func (s *Source) Walk(visit func(*Source) error) error {
	seen := map[*Source]bool{}
	var walk func(*Source) error
	walk = func(s *Source) error {
		if seen[s] {
			return nil
		}
		seen[s] = true
		for _, reference := range s.References {
			if err := walk(reference); err != nil {
				return err
			}
		}
		return visit(s)
	}
	return walk(s)
}

// Format is one language of schemas.
type Format struct {
	Parse func(*Source, Options) (Schema, error)
	// Describe returns the schema of a type that is no pointer, with its record's full name
	// as the Name. It is nil for a type that has none. record may name a schema that is derived.
	Describe func(t reflect.Type, record string) (*Source, error)
}

// Options apply to all use of a schema.
type Options struct {
	// MaxSize is about the most memory that decoding one body may take.
	MaxSize int
	// ValidateReads and ValidateWrites matter only where a body could break its schema.
	ValidateReads, ValidateWrites bool
}

// Schema reads and writes the bytes that follow its id. It is safe for concurrent use.
type Schema interface {
	// Decode fills what into points to, with nothing that shares the body's memory.
	Decode(body []byte, into any) error
	// JSON returns the body's fields.
	JSON(body []byte) ([]byte, error)
	// AppendJSON undoes JSON. record may choose among a schema's records.
	AppendJSON(out, text []byte, record string) ([]byte, error)
	// Encoder returns one for values of a type and pointers to them, or nil if these go by way of JSON.
	Encoder(t reflect.Type) (Encoder, error)
}

// Encoder appends a value.
type Encoder func(out []byte, value any) ([]byte, error)

// Indirect returns the type at the end of any pointers.
func Indirect(t reflect.Type) reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// Budget counts down the memory that a body would take once decoded. A few
// bytes can stand for large values, so a body is measured before it is decoded.
type Budget struct{ Left int }

// Spend takes size for each of count values, and fails once the budget is used up.
func (b *Budget) Spend(count, size int) error {
	if size > 0 && count > b.Left/size {
		return errTooLarge
	}
	b.Left -= count * size
	return nil
}

var errTooLarge = errors.New("decoded, it would take more memory than streamhost.max-message-size")

// Estimates for values that are decoded without a type.
const (
	AnySize    = 32
	RecordSize = 320
)

// ItemSize returns the most that one element of a slice or map within a type takes,
// or one value behind a pointer, and whether the type has values that are decoded without one.
func ItemSize(t reflect.Type) (size int, untyped bool) {
	if known, ok := itemSizes.Load(t); ok {
		return known.(item).size, known.(item).untyped
	}
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		if seen[t] {
			return
		}
		seen[t] = true
		switch t.Kind() {
		case reflect.Interface:
			size, untyped = max(size, AnySize), true
		case reflect.Struct:
			for field := range t.Fields() {
				if field.IsExported() || field.Anonymous {
					visit(field.Type)
				}
			}
		case reflect.Slice, reflect.Map, reflect.Pointer:
			size = max(size, int(t.Elem().Size()))
			visit(t.Elem())
		case reflect.Array:
			visit(t.Elem())
		default:
		}
	}
	visit(Indirect(t))
	size = max(size, 1)
	itemSizes.Store(t, item{size, untyped})
	return size, untyped
}

var itemSizes sync.Map // reflect.Type -> item

type item struct {
	size    int
	untyped bool
}
