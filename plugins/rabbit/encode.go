package rabbit

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// frameReserve leaves room in a frame for what is added to a message later, by
// the ladder, the broker's dead-lettering and parking.
const frameReserve = 2048

// maxExpiration is the longest expiration that the broker accepts, in milliseconds.
const maxExpiration = 10 * 365 * 24 * 3600 * 1000

// encoder maps messages to AMQP as Spring does.
type encoder struct {
	options     *producerOptions
	filter      *headerFilter
	exchange    string
	key         string
	partitioned bool
	mandatory   bool
	mode        uint8
	// partitionKeys holds key with each partition's suffix.
	partitionKeys []string
}

func newEncoder(o *producerOptions, spec *sdk.ProducerSpec) encoder {
	e := encoder{
		options: o, filter: newHeaderFilter(o.HeaderPatterns), mode: deliveryMode(o.DeliveryMode),
		exchange: o.Prefix + spec.Destination, key: valueOr(o.RoutingKey, spec.Destination),
		partitioned: spec.Partitioned, mandatory: !spec.AllowUnroutable,
	}
	if o.RouteExpression != "" {
		e.key = ""
	}
	for i := 0; spec.Partitioned && i < spec.PartitionCount; i++ {
		e.partitionKeys = append(e.partitionKeys, withPartition(e.key, i))
	}
	return e
}

func deliveryMode(name string) uint8 {
	if name == "NON_PERSISTENT" {
		return amqp.Transient
	}
	return amqp.Persistent
}

func (e *encoder) routingKey(m *sdk.Message) string {
	switch {
	case !e.partitioned:
		return cmp.Or(m.Route, e.key)
	case m.Route == "" && m.Partition >= 0 && m.Partition < len(e.partitionKeys):
		return e.partitionKeys[m.Partition]
	}
	return withPartition(cmp.Or(m.Route, e.key), m.Partition)
}

// alike reports whether two messages differ only in their payloads, so that a
// batch, which has one set of properties, loses nothing of either.
func (e *encoder) alike(a, b *sdk.Message) bool {
	return a.Headers == b.Headers && a.ContentType == b.ContentType && a.Route == b.Route &&
		a.Delay == b.Delay && a.TTL == b.TTL && (!e.partitioned || a.Partition == b.Partition) &&
		a.Payload != nil && b.Payload != nil && (a.Key == nil) == (b.Key == nil) && bytes.Equal(a.Key, b.Key)
}

// encode fills out, whose table it reuses, and returns the delay that the ladder must provide.
func (e *encoder) encode(out *outgoing, m *sdk.Message, now time.Time) (time.Duration, error) {
	table := out.Headers
	if table == nil {
		table = amqp.Table{}
	}
	clear(table)
	*out = outgoing{exchange: e.exchange, key: e.routingKey(m), mandatory: e.mandatory, Publishing: amqp.Publishing{
		Headers: table, ContentType: m.ContentType, DeliveryMode: e.mode, Timestamp: now, Body: m.Payload,
	}}
	if err := e.encodeHeaders(&out.Publishing, m.Headers); err != nil {
		return 0, err
	}
	if m.Key != nil {
		table[headerKey] = m.Key
	}
	if m.Payload == nil {
		table[headerNull] = true
	}
	if m.TTL > 0 {
		out.Expiration = strconv.FormatInt(min(ceilMilliseconds(m.TTL), maxExpiration), 10)
	}
	if err := checkShort(out.key, out.ContentType); err != nil {
		return 0, err
	}
	return e.encodeDelay(out, m)
}

func ceilMilliseconds(d time.Duration) int64 { return (d - 1).Milliseconds() + 1 }

func (e *encoder) encodeDelay(out *outgoing, m *sdk.Message) (time.Duration, error) {
	delay := m.Delay
	if field, ok := out.Headers[headerDelay]; ok && delay <= 0 {
		milliseconds, _ := integerOf(field)
		delay = time.Duration(min(max(milliseconds, 0), maxExpiration)) * time.Millisecond
	}
	switch {
	case delay <= 0:
		return 0, nil
	case e.options.DelayedExchange:
		milliseconds := ceilMilliseconds(delay)
		if milliseconds >= 1<<32 {
			return 0, fmt.Errorf("delayed-exchange allows a delay of 49 days, not %s", delay)
		}
		// That exchange returns every delayed message, since it routes them later.
		out.Headers[headerDelay], out.mandatory = milliseconds, false
		return 0, nil
	case delay > maxDelay:
		return 0, fmt.Errorf("the longest delay is 497 days, not %s", delay)
	case out.Expiration != "":
		return 0, fmt.Errorf("RabbitMQ cannot give one message both a delay and an expiry (%s ms); set the queue's ttl instead", out.Expiration)
	}
	return delay, nil
}

func (e *encoder) encodeHeaders(p *amqp.Publishing, headers sdk.Headers) error {
	var exact sdk.HeaderBuilder
	for name, value := range headers.All() {
		switch {
		case isFraming(name), !e.filter.passes(name), name == headerDeliveryCount,
			name == "scst_partition", name == "sourceData", name == "deliveryAttempt":
			continue
		case strings.HasPrefix(name, "amqp_"):
			if err := setProperty(p, name, value); err != nil {
				return fmt.Errorf("header %s: %w", name, err)
			}
			continue
		case name == headerPriority:
			if priority, ok := integerOf(value); ok && priority > 0 && priority <= 255 {
				p.Priority = uint8(priority)
				if _, comesBackTheSame := value.(int32); comesBackTheSame {
					continue
				}
			}
		case name == "CC", name == "BCC":
			if _, ok := value.([]any); !ok {
				return fmt.Errorf("RabbitMQ reads header %s as a list of routing keys; make it one, or rename it", name)
			}
		}
		var lossy bool
		field, err := toField(value, 0, &lossy)
		if err == nil && lossy {
			err = exact.Add(name, value)
		}
		if err = cmp.Or(err, checkShort(name)); err != nil {
			return fmt.Errorf("header %.40q: %w", name, err)
		}
		p.Headers[name] = field
	}
	if packed := exact.Headers().Packed(); packed != "" {
		p.Headers[headerExact] = []byte(packed)
	}
	return nil
}

// setProperty applies one of Spring's amqp_ headers. Those that only describe
// a delivery are dropped.
func setProperty(p *amqp.Publishing, name string, value any) error {
	var property *string
	switch name {
	case "amqp_messageId":
		property = &p.MessageId
	case "amqp_correlationId":
		property = &p.CorrelationId
	case "amqp_replyTo":
		property = &p.ReplyTo
	case "amqp_type":
		property = &p.Type
	case "amqp_appId":
		property = &p.AppId
	case "amqp_userId":
		property = &p.UserId
	case "amqp_contentEncoding":
		property = &p.ContentEncoding
	case "amqp_expiration", "amqp_delay":
		return setMilliseconds(p, name, value)
	case "amqp_deliveryMode":
		p.DeliveryMode = deliveryMode(fmt.Sprint(value))
		if mode, _ := integerOf(value); mode == int64(amqp.Transient) {
			p.DeliveryMode = amqp.Transient
		}
	case headerTimestamp:
		moment, ok := value.(time.Time)
		if !ok {
			return fmt.Errorf("want a time, not %T", value)
		}
		p.Timestamp = moment
	}
	if property == nil || value == nil {
		return nil
	}
	if data, ok := value.([]byte); ok {
		value = string(data)
	}
	*property = fmt.Sprint(value)
	return checkShort(*property)
}

func setMilliseconds(p *amqp.Publishing, name string, value any) error {
	milliseconds, ok := integerOf(value)
	switch {
	case !ok || milliseconds < 0 || milliseconds > maxExpiration:
		return fmt.Errorf("want milliseconds, up to ten years, not %.40q", fmt.Sprint(value))
	case name == "amqp_delay":
		p.Headers[headerDelay] = milliseconds
	default:
		p.Expiration = strconv.FormatInt(milliseconds, 10)
	}
	return nil
}
