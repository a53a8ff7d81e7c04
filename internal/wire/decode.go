package wire

import (
	"errors"
	"slices"
	"time"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("a frame is not valid protobuf")

// Batch is an encoded Batch message. What is decoded from it shares its memory.
type Batch []byte

// Deliveries is an encoded Deliveries message. What is decoded from it shares its memory.
type Deliveries []byte

// Batch returns the batch in a ProduceRequest, if it holds one.
func (f Frame) Batch() (Batch, bool) { return f.hot() }

// Deliveries returns the deliveries in a ConsumeResponse, if it holds them.
func (f Frame) Deliveries() (Deliveries, bool) { return f.hot() }

func (f Frame) hot() (body []byte, found bool) {
	r := reader{rest: f}
	for r.next() {
		switch {
		case r.tag != tagHotFrame:
		case found: // Protobuf merges the parts of a message.
			body = slices.Concat(body, r.data)
		default:
			body, found = r.data, true
		}
	}
	return body, found && r.err == nil
}

// Len counts the messages.
func (b Batch) Len() int { return countFields(b, tagBatchMessage) }

// Len counts the deliveries.
func (d Deliveries) Len() int { return countFields(d, tagDelivery) }

func countFields(data []byte, tag uint64) (count int) {
	for r := (reader{rest: data}); r.next(); {
		if r.tag == tag {
			count++
		}
	}
	return count
}

// Decode passes each message to store, which must not keep the pointer, and
// returns the batch's id.
func (b Batch) Decode(store func(*Message) error) (id uint64, err error) {
	var message Message
	r := reader{rest: b}
	for r.next() {
		switch r.tag {
		case tagBatchID:
			id = r.number
		case tagBatchMessage:
			message = Message{Partition: noPartition}
			if r.err = message.decode(r.data); r.err == nil {
				r.err = store(&message)
			}
		}
	}
	return id, r.err
}

// Decode passes each delivery to store, which must not keep the pointer.
func (d Deliveries) Decode(store func(*Delivery) error) error {
	var delivery Delivery
	r := reader{rest: d}
	for r.next() {
		if r.tag == tagDelivery {
			delivery = Delivery{}
			delivery.Partition = noPartition
			if r.err = delivery.decode(r.data); r.err == nil {
				r.err = store(&delivery)
			}
		}
	}
	return r.err
}

func (m *Message) decode(data []byte) error {
	r := reader{rest: data}
	for r.next() {
		switch r.tag {
		case tagPayload:
			m.Payload = r.data
		case tagKey:
			m.Key = r.data
		case tagContentType:
			m.ContentType = r.text()
		case tagHeaders:
			m.Headers = r.text()
		case tagPartition:
			m.Partition = int(r.number)
		case tagRoute:
			m.Route = r.text()
		case tagDelay:
			m.Delay = time.Duration(r.number)
		case tagTTL:
			m.TTL = time.Duration(r.number)
		}
	}
	return r.err
}

func (d *Delivery) decode(data []byte) error {
	var stamp timestamp
	r := reader{rest: data}
	for r.next() {
		switch r.tag {
		case tagMessage:
			r.err = d.Message.decode(r.data)
		case tagToken:
			d.Token = r.number
		case tagSource:
			d.Source = r.text()
		case tagOffset:
			d.Offset = int64(r.number)
		case tagTime:
			r.err = stamp.decode(r.data)
			d.Time = time.Unix(stamp.seconds, int64(stamp.nanos)).UTC()
		case tagRedelivered:
			d.Redelivered = r.number != 0
		case tagRounds:
			d.Rounds = int(r.number)
		case tagReason:
			d.Reason = r.text()
		case tagFault:
			d.Fault = r.text()
		}
	}
	return r.err
}

type timestamp struct {
	seconds int64
	nanos   int32
}

func (t *timestamp) decode(data []byte) error {
	r := reader{rest: data}
	for r.next() {
		switch r.tag {
		case tagSeconds:
			t.seconds = int64(r.number)
		case tagNanos:
			t.nanos = int32(r.number)
		}
	}
	return r.err
}

// reader walks the fields of one message, until its end or until err is set.
type reader struct {
	rest   []byte
	tag    uint64
	number uint64
	data   []byte
	err    error
}

func (r *reader) next() bool {
	if len(r.rest) == 0 || r.err != nil {
		return false
	}
	rest := r.rest
	// Nearly every field has a tag of one byte, and a length or number of one or two.
	head := 2
	switch {
	case len(rest) < 2 || rest[0] < 8 || rest[0]&0x85 != 0:
		return r.nextOfAnyForm()
	case rest[1] < 0x80:
		r.number = uint64(rest[1])
	case len(rest) > 2 && rest[2] < 0x80:
		r.number, head = uint64(rest[1]&0x7f)|uint64(rest[2])<<7, 3
	default:
		return r.nextOfAnyForm()
	}
	r.tag = uint64(rest[0])
	end := head
	if r.tag&7 == delimited {
		if end += int(r.number); end > len(rest) {
			r.err = errMalformed
			return false
		}
		r.data = rest[head:end:end]
	}
	r.rest = rest[end:]
	return true
}

func (r *reader) nextOfAnyForm() bool {
	field, kind, head := protowire.ConsumeTag(r.rest)
	if head < 0 || !field.IsValid() {
		r.err = errMalformed
		return false
	}
	var size int
	switch value := r.rest[head:]; kind {
	case protowire.VarintType:
		r.number, size = protowire.ConsumeVarint(value)
	case protowire.BytesType:
		r.data, size = protowire.ConsumeBytes(value)
		r.data = slices.Clip(r.data)
	default:
		size = protowire.ConsumeFieldValue(field, kind, value)
	}
	if size < 0 {
		r.err = errMalformed
		return false
	}
	r.tag, r.rest = protowire.EncodeTag(field, kind), r.rest[head+size:]
	return true
}

// text returns the field's data without a copy. A received frame never changes.
func (r *reader) text() string { return unsafe.String(unsafe.SliceData(r.data), len(r.data)) }
