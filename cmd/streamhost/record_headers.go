package main

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/streamhost/streamhost/core"
)

// Headers are written as plain JSON, for tools to read. Where that would lose a
// value's type, headerTypes has one of these at the same place.
const (
	typeInt64 = "int64"
	typeFloat = "float"
	typeBytes = "base64"
	typeTime  = "time"
)

// floatDigits is the most significant digits that a float64 is ever written with.
const floatDigits = 17

func appendHeaders(out []byte, headers core.Headers) []byte {
	out = append(out, `"headers":{`...)
	types := make([]byte, 0, 128)
	start := len(out)
	for name, value := range headers.All() {
		if len(out) > start {
			out = append(out, ',')
		}
		plain, kind := plainHeader(value)
		out = appendMember(out, name, plain)
		if kind != nil {
			types = appendMember(append(types, ','), name, kind)
		}
	}
	out = append(out, '}')
	if len(types) > 0 {
		out = append(append(append(out, `,"headerTypes":{`...), types[1:]...), '}')
	}
	return out
}

func appendMember(out []byte, name string, plain any) []byte {
	return appendJSON(append(appendString(out, name), ':'), plain)
}

func appendJSON(out []byte, plain any) []byte {
	if text, ok := plain.(string); ok {
		return appendString(out, text)
	}
	text, _ := json.Marshal(plain, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) // plainHeader leaves nothing that can fail
	return append(out, text...)
}

// plainHeader returns a value as JSON can hold it, and its type if JSON cannot tell.
func plainHeader(value any) (plain, kind any) {
	switch v := value.(type) {
	case string:
		if !utf8.ValidString(v) {
			return plainHeader([]byte(v))
		}
	case []byte:
		return base64.StdEncoding.EncodeToString(v), typeBytes
	case time.Time:
		return v.UTC().Format(time.RFC3339Nano), typeTime
	case int64:
		if v == int64(int32(v)) {
			return v, typeInt64
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v), typeFloat
		} else if v == math.Trunc(v) {
			return v, typeFloat
		}
	case []any:
		items, kinds := make([]any, len(v)), make([]any, len(v))
		for i := range v {
			items[i], kinds[i] = plainHeader(v[i])
			if kinds[i] != nil {
				kind = kinds
			}
		}
		return items, kind
	case map[string]any:
		kinds := map[string]any{}
		members := make(map[string]any, len(v))
		for name, member := range v {
			members[name], kind = plainHeader(member)
			if kind != nil {
				kinds[name] = kind
			}
		}
		if len(kinds) == 0 {
			return members, nil
		}
		return members, kinds
	}
	return value, nil
}

func parseHeader(raw jsontext.Value, kind any) (value any, err error) {
	if name, ok := kind.(string); ok {
		text, _ := parseBytes("", raw, nil) // raw is valid JSON
		return parseTyped(string(text), name)
	}
	switch raw.Kind() {
	case '0':
		return parseNumber(string(raw))
	case '"':
		text, err := jsontext.AppendUnquote(make([]byte, 0, 64), raw)
		return string(text), err
	case '[':
		return parseList(raw, kind)
	case '{':
		return parseMap(raw, kind)
	default:
		err = json.Unmarshal(raw, &value)
		return value, err
	}
}

func parseTyped(text, kind string) (any, error) {
	switch kind {
	case typeInt64:
		return strconv.ParseInt(text, 10, 64)
	case typeFloat:
		return strconv.ParseFloat(text, 64)
	case typeBytes:
		return base64.StdEncoding.DecodeString(text)
	case typeTime:
		return time.Parse(time.RFC3339Nano, text)
	default:
		return nil, fmt.Errorf("unknown type %q; want %s, %s, %s or %s", kind, typeInt64, typeFloat, typeBytes, typeTime)
	}
}

var errNumberCut = errors.New("a header cannot hold this number exactly; put it in quotes to send it as text")

func parseNumber(text string) (any, error) {
	if !strings.ContainsAny(text, ".eE") {
		number, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, errNumberCut
		} else if number == int64(int32(number)) {
			return int32(number), nil
		}
		return number, nil
	}
	mantissa, _, _ := strings.Cut(strings.ToLower(text), "e")
	digits := strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || len(digits) > floatDigits || number == 0 && digits != "" {
		return nil, errNumberCut
	}
	return number, nil
}

func parseList(raw jsontext.Value, kind any) ([]any, error) {
	var items []jsontext.Value
	err := json.Unmarshal(raw, &items)
	kinds, _ := kind.([]any)
	list := make([]any, len(items))
	copy(list, kinds)
	for i := 0; i < len(items) && err == nil; i++ {
		list[i], err = parseHeader(items[i], list[i])
	}
	return list, err
}

func parseMap(raw jsontext.Value, kind any) (map[string]any, error) {
	var members map[string]jsontext.Value
	err := json.Unmarshal(raw, &members)
	kinds, _ := kind.(map[string]any)
	table := make(map[string]any, len(members))
	for name, member := range members {
		if table[name], err = parseHeader(member, kinds[name]); err != nil {
			break
		}
	}
	return table, err
}
