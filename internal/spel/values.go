package spel

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/streamhost/streamhost/internal/partition"
)

// normalize gives a Go value the type that stands for its Java counterpart:
// nil, bool, string, int32, int64, float32, float64, []byte, a json.Number too
// long for those, or JSON that is an object or array. Structs, maps, slices and
// UUIDs stay as they are. Every operand has been through it.
func normalize(v any) any {
	switch x := v.(type) {
	case nil, bool, string, int32, int64, float32, float64, []byte, []any, map[string]any, time.Time:
		return v
	case int:
		return narrow(int64(x))
	case JSON:
		return x.value()
	case json.RawMessage:
		return JSON(x).value()
	case json.Number:
		return jsonNumber([]byte(x))
	default:
		return normalizeValue(reflect.ValueOf(v), v)
	}
}

// normalizeValue is normalize by kind. boxed is v as an any, or nil if there is
// none yet: most fields are scalars, which need not be copied into one.
func normalizeValue(v reflect.Value, boxed any) any {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer || kind == reflect.Interface:
		if v.IsNil() {
			return nil
		}
		return normalizeValue(v.Elem(), nil)
	case boxed == nil && (kind != reflect.Struct && v.Type().PkgPath() != "" || v.Type() == timeType || kind == reflect.Map || kind == reflect.Slice):
		return normalize(v.Interface())
	case kind == reflect.String:
		return v.String()
	case kind == reflect.Bool:
		return v.Bool()
	case v.CanInt() || v.CanUint():
		return normalizeInteger(v, boxed)
	case kind == reflect.Float32:
		return float32(v.Float())
	case kind == reflect.Float64:
		return v.Float()
	case boxed != nil:
		return boxed
	case kind == reflect.Struct && v.CanAddr():
		return v.Addr().Interface() // no copy, and pointer methods stay
	default:
		return v.Interface()
	}
}

func normalizeInteger(v reflect.Value, boxed any) any {
	if enum, ok := boxed.(encoding.TextMarshaler); ok {
		return string(must(enum.MarshalText())) // as it reads in JSON
	}
	switch {
	case v.Kind() == reflect.Int64:
		return v.Int()
	case v.CanInt():
		return narrow(v.Int())
	case v.Uint() > math.MaxInt64:
		return json.Number(strconv.FormatUint(v.Uint(), 10))
	default:
		return narrow(int64(v.Uint()))
	}
}

var timeType = reflect.TypeFor[time.Time]()

// narrow returns n as an Integer where it fits, else as a Long.
func narrow(n int64) any {
	if n == int64(int32(n)) {
		return int32(n)
	}
	return n
}

// typeName describes v for an error.
func typeName(v any) string {
	switch v.(type) {
	case nil:
		return "null"
	case string:
		return "text"
	case []byte:
		return "bytes"
	case bool:
		return "a boolean"
	case int32, int64, float32, float64, json.Number:
		return "a number"
	case JSON:
		return "a JSON object or array"
	default:
		return fmt.Sprintf("a %T", v)
	}
}

// asText returns a string, or bytes read as UTF-8: brokers without typed
// headers deliver text that way.
func asText(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	default:
		return "", false
	}
}

func needText(v any, user string) string {
	text, ok := asText(v)
	if !ok {
		fail("%s needs text, not %s", user, typeName(v))
	}
	return text
}

// needInt converts an index or an int argument.
func needInt(v any) int {
	if text, ok := asText(v); ok {
		if n, err := strconv.ParseInt(text, 10, 32); err == nil {
			return int(n)
		}
	} else if n, ok := asNumber(v); ok && n.width <= long && n.whole == int64(int32(n.whole)) {
		return int(n.whole)
	}
	return fail("an index must be an Integer, not %s", typeName(v)).(int)
}

// toBool converts as Spring's conversion service does.
func toBool(v any) (bool, error) {
	if b, ok := v.(bool); ok {
		return b, nil
	}
	text, _ := asText(v)
	switch strings.ToLower(javaTrim(text)) {
	case "true", "on", "yes", "1":
		return true, nil
	case "false", "off", "no", "0":
		return false, nil
	default:
		return false, fmt.Errorf("true or false is needed, not %s", typeName(v))
	}
}

// toText is Java's toString, for the values whose Java form is known.
func toText(v any) (string, error) {
	switch x := v.(type) {
	case nil:
		return "", errors.New("text is needed, but the value is null; add a default with ?: 'text'")
	case string:
		return x, nil
	case []byte:
		return string(x), nil
	case JSON:
		return string(x), nil
	case bool:
		return strconv.FormatBool(x), nil
	case int32:
		return strconv.Itoa(int(x)), nil
	case int64:
		return strconv.FormatInt(x, 10), nil
	case float32:
		return formatFloat(float64(x), 32), nil
	case float64:
		return formatFloat(x, 64), nil
	case json.Number:
		if f, err := x.Float64(); err == nil && isDecimal(x) {
			return formatFloat(f, 64), nil
		}
		return string(x), nil
	case time.Time: // Date, Instant and the rest each have a form of their own.
	default:
		if id, ok := asUUID(v); ok {
			return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), nil
		}
		if s, ok := v.(fmt.Stringer); ok {
			return s.String(), nil
		}
	}
	return "", fmt.Errorf("%s has no string form that Java shares; use a field that is text or a number", typeName(v))
}

func asUUID(v any) (id [16]byte, ok bool) {
	if v == nil || !partition.IsUUID(reflect.TypeOf(v)) {
		return id, false
	}
	return reflect.ValueOf(v).Convert(reflect.TypeFor[[16]byte]()).Interface().([16]byte), true
}

// formatFloat is Double.toString and Float.toString.
func formatFloat(f float64, bits int) string {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return "NaN"
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case size == 0 || size >= 1e-3 && size < 1e7:
		return withFraction(strconv.FormatFloat(f, 'f', -1, bits))
	default:
		mantissa, exponent, _ := strings.Cut(strconv.FormatFloat(f, 'e', -1, bits), "e")
		return withFraction(mantissa) + "E" + strconv.Itoa(must(strconv.Atoi(exponent)))
	}
}

func withFraction(number string) string {
	if strings.Contains(number, ".") {
		return number
	}
	return number + ".0"
}
