package codec

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

// Incoming is an AMQP message that has arrived.
type Incoming struct {
	amqp.Delivery
	// Parts counts the deliveries that [Decoder.Decode] made of it, and Batched
	// says that they are the parts of a batch.
	Parts   int
	Batched bool
	// encoding is what remains of its content encoding after any compression.
	encoding string
}

// Decoder maps an input's AMQP messages to deliveries.
type Decoder struct {
	expander
	options *config.Consumer
	filter  *headerFilter
	builder sdk.HeaderBuilder
}

// NewDecoder returns a decoder for messages of up to limit bytes.
func NewDecoder(o *config.Consumer, limit int) *Decoder {
	return &Decoder{expander: expander{limit: limit}, options: o, filter: newHeaderFilter(o.HeaderPatterns)}
}

// Decode returns the delivery for a message of a group's queue. For a batch, its payload is all the parts.
func (d *Decoder) Decode(e *Incoming, queue string) sdk.Delivery {
	exchange, key := e.published()
	return d.decode(e, queue, exchange, key)
}

// DecodeParked is Decode for a dead letter of that queue.
func (d *Decoder) DecodeParked(e *Incoming, queue string) sdk.Delivery {
	exchange, key := e.Origin()
	delivery := d.decode(e, queue, exchange, key)
	// A quorum queue raises these, and the message must read the same every time.
	delivery.Headers = delivery.Headers.Without(isCountHeader)
	delivery.Rounds, delivery.Reason = max(delivery.Rounds-1, 0), e.reason()
	return delivery
}

func (d *Decoder) decode(e *Incoming, queue, exchange, route string) sdk.Delivery {
	delivery := sdk.Delivery{
		Message: sdk.Message{Payload: e.Body, ContentType: e.ContentType, Route: route},
		Time:    e.Timestamp, Redelivered: e.Redelivered, Rounds: e.rounds(queue), BrokerID: e.foreignID(),
	}
	if d.options.GroupOnly {
		delivery.Source = strings.TrimPrefix(exchange, d.options.Prefix)
	}
	switch key := e.Headers[headerKey].(type) {
	case []byte:
		delivery.Key = key
	case string:
		delivery.Key = []byte(key)
	}
	e.Parts, e.encoding = 1, e.ContentEncoding
	bodyErr := d.decodeBody(e, &delivery.Message)
	encoding := e.encoding
	if e.ContentType != "" && isOtherCharset(encoding) {
		// As a header it could be copied to a message in another charset.
		if !strings.Contains(strings.ToLower(e.ContentType), "charset=") {
			delivery.ContentType += ";charset=" + encoding
		}
		encoding = ""
	}
	var headersErr error
	delivery.Headers, headersErr = d.decodeHeaders(e, encoding)
	if err := cmp.Or(bodyErr, headersErr); err != nil {
		e.Parts, e.Batched, delivery.Fault = 1, false, err.Error()
	}
	return delivery
}

// charsets matches IANA's and Java's names. A content encoding can be many things besides, such as "binary" or "br".
var charsets = regexp.MustCompile(`(?i)^(x-)?(utf|unicode|ucs|iso|8859|latin|windows-|cp-?\d|ms_?\d|ibm|koi8|euc|gb|big5|shift|sjis|ks_c|mac|tis)[\w.-]*$`)

// isOtherCharset reports whether a content encoding names a charset, and not the default one.
func isOtherCharset(encoding string) bool {
	return encoding != "" && !strings.EqualFold(encoding, "UTF-8") && charsets.MatchString(encoding)
}

func (d *Decoder) decodeBody(e *Incoming, m *sdk.Message) (err error) {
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
		if e.Parts, err = countParts(body); err != nil {
			return err
		}
		e.Batched = true
	}
	m.Payload, e.encoding = body, encoding
	return nil
}

func (d *Decoder) decodeHeaders(e *Incoming, encoding string) (sdk.Headers, error) {
	_, wasParked := e.Headers[headerFromExchange]
	onlyDelayed := e.onlyDelayed()
	var failure error
	add := func(name string, field any) {
		if d.filter.passes(name) {
			failure = cmp.Or(failure, d.builder.Add(name, fromField(field)))
		}
	}
	for name, field := range e.Headers {
		// Two headers are renamed, so that a message sent on is not delayed or counted again.
		switch {
		case isFraming(name), name == sdk.HeaderID, onlyDelayed && isDeathHeader(name):
		case name == sdk.RetryHeader:
			if e.Exchange == amqp.DefaultExchange { // the return path, which no filter may close
				failure = cmp.Or(failure, d.builder.Add(name, fromField(field)))
			}
		case name == headerDelay:
			add("amqp_receivedDelay", field)
		case name == headerRetryCount && wasParked:
			add("amqp_retryCount", field)
		default:
			add(name, field)
		}
	}
	for _, property := range [...][2]string{
		{"amqp_messageId", e.foreignID()}, {"amqp_correlationId", e.CorrelationId}, {"amqp_replyTo", e.ReplyTo},
		{"amqp_type", e.Type}, {"amqp_appId", e.AppId}, {"amqp_receivedUserId", e.UserId},
		{"amqp_expiration", e.Expiration}, {"amqp_contentEncoding", encoding},
	} {
		if property[1] != "" && d.filter.passes(property[0]) {
			d.builder.AddText(property[0], property[1])
		}
	}
	if _, named := e.Headers[headerPriority]; e.Priority > 0 && !named {
		add(headerPriority, int32(e.Priority))
	}
	if id, ok := e.Headers[sdk.HeaderID].(string); ok {
		d.builder.AddText(sdk.HeaderID, id) // last, where the host can cut it off without a copy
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
