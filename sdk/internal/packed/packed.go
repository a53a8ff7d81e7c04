// Package packed reads and writes headers in their wire form, which is the
// protocol's Headers message, without decoding those that nobody asks for.
package packed

import (
	"iter"
	"strconv"
)

// Check refuses text that is not a Headers message. The other functions take only text that it accepts.
func Check(packed string) error { return checkEntries(packed, 0) }

// Len counts the headers.
func Len(packed string) (count int) {
	for range entries(packed) {
		count++
	}
	return count
}

// From returns the headers from the named one on, or "". Of several with that
// name the last counts, as in brokers that allow repeats.
func From(all, name string) (packed string) {
	for rest := all; rest != ""; {
		nameEnd, size := shortText(rest)
		if size == 0 {
			each := readEntry(rest)
			size = each.size
			if each.name == name {
				packed = rest
			}
		} else if rest[4:nameEnd] == name {
			packed = rest
		}
		rest = rest[size:]
	}
	return packed
}

// Value returns the first header's value.
func Value(packed string) any { return readEntry(packed).value() }

// Text returns the first header's text or bytes, and "" if it holds neither.
func Text(packed string) string {
	if nameEnd, size := shortText(packed); size > 0 {
		return packed[nameEnd+2 : size]
	}
	if found := readEntry(packed); found.kind == kindText || found.kind == kindBytes {
		return found.data
	}
	return ""
}

// Int returns the first header's integer, which may be written as text.
func Int(packed string) (int64, bool) {
	switch found := readEntry(packed); found.kind {
	case kindInt32, kindInt64:
		return found.integer(), true
	case kindText, kindBytes:
		if number, err := strconv.ParseInt(found.data, 10, 64); err == nil {
			return number, true
		}
	}
	return 0, false
}

// All yields the headers in order.
func All(packed string) iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for each := range entries(packed) {
			if !yield(each.name, each.value()) {
				return
			}
		}
	}
}

// Without returns the headers less those that drop picks.
func Without(packed string, drop func(name string) bool) string {
	var kept []byte
	dropped, offset := false, 0
	for each := range entries(packed) {
		switch {
		case !drop(each.name):
			if dropped {
				kept = append(kept, packed[offset:offset+each.size]...)
			}
		case !dropped:
			dropped, kept = true, append(make([]byte, 0, len(packed)), packed[:offset]...)
		}
		offset += each.size
	}
	if !dropped {
		return packed
	}
	return string(kept)
}

// WithoutName is [Without] for one name. It copies nothing if only the last header has that.
func WithoutName(all, name string) string {
	for rest := all; rest != ""; {
		nameEnd, size := shortText(rest)
		var found bool
		if size == 0 {
			each := readEntry(rest)
			size, found = each.size, each.name == name
		} else {
			found = rest[4:nameEnd] == name
		}
		if found && size == len(rest) {
			return all[:len(all)-size]
		} else if found {
			return Without(all, func(each string) bool { return each == name })
		}
		rest = rest[size:]
	}
	return all
}
