package codec

import (
	"crypto/rand"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

// NumberSize is the most that [Outgoing.Number] adds to the properties.
const NumberSize = 64

// idPrefix starts the message ids that [Outgoing.Number] makes up.
const idPrefix = "streamhost-"

// NewNumbering returns a prefix that no other publisher's numbers have.
func NewNumbering() string { return idPrefix + rand.Text()[:12] + "-" }

// Number marks a message so that it is known if the broker returns it: in
// its id, or in a header if it has one of its own. It returns the mark.
func (o *Outgoing) Number(prefix string, sequence uint64) string {
	mark := numbered(prefix, sequence)
	if o.MessageId == "" {
		o.MessageId = mark
	} else if o.Mandatory {
		o.Headers[headerSequence] = int64(sequence)
	}
	return mark
}

// MarkOf returns what [Outgoing.Number] did for a returned message, or else its id.
func MarkOf(back *amqp.Return, prefix string) string {
	if sequence, ok := back.Headers[headerSequence].(int64); ok {
		return numbered(prefix, uint64(sequence))
	}
	return back.MessageId
}

func numbered(prefix string, sequence uint64) string {
	return prefix + strconv.FormatUint(sequence, 10)
}

// setID shows other clients a message's id, unless the sender has set that property itself.
func (o *Outgoing) setID(id string) {
	if o.MessageId == "" && len(id) <= client.MaxShort {
		o.MessageId = id
	}
}

// IDSize is what a message's id adds to the properties of a batch.
func IDSize(m *sdk.Message) int { return PartPrefix + len(m.Headers.Text(sdk.HeaderID)) }

// setPartIDs gives each part of a batch its own id.
func (o *Outgoing) setPartIDs(parts []*sdk.Message) {
	if _, identified := o.Headers[sdk.HeaderID]; !identified {
		return
	}
	ids := make([][]byte, len(parts))
	for i, part := range parts {
		ids[i] = []byte(part.Headers.Text(sdk.HeaderID))
	}
	delete(o.Headers, sdk.HeaderID)
	o.Headers[headerPartIDs] = join(ids)
}

// foreignID returns the message id that another program has chosen. One that only
// repeats the header does not count, since Spring copies both to other messages.
func (e *Incoming) foreignID() string {
	header, _ := e.Headers[sdk.HeaderID].(string)
	if _, id, _ := strings.Cut(header, ":"); id == e.MessageId || strings.HasPrefix(e.MessageId, idPrefix) {
		return ""
	}
	return e.MessageId
}

// Batch is what is left of a batch that [Decoder.Decode] has accepted.
type Batch struct {
	rest  sdk.Delivery
	ids   []byte
	index int
}

// Split starts on the parts of a batch's delivery.
func (e *Incoming) Split(whole sdk.Delivery) Batch {
	ids, _ := e.Headers[headerPartIDs].([]byte)
	whole.Headers = whole.Headers.WithoutID()
	return Batch{rest: whole, ids: ids}
}

// Next returns a part, and whether more follow.
func (b *Batch) Next() (part sdk.Delivery, more bool) {
	part = b.rest
	part.Payload, b.rest.Payload, _ = client.CutSized(part.Payload)
	if id, rest, ok := client.CutSized(b.ids); ok {
		var header sdk.HeaderBuilder
		header.AddText(sdk.HeaderID, string(id))
		part.Headers, b.ids = part.Headers.With(header.Headers()), rest
	}
	if part.BrokerID != "" {
		part.BrokerID += "#" + strconv.Itoa(b.index)
	}
	b.index++
	return part, len(b.rest.Payload) > 0
}

// keepPartID gives the copy of a part the id that it had in its batch.
func (o *Outgoing) keepPartID(part *sdk.Delivery) {
	kept := part.Message
	if kept.ID() == "" && part.BrokerID != "" {
		kept.SetID(part.BrokerID)
	}
	delete(o.Headers, sdk.HeaderID)
	o.MessageId = ""
	if id := kept.ID(); id != "" {
		o.Headers[sdk.HeaderID] = kept.Headers.Text(sdk.HeaderID)
		o.setID(id)
	}
}
