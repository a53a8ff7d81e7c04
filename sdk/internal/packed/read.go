package packed

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"time"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of the protocol's Headers, Header and Timestamp messages.
const (
	fieldEntry protowire.Number = 1
	fieldName  protowire.Number = 1

	kindText  protowire.Number = 2
	kindBytes protowire.Number = 3
	kindInt32 protowire.Number = 4
	kindInt64 protowire.Number = 5
	kindFloat protowire.Number = 6
	kindBool  protowire.Number = 7
	kindTime  protowire.Number = 8
	kindList  protowire.Number = 9
	kindMap   protowire.Number = 10

	fieldSeconds protowire.Number = 1
	fieldNanos   protowire.Number = 2
)

const (
	delimited      = byte(protowire.BytesType)
	maxHeaderDepth = 32
)

var (
	errHeaderDepth   = fmt.Errorf("nested more than %d levels deep", maxHeaderDepth)
	errHeadersBroken = errors.New("headers are not a valid Headers message")
)

// wireField is one protobuf field: data if it has a length, and number otherwise.
type wireField struct {
	id       protowire.Number
	wireType protowire.Type
	data     string
	number   uint64
}

// readField returns the first field of text and its size, or 0 if it is malformed.
func readField(text string) (field wireField, size int) {
	// Nearly every field has a one-byte tag and a one-byte length.
	if len(text) >= 2 && text[0] >= 8 && text[0]|text[1] < 0x80 && protowire.Type(text[0]&7) == protowire.BytesType {
		size = 2 + int(text[1])
		if size <= len(text) {
			return wireField{id: protowire.Number(text[0] >> 3), wireType: protowire.BytesType, data: text[2:size]}, size
		}
	}
	raw := unsafe.Slice(unsafe.StringData(text), len(text))
	id, wireType, head := protowire.ConsumeTag(raw)
	if head < 0 || !id.IsValid() {
		return field, 0
	}
	field.id, field.wireType = id, wireType
	switch wireType {
	case protowire.BytesType:
		var data []byte
		data, size = protowire.ConsumeBytes(raw[head:])
		field.data = unsafe.String(unsafe.SliceData(data), len(data))
	case protowire.VarintType:
		field.number, size = protowire.ConsumeVarint(raw[head:])
	case protowire.Fixed64Type:
		field.number, size = protowire.ConsumeFixed64(raw[head:])
	case protowire.Fixed32Type:
		_, size = protowire.ConsumeFixed32(raw[head:])
	}
	if size <= 0 {
		return field, 0
	}
	return field, head + size
}

// entry is one header, not yet decoded. Its kind is zero for null, and for a
// kind that a later protocol adds.
type entry struct {
	name   string
	kind   protowire.Number
	data   string
	number uint64
	size   int
}

// shortText measures a first header of the commonest form: a name and then text
// or bytes, in under 128 bytes. Its size is 0 for any other.
func shortText(packed string) (nameEnd, size int) {
	if len(packed) < 6 || packed[0] != byte(fieldEntry)<<3|delimited || packed[2] != byte(fieldName)<<3|delimited {
		return 0, 0
	}
	nameEnd, size = 4+int(packed[3]), 2+int(packed[1])
	if size >= 2+0x80 || size > len(packed) || nameEnd+2 > size ||
		packed[nameEnd]|8 != byte(kindBytes)<<3|delimited || nameEnd+2+int(packed[nameEnd+1]) != size {
		return 0, 0
	}
	return nameEnd, size
}

// readEntry returns the first header in packed. Its size is 0 if it is malformed.
func readEntry(packed string) entry {
	if nameEnd, size := shortText(packed); size > 0 {
		return entry{name: packed[4:nameEnd], kind: protowire.Number(packed[nameEnd] >> 3), data: packed[nameEnd+2 : size], size: size}
	}
	outer, size := readField(packed)
	if outer.id != fieldEntry {
		return entry{}
	}
	result := entry{size: size}
	for rest := outer.data; rest != ""; {
		field, used := readField(rest)
		switch {
		case used == 0:
			return entry{}
		case field.id == fieldName:
			result.name = field.data
		case field.id <= kindMap:
			result.kind, result.data, result.number = field.id, field.data, field.number
		}
		rest = rest[used:]
	}
	return result
}

// entries walks headers that have been built or checked.
func entries(packed string) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for rest := packed; rest != ""; {
			each := readEntry(rest)
			if !yield(each) {
				return
			}
			rest = rest[each.size:]
		}
	}
}

// wireTypes holds the type of each field of a Header.
var wireTypes = [...]protowire.Type{
	fieldName: protowire.BytesType, kindText: protowire.BytesType, kindBytes: protowire.BytesType,
	kindInt32: protowire.VarintType, kindInt64: protowire.VarintType, kindFloat: protowire.Fixed64Type,
	kindBool: protowire.VarintType, kindTime: protowire.BytesType, kindList: protowire.BytesType, kindMap: protowire.BytesType,
}

// checkEntries accepts nothing that protobuf would refuse, since headers are
// passed on as they are to binders in any language.
func checkEntries(packed string, depth int) error {
	for packed != "" {
		if depth > maxHeaderDepth {
			return fmt.Errorf("headers are %w", errHeaderDepth)
		}
		if _, size := shortText(packed); size > 0 {
			packed = packed[size:]
			continue
		}
		outer, size := readField(packed)
		if size == 0 || outer.id != fieldEntry || outer.wireType != protowire.BytesType {
			return errHeadersBroken
		}
		if err := checkEntry(outer.data, depth); err != nil {
			return err
		}
		packed = packed[size:]
	}
	return nil
}

func checkEntry(fields string, depth int) (err error) {
	for fields != "" && err == nil {
		field, size := readField(fields)
		switch {
		case size == 0 || field.id <= kindMap && field.wireType != wireTypes[field.id]:
			err = errHeadersBroken
		case field.id == kindList || field.id == kindMap:
			err = checkEntries(field.data, depth+1)
		case field.id == kindTime:
			_, err = readTime(field.data)
		}
		fields = fields[size:]
	}
	return err
}

func (e entry) integer() int64 { return protowire.DecodeZigZag(e.number) }

func (e entry) value() any {
	switch e.kind {
	case kindText:
		return e.data
	case kindBytes:
		return []byte(e.data)
	case kindInt32:
		return int32(e.integer())
	case kindInt64:
		return e.integer()
	case kindFloat:
		return math.Float64frombits(e.number)
	case kindBool:
		return e.number != 0
	case kindTime:
		moment, _ := readTime(e.data)
		return moment
	case kindList:
		list := []any{}
		for item := range entries(e.data) {
			list = append(list, item.value())
		}
		return list
	case kindMap:
		return maps.Collect(All(e.data))
	default:
		return nil
	}
}

func readTime(data string) (time.Time, error) {
	var seconds, nanos int64
	for data != "" {
		field, size := readField(data)
		if size == 0 {
			return time.Time{}, errHeadersBroken
		}
		switch field.id {
		case fieldSeconds:
			seconds = int64(field.number)
		case fieldNanos:
			nanos = int64(field.number)
		}
		data = data[size:]
	}
	return time.Unix(seconds, nanos).UTC(), nil
}
