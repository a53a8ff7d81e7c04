package sdk

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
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
func UnpackHeaders(packed string) (Headers, error) {
	if err := checkEntries(packed, 0); err != nil {
		return Headers{}, err
	}
	return Headers{packed}, nil
}

// Packed returns the wire form, which is the protocol's Headers message.
func (h Headers) Packed() string { return h.packed }

// Len counts the headers.
func (h Headers) Len() int {
	count := 0
	for range entries(h.packed) {
		count++
	}
	return count
}

// Get returns a header's value.
func (h Headers) Get(name string) (any, bool) {
	packed := h.from(name)
	return readEntry(packed).value(), packed != ""
}

// Text returns a header that holds text or bytes, and "" for any other.
func (h Headers) Text(name string) string {
	packed := h.from(name)
	if nameEnd, size := shortText(packed); size > 0 {
		return packed[nameEnd+2 : size]
	}
	if found := readEntry(packed); found.kind == kindText || found.kind == kindBytes {
		return found.data
	}
	return ""
}

// Int returns a header that holds an integer, or one written as text.
func (h Headers) Int(name string) (int64, bool) {
	switch found := readEntry(h.from(name)); found.kind {
	case kindInt32, kindInt64:
		return found.integer(), true
	case kindText, kindBytes:
		if number, err := strconv.ParseInt(found.data, 10, 64); err == nil {
			return number, true
		}
	}
	return 0, false
}

// from returns the headers from the named one on, or "". Of several with that
// name the last counts, as in brokers that allow repeats.
func (h Headers) from(name string) (packed string) {
	for rest := h.packed; rest != ""; {
		nameEnd, size := shortText(rest)
		if size == 0 {
			each := readEntry(rest)
			if size = each.size; each.name == name {
				packed = rest
			}
		} else if rest[4:nameEnd] == name {
			packed = rest
		}
		rest = rest[size:]
	}
	return packed
}

// All yields the headers in order.
func (h Headers) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for each := range entries(h.packed) {
			if !yield(each.name, each.value()) {
				return
			}
		}
	}
}

// Map returns the headers as a new map.
func (h Headers) Map() map[string]any { return maps.Collect(h.All()) }

// String formats the headers for people.
func (h Headers) String() string { return fmt.Sprint(h.Map()) }

// With returns these headers with those of other added or replaced.
func (h Headers) With(other Headers) Headers {
	if h.packed == "" {
		return other
	}
	kept := h.Without(func(name string) bool { return other.from(name) != "" })
	return Headers{kept.packed + other.packed}
}

// Without returns these headers less those that drop picks.
func (h Headers) Without(drop func(name string) bool) Headers {
	var kept []byte
	dropped, offset := false, 0
	for each := range entries(h.packed) {
		switch {
		case !drop(each.name):
			if dropped {
				kept = append(kept, h.packed[offset:offset+each.size]...)
			}
		case !dropped:
			dropped, kept = true, append(make([]byte, 0, len(h.packed)), h.packed[:offset]...)
		}
		offset += each.size
	}
	if !dropped {
		return h
	}
	return Headers{string(kept)}
}
