// Package partition chooses a message's partition exactly as Spring Cloud
// Stream does, so that Go and Java producers send a key to the same place.
package partition

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Of returns the partition of key among count partitions.
func Of(key any, count int) (int, error) {
	hash, err := Hash(key)
	if err != nil {
		return 0, err
	}
	if hash == math.MinInt32 {
		hash = 0 // Spring's guard: this value has no absolute value in Java.
	}
	return reduce(int64(hash), count)
}

// Selected returns the partition for the result of a partition selector: an
// integer, or an integer's text, within the range of a Java Integer.
func Selected(result any, count int) (int, error) {
	var n int64
	switch v := indirect(result); {
	case !v.IsValid():
		return 0, errors.New("the partition selector gave null; it must give an integer")
	case v.CanInt():
		n = v.Int()
	case v.CanUint():
		n = int64(min(v.Uint(), math.MaxInt64))
	case v.CanFloat() && !math.IsNaN(v.Float()):
		n = int64(max(min(v.Float(), 1<<32), -1<<32)) // Spring drops the fraction too.
	case v.Kind() == reflect.String:
		var err error
		if n, err = strconv.ParseInt(strings.TrimSpace(v.String()), 10, 64); err != nil {
			return 0, errors.New("the partition selector gave text that is not an integer; use hashCode() to turn text into one")
		}
	default:
		return 0, fmt.Errorf("the partition selector gave a %T that is not an integer", result)
	}
	if n != int64(int32(n)) {
		return 0, errors.New("the partition selector gave a number beyond 32 bits; reduce it with % first")
	}
	return reduce(n, count)
}

func reduce(n int64, count int) (int, error) {
	if count < 1 {
		return 0, fmt.Errorf("the partition count is %d; set producer.partition-count to 1 or more", count)
	}
	n %= int64(count)
	return int(max(n, -n)), nil
}

// Hash returns what Java's hashCode gives for the counterpart of key's type.
//
// Strings, booleans, float32 and float64 have direct counterparts. int64 is a
// Long; every other integer is an Integer where it fits, else a Long. A named
// [16]byte type is a UUID. Other named types and pointers count as their kind.
func Hash(key any) (int32, error) {
	switch k := key.(type) {
	case string:
		return hashString(k), nil
	case json.Number:
		return hashNumber(k)
	}
	switch v := indirect(key); {
	case !v.IsValid():
		return 0, errors.New("the partition key is null; give every message a key, or add a default such as headers['key'] ?: 'none'")
	case v.Kind() == reflect.String:
		return hashString(v.String()), nil
	case v.Kind() == reflect.Int64:
		return hashLong(uint64(v.Int())), nil
	case v.CanInt():
		return hashInteger(v.Int()), nil
	case v.CanUint():
		if v.Uint() > math.MaxInt64 {
			return hashLong(v.Uint()), nil
		}
		return hashInteger(int64(v.Uint())), nil
	case v.CanFloat():
		return hashFloat(v.Float(), v.Type().Bits()), nil
	case v.Kind() == reflect.Bool:
		if v.Bool() {
			return 1231, nil
		}
		return 1237, nil
	case IsUUID(v.Type()):
		var halves uint64
		for i := range 16 {
			halves ^= v.Index(i).Uint() << (56 - i%8*8)
		}
		return hashLong(halves), nil
	case v.Type() == reflect.TypeFor[[]byte]():
		return 0, errors.New("the partition key is bytes, for which Java has no repeatable hash; make it text, as in new String(headers['key'])")
	default:
		return 0, fmt.Errorf("the partition key is a %T, for which Java has no repeatable hash; use a string, number, boolean or UUID, such as one of its fields", key)
	}
}

// IsUUID reports whether t stands for java.util.UUID: a named [16]byte type.
func IsUUID(t reflect.Type) bool {
	return t.Kind() == reflect.Array && t.Len() == 16 && t.Elem().Kind() == reflect.Uint8 && t.Name() != ""
}

// indirect follows pointers. The result is invalid for nil.
func indirect(x any) reflect.Value {
	v := reflect.ValueOf(x)
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	return v
}

func hashString(s string) int32 {
	var h int32
	for _, r := range s {
		if r > 0xFFFF {
			high, low := utf16.EncodeRune(r)
			h, r = 31*h+high, low
		}
		h = 31*h + r
	}
	return h
}

func hashInteger(n int64) int32 {
	if n == int64(int32(n)) {
		return int32(n)
	}
	return hashLong(uint64(n))
}

func hashLong(bits uint64) int32 { return int32(bits ^ bits>>32) }

// hashFloat hashes the IEEE bits, with the one NaN that Java folds all into.
func hashFloat(f float64, bits int) int32 {
	switch {
	case bits == 32 && math.IsNaN(f):
		return 0x7FC00000
	case bits == 32:
		return int32(math.Float32bits(float32(f)))
	case math.IsNaN(f):
		return 0x7FF80000
	default:
		return hashLong(math.Float64bits(f))
	}
}

func hashNumber(n json.Number) (int32, error) {
	if i, err := n.Int64(); err == nil {
		return hashInteger(i), nil
	}
	if f, err := n.Float64(); err == nil && strings.ContainsAny(string(n), ".eE") {
		return hashFloat(f, 64), nil
	}
	return 0, errors.New("the partition key is a number beyond 64 bits; use its text as the key, with toString()")
}
