package convert

import (
	"bytes"
	"encoding"
	"encoding/xml"
	"fmt"
	"io"
	"reflect"

	"google.golang.org/protobuf/proto"
)

// textConverter serves text/*. A value with no text form that it can be read
// back from is JSON, which is also the usual form of numbers and booleans.
type textConverter struct{}

func (textConverter) Marshal(v any) ([]byte, error) {
	if data, ok := rawBody(v); ok {
		return data, nil
	}
	switch v := v.(type) {
	case encoding.TextMarshaler:
		return v.MarshalText()
	case proto.Message: // Its String method is deliberately unstable.
	case fmt.Stringer:
		return []byte(v.String()), nil
	}
	return jsonConverter{}.Marshal(v)
}

func (textConverter) Unmarshal(data []byte, into any) error {
	if setText(data, into) {
		return nil
	}
	if u, ok := As[encoding.TextUnmarshaler](into); ok {
		return u.UnmarshalText(data)
	}
	return jsonConverter{}.Unmarshal(data, into)
}

// setText is setRaw for bodies known to be text, which fill an any as a string.
func setText(data []byte, into any) bool {
	if p, ok := into.(*any); ok {
		*p = string(data)
		return true
	}
	return setRaw(data, into)
}

type xmlConverter struct {
	// transcoded is set when the content type names a charset, which overrides
	// the one that the document declares.
	transcoded bool
}

func (xmlConverter) Marshal(v any) ([]byte, error) {
	if data, ok := rawBody(v); ok {
		return data, nil
	}
	return xml.Marshal(v)
}

func (c xmlConverter) Unmarshal(data []byte, into any) error {
	if setText(data, into) {
		return nil
	}
	if kind := targetType(into).Kind(); kind == reflect.Map || kind == reflect.Interface {
		if _, ok := As[xml.Unmarshaler](into); !ok {
			return errNoConverter
		}
	}
	decoder := xml.NewDecoder(bytes.NewReader(data))
	decoder.CharsetReader = func(name string, input io.Reader) (io.Reader, error) {
		if c.transcoded {
			return input, nil
		}
		charset, err := lookupCharset(name)
		if err != nil {
			return nil, err
		}
		return charset.NewDecoder().Reader(input), nil
	}
	return decoder.Decode(into)
}
