// Package codec maps messages to AMQP and back as Spring does: properties, headers, batches,
// compression, and the copies that parking, replay and delays make. It does no I/O.
package codec

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
)

// Headers that carry what AMQP lacks.
const (
	headerKey      = "streamhost_key"
	headerNull     = "streamhost_null"
	headerExact    = "streamhost_exact"
	headerSequence = "streamhost_sequence"
	headerQueue    = "streamhost_queue"
	// headerPartIDs has, in the format of a batch, the text of each part's [sdk.HeaderID].
	headerPartIDs = "streamhost_part_ids"
	// A delayed message says when it is due, in Unix milliseconds, and where it was sent.
	headerDue         = topology.DelayHeaderPrefix + "due"
	headerDueExchange = topology.DelayHeaderPrefix + "exchange"
	headerDueKey      = topology.DelayHeaderPrefix + "key"
)

// Headers of Spring's and the broker's.
const (
	headerBatchFormat   = "springBatchFormat"
	headerBatchSize     = "amqp_batchSize"
	headerDecompress    = "springAutoDecompress"
	headerTimestamp     = "amqp_timestamp"
	headerPriority      = "priority"
	headerDelay         = "x-delay"
	headerDeath         = "x-death"
	headerDeliveryCount = "x-delivery-count"
	headerAcquiredCount = "x-acquired-count"
	headerRetryCount    = "retry-count"
	headerReason        = "x-exception-message"
	headerStackTrace    = "x-exception-stacktrace"
	headerFromExchange  = "x-original-exchange"
	headerFromKey       = "x-original-routingKey"
)

// RoutingHeaders choose where or when a message goes, make the broker drop it, or say which message it is and where it has been.
var RoutingHeaders = []string{
	"amqp_messageId", "CC", "BCC", headerDelay, "amqp_delay", "amqp_expiration",
	headerDeath, headerDeliveryCount, headerAcquiredCount, headerRetryCount, headerFromExchange, headerFromKey,
}

// isFraming reports whether a header describes how a message travels. Such
// headers are neither taken from applications nor shown to them.
func isFraming(name string) bool {
	switch name {
	case headerKey, headerNull, headerExact, headerSequence, headerQueue, headerPartIDs, headerBatchFormat, headerBatchSize, headerDecompress:
		return true
	}
	return strings.HasPrefix(name, topology.DelayHeaderPrefix)
}

// isDeathHeader reports whether the broker writes a header when it dead-letters a message.
func isDeathHeader(name string) bool {
	return name == headerDeath || strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// isCountHeader reports whether a quorum queue writes a header when it delivers a message again.
func isCountHeader(name string) bool {
	return name == headerDeliveryCount || name == headerAcquiredCount
}

var errFieldLimit = fmt.Errorf("it has more than %d items or %d levels", client.MaxFieldItems, client.MaxFieldDepth)

// toField converts a header's value for a table. It sets lossy if the result
// is only near: AMQP's times are whole seconds, and its numbers finite.
func toField(value any, depth int, lossy *bool) (_ any, err error) {
	switch v := value.(type) {
	case time.Time:
		*lossy = *lossy || v.Nanosecond() != 0
		return time.Unix(v.Unix(), 0), nil
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			*lossy = true
			return strconv.FormatFloat(v, 'g', -1, 64), nil
		}
	case []any:
		if depth >= client.MaxFieldDepth || len(v) > client.MaxFieldItems {
			return nil, errFieldLimit
		}
		list := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			list[i], err = toField(v[i], depth+1, lossy)
		}
		return list, err
	case map[string]any:
		if depth >= client.MaxFieldDepth || len(v) > client.MaxFieldItems {
			return nil, errFieldLimit
		}
		table := make(amqp.Table, len(v))
		for name, item := range v {
			table[name], err = toField(item, depth+1, lossy)
			if err = errors.Join(err, client.CheckShort(name)); err != nil {
				return nil, err
			}
		}
		return table, nil
	}
	return value, nil
}

// fromField replaces the one AMQP type that sdk.HeaderBuilder cannot convert.
func fromField(field any) any {
	switch v := field.(type) {
	case amqp.Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = fromField(item)
		}
		return list
	case amqp.Table:
		table := make(map[string]any, len(v))
		for name, item := range v {
			table[name] = fromField(item)
		}
		return table
	}
	return field
}

func integerOf(field any) (int64, bool) {
	switch v := field.(type) {
	case int64:
		return v, true
	case int32:
		return int64(v), true
	case int16:
		return int64(v), true
	case int8:
		return int64(v), true
	case string:
		number, err := strconv.ParseInt(v, 10, 64)
		return number, err == nil
	}
	return 0, false
}

// fieldSize is the size of a field on the wire.
func fieldSize(field any) int {
	size := 5
	switch v := field.(type) {
	case nil:
		return 1
	case bool, byte, int8:
		return 2
	case int16, uint16:
		return 3
	case int32, uint32, float32:
		return 5
	case amqp.Decimal:
		return 6
	case string:
		return size + len(v)
	case []byte:
		return size + len(v)
	case []any:
		for _, item := range v {
			size += fieldSize(item)
		}
		return size
	case amqp.Table:
		for name, item := range v {
			size += 1 + len(name) + fieldSize(item)
		}
		return size
	}
	return 9
}

// PropertiesSize is the size of the one frame that a message's properties must fit.
func (o *Outgoing) PropertiesSize() int {
	const fixed = 24 // The frame, the content header, the priority and the delivery mode.
	size := fixed + fieldSize(o.Headers) - 1
	if !o.Timestamp.IsZero() {
		size += 8
	}
	for _, text := range [...]string{o.ContentType, o.ContentEncoding, o.CorrelationId, o.ReplyTo, o.Expiration, o.MessageId, o.Type, o.UserId, o.AppId} {
		size += len(text) + min(len(text), 1)
	}
	return size
}

// headerFilter applies header-patterns. Nil lets everything pass.
type headerFilter struct{ include, exclude *regexp.Regexp }

func newHeaderFilter(patterns []string) *headerFilter {
	if len(patterns) == 0 || len(patterns) == 1 && patterns[0] == "*" {
		return nil
	}
	var include, exclude []string
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(strings.ToValidUTF8(pattern, "?"), "!")
		if pattern == "STANDARD_REQUEST_HEADERS" {
			pattern = "amqp_*"
		}
		expression := strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")
		if negated {
			exclude = append(exclude, expression)
		} else {
			include = append(include, expression)
		}
	}
	compile := func(expressions []string) *regexp.Regexp {
		return regexp.MustCompile("(?is)^(?:" + strings.Join(expressions, "|") + ")$")
	}
	return &headerFilter{compile(include), compile(exclude)}
}

func (f *headerFilter) passes(name string) bool {
	return f == nil || f.include.MatchString(name) && !f.exclude.MatchString(name)
}
