// Package sample makes the contents of messages for cases, and puts them into words.
package sample

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// The id of a numbered message starts with a mark.
const (
	// SubjectMark is for the messages that a case is about.
	SubjectMark = "#"
	// SentinelMark is for those that only show how far a subscription has come.
	// Members ack them unasked, and checks pass over them.
	SentinelMark = "~"
	// IDHeader has the id of a message whose payload cannot.
	IDHeader = "conformance-id"
)

// IDOf returns the id at the start of a numbered payload, and "" for any other.
func IDOf(payload []byte) string {
	id, _, _ := bytes.Cut(payload[:min(len(payload), 12)], []byte(" "))
	if len(id) < 2 || strings.IndexByte(SubjectMark+SentinelMark, id[0]) < 0 {
		return ""
	}
	return string(id)
}

// IDOfMessage also finds an id that is in a header.
func IDOfMessage(message *sdk.Message) string {
	return cmp.Or(message.Headers.Text(IDHeader), IDOf(message.Payload))
}

// IDsOf lists the ids of messages, with "" for one that is not numbered.
func IDsOf(messages []sdk.Message) []string {
	ids := make([]string, len(messages))
	for i, message := range messages {
		ids[i] = IDOfMessage(&message)
	}
	return ids
}

// Describe names a payload or key in a few characters.
func Describe(data []byte) string {
	switch id := IDOf(data); {
	case data == nil:
		return "null"
	case id == string(data) && id != "":
		return id
	case id != "":
		return fmt.Sprintf("%s (%d bytes)", id, len(data))
	default:
		return fmt.Sprintf("%.24q (%d bytes)", data, len(data))
	}
}

// List shows the first few of many names.
func List(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Noise returns bytes that compression cannot shrink.
func Noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}

// Pad brings a numbered payload to a size, with noise that no other has.
func Pad(message *sdk.Message, size int) {
	var seed [32]byte
	id := IDOf(message.Payload)
	message.Payload = make([]byte, max(size, len(id)+1))
	copy(seed[:], id)
	_, _ = rand.NewChaCha8(seed).Read(message.Payload) // It never fails.
	copy(message.Payload, id+" ")
}

// AtMost keeps a number within a declared limit, of which zero is none.
func AtMost(n, limit int) int { return min(n, cmp.Or(limit, n)) }

// WithHeaders makes a message that has these.
func WithHeaders(values map[string]any) sdk.Message {
	return sdk.Message{Payload: []byte("headers"), Headers: HeadersOf(values)}
}

// HeadersOf packs values that are known to be valid.
func HeadersOf(values map[string]any) sdk.Headers {
	headers, err := sdk.NewHeaders(values)
	if err != nil {
		panic(err)
	}
	return headers
}

// EveryByte returns each of the 256 once.
func EveryByte() []byte {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	return data
}

// Fate puts an outcome into words.
func Fate(outcome error) string {
	switch {
	case outcome == nil:
		return "confirmed"
	case errors.Is(outcome, sdk.ErrRefused):
		return fmt.Sprintf("refused (%v)", outcome)
	default:
		return fmt.Sprintf("given an unknown outcome (%v)", outcome)
	}
}
