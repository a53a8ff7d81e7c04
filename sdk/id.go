package sdk

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"

	"github.com/streamhost/streamhost/sdk/internal/packed"
)

// HeaderID carries a message's id, and a binder passes it on like any other
// header. Its text is the payload's CRC-32C in eight hexadecimal digits, a
// colon, and the id. Spring copies an input's headers to its results, and the
// checksum keeps those from sharing the input's id.
const HeaderID = "streamhost_message_id"

const checksumSize = len("01234567:")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendChecksum(text, payload []byte) []byte {
	var sum [4]byte
	binary.BigEndian.PutUint32(sum[:], crc32.Checksum(payload, castagnoli))
	return append(hex.AppendEncode(text, sum[:]), ':')
}

// ID returns the id that [Message.SetID] gave a message with this payload, or empty text.
func (m *Message) ID() string {
	var want [checksumSize]byte
	text := m.Headers.Text(HeaderID)
	if len(text) <= checksumSize || text[:checksumSize] != string(appendChecksum(want[:0], m.Payload)) {
		return ""
	}
	return text[checksumSize:]
}

// SetID gives the message an id, which holds until its payload changes.
func (m *Message) SetID(id string) {
	var text [128]byte
	var headers [512]byte
	value := append(appendChecksum(text[:0], m.Payload), id...)
	m.Headers.packed = string(packed.AppendText(append(headers[:0], m.Headers.WithoutID().packed...), HeaderID, value))
}

// WithoutID returns these headers less [HeaderID].
func (h Headers) WithoutID() Headers { return Headers{packed.WithoutName(h.packed, HeaderID)} }
