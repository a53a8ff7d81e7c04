package partition

import (
	"encoding/binary"
	"math"
)

// Murmur2 returns the 32-bit MurmurHash2 of text, with Kafka's seed and without the sign bit.
func Murmur2(text string) int32 {
	const seed, multiplier = 0x9747b28c, 0x5bd1e995
	hash := seed ^ uint32(len(text))
	for ; len(text) >= 4; text = text[4:] {
		word := binary.LittleEndian.Uint32([]byte(text[:4])) * multiplier
		hash = hash*multiplier ^ (word^word>>24)*multiplier
	}
	if text != "" {
		var tail [4]byte
		copy(tail[:], text)
		hash = (hash ^ binary.LittleEndian.Uint32(tail[:])) * multiplier
	}
	hash = (hash ^ hash>>13) * multiplier
	return int32((hash ^ hash>>15) & math.MaxInt32)
}
