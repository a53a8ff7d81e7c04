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
func (f Frame) Batch() (Batch, bool) { return f.field(tagHotFrame) }

// Stage returns the batch in a ConsumeRequest, if it holds one.
func (f Frame) Stage() (Batch, bool) { return f.field(tagStage) }

// Deliveries returns the deliveries in a ConsumeResponse, if it holds them.
func (f Frame) Deliveries() (Deliveries, bool) { return f.field(tagHotFrame) }

func (f Frame) field(want uint64) (body []byte, found bool) {
	for at := 0; at < len(f); {
		tag, length, end := readField(f, at)
		at = end
		switch {
		case tag == malformed:
			return nil, false
		case tag != want:
		case found: // Protobuf merges the parts of a message.
			body = slices.Concat(body, valueOf(f, length, end))
		default:
			body, found = valueOf(f, length, end), true
		}
	}
	return body, found
}

// Len counts the messages.
func (b Batch) Len() int { return countFields(b, tagBatchMessage) }

// Len counts the deliveries.
func (d Deliveries) Len() int { return countFields(d, tagDelivery) }

func countFields(data []byte, want uint64) (count int) {
	for at := 0; at < len(data); {
		tag, _, end := readField(data, at)
		switch tag {
		case malformed:
			return count
		case want:
			count++
		}
		at = end
	}
	return count
}

// Decode passes each message to store, which must not keep the pointer, and
// returns the batch's id.
func (b Batch) Decode(store func(*Message)) (id uint64, err error) {
	var message Message
	for at := 0; at < len(b); {
		tag, number, end := readField(b, at)
		at = end
		switch tag {
		case malformed:
			return 0, errMalformed
		case tagBatchID:
			id = number
		case tagBatchMessage:
			message = Message{Partition: noPartition}
			if !message.decode(valueOf(b, number, end)) {
				return 0, errMalformed
			}
			store(&message)
		}
	}
	return id, nil
}

// Decode passes each delivery to store, which must not keep the pointer.
func (d Deliveries) Decode(store func(*Delivery) error) error {
	var delivery Delivery
	for at := 0; at < len(d); {
		tag, length, end := readField(d, at)
		at = end
		switch tag {
		case malformed:
			return errMalformed
		case tagDelivery:
			delivery = Delivery{}
			delivery.Partition = noPartition
			if !delivery.decode(valueOf(d, length, end)) {
				return errMalformed
			}
			if err := store(&delivery); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Message) decode(data []byte) bool {
	for at := 0; at < len(data); {
		tag, number, end := readField(data, at)
		at = end
		switch tag {
		case malformed:
			return false
		case tagPayload:
			m.Payload = valueOf(data, number, end)
		case tagKey:
			m.Key = valueOf(data, number, end)
		case tagContentType:
			m.ContentType = textOf(data, number, end)
		case tagHeaders:
			m.Headers = textOf(data, number, end)
		case tagPartition:
			m.Partition = int(number)
		case tagRoute:
			m.Route = textOf(data, number, end)
		case tagDelay:
			m.Delay = time.Duration(number)
		case tagTTL:
			m.TTL = time.Duration(number)
		}
	}
	return true
}

func (d *Delivery) decode(data []byte) bool {
	var stamp timestamp
	for at := 0; at < len(data); {
		tag, number, end := readField(data, at)
		at = end
		switch tag {
		case malformed:
			return false
		case tagMessage:
			if !d.Message.decode(valueOf(data, number, end)) {
				return false
			}
		case tagToken:
			d.Token = number
		case tagSource:
			d.Source = textOf(data, number, end)
		case tagOffset:
			d.Offset = int64(number)
		case tagTime:
			if !stamp.decode(valueOf(data, number, end)) {
				return false
			}
			d.Time = time.Unix(stamp.seconds, int64(stamp.nanos)).UTC()
		case tagRedelivered:
			d.Redelivered = number != 0
		case tagRounds:
			d.Rounds = int(number)
		case tagReason:
			d.Reason = textOf(data, number, end)
		case tagFault:
			d.Fault = textOf(data, number, end)
		case tagBrokerID:
			d.BrokerID = textOf(data, number, end)
		}
	}
	return true
}

type timestamp struct {
	seconds int64
	nanos   int32
}

func (t *timestamp) decode(data []byte) bool {
	for at := 0; at < len(data); {
		tag, number, end := readField(data, at)
		at = end
		switch tag {
		case malformed:
			return false
		case tagSeconds:
			t.seconds = int64(number)
		case tagNanos:
			t.nanos = int32(number)
		}
	}
	return true
}

// malformed is the tag of a field that cannot be read. No valid one has it.
const malformed = 0

// readField reads the field that starts at an index, and returns where it ends.
// number is its value or its length.
func readField(data []byte, at int) (tag, number uint64, end int) {
	// Nearly every field has a tag of one byte, and a length or number of up to five.
	if at+1 >= len(data) || data[at] < 8 || data[at]&0x85 != 0 {
		return readAnyField(data, at)
	}
	tag, number, end = uint64(data[at]), uint64(data[at+1]), at+2
	for shift := 7; data[end-1] >= 0x80; shift += 7 {
		if end == len(data) || shift > 28 {
			return readAnyField(data, at)
		}
		number = number&^(1<<shift) | uint64(data[end])<<shift
		end++
	}
	if tag&7 == delimited {
		if number > uint64(len(data)-end) {
			return malformed, 0, 0
		}
		end += int(number)
	}
	return tag, number, end
}

func readAnyField(data []byte, at int) (tag, number uint64, end int) {
	field, kind, head := protowire.ConsumeTag(data[at:])
	if head < 0 || !field.IsValid() {
		return malformed, 0, 0
	}
	value := data[at+head:]
	size := protowire.ConsumeFieldValue(field, kind, value)
	if size < 0 {
		return malformed, 0, 0
	}
	number, _ = protowire.ConsumeVarint(value)
	return protowire.EncodeTag(field, kind), number, at + head + size
}

// valueOf returns the data of a delimited field, without a copy.
func valueOf(data []byte, length uint64, end int) []byte { return data[end-int(length) : end : end] }

func textOf(data []byte, length uint64, end int) string {
	return unsafe.String(unsafe.SliceData(valueOf(data, length, end)), int(length))
}
