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
	var data []byte
	for ; count < messages && len(data) < frameBytes; count++ {
		load(count, &message)
		size := message.size()
		if count == 0 {
			frame = newFrame(size, messages)
			data = appendNumber(*frame, tagBatchID, id)
		}
		data = message.append(appendHead(data, tagBatchMessage, uint64(size)))
	}
	return frame.finish(data), count
}

// AsStage turns a frame from [EncodeBatch] into the ConsumeRequest that stages its batch.
func (f *Frame) AsStage() *Frame {
	(*f)[0] = tagStage
	return f
}

// EncodeDeliveries returns a ConsumeResponse, in the manner of [EncodeBatch].
func EncodeDeliveries(deliveries int, load func(i int, into *Delivery)) (frame *Frame, count int) {
	var delivery Delivery
	var data []byte
	for ; count < deliveries && len(data) < frameBytes; count++ {
		load(count, &delivery)
		if count == 0 {
			frame = newFrame(delivery.sizeAround(delivery.size()), deliveries)
			data = *frame
		}
		data = delivery.appendEntry(data)
	}
	return frame.finish(data), count
}

// frameHead is a tag and a length that is padded to five bytes, so that it can be written last.
const frameHead = 6

// newFrame starts a frame with room for as many entries as are likely to follow the first.
func newFrame(first, entries int) *Frame {
	const slack = 32
	first += slack
	buffer := buffers.Get(first * min(entries, frameBytes/first+1))
	*buffer = (*buffer)[:frameHead]
	return (*Frame)(buffer)
}

func (f *Frame) finish(data []byte) *Frame {
	size := len(data) - frameHead
	data[0] = tagHotFrame
	for i := 1; i < frameHead; i++ {
		data[i], size = byte(size)|0x80, size>>7
	}
	data[frameHead-1] &^= 0x80
	*f = data
	return f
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
		sizeText(d.Reason) + sizeText(d.Fault) + sizeText(d.BrokerID)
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
	data = appendText(data, tagFault, d.Fault)
	return appendText(data, tagBrokerID, d.BrokerID)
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
	if number < 0x80 {
		return append(data, tag, byte(number))
	}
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
