package codec

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
)

// frameReserve leaves room in a frame for what is added to a message later, by
// the ladder, the broker's dead-lettering and parking.
const frameReserve = 2048

// maxExpiration is the longest expiration that the broker accepts, in milliseconds.
const maxExpiration = 10 * 365 * 24 * 3600 * 1000

// Outgoing is an AMQP message and its address.
type Outgoing struct {
	Exchange, Key string
	Mandatory     bool
	amqp.Publishing
}

// Encoder maps an output's messages to AMQP.
type Encoder struct {
	options     *config.Producer
	filter      *headerFilter
	exchange    string
	key         string
	partitioned bool
	mandatory   bool
	gzip        *gzip.Writer
	// group is nil unless the messages are its retries.
	group *topology.Subscription
}

// NewEncoder returns an encoder that compresses, if it does, at this level.
func NewEncoder(o *config.Producer, spec *sdk.ProducerSpec, level int) (e *Encoder, err error) {
	e = &Encoder{
		options: o, filter: newHeaderFilter(o.HeaderPatterns),
		exchange: o.Prefix + spec.Destination, key: config.ValueOr(o.RoutingKey, spec.Destination),
		partitioned: spec.Partitioned, mandatory: !spec.AllowUnroutable,
	}
	if o.RouteExpression != "" {
		e.key = ""
	}
	if o.Compress {
		e.gzip, err = gzip.NewWriterLevel(nil, level)
	}
	return e, err
}

func deliveryMode(name string) uint8 {
	if name == "NON_PERSISTENT" {
		return amqp.Transient
	}
	return amqp.Persistent
}

// Alike reports whether two messages differ only in their payloads and ids, so that a
// batch, which has one set of properties, loses nothing of either.
func (e *Encoder) Alike(a, b *sdk.Message) bool {
	return a.Headers.WithoutID() == b.Headers.WithoutID() && a.ContentType == b.ContentType && a.Route == b.Route &&
		a.Delay == b.Delay && a.TTL == b.TTL && (!e.partitioned || a.Partition == b.Partition) &&
		a.Payload != nil && b.Payload != nil && (a.Key == nil) == (b.Key == nil) && bytes.Equal(a.Key, b.Key)
}

// Encode fills out, whose table it reuses, with a message or, if there are several parts, a batch
// of those. It returns the delay that the ladder must provide.
func (e *Encoder) Encode(out *Outgoing, m *sdk.Message, parts []*sdk.Message, now time.Time) (time.Duration, error) {
	table := out.Headers
	if table == nil {
		table = amqp.Table{}
	}
	clear(table)
	*out = Outgoing{Exchange: e.exchange, Key: cmp.Or(m.Route, e.key), Mandatory: e.mandatory, Publishing: amqp.Publishing{
		Headers: table, ContentType: m.ContentType, DeliveryMode: deliveryMode(e.options.DeliveryMode), Timestamp: now, Body: m.Payload,
	}}
	if e.partitioned {
		out.Key = topology.WithPartition(out.Key, m.Partition)
	}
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
	if len(parts) <= 1 {
		out.setID(m.ID())
	} else {
		payloads := make([][]byte, len(parts))
		for i, part := range parts {
			payloads[i] = part.Payload
		}
		out.setPartIDs(parts)
		out.Body = join(payloads)
		table[headerBatchFormat], table[headerBatchSize] = batchFormat, int32(len(payloads))
	}
	if e.gzip != nil && len(out.Body) > 0 {
		out.Body, table[headerDecompress] = compress(e.gzip, out.Body), true
		out.ContentEncoding = strings.TrimSuffix("gzip, "+out.ContentEncoding, ", ")
	}
	if err := client.CheckShort(out.Key, out.ContentType, out.ContentEncoding); err != nil {
		return 0, err
	}
	if e.group != nil {
		return e.encodeRetry(out, m, now)
	}
	return e.encodeDelay(out, m, now)
}

// CheckFrame refuses a message whose properties would make the broker end the connection.
func (o *Outgoing) CheckFrame(frameSize int) error {
	if size := o.PropertiesSize(); size > frameSize-frameReserve || len(o.Headers) > client.MaxHeaders-64 {
		return fmt.Errorf("%w: %d headers and the key take %d bytes, and must fit the broker's frame_max of %d with %d to spare",
			sdk.ErrTooLarge, len(o.Headers), size, frameSize, frameReserve)
	}
	return nil
}

func ceilMilliseconds(d time.Duration) int64 { return (d - 1).Milliseconds() + 1 }

func (e *Encoder) encodeDelay(out *Outgoing, m *sdk.Message, now time.Time) (time.Duration, error) {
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
		out.Headers[headerDelay], out.Mandatory = milliseconds, false
		return 0, nil
	case delay > topology.MaxDelay:
		return 0, fmt.Errorf("the longest delay is 497 days, not %s", delay)
	case out.Expiration != "":
		return 0, fmt.Errorf("RabbitMQ cannot give one message both a delay and an expiry (%s ms); set the queue's ttl instead", out.Expiration)
	}
	out.noteDue(now.Add(delay).UnixMilli(), out.Exchange, out.Key)
	return delay, nil
}

func (o *Outgoing) noteDue(due int64, exchange, key string) {
	o.Headers[headerDue], o.Headers[headerDueExchange], o.Headers[headerDueKey] = due, exchange, key
	// The broker would take a queue named in an earlier journey for a cycle, and drop the message.
	o.dropHeaders(isDeathHeader)
}

func (o *Outgoing) dropHeaders(unwanted func(name string) bool) {
	maps.DeleteFunc(o.Headers, func(name string, _ any) bool { return unwanted(name) })
}

func (e *Encoder) encodeHeaders(p *amqp.Publishing, headers sdk.Headers) error {
	var exact sdk.HeaderBuilder
	for name, value := range headers.All() {
		switch {
		case name == sdk.HeaderID: // no pattern leaves it out
		case isFraming(name), !e.filter.passes(name), isCountHeader(name),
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
		if err = cmp.Or(err, client.CheckShort(name)); err != nil {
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
	return client.CheckShort(*property)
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
