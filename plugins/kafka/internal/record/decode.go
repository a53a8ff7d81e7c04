package record

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unsafe"

	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// Bounds on the remembered lists of classes. A topic has few, since they name headers and not their values.
const maxCachedClasses, maxCachedClassBytes = 64, 4096

// Decoder reads records as messages. Every record gives one: a header that is
// not what its class says arrives as bytes.
type Decoder struct {
	Mode    sdk.HeaderMode
	Values  Format
	Lenient bool // a value that is not in that format is no fault
	builder sdk.HeaderBuilder
	classes map[string]classes // by their JSON
	list    []wire.Header      // of the record being read
}

// view returns bytes that never change as text, without a copy.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// Decode sets a delivery's message.
func (d *Decoder) Decode(record wire.Record, into *sdk.Delivery) {
	opened := open(record, d.Mode, d.list[:0])
	d.readHeaders(opened, into)
	d.list = opened.headers
	clear(d.list) // they would keep a whole fetch in memory
	into.Payload, into.Key = opened.payload, record.Key
	if d.Values.class == "" {
		return
	}
	if text, err := d.Values.deserialize(opened.payload); err == nil {
		into.Payload, into.ContentType = text, "application/json"
	} else if !d.Lenient {
		into.Fault = err.Error()
	}
}

func (d *Decoder) readHeaders(opened Envelope, into *sdk.Delivery) {
	listing := typesHeader
	if opened.embedded {
		listing = embeddedTypesHeader
	}
	listed := d.readClasses(opened.Find(listing))
	var contentType, otherType *wire.Header
	for i := range opened.headers {
		header := &opened.headers[i]
		switch name := view(header.Key); name {
		case listing:
		case contentTypeHeader:
			contentType = header
		case RoundsHeader:
			into.Rounds, _ = strconv.Atoi(view(header.Value))
		default:
			// Clients other than Spring use HTTP's name.
			if otherType == nil && len(name) == len(eventTypeHeader) && strings.EqualFold(name, eventTypeHeader) {
				otherType = header
			}
			d.add(name, header.Value, listed, opened.embedded)
		}
	}
	into.Headers = d.builder.Headers()
	if contentType == nil || otherType != nil && !bytes.Equal(contentType.Value, otherType.Value) && isEnvelope(otherType.Value, opened.payload) {
		contentType = otherType
	}
	if contentType != nil {
		into.ContentType = readContentType(contentType.Value)
	}
}

// isEnvelope reports whether a record is a structured CloudEvent. Spring adds its own content type to one
// that it sends, but also copies an event's headers to results that are none, so the payload has to tell.
func isEnvelope(contentType, payload []byte) bool {
	var envelope struct{ SpecVersion string }
	return strings.HasPrefix(strings.ToLower(readContentType(contentType)), "application/cloudevents+json") &&
		json.Unmarshal(payload, &envelope) == nil && envelope.SpecVersion != ""
}

// plainName gives the name of a header that an earlier version stored under another.
func plainName(name string) string {
	if name == "streamhost_id" || name == "streamhost_timestamp" {
		return strings.TrimPrefix(name, "streamhost_")
	}
	return name
}

func (d *Decoder) add(written string, data []byte, listed classes, embedded bool) {
	name, class := plainName(written), listed[written]
	isText := class == classString || class == "" && (isPlainText(name) || name == sdk.ReplayHeader)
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
		d.builder.AddBytes(name, data)
	}
}

func (d *Decoder) readClasses(data []byte) classes {
	if listed, cached := d.classes[string(data)]; cached || data == nil {
		return listed
	}
	var listed classes
	_ = json.Unmarshal(data, &listed) // what cannot be read lists nothing
	if d.classes == nil || len(d.classes) == maxCachedClasses {
		d.classes = map[string]classes{}
	}
	if len(data) <= maxCachedClassBytes {
		d.classes[string(data)] = listed
	}
	return listed
}
