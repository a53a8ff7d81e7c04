package convert

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Decoding follows encoding/json's rules for tags and names, but in one pass,
// and without dropping the elements that a Go array has no room for.
var (
	exactAny = jsonv2.UnmarshalFromFunc(readAnyNumber)

	strictJSON = jsonv2.JoinOptions(
		jsonv1.DefaultOptionsV1(),
		jsonv1.ReportErrorsWithLegacySemantics(false),
		jsonv1.UnmarshalArrayFromAnyLength(false),
		jsonv2.WithUnmarshalers(exactAny),
	)
	lenientJSON = jsonv2.JoinOptions(
		strictJSON,
		jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(exactAny, jsonv2.UnmarshalFromFunc(coerce))),
	)
)

type jsonConverter struct{}

func (jsonConverter) Marshal(v any) ([]byte, error) {
	if body, ok := writePlain(v); ok {
		return body, nil
	}
	if m, ok := v.(proto.Message); ok {
		text, err := protojson.Marshal(m)
		if err == nil { // its blanks differ from build to build, and derived ids depend on the bytes
			err = (*jsontext.Value)(&text).Compact()
		}
		return text, err
	}
	if _, custom := v.(json.Marshaler); !custom {
		if data, ok := rawBody(v); ok {
			return data, nil
		}
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(body.Bytes(), []byte("\n")), nil
}

func (jsonConverter) Unmarshal(data []byte, into any) error {
	if t := targetType(into); t.Kind() == reflect.String || isBytes(t) {
		if readsRaw(data, into) {
			return nil
		}
	}
	data = TrimJSON(data)
	if len(data) == 0 && !isAny(into) {
		return errors.New("the body is empty")
	}
	if m, ok := As[proto.Message](into); ok {
		return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, m)
	}
	err := jsonv2.Unmarshal(data, into, strictJSON)
	if err == nil {
		return nil
	}
	if _, mismatch := errors.AsType[*jsonv2.SemanticError](err); mismatch {
		return withoutValue(jsonv2.Unmarshal(data, into, lenientJSON))
	}
	if isAny(into) && !IsStructured(data) {
		*into.(*any) = string(data) // A string, which is sent unquoted.
		return nil
	}
	return err
}

func isAny(into any) bool {
	_, ok := into.(*any)
	return ok
}

// readsRaw fills a string or byte slice with the body. As in Spring, a body
// that is one JSON string loses its quotes on the way into a string.
func readsRaw(data []byte, into any) bool {
	if _, custom := As[json.Unmarshaler](into); custom {
		return false
	}
	if bytes.HasPrefix(TrimJSON(data), []byte(`"`)) && targetType(into).Kind() == reflect.String {
		data = []byte(unquote(data))
	}
	return setRaw(data, into)
}

// unquote returns the content of a JSON string, and any other text unchanged.
func unquote(data []byte) string {
	text, err := jsontext.AppendUnquote(nil, TrimJSON(data))
	if err != nil {
		return string(data)
	}
	return string(text)
}

// withoutValue keeps a message's content out of err, which will be logged.
func withoutValue(err error) error {
	if mismatch, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		mismatch.JSONValue = nil
	}
	return err
}

// TrimJSON removes a byte order mark and the white space around JSON text.
func TrimJSON(data []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
}

// IsNull reports whether a body is JSON's null, in any charset.
func IsNull(contentType string, body []byte) bool {
	text, _ := UTF8(contentType, body)
	return string(TrimJSON(text)) == "null" && IsJSON(contentType)
}

// IsStructured reports whether trimmed JSON text starts an object or an array.
func IsStructured(data []byte) bool {
	return len(data) > 0 && (data[0] == '{' || data[0] == '[')
}

// readAnyNumber stops numbers from becoming float64 where the target is any.
func readAnyNumber(decoder *jsontext.Decoder, into *any) error {
	if decoder.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	literal, err := decoder.ReadValue()
	if err == nil {
		*into = Number(literal)
	}
	return err
}

// Number returns the value of a JSON number with no digit lost: an int for an
// integer, a float64 for a decimal, and a json.Number if those cannot hold it.
// As a partition key an int is an Integer where it fits, as it is for Jackson.
func Number(literal []byte) any {
	if !bytes.ContainsAny(literal, ".eE") {
		if n, err := strconv.Atoi(string(literal)); err == nil {
			return n
		}
	} else if f, err := strconv.ParseFloat(string(literal), 64); err == nil {
		if digits(string(literal)) == digits(strconv.FormatFloat(f, 'e', -1, 64)) {
			return f
		}
	}
	return json.Number(literal)
}

// digits returns the significant digits of a decimal number.
func digits(number string) string {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		number = number[:i]
	}
	return strings.Trim(strings.Replace(number, ".", "", 1), "-0")
}
