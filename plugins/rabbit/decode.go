package rabbit

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// decoder maps AMQP messages to deliveries as Spring does.
type decoder struct {
	expander
	filter  *headerFilter
	builder sdk.HeaderBuilder
}

// decode returns the delivery for a message. For a batch, its payload is all the parts.
func (d *decoder) decode(e *envelope, queue string) sdk.Delivery {
	delivery := sdk.Delivery{
		Message: sdk.Message{Payload: e.Body, ContentType: e.ContentType, Route: e.RoutingKey},
		Time:    e.Timestamp, Redelivered: e.Redelivered, Rounds: roundsOf(e, queue),
	}
	if e.Exchange == amqp.DefaultExchange {
		_, delivery.Route = originOf(e)
	}
	switch key := e.Headers[headerKey].(type) {
	case []byte:
		delivery.Key = key
	case string:
		delivery.Key = []byte(key)
	}
	e.parts, e.encoding = 1, e.ContentEncoding
	bodyErr := d.decodeBody(e, &delivery.Message)
	var headersErr error
	delivery.Headers, headersErr = d.decodeHeaders(e)
	if err := cmp.Or(bodyErr, headersErr); err != nil {
		e.parts, e.batched, delivery.Fault = 1, false, err.Error()
	}
	return delivery
}

func (d *decoder) decodeBody(e *envelope, m *sdk.Message) (err error) {
	body, encoding := e.Body, e.ContentEncoding
	switch {
	case len(body) > d.limit:
		m.Payload = nil
		return fmt.Errorf("the message has %d bytes, and the limit is %d", len(body), d.limit)
	case len(body) == 0 && e.Headers[headerNull] == true:
		m.Payload = nil
		return nil
	case len(body) > 0 && encoding != "":
		if body, encoding, err = d.expand(body, encoding); err != nil {
			return err
		}
	}
	if e.Headers[headerBatchFormat] == batchFormat {
		if e.parts, err = countParts(body); err != nil {
			return err
		}
		e.batched = true
	}
	m.Payload, e.encoding = body, encoding
	return nil
}

func (d *decoder) decodeHeaders(e *envelope) (sdk.Headers, error) {
	_, wasParked := e.Headers[headerFromExchange]
	onlyDelayed := cameDownLadder(e)
	var failure error
	add := func(name string, field any) {
		if d.filter.passes(name) {
			failure = cmp.Or(failure, d.builder.Add(name, fromField(field)))
		}
	}
	for name, field := range e.Headers {
		// Two headers are renamed, so that a message sent on is not delayed or counted again.
		switch {
		case isFraming(name), onlyDelayed && isDeathHeader(name):
		case name == headerDelay:
			add("amqp_receivedDelay", field)
		case name == headerRetryCount && wasParked:
			add("amqp_retryCount", field)
		default:
			add(name, field)
		}
	}
	id := e.MessageId
	if strings.HasPrefix(id, idPrefix) {
		id = "" // It changes when a message is sent again, so it must not pass for an identity.
	}
	for _, property := range [...][2]string{
		{"amqp_messageId", id}, {"amqp_correlationId", e.CorrelationId}, {"amqp_replyTo", e.ReplyTo},
		{"amqp_type", e.Type}, {"amqp_appId", e.AppId}, {"amqp_receivedUserId", e.UserId},
		{"amqp_expiration", e.Expiration}, {"amqp_contentEncoding", e.encoding},
	} {
		if property[1] != "" && d.filter.passes(property[0]) {
			d.builder.AddText(property[0], property[1])
		}
	}
	if _, named := e.Headers[headerPriority]; e.Priority > 0 && !named {
		add(headerPriority, int32(e.Priority))
	}
	headers := d.builder.Headers()
	if packed, ok := e.Headers[headerExact].([]byte); ok {
		headers = withExact(headers, packed)
	}
	return headers, failure
}

// withExact restores the values that AMQP could only come near, unless another
// program has changed or removed them on the way.
func withExact(headers sdk.Headers, packed []byte) sdk.Headers {
	exact, err := sdk.UnpackHeaders(string(packed))
	if err != nil {
		return headers
	}
	return headers.With(exact.Without(func(name string) bool {
		arrived, present := headers.Get(name)
		original, _ := exact.Get(name)
		var lossy bool
		got, _ := toField(arrived, 0, &lossy)
		want, _ := toField(original, 0, &lossy)
		return !present || !reflect.DeepEqual(got, want)
	}))
}

// death is an entry of the x-death header, which lists the latest first.
type death struct {
	queue, reason, exchange, key string
	count                        int64
}

func deathsOf(e *envelope) []death {
	entries, _ := e.Headers[headerDeath].([]any)
	var deaths []death
	for _, entry := range entries {
		table, _ := entry.(amqp.Table)
		d := death{queue: textOf(table["queue"]), reason: textOf(table["reason"]), exchange: textOf(table["exchange"])}
		if keys, _ := table["routing-keys"].([]any); len(keys) > 0 {
			d.key = textOf(keys[0])
		}
		d.count, _ = integerOf(table["count"])
		deaths = append(deaths, d)
	}
	return deaths
}

// cameDownLadder reports whether a message's deaths are just the steps of its delay.
func cameDownLadder(e *envelope) bool {
	deaths := deathsOf(e)
	return len(deaths) > 0 && isRung(deaths[0].queue)
}

func textOf(field any) string {
	if data, ok := field.([]byte); ok {
		return string(data)
	}
	text, _ := field.(string)
	return text
}

// roundsOf counts how often a message has left a queue for the dead-letter
// queue. RabbitMQ 4 counts only what it dead-letters itself, and not copies.
func roundsOf(e *envelope, queue string) int {
	var rounds int64
	if _, wasParked := e.Headers[headerFromExchange]; wasParked {
		rounds, _ = integerOf(e.Headers[headerRetryCount])
	}
	for _, d := range deathsOf(e) {
		if d.queue == queue {
			rounds = max(rounds, d.count)
		}
	}
	return int(min(max(rounds, 0), 1<<30))
}

// originOf returns where a message was published, before any parking.
func originOf(e *envelope) (exchange, key string) {
	if key, ok := e.Headers[headerFromKey].(string); ok {
		return textOf(e.Headers[headerFromExchange]), key
	}
	for _, d := range deathsOf(e) {
		if d.reason != "expired" || !isRung(d.queue) && !strings.HasSuffix(d.queue, dlqSuffix) {
			return d.exchange, d.key
		}
	}
	return e.Exchange, e.RoutingKey
}
