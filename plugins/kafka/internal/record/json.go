package record

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The Java classes of header values.
const (
	classString  = "java.lang.String"
	classInteger = "java.lang.Integer"
	classLong    = "java.lang.Long"
	classDouble  = "java.lang.Double"
	classFloat   = "java.lang.Float"
	classBoolean = "java.lang.Boolean"
	classDate    = "java.util.Date" // Spring does not trust java.time by default
	classList    = "java.util.ArrayList"
	classMap     = "java.util.HashMap"
	classBytes   = "[B"
)

// classes names the Java class of headers. A value that JSON alone would not
// bring back, inside a list or a map, is under a path such as order#/items/0,
// which Spring passes over because no header has that name.
type classes map[string]string

var pathEscape = strings.NewReplacer("~", "~0", "/", "~1")

func childPath(path, key string) string { return path + "#/" + pathEscape.Replace(key) }

func appendQuoted(out []byte, text string) []byte {
	for i := range len(text) {
		if b := text[i]; b < ' ' || b > '~' || b == '"' || b == '\\' {
			quoted, _ := json.Marshal(text) // text always marshals
			return append(out, quoted...)
		}
	}
	return append(append(append(out, '"'), text...), '"')
}

// appendJSON writes a header's value, and returns its class. It calls hint for
// each value, this one included, whose JSON does not show its class.
func appendJSON(out []byte, value any, path string, hint func(path, class string)) (_ []byte, class string) {
	switch v := value.(type) {
	case string:
		return appendQuoted(out, v), classString
	case bool:
		return strconv.AppendBool(out, v), classBoolean
	case int32:
		return strconv.AppendInt(out, int64(v), 10), classInteger
	case int64:
		if int64(int32(v)) == v {
			hint(path, classLong)
		}
		return strconv.AppendInt(out, v, 10), classLong
	case float64:
		text := strconv.FormatFloat(v, 'g', -1, 64)
		if math.IsNaN(v) || math.IsInf(v, 0) {
			hint(path, classDouble)
			return appendQuoted(out, strings.NewReplacer("+", "", "Inf", "Infinity").Replace(text)), classDouble
		}
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return append(out, text...), classDouble
	case []byte:
		hint(path, classBytes)
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), v), '"'), classBytes
	case time.Time:
		hint(path, classDate)
		if v.Year() < 1583 || v.Year() > 9999 { // where Java's calendar or format differs
			return strconv.AppendInt(out, v.UnixMilli(), 10), classDate
		}
		return append(v.AppendFormat(append(out, '"'), time.RFC3339Nano), '"'), classDate
	case []any:
		out = append(out, '[')
		for i, item := range v {
			out, _ = appendJSON(appendComma(out, i), item, childPath(path, strconv.Itoa(i)), hint)
		}
		return append(out, ']'), classList
	case map[string]any:
		out = append(out, '{')
		for i, key := range slices.Sorted(maps.Keys(v)) {
			out, _ = appendJSON(append(appendQuoted(appendComma(out, i), key), ':'), v[key], childPath(path, key), hint)
		}
		return append(out, '}'), classMap
	default:
		return append(out, "null"...), ""
	}
}

func appendComma(out []byte, index int) []byte {
	if index > 0 {
		return append(out, ',')
	}
	return out
}

// readJSON returns the value of a header, or false if it is not JSON.
func (c classes) readJSON(name string, data []byte) (any, bool) {
	if class := c[name]; class == classInteger || class == classLong {
		if number, err := strconv.ParseInt(string(data), 10, 64); err == nil {
			return integer(number, class), true
		}
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if !json.Valid(data) || decoder.Decode(&value) != nil {
		return nil, false
	}
	return c.restore(name, value, 0), true
}

func integer(number int64, class string) any {
	if class == classLong || int64(int32(number)) != number {
		return number
	}
	return int32(number)
}

// Past these bounds no class is looked up, so that paths cost little whatever a record holds.
const maxPathDepth, maxPathBytes = 32, 4096

// restore gives decoded JSON the types that its classes name.
func (c classes) restore(path string, value any, depth int) any {
	child := func(key string) string {
		if len(path) > maxPathBytes {
			return path
		}
		return childPath(path, key)
	}
	if depth > maxPathDepth {
		return value
	}
	switch v := value.(type) {
	case json.Number:
		return restoreNumber(v, c[path])
	case string:
		return restoreText(v, c[path])
	case []any:
		for i := range v {
			v[i] = c.restore(child(strconv.Itoa(i)), v[i], depth+1)
		}
	case map[string]any:
		for key := range v {
			v[key] = c.restore(child(key), v[key], depth+1)
		}
	}
	return value
}

func restoreNumber(text json.Number, class string) any {
	whole, notWhole := text.Int64()
	fraction, notReal := text.Float64()
	switch {
	case notWhole == nil && class == classDate:
		return time.UnixMilli(whole)
	case notWhole == nil && class != classDouble && class != classFloat:
		return integer(whole, class)
	case notReal != nil || strings.HasPrefix(class, "java.math."):
		return text.String() // a float64 would lose digits
	default:
		return fraction
	}
}

func restoreText(text, class string) any {
	var value any
	var err error
	switch class {
	case classBytes:
		value, err = base64.StdEncoding.DecodeString(text)
	case classDouble, classFloat:
		value, err = strconv.ParseFloat(text, 64)
	case classDate, "java.time.Instant", "java.time.OffsetDateTime":
		value, err = time.Parse(time.RFC3339Nano, text)
	}
	if value == nil || err != nil {
		return text
	}
	return value
}

// readContentType reads the forms that Spring writes: plain, quoted, or a MimeType object.
func readContentType(data []byte) string {
	if len(data) > 0 && data[0] >= 'a' && data[0] <= 'z' && bytes.IndexByte(data, '/') > 0 { // which no JSON is
		return view(data)
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		// Old versions quoted it twice in embedded headers.
		if len(text) > 1 && text[0] == '"' {
			return readContentType([]byte(text))
		}
		return text
	}
	var mime struct {
		Type, Subtype string
		Parameters    map[string]string
	}
	if json.Unmarshal(data, &mime) != nil || mime.Type == "" {
		return string(data)
	}
	text = mime.Type + "/" + mime.Subtype
	for _, name := range slices.Sorted(maps.Keys(mime.Parameters)) {
		text += ";" + name + "=" + mime.Parameters[name]
	}
	return text
}
