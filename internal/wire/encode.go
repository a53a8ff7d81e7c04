package wire

import (
	"encoding/binary"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// EncodeBatch returns a ProduceRequest with as many of the messages as suit one
// frame, at least one, and how many that is. load fills in message i.
func EncodeBatch(id uint64, messages int, load func(i int, into *Message)) (frame *Frame, count int) {
	var message Message
	size := sizeNumber(id)
	for ; count < messages && size < frameBytes; count++ {
		load(count, &message)
		size += sizeNested(message.size())
	}
	frame = newFrame(size)
	data := appendNumber(*frame, tagBatchID, id)
	for i := range count {
		load(i, &message)
		data = message.append(appendHead(data, tagBatchMessage, uint64(message.size())))
	}
	*frame = data
	return frame, count
}

// EncodeDeliveries returns a ConsumeResponse, in the manner of [EncodeBatch].
func EncodeDeliveries(deliveries int, load func(i int, into *Delivery)) (frame *Frame, count int) {
	var delivery Delivery
	size := 0
	for ; count < deliveries && size < frameBytes; count++ {
		load(count, &delivery)
		size += sizeNested(delivery.sizeAround(delivery.size()))
	}
	frame = newFrame(size)
	data := []byte(*frame)
	for i := range count {
		load(i, &delivery)
		data = delivery.appendEntry(data)
	}
	*frame = data
	return frame, count
}

// newFrame starts a frame that has room for a body of that size.
func newFrame(size int) *Frame {
	buffer := buffers.Get(sizeNested(size))
	*buffer = appendHead((*buffer)[:0], tagHotFrame, uint64(size))
	return (*Frame)(buffer)
}

func (m *Message) size() int {
	size := sizeText(m.ContentType) + sizeText(m.Headers) + sizeText(m.Route) +
		sizeNumber(uint64(m.Delay)) + sizeNumber(uint64(m.TTL))
	if m.Payload != nil {
		size += sizeNested(len(m.Payload))
	}
	if m.Key != nil {
		size += sizeNested(len(m.Key))
	}
	if m.Partition != noPartition {
		size += 1 + protowire.SizeVarint(uint64(m.Partition))
	}
	return size
}

func (m *Message) append(data []byte) []byte {
	if m.Payload != nil {
		data = append(appendHead(data, tagPayload, uint64(len(m.Payload))), m.Payload...)
	}
	if m.Key != nil {
		data = append(appendHead(data, tagKey, uint64(len(m.Key))), m.Key...)
	}
	data = appendText(data, tagContentType, m.ContentType)
	data = appendText(data, tagHeaders, m.Headers)
	if m.Partition != noPartition {
		data = appendHead(data, tagPartition, uint64(m.Partition))
	}
	data = appendText(data, tagRoute, m.Route)
	data = appendNumber(data, tagDelay, uint64(m.Delay))
	return appendNumber(data, tagTTL, uint64(m.TTL))
}

// sizeAround returns the size of a delivery whose message has the given size.
func (d *Delivery) sizeAround(message int) int {
	size := sizeNested(message) + sizeNumber(d.Token) + sizeText(d.Source) + sizeNumber(uint64(d.Offset)) +
		sizeNumber(protowire.EncodeBool(d.Redelivered)) + sizeNumber(uint64(d.Rounds)) +
		sizeText(d.Reason) + sizeText(d.Fault)
	if !d.Time.IsZero() {
		size += sizeNested(sizeTime(d.Time))
	}
	return size
}

// appendEntry appends the delivery with its tag and length.
func (d *Delivery) appendEntry(data []byte) []byte {
	message := d.size()
	data = appendHead(data, tagDelivery, uint64(d.sizeAround(message)))
	data = d.append(appendHead(data, tagMessage, uint64(message)))
	data = appendNumber(data, tagToken, d.Token)
	data = appendText(data, tagSource, d.Source)
	data = appendNumber(data, tagOffset, uint64(d.Offset))
	if !d.Time.IsZero() {
		data = appendHead(data, tagTime, uint64(sizeTime(d.Time)))
		data = appendNumber(data, tagSeconds, uint64(d.Time.Unix()))
		data = appendNumber(data, tagNanos, uint64(d.Time.Nanosecond()))
	}
	data = appendNumber(data, tagRedelivered, protowire.EncodeBool(d.Redelivered))
	data = appendNumber(data, tagRounds, uint64(d.Rounds))
	data = appendText(data, tagReason, d.Reason)
	return appendText(data, tagFault, d.Fault)
}

func sizeTime(moment time.Time) int {
	return sizeNumber(uint64(moment.Unix())) + sizeNumber(uint64(moment.Nanosecond()))
}

func sizeNested(length int) int { return 1 + protowire.SizeBytes(length) }

func sizeText(text string) int {
	if text == "" {
		return 0
	}
	return sizeNested(len(text))
}

func sizeNumber(number uint64) int {
	if number == 0 {
		return 0
	}
	return 1 + protowire.SizeVarint(number)
}

// appendHead appends a tag and the number or length that follows it.
func appendHead(data []byte, tag byte, number uint64) []byte {
	return binary.AppendUvarint(append(data, tag), number)
}

func appendText(data []byte, tag byte, text string) []byte {
	if text == "" {
		return data
	}
	return append(appendHead(data, tag, uint64(len(text))), text...)
}

func appendNumber(data []byte, tag byte, number uint64) []byte {
	if number == 0 {
		return data
	}
	return appendHead(data, tag, number)
}
