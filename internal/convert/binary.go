package convert

import (
	"bytes"
	"encoding/gob"
	"errors"

	"google.golang.org/protobuf/proto"
)

var errNotProtobuf = errors.New("protobuf needs a pointer to a generated message type, or []byte")

type protobufConverter struct{}

func (protobufConverter) Marshal(v any) ([]byte, error) {
	if m, ok := v.(proto.Message); ok {
		return proto.MarshalOptions{Deterministic: true}.Marshal(m) // derived ids depend on the bytes
	}
	return nil, errNotProtobuf
}

func (protobufConverter) Unmarshal(data []byte, into any) error {
	if m, ok := As[proto.Message](into); ok {
		return proto.Unmarshal(data, m)
	}
	return errNotProtobuf
}

// gobConverter makes each body a gob stream of its own, with its type
// definitions, because messages may be read in any order.
type gobConverter struct{}

func (gobConverter) Marshal(v any) ([]byte, error) {
	var body bytes.Buffer
	err := gob.NewEncoder(&body).Encode(v)
	return body.Bytes(), err
}

func (gobConverter) Unmarshal(data []byte, into any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(into)
}
