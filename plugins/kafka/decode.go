package kafka

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

// Bounds on the remembered lists of classes.
const maxCachedClasses, maxCachedClassBytes = 64, 4096

// decoder reads records as messages. Every record gives one: a header that is
// not what its class says arrives as bytes.
type decoder struct {
	mode    sdk.HeaderMode
	values  format
	lenient bool // a value that is not in that format is no fault
	builder sdk.HeaderBuilder
	classes map[string]classes // by their JSON

	// What the last record gave, since a run of records often has the same headers.
	last            []*sarama.RecordHeader
	lastEmbedded    bool
	lastContentType []byte
	headers         sdk.Headers
	contentType     string // of lastContentType
	typed           bool   // the last record had a content type
	rounds          int
}

// view returns bytes that never change as text, without a copy.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func sameHeader(a, b *sarama.RecordHeader) bool {
	return bytes.Equal(a.Value, b.Value) && bytes.Equal(a.Key, b.Key) && (a.Value == nil) == (b.Value == nil)
}

// envelope is a record's headers and payload, wherever the headers lie.
type envelope struct {
	headers  []*sarama.RecordHeader
	payload  []byte
	embedded bool
}

func openRecord(record *sarama.Record, mode sdk.HeaderMode) envelope {
	if mode == sdk.EmbeddedHeaders {
		if headers, payload, ok := extract(record); ok {
			return envelope{headers, payload, true}
		}
	}
	return envelope{record.Headers, record.Value, false}
}

func (d *decoder) decode(record *sarama.Record, into *sdk.Delivery) {
	opened := openRecord(record, d.mode)
	if opened.embedded != d.lastEmbedded || !slices.EqualFunc(opened.headers, d.last, sameHeader) {
		d.readHeaders(opened)
	}
	into.Payload, into.Key, into.Headers, into.Rounds = opened.payload, record.Key, d.headers, d.rounds
	if d.typed {
		into.ContentType = d.contentType
	}
	if d.values.class == "" {
		return
	}
	if text, err := d.values.deserialize(opened.payload); err == nil {
		into.Payload, into.ContentType = text, "application/json"
	} else if !d.lenient {
		into.Fault = err.Error()
	}
}

func (d *decoder) readHeaders(opened envelope) {
	d.last, d.lastEmbedded, d.rounds = opened.headers, opened.embedded, 0
	listing := typesHeader
	if opened.embedded {
		listing = embeddedTypesHeader
	}
	listed := d.readClasses(opened.find(listing))
	var contentType *sarama.RecordHeader
	for _, header := range opened.headers {
		switch name := view(header.Key); name {
		case listing:
		case contentTypeHeader:
			contentType = header
		case roundsHeader:
			d.rounds, _ = strconv.Atoi(view(header.Value))
		default:
			// Clients other than Spring use HTTP's name.
			if contentType == nil && strings.EqualFold(name, "content-type") {
				contentType = header
			}
			d.add(name, header.Value, listed, opened.embedded)
		}
	}
	d.typed = contentType != nil
	if d.typed && !bytes.Equal(contentType.Value, d.lastContentType) {
		d.lastContentType, d.contentType = bytes.Clone(contentType.Value), readContentType(contentType.Value)
	}
	d.headers = d.builder.Headers()
}

// plainName gives the name of a header that an earlier version stored under another.
func plainName(name string) string {
	if name == "streamhost_id" || name == "streamhost_timestamp" {
		return strings.TrimPrefix(name, "streamhost_")
	}
	return name
}

func (d *decoder) add(written string, data []byte, listed classes, embedded bool) {
	name, class := plainName(written), listed[written]
	isText := class == classString || class == "" && (isTracing(name) || name == sdk.ReplayHeader)
	switch {
	case data == nil:
		_ = d.builder.Add(name, nil)
		return
	case !embedded && isText && (len(data) == 0 || data[0] != '"' || class == ""):
		d.builder.AddText(name, view(data))
		return
	case embedded || class != "" && class != classBytes:
		if value, ok := listed.readJSON(written, data); ok && d.builder.Add(name, value) == nil {
			return
		}
	}
	if isText {
		d.builder.AddText(name, view(data))
	} else {
		_ = d.builder.Add(name, data) // bytes are always taken
	}
}

func (d *decoder) readClasses(data []byte) classes {
	listed, cached := d.classes[string(data)]
	if cached || data == nil {
		return listed
	}
	_ = json.Unmarshal(data, &listed) // what cannot be read lists nothing
	if d.classes == nil || len(d.classes) == maxCachedClasses {
		d.classes = map[string]classes{}
	}
	if len(data) <= maxCachedClassBytes {
		d.classes[string(data)] = listed
	}
	return listed
}

// find returns the last header of a name.
func (e *envelope) find(name string) []byte {
	for _, header := range slices.Backward(e.headers) {
		if string(header.Key) == name {
			return header.Value
		}
	}
	return nil
}
