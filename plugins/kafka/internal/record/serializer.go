package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// Format is how one of Kafka's standard serializers writes a value that the
// host has as text. The zero value leaves bytes as they are.
type Format struct {
	property string // that chose it
	class    string // the Java type
	width    int
}

var widths = map[string]int{"Void": 0, "Boolean": 1, "Short": 2, "Integer": 4, "Float": 4, "Long": 8, "Double": 8}

// FindFormat returns the format of the class that a property such as value.serializer names.
func FindFormat(property, class string) (Format, error) {
	const standard = "org.apache.kafka.common.serialization."
	name := strings.TrimPrefix(strings.TrimSpace(class), standard)
	name = strings.TrimSuffix(strings.TrimSuffix(name, "Deserializer"), "Serializer")
	switch name {
	case "", "ByteArray", "Bytes", "ByteBuffer", "String", "UUID":
		return Format{}, nil
	}
	if width, known := widths[name]; known {
		return Format{property, name, width}, nil
	}
	return Format{}, fmt.Errorf("%w: %s %s cannot run here; use one of Kafka's own for text, bytes, numbers or booleans, "+
		"or Confluent's, or let the application or a converter make the bytes", sdk.ErrInvalid, property, class)
}

// serialize turns text into the format. Null stays null.
func (f Format) serialize(data []byte) ([]byte, error) {
	if f.class == "" || data == nil {
		return data, nil
	}
	bits, err := f.parse(string(bytes.TrimSpace(data)))
	if err != nil {
		return nil, fmt.Errorf("%w: %s needs the text of a Java %s", sdk.ErrRefused, f.property, f.class)
	}
	return binary.BigEndian.AppendUint64(nil, bits)[8-f.width:], nil
}

func (f Format) parse(text string) (bits uint64, err error) {
	switch f.class {
	case "Void":
		return 0, errors.ErrUnsupported
	case "Boolean":
		truth, err := strconv.ParseBool(text)
		if truth {
			bits = 1
		}
		return bits, err
	case "Float":
		number, err := strconv.ParseFloat(text, 32)
		return uint64(math.Float32bits(float32(number))), err
	case "Double":
		number, err := strconv.ParseFloat(text, 64)
		return math.Float64bits(number), err
	}
	number, err := strconv.ParseInt(text, 10, 8*f.width)
	return uint64(number), err
}

// deserialize undoes serialize.
func (f Format) deserialize(data []byte) ([]byte, error) {
	if f.class == "" || data == nil {
		return data, nil
	}
	if len(data) != f.width || f.class == "Void" || f.class == "Boolean" && data[0] > 1 {
		return data, fmt.Errorf("%s: a value of %d bytes is no Java %s", f.property, len(data), f.class)
	}
	var bits uint64
	for _, b := range data {
		bits = bits<<8 | uint64(b)
	}
	switch f.class {
	case "Boolean":
		return strconv.AppendBool(nil, bits == 1), nil
	case "Float":
		return strconv.AppendFloat(nil, float64(math.Float32frombits(uint32(bits))), 'g', -1, 32), nil
	case "Double":
		return strconv.AppendFloat(nil, math.Float64frombits(bits), 'g', -1, 64), nil
	}
	unused := 64 - 8*f.width
	return strconv.AppendInt(nil, int64(bits<<unused)>>unused, 10), nil
}
