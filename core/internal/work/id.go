package work

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"github.com/cespare/xxhash/v2"
)

// IDSize is the length in bytes of the ids that the host makes, which are written in hexadecimal.
const IDSize = 16

// Origin says which message an input is, and who has received it.
type Origin struct{ ID, Destination, Group string }

// resultCounts counts an attempt's results by the hash of their content.
type resultCounts struct {
	// first spares most attempts a map. Zero is for none.
	first uint64
	more  map[uint64]uint64
}

// add returns how many equal results there were before.
func (c *resultCounts) add(hash uint64) (ordinal uint64) {
	hash |= 1
	if c.first == 0 {
		c.first = hash
		return 0
	}
	if c.more == nil {
		c.more = map[uint64]uint64{c.first: 1}
	}
	c.more[hash]++
	return c.more[hash] - 1
}

// ResultID returns the id of the unit's next result, which an equal run of the
// same inputs gives too. It is empty unless each input has an id and a group:
// nothing else tells a second run from a different message.
func (u *Unit) ResultID(output, destination string, key, payload []byte) string {
	if u == nil {
		return ""
	}
	var buffer [256]byte
	text, known := u.appendInputs(buffer[:0])
	if !known {
		return ""
	}
	start := len(text)
	text = appendSized(appendSized(text, output), destination)
	text = binary.BigEndian.AppendUint64(text, xxhash.Sum64(key))
	text = binary.BigEndian.AppendUint64(text, xxhash.Sum64(payload))

	// The items of a stream are units of their own, and several may stand for the same inputs.
	counter := u
	for counter.input == nil {
		counter = counter.parts[0]
	}
	counter.mu.Lock()
	ordinal := counter.results.add(xxhash.Sum64(text[start:]))
	counter.mu.Unlock()
	return DigestID(binary.AppendUvarint(text, ordinal))
}

// DigestID returns the id that stands for some text.
func DigestID(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:IDSize])
}

func (u *Unit) appendInputs(text []byte) (_ []byte, known bool) {
	if u.input == nil {
		digest := u.partsDigest()
		return appendSized(append(text, 'n'), digest), digest != ""
	}
	origin := u.input.Origin()
	text = appendSized(appendSized(appendSized(append(text, '1'), origin.ID), origin.Destination), origin.Group)
	return text, origin.ID != "" && origin.Group != ""
}

// partsDigest is computed once, since a batch can have as many results as parts.
func (u *Unit) partsDigest() string {
	if digest := u.digest.Load(); digest != nil {
		return *digest
	}
	var text []byte
	digest, known := "", len(u.parts) > 0
	for i := 0; i < len(u.parts) && known; i++ {
		text, known = u.parts[i].appendInputs(text)
	}
	if known {
		digest = DigestID(text)
	}
	u.digest.Store(&digest)
	return digest
}

func appendSized(text []byte, field string) []byte {
	return append(binary.AppendUvarint(text, uint64(len(field))), field...)
}
