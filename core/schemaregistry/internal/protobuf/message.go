package protobuf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/internal/convert"
)

const maxDepth = 500

var errIndexes = errors.New("the body names no message of its schema")

type schema struct {
	file    protoreflect.FileDescriptor
	maxSize int
}

// split reads the indexes. None stands for the first message.
func (s *schema) split(body []byte) (message protoreflect.MessageDescriptor, rest []byte, _ error) {
	count, size := binary.Varint(body)
	if size <= 0 || count < 0 || s.file.Messages().Len() == 0 {
		return nil, nil, errIndexes
	}
	message, rest = s.file.Messages().Get(0), body[size:]
	for among := s.file.Messages(); count > 0; count-- {
		index, size := binary.Varint(rest)
		if size <= 0 || index < 0 || index >= int64(among.Len()) {
			return nil, nil, errIndexes
		}
		message, rest = among.Get(int(index)), rest[size:]
		among = message.Messages()
	}
	return message, rest, nil
}

// find returns a message and its indexes, or the first message for an empty name.
func (s *schema) find(name protoreflect.FullName) (protoreflect.MessageDescriptor, []byte, error) {
	var search func(protoreflect.MessageDescriptors, []int64) (protoreflect.MessageDescriptor, []int64)
	search = func(among protoreflect.MessageDescriptors, path []int64) (protoreflect.MessageDescriptor, []int64) {
		for i := range among.Len() {
			m, below := among.Get(i), append(slices.Clip(path), int64(i))
			if name == "" || m.FullName() == name {
				return m, below
			} else if found, at := search(m.Messages(), below); found != nil {
				return found, at
			}
		}
		return nil, nil
	}
	message, path := search(s.file.Messages(), nil)
	if message == nil {
		return nil, nil, fmt.Errorf("the schema has no message %s", name)
	} else if slices.Equal(path, []int64{0}) {
		path = nil
	}
	indexes := binary.AppendVarint(nil, int64(len(path)))
	for _, index := range path {
		indexes = binary.AppendVarint(indexes, index)
	}
	return message, indexes, nil
}

func (s *schema) Decode(body []byte, into any) error {
	target, ok := convert.As[proto.Message](into)
	if !ok {
		text, err := s.JSON(body)
		if err != nil {
			return err
		}
		return format.DecodeJSON(text, into, s.maxSize)
	}
	written, body, err := s.split(body)
	if err != nil {
		return err
	}
	wanted := target.ProtoReflect().Descriptor()
	if written.Name() != wanted.Name() { // which would decode without an error, into the wrong fields
		return fmt.Errorf("it is a %s, not a %s", written.FullName(), wanted.FullName())
	}
	if err := measure(&format.Budget{Left: s.maxSize}, wanted, body, false, 0); err != nil {
		return err
	}
	return proto.Unmarshal(body, target)
}

// measure spends what a message would take, as a generated or a dynamic one.
func measure(budget *format.Budget, message protoreflect.MessageDescriptor, body []byte, dynamic bool, depth int) error {
	fields := message.Fields()
	messageSize, itemSize := 48+16*fields.Len(), 8
	if dynamic {
		messageSize, itemSize = format.RecordSize+format.AnySize*fields.Len(), format.AnySize
	}
	if depth > maxDepth {
		return errors.New("the body nests too deeply")
	}
	err := budget.Spend(1, messageSize)
	for len(body) > 0 && err == nil {
		number, wireType, size := protowire.ConsumeField(body)
		if size < 0 {
			return protowire.ParseError(size)
		}
		_, _, tagSize := protowire.ConsumeTag(body)
		content := body[tagSize:size]
		switch wireType {
		case protowire.BytesType:
			content, _ = protowire.ConsumeBytes(content)
		case protowire.StartGroupType:
			content, _ = protowire.ConsumeGroup(number, content)
		default:
		}
		body = body[size:]
		switch field := fields.ByNumber(number); {
		case field == nil:
			err = budget.Spend(1, size)
		case field.Message() != nil && (wireType == protowire.BytesType || wireType == protowire.StartGroupType):
			err = measure(budget, field.Message(), content, dynamic, depth+1)
		case field.Kind() == protoreflect.StringKind || field.Kind() == protoreflect.BytesKind:
			err = budget.Spend(1, 2*itemSize+len(content))
		default:
			err = budget.Spend(packedCount(field.Kind(), content), itemSize)
		}
	}
	return err
}

// packedCount counts the numbers in a field's bytes.
func packedCount(kind protoreflect.Kind, content []byte) (count int) {
	switch kind {
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return len(content) / 4
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return len(content) / 8
	default:
		for _, b := range content {
			count += int(^b >> 7) // the last byte of a varint
		}
		return count
	}
}

func (s *schema) Encoder(t reflect.Type) (format.Encoder, error) {
	own := descriptorOf(t)
	if own == nil {
		return nil, nil
	}
	_, indexes, err := s.find(own.FullName())
	return func(out []byte, value any) ([]byte, error) {
		m, ok := value.(proto.Message)
		if !ok {
			return nil, fmt.Errorf("send a *%s", t)
		}
		return proto.MarshalOptions{Deterministic: true}.MarshalAppend(append(out, indexes...), m)
	}, err
}

func (s *schema) AppendJSON(out, text []byte, record string) ([]byte, error) {
	descriptor, indexes, err := s.find(protoreflect.FullName(record))
	if err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(descriptor)
	if err := protojson.Unmarshal(text, m); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(append(out, indexes...), m)
}
