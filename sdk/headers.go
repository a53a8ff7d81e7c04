package sdk

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/sdk/internal/packed"
)

// Headers is an immutable set of named values. The zero value is empty.
//
// A value is a string, []byte, int32, int64, float64, bool, [time.Time], nil,
// or a []any or map[string]any of such values. Both widths of integer are kept,
// since Java tells them apart.
//
// Headers stay in their wire form, so those that nobody reads cost nothing.
type Headers struct{ packed string }

// NewHeaders returns the given headers, converted as by [HeaderBuilder.Add].
func NewHeaders(values map[string]any) (Headers, error) {
	var builder HeaderBuilder
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if err := builder.Add(name, values[name]); err != nil {
			return Headers{}, err
		}
	}
	return builder.Headers(), nil
}

// UnpackHeaders checks and adopts what [Headers.Packed] returned.
func UnpackHeaders(text string) (Headers, error) {
	if err := packed.Check(text); err != nil {
		return Headers{}, err
	}
	return Headers{text}, nil
}

// Packed returns the wire form, which is the protocol's Headers message.
func (h Headers) Packed() string { return h.packed }

// Len counts the headers.
func (h Headers) Len() int { return packed.Len(h.packed) }

// Get returns a header's value. Of several with one name, the last counts.
func (h Headers) Get(name string) (any, bool) {
	found := packed.From(h.packed, name)
	return packed.Value(found), found != ""
}

// Text returns a header that holds text or bytes, and "" for any other.
func (h Headers) Text(name string) string { return packed.Text(packed.From(h.packed, name)) }

// Int returns a header that holds an integer, or one written as text.
func (h Headers) Int(name string) (int64, bool) { return packed.Int(packed.From(h.packed, name)) }

// All yields the headers in order.
func (h Headers) All() iter.Seq2[string, any] { return packed.All(h.packed) }

// Map returns the headers as a new map.
func (h Headers) Map() map[string]any { return maps.Collect(h.All()) }

// String formats the headers for people.
func (h Headers) String() string { return fmt.Sprint(h.Map()) }

// With returns these headers with those of other added or replaced.
func (h Headers) With(other Headers) Headers {
	if h.packed == "" {
		return other
	}
	kept := h.Without(func(name string) bool { return packed.From(other.packed, name) != "" })
	return Headers{kept.packed + other.packed}
}

// Without returns these headers less those that drop picks.
func (h Headers) Without(drop func(name string) bool) Headers {
	return Headers{packed.Without(h.packed, drop)}
}

// HeaderBuilder collects headers. The zero value is ready, and reusing one
// saves allocations.
type HeaderBuilder struct {
	packed []byte
	last   Headers
}

// AddText adds a header that holds text.
func (b *HeaderBuilder) AddText(name, text string) {
	b.packed = packed.AppendText(b.packed, name, text)
}

// AddBytes adds a header that holds bytes.
func (b *HeaderBuilder) AddBytes(name string, data []byte) {
	b.packed = packed.AppendBytes(b.packed, name, data)
}

// Add adds a header. Other Go types become the nearest that [Headers] holds; an
// int becomes an int32 where it fits, as Java would read it from JSON.
func (b *HeaderBuilder) Add(name string, value any) error {
	if text, ok := value.(string); ok {
		b.AddText(name, text)
		return nil
	}
	longer, err := packed.Append(b.packed, name, value)
	if err != nil {
		return fmt.Errorf("header %q: %w", name, err)
	}
	b.packed = longer
	return nil
}

// Headers returns what was added, and empties the builder.
func (b *HeaderBuilder) Headers() Headers {
	if string(b.packed) != b.last.packed { // a run of messages often has the same
		b.last.packed = string(b.packed)
	}
	b.packed = b.packed[:0]
	return b.last
}
