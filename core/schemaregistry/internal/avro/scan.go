package avro

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/avro"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
)

const (
	maxDepth = 500
	// A decimal's digits take quadratic time.
	maxDecimalBytes = 4 << 10
)

var errCorrupt = errors.New("the body does not match its schema")

// scanner passes over a body within a budget, and may write it as JSON. That differs from
// Avro's own JSON where expressions need it to: decimals are numbers, and a
// union is bare unless a name has to tell its records apart.
type scanner struct {
	format.Budget
	rest []byte
	// out is nil when only measuring.
	out                             []byte
	itemSize, recordSize, fieldSize int
	// sorts puts the entries of maps in order, within the body.
	sorts bool
	// err is the first failure, after which all reads give zero.
	err error
}

// measure fails if decoding the body would take too much memory.
func (s *schema) measure(body []byte, itemSize int, untyped bool) error {
	sc := scanner{Budget: format.Budget{Left: s.maxSize}, rest: body, itemSize: itemSize, recordSize: 1}
	if untyped {
		sc.recordSize, sc.fieldSize = format.RecordSize, format.AnySize
	}
	sc.value(s.root, 0)
	return sc.err
}

// sorting gives equal values equal bytes, on which derived ids and the partitions of keys depend.
func (s *schema) sorting(encode format.Encoder) format.Encoder {
	if !s.hasMaps {
		return encode
	}
	return func(out []byte, value any) ([]byte, error) {
		whole, err := encode(out, value)
		if err != nil {
			return nil, err
		}
		sc := scanner{Budget: format.Budget{Left: math.MaxInt}, rest: whole[len(out):], sorts: true}
		sc.value(s.root, 0)
		return whole, sc.err
	}
}

func (s *schema) JSON(body []byte) ([]byte, error) {
	sc := scanner{Budget: format.Budget{Left: s.maxSize}, rest: body, out: make([]byte, 0, min(2*len(body)+64, s.maxSize))}
	sc.value(s.root, 0)
	if len(sc.rest) > 0 {
		sc.fail(errLeftOver)
	}
	return sc.out, sc.err
}

func (s *scanner) fail(err error) {
	if s.err == nil && err != nil {
		s.err, s.rest = err, nil
	}
}

func (s *scanner) spend(count, size int) bool {
	s.fail(s.Spend(count, size))
	return s.err == nil
}

func (s *scanner) long() int64 {
	n, size := binary.Varint(s.rest)
	if size <= 0 {
		s.fail(errCorrupt)
		return 0
	}
	s.rest = s.rest[size:]
	return n
}

func (s *scanner) take(size int64) (data []byte) {
	if size < 0 || size > int64(len(s.rest)) {
		s.fail(errCorrupt)
		return nil
	}
	data, s.rest = s.rest[:size], s.rest[size:]
	return data
}

// index reads the choice of one among count.
func (s *scanner) index(count int) (i int64, ok bool) {
	i = s.long()
	if i < 0 || i >= int64(count) {
		s.fail(errCorrupt)
	}
	return i, s.err == nil
}

func (s *scanner) write(text string) {
	if s.out != nil && s.spend(1, len(text)) {
		s.out = append(s.out, text...)
	}
}

// quote replaces what is not UTF-8, as Java does.
func quote[T string | []byte](s *scanner, text T) {
	if !s.spend(1, len(text)+len(`""`)) || s.out == nil {
		return
	}
	for i := range len(text) {
		if text[i] < ' ' && !s.spend(1, len(`\u000`)) {
			return
		}
	}
	s.out, _ = jsontext.AppendQuote(s.out, text)
}

func (s *scanner) value(n *node, depth int) {
	if depth > maxDepth {
		s.fail(errors.New("the body nests too deeply"))
		return
	}
	switch n.Type {
	case "null":
		s.write("null")
	case "boolean":
		if data := s.take(1); data != nil {
			s.write(strconv.FormatBool(data[0] == 1))
		}
	case "int", "long":
		if number := s.long(); s.out != nil {
			s.write(strconv.FormatInt(number, 10))
		}
	case "float":
		if data := s.take(4); data != nil {
			s.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(data))), 32)
		}
	case "double":
		if data := s.take(8); data != nil {
			s.float(math.Float64frombits(binary.LittleEndian.Uint64(data)), 64)
		}
	case "string":
		quote(s, s.take(s.long()))
	case "bytes":
		s.bytes(n, s.take(s.long()))
	case "fixed":
		s.bytes(n, s.take(int64(n.Size)))
	case "enum":
		if i, ok := s.index(len(n.Symbols)); ok {
			quote(s, n.Symbols[i])
		}
	case "union":
		if i, ok := s.index(len(n.children)); ok {
			s.branch(n, n.children[i], depth)
		}
	case "array", "map":
		s.items(n, depth)
	default:
		s.record(n, depth)
	}
}

func (s *scanner) branch(union, chosen *node, depth int) {
	if chosen.isRecord() { // which a pointer may hold
		s.spend(1, s.itemSize)
	}
	if s.out == nil || union.objects < 2 || !chosen.isObject() {
		s.value(chosen, depth+1)
		return
	}
	s.write("{")
	quote(s, cmp.Or(chosen.fullName(), chosen.Type))
	s.write(":")
	s.value(chosen, depth+1)
	s.write("}")
}

func (s *scanner) float(f float64, bits int) {
	switch {
	case s.out == nil:
	case math.IsNaN(f):
		s.write(`"NaN"`)
	case math.IsInf(f, 1):
		s.write(`"Infinity"`)
	case math.IsInf(f, -1):
		s.write(`"-Infinity"`)
	case f == math.Trunc(f) && math.Abs(f) < 1e21: // which must not pass for an integer
		s.write(strconv.FormatFloat(f, 'f', 1, bits))
	default:
		s.write(strconv.FormatFloat(f, 'g', -1, bits))
	}
}

// bytes writes a character for each byte, as Avro's JSON does.
func (s *scanner) bytes(n *node, data []byte) {
	switch {
	case s.out == nil && n.decimal:
		s.spend(1, 2*(format.AnySize+len(data)))
	case s.out == nil:
		s.spend(1, len(data))
	case n.decimal && max(len(data), n.Scale) > maxDecimalBytes:
		s.fail(errors.New("a decimal has too many digits"))
	case n.decimal:
		s.write(avro.RatFromBytes(data, n.Scale).FloatString(n.Scale))
	case s.spend(len(data), 2):
		text := make([]byte, 0, 2*len(data))
		for _, b := range data {
			text = append(text, string(rune(b))...)
		}
		quote(s, text)
	}
}

func (s *scanner) record(n *node, depth int) {
	s.spend(1, s.recordSize+len(n.children)*s.fieldSize)
	s.write("{")
	for i := 0; i < len(n.children) && s.err == nil; i++ {
		if s.out != nil {
			s.write(","[:min(i, 1)])
			quote(s, n.Fields[i].Name)
			s.write(":")
		}
		s.value(n.children[i], depth+1)
	}
	s.write("}")
}

func (s *scanner) items(n *node, depth int) {
	brackets, size, separator := "[]", s.itemSize, ""
	if n.Type == "map" {
		brackets = "{}"
		if s.out == nil {
			size += format.AnySize
		}
	}
	s.write(brackets[:1])
	for count := s.long(); count != 0; count = s.long() {
		if count < 0 {
			count = -count
			s.long() // the block's size
		}
		if count < 0 || count > math.MaxInt32 {
			s.fail(errCorrupt)
		}
		s.spend(int(count), size)
		var entries [][]byte
		block := s.rest
		for ; count > 0 && s.err == nil; count-- {
			entry := s.rest
			s.write(separator)
			separator = ","
			if n.Type == "map" {
				quote(s, s.take(s.long()))
				s.write(":")
			}
			s.value(n.item, depth+1)
			if s.sorts && n.Type == "map" {
				entries = append(entries, entry[:len(entry)-len(s.rest)])
			}
		}
		if len(entries) > 1 {
			slices.SortFunc(entries, bytes.Compare)
			copy(block, slices.Concat(entries...))
		}
	}
	s.write(brackets[1:])
}
