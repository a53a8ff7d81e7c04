package packed

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// AppendText appends a header that holds text.
func AppendText[T string | []byte](packed []byte, name string, text T) []byte {
	return appendDelimited(packed, name, kindText, text)
}

// AppendBytes appends a header that holds bytes.
func AppendBytes(packed []byte, name string, data []byte) []byte {
	return appendDelimited(packed, name, kindBytes, data)
}

func appendDelimited[T string | []byte](packed []byte, name string, kind protowire.Number, text T) []byte {
	size := 4 + len(name) + len(text)
	if size < 0x80 {
		packed = append(packed, byte(fieldEntry)<<3|delimited, byte(size), byte(fieldName)<<3|delimited, byte(len(name)))
		return append(append(append(packed, name...), byte(kind)<<3|delimited, byte(len(text))), text...)
	}
	size = 2 + protowire.SizeBytes(len(name)) + protowire.SizeBytes(len(text))
	packed = protowire.AppendVarint(protowire.AppendTag(packed, fieldEntry, protowire.BytesType), uint64(size))
	return appendText(appendText(packed, fieldName, name), kind, string(text))
}

// Append appends a header of any type.
func Append(packed []byte, name string, value any) ([]byte, error) {
	return appendEntry(packed, name, value, 0)
}

func appendEntry(packed []byte, name string, value any, depth int) ([]byte, error) {
	return appendMessage(packed, fieldEntry, func(packed []byte) ([]byte, error) {
		return appendValue(appendText(packed, fieldName, name), value, depth)
	})
}

// appendMessage writes a nested message in place, and then inserts its length.
func appendMessage(packed []byte, field protowire.Number, body func([]byte) ([]byte, error)) ([]byte, error) {
	packed = protowire.AppendTag(packed, field, protowire.BytesType)
	start := len(packed)
	packed, err := body(packed)
	if err != nil {
		return nil, err
	}
	var length [10]byte
	return slices.Insert(packed, start, protowire.AppendVarint(length[:0], uint64(len(packed)-start))...), nil
}

func appendText(packed []byte, field protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(packed, field, protowire.BytesType), text)
}

func appendNumber(packed []byte, field protowire.Number, number uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(packed, field, protowire.VarintType), number)
}

func appendInteger(packed []byte, number int64, wide bool) []byte {
	if wide || int64(int32(number)) != number {
		return appendNumber(packed, kindInt64, protowire.EncodeZigZag(number))
	}
	return appendNumber(packed, kindInt32, protowire.EncodeZigZag(number))
}

func appendValue(packed []byte, value any, depth int) ([]byte, error) {
	if depth > maxHeaderDepth {
		return nil, errHeaderDepth
	}
	if moment, ok := value.(time.Time); ok {
		return appendMessage(packed, kindTime, func(packed []byte) ([]byte, error) {
			packed = appendNumber(packed, fieldSeconds, uint64(moment.Unix()))
			return appendNumber(packed, fieldNanos, uint64(moment.Nanosecond())), nil
		})
	}
	switch v := reflect.ValueOf(value); {
	case !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil():
		return packed, nil
	case v.Kind() == reflect.String:
		return appendText(packed, kindText, v.String()), nil
	case v.Kind() == reflect.Bool:
		return appendNumber(packed, kindBool, protowire.EncodeBool(v.Bool())), nil
	case v.CanInt():
		return appendInteger(packed, v.Int(), v.Kind() == reflect.Int64), nil
	case v.CanUint():
		if v.Uint() > math.MaxInt64 {
			return nil, errors.New("the number does not fit an int64; send it as text")
		}
		return appendInteger(packed, int64(v.Uint()), v.Kind() == reflect.Uint64), nil
	case v.CanFloat():
		packed = protowire.AppendTag(packed, kindFloat, protowire.Fixed64Type)
		return protowire.AppendFixed64(packed, math.Float64bits(v.Float())), nil
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return protowire.AppendBytes(protowire.AppendTag(packed, kindBytes, protowire.BytesType), v.Bytes()), nil
	case v.Kind() == reflect.Slice:
		return appendList(packed, v, depth+1)
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		return appendMap(packed, v, depth+1)
	}
	if text, ok := value.(fmt.Stringer); ok {
		return appendText(packed, kindText, text.String()), nil
	}
	return nil, fmt.Errorf("a %T cannot be a header; use text, bytes, a number, a bool, a time, a slice or a map", value)
}

func appendList(packed []byte, list reflect.Value, depth int) ([]byte, error) {
	return appendMessage(packed, kindList, func(packed []byte) (_ []byte, err error) {
		for i := 0; i < list.Len() && err == nil; i++ {
			packed, err = appendEntry(packed, "", list.Index(i).Interface(), depth)
		}
		return packed, err
	})
}

func appendMap(packed []byte, table reflect.Value, depth int) ([]byte, error) {
	keys := table.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
	return appendMessage(packed, kindMap, func(packed []byte) (_ []byte, err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			packed, err = appendEntry(packed, keys[i].String(), table.MapIndex(keys[i]).Interface(), depth)
		}
		return packed, err
	})
}
