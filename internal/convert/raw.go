package convert

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// guarded holds the rules that apply under every content type: bytes pass
// untouched, errors name the types involved, and a panic becomes an error.
type guarded struct {
	media string
	inner Converter
}

func (g *guarded) Marshal(v any) (data []byte, err error) {
	switch b := v.(type) {
	case []byte:
		return b, nil
	case json.RawMessage:
		return b, nil
	}
	defer func() {
		if err = orPanic(err, recover()); err != nil {
			data, err = nil, fmt.Errorf("cannot write %T as %s: %w", v, g.name(), err)
		}
	}()
	return g.inner.Marshal(v)
}

// Unmarshal neither changes nor keeps data: any code that might gets a copy.
func (g *guarded) Unmarshal(data []byte, into any) (err error) {
	target := reflect.ValueOf(into)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("cannot read %s into %T: a non-nil pointer is needed", g.name(), into)
	}
	if _, isJSON := g.inner.(jsonConverter); isJSON && readPlain(data, target) {
		return nil
	}
	data = bytes.Clone(data)
	if b, ok := into.(*[]byte); ok {
		*b = data
		return nil
	}
	defer func() {
		if err = orPanic(err, recover()); err != nil {
			err = fmt.Errorf("cannot read %s into %s: %w", g.name(), target.Type().Elem(), err)
		}
	}()
	return g.inner.Unmarshal(data, into)
}

// Replace returns a converter from [Registry.For] with what replace makes of the one that was registered.
func Replace(c Converter, replace func(Converter) Converter) Converter {
	g := c.(*guarded)
	return &guarded{g.media, replace(g.inner)}
}

// name quotes the media type, which may come from a message.
func (g *guarded) name() string {
	return fmt.Sprintf("%.100q", g.media)
}

func orPanic(err error, recovered any) error {
	if recovered != nil {
		return fmt.Errorf("the converter panicked: %v", recovered)
	}
	return err
}

var errNoConverter = errors.New("no converter handles this; register one with core.WithConverter, change the content type, or use []byte")

// opaqueConverter serves content types that nothing else knows.
type opaqueConverter struct{}

func (opaqueConverter) Marshal(v any) ([]byte, error) {
	if data, ok := rawBody(v); ok {
		return data, nil
	}
	return nil, errNoConverter
}

func (opaqueConverter) Unmarshal(data []byte, into any) error {
	if p, ok := into.(*any); ok {
		*p = bytes.Clone(data)
	} else if !setRaw(data, into) {
		return errNoConverter
	}
	return nil
}

// octetConverter serves application/octet-stream. That is also the label of a
// body whose sender gave none, so structured targets read it as JSON.
type octetConverter struct{}

func (octetConverter) Marshal(v any) ([]byte, error) {
	if m, ok := v.(encoding.BinaryMarshaler); ok {
		return m.MarshalBinary()
	}
	return opaqueConverter{}.Marshal(v)
}

func (octetConverter) Unmarshal(data []byte, into any) error {
	if u, ok := As[encoding.BinaryUnmarshaler](into); ok {
		return u.UnmarshalBinary(data)
	}
	if (opaqueConverter{}).Unmarshal(data, into) == nil {
		return nil
	}
	return jsonConverter{}.Unmarshal(data, into)
}

// rawBody returns the bytes of a string or byte slice, named or not, unless
// its type has a text form of its own.
func rawBody(v any) ([]byte, bool) {
	switch v := v.(type) {
	case string:
		return []byte(v), true
	case encoding.TextMarshaler:
		return nil, false
	}
	switch value := reflect.Indirect(reflect.ValueOf(v)); {
	case value.Kind() == reflect.String:
		return []byte(value.String()), true
	case value.IsValid() && isBytes(value.Type()):
		return value.Bytes(), true
	default:
		return nil, false
	}
}

// setRaw is the inverse of rawBody. It copies data.
func setRaw(data []byte, into any) bool {
	t := targetType(into)
	if t.Kind() != reflect.String && !isBytes(t) || reflect.PointerTo(t).Implements(textUnmarshaler) {
		return false
	}
	if t.Kind() == reflect.String {
		allocate(into).SetString(string(data))
	} else {
		allocate(into).SetBytes(bytes.Clone(data))
	}
	return true
}

var textUnmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

// targetType returns the type behind all of into's pointers. A handler that
// takes *T is decoded through a **T.
func targetType(into any) reflect.Type {
	t := reflect.TypeOf(into)
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// allocate returns the value behind all of into's pointers, creating it if needed.
func allocate(into any) reflect.Value {
	v := reflect.ValueOf(into)
	for v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = v.Elem()
	}
	return v
}

// As returns the target behind into as an I, if it is one.
func As[I any](into any) (I, bool) {
	if _, ok := reflect.Zero(reflect.PointerTo(targetType(into))).Interface().(I); !ok {
		var none I
		return none, false
	}
	return allocate(into).Addr().Interface().(I), true
}
