package spel

import (
	"bytes"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/streamhost/streamhost/internal/convert"
)

// JSON is a payload that is still JSON text. Only the fields that an expression
// reads are decoded. Integers are int32 where they fit, else int64, and a number
// that would lose digits is a json.Number. A body that is not JSON at all is
// text, because Spring sends strings unquoted.
type JSON []byte

// MarshalJSON returns the text itself, so that results can contain it.
func (j JSON) MarshalJSON() ([]byte, error) { return j, nil }

// tolerant accepts what Jackson and encoding/json accept.
var tolerant = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// value decodes a scalar. Objects and arrays stay text until they are read.
func (j JSON) value() any {
	text := convert.TrimJSON(j)
	if convert.IsStructured(text) {
		return JSON(text)
	}
	if !jsontext.Value(text).IsValid(tolerant...) {
		return string(j)
	}
	switch text[0] {
	case 'n':
		return nil
	case 't', 'f':
		return text[0] == 't'
	case '"':
		return string(unquoted(text))
	default:
		return jsonNumber(text)
	}
}

func jsonNumber(literal []byte) any {
	v := convert.Number(literal)
	if n, ok := v.(int); ok {
		return narrow(int64(n))
	}
	return v
}

// unquoted returns the content of a valid JSON string.
func unquoted(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	// The only error left is broken Unicode, which comes back as U+FFFD.
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return text
}

// member returns an object's member. Of several with one name the last counts,
// as it does when the message is decoded for a handler.
func (j JSON) member(name string) (any, bool) {
	var found JSON
	j.each(func(key []byte, item JSON) {
		if string(key) == name {
			found = item
		}
	})
	if found == nil {
		return nil, false
	}
	return found.value(), true
}

type jsonReader struct {
	input   bytes.Buffer // The decoder reads a Buffer in place.
	decoder jsontext.Decoder
}

var jsonReaders = sync.Pool{New: func() any { return new(jsonReader) }}

// each visits an object's members or an array's items. It reads all of j, so a
// damaged body gives an error rather than a value.
func (j JSON) each(visit func(name []byte, item JSON)) {
	r := jsonReaders.Get().(*jsonReader)
	defer jsonReaders.Put(r)
	r.input = *bytes.NewBuffer(j)
	d := &r.decoder
	d.Reset(&r.input, tolerant...)
	check := func(err error) {
		if err != nil {
			fail("the payload is not valid JSON: %w", err)
		}
	}
	read := func() []byte {
		v, err := d.ReadValue()
		check(err)
		end := int(d.InputOffset())
		return j[end-len(v) : end : end]
	}
	_, err := d.ReadToken()
	check(err)
	for kind := d.PeekKind(); kind != '}' && kind != ']'; kind = d.PeekKind() {
		var name []byte
		if j[0] == '{' {
			name = unquoted(read())
		}
		visit(name, read())
	}
	_, err = d.ReadToken()
	check(err)
	if int(d.InputOffset()) != len(j) {
		fail("the payload is not valid JSON: text follows its end")
	}
}
