// Package record turns messages into Kafka records and back, with headers
// as Spring writes them and values as Kafka's serializers do. It does no I/O.
package record

import (
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

const (
	contentTypeHeader = "contentType"
	typesHeader       = "spring_json_header_types"
	// embeddedTypesHeader does typesHeader's job among embedded headers, where Spring has none.
	embeddedTypesHeader = "streamhost_header_types"
	partitionHeader     = "kafka_partitionId"
	topicHeader         = "kafka_topic"
	timeHeader          = "kafka_timestamp"
	chosenHeader        = "scst_partition"
)

// The CloudEvents binding has these names for an event's attributes and content type.
const (
	EventPrefix     = "ce_"
	eventTypeHeader = "content-type"
)

// KeyHeader gives a key to a message that has none.
const KeyHeader = "kafka_messageKey"

// RoundsHeader counts how often a record has been parked and has come back.
const RoundsHeader = "streamhost_rounds"

// ReplyPartitionHeader has, in four bytes, the partition on which an asker wants its reply.
const ReplyPartitionHeader = "kafka_replyPartition"

// RoutingHeaders are those by which a sender chooses a record's place or time.
var RoutingHeaders = []string{KeyHeader, partitionHeader, topicHeader, timeHeader, chosenHeader}

// neverSent reports whether a header describes one delivery or one send, and not the message.
func neverSent(name string) bool {
	switch name {
	case KeyHeader, partitionHeader, topicHeader, timeHeader, typesHeader, embeddedTypesHeader, "deliveryAttempt", "scst_nativeHeadersPresent",
		"kafka_receivedTopic", "kafka_receivedPartitionId", "kafka_receivedMessageKey", "kafka_receivedTimestamp",
		"kafka_offset", "kafka_timestampType", "kafka_groupId":
		return true
	}
	return false
}

// isPlainText reports whether a header is text that tracers and others read without Spring's types.
func isPlainText(name string) bool {
	return name == sdk.HeaderID || name == "traceparent" || name == "tracestate" || name == "b3"
}

var alwaysEmbedded = []string{"correlationId", "sequenceSize", "sequenceNumber", contentTypeHeader}

// Routing is what a message's headers say about its record's place and time.
type Routing struct {
	Topic     string
	Partition int
	Placed    bool
	Time      time.Time
}

type headerPattern struct {
	*regexp.Regexp
	send bool
}

// Encoder writes messages as records.
type Encoder struct {
	mode        sdk.HeaderMode
	partitioned bool
	replies     bool
	patterns    []headerPattern
	embedOnly   []string

	keys, values Format

	// These are for the record being written, and serve again for the next.
	list    []wire.Header
	listed  []byte // the headers' classes, as JSON
	scratch []byte // the values that are not written as they stand

	spare []byte // records take their headers from this, to spare the allocator
}

// NewEncoder takes the patterns of the headers to send, and the names of those to embed if not all.
func NewEncoder(spec sdk.ProducerSpec, keys, values Format, patterns, embedOnly []string) *Encoder {
	e := &Encoder{mode: spec.HeaderMode, partitioned: spec.Partitioned, replies: spec.Replies, keys: keys, values: values}
	if spec.NativeEncoding && e.mode == sdk.EmbeddedHeaders {
		e.mode = sdk.NativeHeaders // a deserializer must get the value alone
	}
	if len(embedOnly) > 0 && e.mode == sdk.EmbeddedHeaders {
		e.embedOnly = slices.Concat(alwaysEmbedded, embedOnly)
	}
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(strings.TrimSpace(pattern), "!")
		expression := strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "*")), `\*`, ".*")
		e.patterns = append(e.patterns, headerPattern{regexp.MustCompile("(?is)^" + expression + "$"), !negated})
	}
	return e
}

func (e *Encoder) sends(name string) bool {
	if name == sdk.HeaderID {
		return e.mode != sdk.NoHeaders
	}
	if e.mode == sdk.NoHeaders || neverSent(name) || e.embedOnly != nil && !slices.Contains(e.embedOnly, name) {
		return false
	}
	for _, pattern := range e.patterns {
		if pattern.MatchString(name) {
			return pattern.send
		}
	}
	return len(e.patterns) == 0
}

// Encode sets a record's key, value and headers. Each error is a refusal.
func (e *Encoder) Encode(message *sdk.Message, record *wire.Record) (Routing, error) {
	// A tombstone must stay null, so its headers go beside it.
	embedded := e.mode == sdk.EmbeddedHeaders && message.Payload != nil
	route, key, err := e.writeHeaders(message, embedded)
	defer clear(e.list) // they would keep the message's batch in memory
	if err != nil {
		return route, err
	}
	if message.Key != nil {
		key = message.Key
	}
	if record.Key, err = e.keys.serialize(key); err != nil {
		return route, err
	}
	if embedded {
		record.Value, err = embed(e.list, message.Payload)
		return route, err
	}
	record.Headers = e.packHeaders()
	record.Value, err = e.values.serialize(message.Payload)
	return route, err
}

func (e *Encoder) packHeaders() wire.Headers {
	if len(e.list) == 0 {
		return nil
	}
	size := wire.HeadersSize(e.list)
	if len(e.spare) < size {
		e.spare = make([]byte, max(size, 8<<10))
	}
	packed := wire.AppendHeaders(e.spare[:0:size], e.list)
	e.spare = e.spare[size:]
	return packed
}

func (e *Encoder) writeHeaders(message *sdk.Message, embedded bool) (route Routing, key []byte, err error) {
	e.list, e.listed, e.scratch = e.list[:0], e.listed[:0], e.scratch[:0]
	if message.ContentType != "" && e.sends(contentTypeHeader) {
		e.addText(contentTypeHeader, message.ContentType, embedded)
	}
	if isEvent(message) && message.Headers.Text(eventTypeHeader) == "" && e.sends(eventTypeHeader) {
		e.addText(eventTypeHeader, message.ContentType, embedded)
	}
	if e.partitioned && e.sends(chosenHeader) {
		e.add(chosenHeader, int32(message.Partition), embedded)
	}
	for name, value := range message.Headers.All() {
		switch {
		case name == KeyHeader && value != nil:
			var isBytes bool
			key, isBytes = value.([]byte)
			if !isBytes {
				key = fmt.Append([]byte{}, value)
			}
		case name == topicHeader:
			route.Topic = message.Headers.Text(name)
		case name == partitionHeader && value != nil:
			partition, ok := message.Headers.Int(name)
			route.Partition, route.Placed = int(partition), true
			if !ok {
				return route, key, fmt.Errorf("%w: the header %s must be a whole number", sdk.ErrRefused, name)
			}
		case name == ReplyPartitionHeader && e.replies:
			partition, _ := value.([]byte)
			if len(partition) != 4 {
				return route, key, fmt.Errorf("%w: the header %s must have four bytes", sdk.ErrRefused, name)
			}
			route.Partition, route.Placed = int(int32(binary.BigEndian.Uint32(partition))), true
		case name == timeHeader && value != nil:
			if route.Time, err = recordTime(message.Headers, value); err != nil {
				return route, key, err
			}
		case name == contentTypeHeader && message.ContentType != "", name == chosenHeader && e.partitioned:
		case e.sends(name):
			e.add(name, value, embedded)
		}
	}
	if len(e.listed) == 0 {
		return route, key, nil
	}
	e.listed[0] = '{' // over the first comma
	e.listed = append(e.listed, '}')
	if embedded {
		e.put(embeddedTypesHeader, e.listed)
	} else {
		e.put(typesHeader, e.listed)
	}
	return route, key, nil
}

func isEvent(m *sdk.Message) bool {
	return strings.HasPrefix(m.ContentType, "application/cloudevents") ||
		m.ContentType != "" && strings.Contains(m.Headers.Packed(), EventPrefix+"specversion")
}

// recordTime reads the value of the header kafka_timestamp.
func recordTime(headers sdk.Headers, value any) (time.Time, error) {
	millis, ok := headers.Int(timeHeader)
	if at, isTime := value.(time.Time); isTime {
		millis, ok = at.UnixMilli(), true
	}
	// Readers such as sarama keep the distance between a batch's times in nanoseconds.
	if !ok || millis < 0 || millis > math.MaxInt64/int64(time.Millisecond) {
		return time.Time{}, fmt.Errorf("%w: the header %s must be a time from 1970 to 2261, or its milliseconds since 1970", sdk.ErrRefused, timeHeader)
	}
	return time.UnixMilli(millis), nil
}

func (e *Encoder) addText(name, text string, embedded bool) {
	if embedded || strings.HasPrefix(text, `"`) && !isPlainText(name) { // Spring reads such text as JSON
		start := len(e.scratch)
		e.scratch = appendQuoted(e.scratch, text)
		e.put(name, e.scratch[start:])
	} else {
		e.put(name, bytesOf(text))
	}
	if !embedded && !isPlainText(name) {
		e.listClass(name, classString)
	}
}

func (e *Encoder) add(name string, value any, embedded bool) {
	if text, ok := value.(string); ok {
		e.addText(name, text, embedded)
		return
	}
	if data, isBytes := value.([]byte); !embedded && (isBytes || value == nil) {
		e.put(name, data)
		return
	}
	var class string
	start := len(e.scratch)
	e.scratch, class = appendJSON(e.scratch, value, name, func(path, class string) {
		if embedded || path != name {
			e.listClass(path, class)
		}
	})
	e.put(name, e.scratch[start:])
	if !embedded {
		e.listClass(name, class)
	}
}

func (e *Encoder) listClass(name, class string) {
	e.listed = append(append(append(appendQuoted(append(e.listed, ','), name), ':', '"'), class...), '"')
}

func (e *Encoder) put(name string, value []byte) {
	e.list = append(e.list, wire.Header{Key: bytesOf(name), Value: value})
}

// bytesOf returns text as bytes that must not change, without a copy. They are never nil.
func bytesOf(text string) []byte {
	if text == "" {
		return []byte{}
	}
	return unsafe.Slice(unsafe.StringData(text), len(text))
}
