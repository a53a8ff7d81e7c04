package partition

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/big"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
)

type (
	uuid [16]byte
	name string
)

func TestJavaVectors(t *testing.T) {
	id := uuid{0x12, 0x3e, 0x45, 0x67, 0xe8, 0x9b, 0x12, 0xd3, 0xa4, 0x56, 0x42, 0x66, 0x14, 0x17, 0x40, 0x00}
	for _, c := range []struct {
		key         any
		hash        int32
		count, want int
	}{
		{"order-1", -1207111310, 4, 2},
		{"customer-42", -1772111155, 7, 3},
		{"polygenelubricants", math.MinInt32, 7, 0},
		{"订单-1001", -1313446406, 32, 6},
		{"😀", 1772899, 7, 2},
		{"7", 55, 5, 0},
		{int32(-7), -7, 5, 2},
		{int64(-7), 6, 5, 1},
		{int64(1700000000000), -807048821, 32, 21},
		{id, 1256478162, 8, 2},

		{&id, 1256478162, 8, 2},
		{new(name("7")), 55, 5, 0},
		{-7, -7, 5, 2},
		{int8(-7), -7, 5, 2},
		{json.Number("-7"), -7, 5, 2},
		{json.Number("1700000000000"), -807048821, 32, 21},
		{uint64(1700000000000), -807048821, 32, 21},
		{true, 1231, 10, 1},
		{false, 1237, 10, 7},
		{1.5, 0x3FF80000, 1, 0},
		{float32(1.5), 0x3FC00000, 1, 0},
		{math.NaN(), 0x7FF80000, 1, 0},
	} {
		if hash, err := Hash(c.key); err != nil || hash != c.hash {
			t.Errorf("Hash(%#v) = %d, %v; want %d", c.key, hash, err, c.hash)
		}
		if got, err := Of(c.key, c.count); err != nil || got != c.want {
			t.Errorf("Of(%#v, %d) = %d, %v; want %d", c.key, c.count, got, err, c.want)
		}
	}
}

func TestKeysWithoutAHash(t *testing.T) {
	for advice, key := range map[string]any{
		"null": nil, "default": (*string)(nil), "new String": []byte("k"), "fields": struct{}{},
		"UUID": [16]byte{}, "toString": json.Number("99999999999999999999"),
	} {
		if _, err := Of(key, 3); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("Of(%#v) gave %v, want advice about %s", key, err, advice)
		}
	}
	if _, err := Of("k", 0); err == nil {
		t.Error("a count of 0 was accepted")
	}
}

func TestSelected(t *testing.T) {
	for result, want := range map[any]int{int32(7): 2, -7: 2, int64(math.MinInt32): 3, "12": 2, 7.9: 2, uint8(5): 0} {
		if got, err := Selected(result, 5); err != nil || got != want {
			t.Errorf("Selected(%#v) = %d, %v; want %d", result, got, err, want)
		}
	}
	for _, result := range []any{nil, "x", true, int64(1) << 31, uint64(math.MaxUint64), math.NaN(), math.Inf(-1)} {
		if _, err := Selected(result, 5); err == nil {
			t.Errorf("Selected(%#v) gave no error", result)
		}
	}
}

// A string's hash is a polynomial in 31; the others XOR their 32-bit words.
func TestHashMatchesItsDefinition(t *testing.T) {
	words := func(b []byte) (h int32) {
		for ; len(b) > 0; b = b[4:] {
			h ^= int32(binary.BigEndian.Uint32(b))
		}
		return h
	}
	testkit.Property(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		units, sum := utf16.Encode([]rune(text)), new(big.Int)
		for i, u := range units {
			power := new(big.Int).Exp(big.NewInt(31), big.NewInt(int64(len(units)-1-i)), nil)
			sum.Add(sum, power.Mul(power, big.NewInt(int64(u))))
		}
		raw := rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "bytes")
		count := rapid.IntRange(1, 1000).Draw(t, "count")
		for key, hash := range map[any]int32{
			text:                                int32(sum.Mod(sum, big.NewInt(1<<32)).Int64()),
			int64(binary.BigEndian.Uint64(raw)): words(raw[:8]),
			uuid(raw):                           words(raw),
		} {
			want := int(math.Mod(math.Mod(math.Abs(float64(hash)), 1<<31), float64(count)))
			gotHash, _ := Hash(key)
			if got, err := Of(key, count); err != nil || got != want || gotHash != hash {
				t.Fatalf("%#v: hash %d, partition %d, %v; want %d, %d", key, gotHash, got, err, hash, want)
			}
		}
	})
}

func TestMurmur2Vectors(t *testing.T) {
	for text, signed := range map[string]int32{"21": -973932308, "foobar": -790332482, "abc": 479470107} {
		if got, want := Murmur2(text), signed&math.MaxInt32; got != want {
			t.Errorf("Murmur2(%q) = %d, want %d", text, got, want)
		}
	}
}
