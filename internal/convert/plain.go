package convert

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	gojson "github.com/goccy/go-json"
	"google.golang.org/protobuf/proto"
)

// Plain types go through go-json, which is over twice as fast. It cannot be taught our
// rules for any, arrays and raw text, it would show its own buffer to a type's methods,
// and it has crashed on pointers to types that encode themselves. So it gets no others,
// and whatever it refuses is left to the full rules.
var (
	plainPayloads sync.Map // reflect.Type -> bool
	ownFormats    = []reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextAppender](),
		reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](), reflect.TypeFor[jsonv2.UnmarshalerFrom](),
		reflect.TypeFor[proto.Message](),
	}
	noHTMLEscape = gojson.DisableHTMLEscape()
)

func writePlain(v any) (body []byte, ok bool) {
	if v == nil || !isPlainPayload(reflect.TypeOf(v)) {
		return nil, false
	}
	body, err := gojson.MarshalWithOption(v, noHTMLEscape)
	return body, err == nil
}

// readPlain leaves the target zero if it fails.
func readPlain(data []byte, target reflect.Value) bool {
	if !isPlainPayload(target.Type().Elem()) {
		return false
	}
	err := gojson.Unmarshal(data, target.Interface())
	if err != nil {
		target.Elem().SetZero()
	}
	return err == nil
}

func isPlainPayload(t reflect.Type) bool {
	plain, known := plainPayloads.Load(t)
	if !known {
		kind := t.Kind()
		if kind == reflect.Pointer {
			kind = t.Elem().Kind()
		}
		plain = (kind == reflect.Struct || kind == reflect.Map || kind == reflect.Slice) && isPlain(t, map[reflect.Type]bool{})
		plainPayloads.Store(t, plain)
	}
	return plain.(bool)
}

func isPlain(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || t == reflect.TypeFor[time.Time]() {
		return true
	}
	seen[t] = true
	if slices.ContainsFunc(ownFormats, reflect.PointerTo(t).Implements) {
		return false
	}
	switch t.Kind() {
	case reflect.Struct:
		return !slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return !isPlainField(f) || !isPlain(f.Type, seen) })
	case reflect.Map:
		key := reflect.Zero(t.Key())
		return (key.Kind() == reflect.String || key.CanInt() || key.CanUint()) && isPlain(t.Key(), seen) && isPlain(t.Elem(), seen)
	case reflect.Pointer:
		return t.Elem().Kind() != reflect.Pointer && isPlain(t.Elem(), seen)
	case reflect.Slice:
		return !isBytes(t) && isPlain(t.Elem(), seen)
	default:
		return t.Kind() != reflect.Interface && t.Kind() != reflect.Array
	}
}

func isPlainField(f reflect.StructField) bool {
	options := strings.Split(f.Tag.Get("json"), ",")[1:]
	unusual := func(option string) bool { return option != "omitempty" && option != "omitzero" }
	return !slices.ContainsFunc(options, unusual) && (!f.Anonymous || f.Type.Kind() == reflect.Struct)
}
