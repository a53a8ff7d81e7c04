package format

import (
	"reflect"

	"github.com/streamhost/streamhost/internal/convert"
)

// JSON converts as for application/json.
var JSON, _ = convert.NewRegistry().For("application/json")

// DecodeJSON decodes text that stays within the limit.
func DecodeJSON(text []byte, into any, maxSize int) error {
	if err := MeasureJSON(text, reflect.TypeOf(into), maxSize); err != nil {
		return err
	}
	return JSON.Unmarshal(text, into)
}

// MeasureJSON fails if text would take too much memory as a value of a type.
func MeasureJSON(text []byte, t reflect.Type, maxSize int) error {
	var items, objects int
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{':
			objects++
		case c == ',' || c == '[':
			items++
		case c == ':':
			items-- // a member is part of its object
		}
	}
	size, untyped := ItemSize(t)
	budget := Budget{maxSize}
	if untyped {
		if err := budget.Spend(objects, RecordSize); err != nil {
			return err
		}
	}
	return budget.Spend(items+objects, size)
}
