package convert

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"google.golang.org/protobuf/proto"
)

var (
	plainStructs sync.Map // reflect.Type -> bool
	decoders     = []reflect.Type{
		reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[jsonv2.UnmarshalerFrom](),
		reflect.TypeFor[encoding.TextUnmarshaler](), reflect.TypeFor[proto.Message](),
	}
)

// isPlainStruct reports whether decoding JSON into a type needs no rule for any,
// and calls no code of the application's that could change or keep the body.
func isPlainStruct(t reflect.Type) bool {
	plain, known := plainStructs.Load(t)
	if !known {
		plain = t.Kind() == reflect.Struct && isPlain(t, map[reflect.Type]bool{})
		plainStructs.Store(t, plain)
	}
	return plain.(bool)
}

func isPlain(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || t == reflect.TypeFor[time.Time]() {
		return true
	}
	seen[t] = true
	if slices.ContainsFunc(decoders, reflect.PointerTo(t).Implements) {
		return false
	}
	switch t.Kind() {
	case reflect.Struct:
		return !slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return !isPlain(f.Type, seen) })
	case reflect.Map:
		return isPlain(t.Key(), seen) && isPlain(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return isPlain(t.Elem(), seen)
	default:
		return t.Kind() != reflect.Interface
	}
}
