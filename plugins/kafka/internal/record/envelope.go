package record

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// Envelope is a record's headers and payload, wherever the headers lie.
type Envelope struct {
	headers  []wire.Header
	payload  []byte
	embedded bool
}

// Open finds a record's headers.
func Open(record wire.Record, mode sdk.HeaderMode) Envelope { return open(record, mode, nil) }

// open appends the headers to an empty list.
func open(record wire.Record, mode sdk.HeaderMode, list []wire.Header) Envelope {
	if mode == sdk.EmbeddedHeaders {
		if headers, payload, ok := extract(record, list); ok {
			return Envelope{headers, payload, true}
		}
	}
	if list == nil {
		list = make([]wire.Header, 0, 12) // enough for most, with those that parking adds
	}
	for header := range record.Headers.All() {
		list = append(list, header)
	}
	return Envelope{list, record.Value, false}
}

// Find returns the last header of a name.
func (e *Envelope) Find(name string) []byte {
	for _, header := range slices.Backward(e.headers) {
		if string(header.Key) == name {
			return header.Value
		}
	}
	return nil
}

// Text reads a header that Add wrote, and is empty if there is none.
func (e *Envelope) Text(name string) (text string) {
	if data := e.Find(name); !e.embedded || json.Unmarshal(data, &text) != nil {
		return string(data)
	}
	return text
}

// Number reads a header that Add wrote, and leaves into as it is if there is none.
func (e *Envelope) Number(name string, into any) {
	if data := e.Find(name); e.embedded {
		_ = json.Unmarshal(data, into)
	} else if len(data) == binary.Size(into) {
		_, _ = binary.Decode(data, binary.BigEndian, into)
	}
}

// Drop removes headers, without changing the record that they came from.
func (e *Envelope) Drop(names ...string) {
	e.headers = slices.DeleteFunc(e.headers, func(header wire.Header) bool {
		return slices.Contains(names, string(header.Key))
	})
}

// Add appends text, or a number in binary, as Spring does; among embedded headers both are JSON.
func (e *Envelope) Add(name string, value any) {
	data := []byte{}
	if text, isText := value.(string); e.embedded {
		data, _ = json.Marshal(value)
	} else if isText {
		data = append(data, text...)
	} else if count, isCount := value.(int); isCount {
		data = strconv.AppendInt(data, int64(count), 10)
	} else {
		data, _ = binary.Append(data, binary.BigEndian, value)
	}
	e.headers = append(e.headers, wire.Header{Key: []byte(name), Value: data})
}

// Seal makes a record of the headers and the payload.
func (e *Envelope) Seal(key []byte) (wire.Record, error) {
	if e.embedded {
		value, err := embed(e.headers, e.payload)
		return wire.Record{Key: key, Value: value}, err
	}
	return wire.Record{Key: key, Value: e.payload, Headers: wire.AppendHeaders(nil, e.headers)}, nil
}

const (
	embeddedMark = 0xff
	// Spring looks for embedded headers only in a longer value.
	embeddedMinimum = 8
)

func looksEmbedded(value []byte) bool {
	return len(value) > embeddedMinimum && value[0] == embeddedMark
}

// embed puts headers, whose values are JSON, before a payload.
func embed(headers []wire.Header, payload []byte) ([]byte, error) {
	if len(headers) == 0 && !looksEmbedded(payload) {
		return payload, nil
	}
	if len(headers) > math.MaxUint8 {
		return nil, fmt.Errorf("%w: at most 255 headers can be embedded, not %d", sdk.ErrTooLarge, len(headers))
	}
	size := 2 + len(payload)
	for _, header := range headers {
		if len(header.Key) == 0 || len(header.Key) > math.MaxUint8 {
			return nil, fmt.Errorf("%w: an embedded header's name must have 1 to 255 bytes, unlike %.40q", sdk.ErrRefused, header.Key)
		}
		size += 5 + len(header.Key) + len(header.Value)
	}
	value := append(make([]byte, 0, size), embeddedMark, byte(len(headers)))
	for _, header := range headers {
		value = append(append(value, byte(len(header.Key))), header.Key...)
		value = append(binary.BigEndian.AppendUint32(value, uint32(len(header.Value))), header.Value...)
	}
	return append(value, payload...), nil
}

// extract undoes embed. It reports false for a record in any other form.
func extract(record wire.Record, headers []wire.Header) (_ []wire.Header, payload []byte, ok bool) {
	if len(record.Headers) > 0 || !looksEmbedded(record.Value) {
		return nil, nil, false
	}
	rest := record.Value[2:]
	for range record.Value[1] {
		if len(rest) == 0 || len(rest) < 5+int(rest[0]) {
			return nil, nil, false
		}
		nameEnd := 1 + int(rest[0])
		name, size := rest[1:nameEnd], binary.BigEndian.Uint32(rest[nameEnd:])
		rest = rest[nameEnd+4:]
		if uint64(size) > uint64(len(rest)) || !json.Valid(rest[:size]) {
			return nil, nil, false
		}
		headers, rest = append(headers, wire.Header{Key: name, Value: rest[:size]}), rest[size:]
	}
	return headers, rest, true
}
