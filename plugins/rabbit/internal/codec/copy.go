package codec

import (
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
)

// Copy returns a message as it arrived or, unless part is nil, that part of its batch.
func (e *Incoming) Copy(part *sdk.Delivery) Outgoing {
	out := Outgoing{Key: e.RoutingKey, Mandatory: true, Publishing: amqp.Publishing{
		// The expiration would discard the copy, and the broker checks the user id against ours.
		Headers: amqp.Table{}, ContentType: e.ContentType, ContentEncoding: e.ContentEncoding, Body: e.Body,
		DeliveryMode: amqp.Persistent, Priority: e.Priority, CorrelationId: e.CorrelationId, ReplyTo: e.ReplyTo,
		MessageId: e.MessageId, Timestamp: e.Timestamp, Type: e.Type, AppId: e.AppId,
	}}
	if strings.HasPrefix(out.MessageId, idPrefix) {
		out.MessageId = ""
	}
	maps.Copy(out.Headers, e.Headers)
	if part != nil {
		out.Body, out.ContentEncoding = part.Payload, e.encoding
		out.keepPartID(part)
	}
	delayed := e.onlyDelayed()
	out.dropHeaders(func(name string) bool {
		switch name {
		case headerSequence, "CC", "BCC": // The last two would route the copy to other queues too.
			return true
		case headerBatchFormat, headerBatchSize, headerPartIDs, headerDecompress:
			return part != nil
		}
		return isCountHeader(name) || strings.HasPrefix(name, topology.DelayHeaderPrefix) || delayed && isDeathHeader(name)
	})
	return out
}

// DeadLetter returns a copy with Spring's headers, as far as they fit a frame.
func (e *Incoming) DeadLetter(part *sdk.Delivery, queue, reason string, o *config.Consumer, frameSize int) Outgoing {
	out := e.Copy(part)
	out.DeliveryMode = deliveryMode(o.RepublishMode)
	delete(out.Headers, sdk.RetryHeader)
	// RabbitMQ 3 would take these for a cycle when dlq-ttl sends the copy back, and drop it.
	if slices.ContainsFunc(e.deaths(), func(d death) bool { return d.queue == queue && d.reason != "rejected" }) {
		out.dropHeaders(isDeathHeader)
	}
	exchange, key := e.published()
	notes := amqp.Table{
		headerFromExchange: exchange, headerFromKey: key, headerQueue: queue,
		headerRetryCount: int64(e.rounds(queue) + 1), headerReason: "", headerStackTrace: "",
	}
	maps.Copy(out.Headers, notes)
	free := frameSize - out.PropertiesSize() - NumberSize
	if free < 0 {
		// The message matters more than the notes on it.
		out.dropHeaders(func(name string) bool { return notes[name] != nil || isDeathHeader(name) })
		return out
	}
	const leastRoom = 1024
	room := min(free, max(free-int(o.Headroom), leastRoom))
	reason = strings.ToValidUTF8(reason[:min(len(reason), room/2)], "")
	out.Headers[headerReason], out.Headers[headerStackTrace] = reason, reason
	return out
}

// Replay returns a copy of a dead letter for the queue that it came from.
func (e *Incoming) Replay(part *sdk.Delivery, queue string, frameSize int) Outgoing {
	out := e.Copy(part)
	out.Key = queue
	out.dropHeaders(func(name string) bool {
		return isDeathHeader(name) || name == headerReason || name == headerStackTrace || name == headerQueue || name == sdk.RetryHeader
	})
	if out.PropertiesSize() < frameSize-4*client.MaxShort {
		out.Headers[headerFromExchange], out.Headers[headerFromKey] = e.Origin()
		out.Headers[headerRetryCount] = int64(max(e.rounds(queue), 1))
	}
	return out
}

// Rotated returns a copy of a dead letter for the end of the queue that it is in.
func (e *Incoming) Rotated(part *sdk.Delivery, s *topology.Subscription, frameSize int) Outgoing {
	out := e.Copy(part)
	if source := e.Source(s); source != "" && out.PropertiesSize() < frameSize-2*client.MaxShort {
		out.Headers[headerQueue] = source
	}
	return out
}

// Delayed returns a copy of a message that has come early, for a queue to wait in.
func (e *Incoming) Delayed(queue string) Outgoing {
	out := e.Copy(nil)
	out.Key = queue
	exchange, key := e.published()
	out.noteDue(e.Due().UnixMilli(), exchange, key)
	return out
}

// Fit drops headers from a copy that a frame cannot carry, the largest first. It starts with those
// that the broker and its plugins add, which are what outgrew the frame.
func (o *Outgoing) Fit(frameSize int) {
	const tolerance = 8 // The broker does not count a frame's own framing.
	if o.PropertiesSize() <= frameSize+tolerance {
		return
	}
	o.dropHeaders(isDeathHeader)
	excess := o.PropertiesSize() - frameSize - tolerance
	names := slices.SortedFunc(maps.Keys(o.Headers), func(a, b string) int { return fieldSize(o.Headers[b]) - fieldSize(o.Headers[a]) })
	for _, prefix := range []string{"x-", ""} {
		for _, name := range names {
			if value, present := o.Headers[name]; present && excess > 0 && strings.HasPrefix(name, prefix) {
				excess -= 1 + len(name) + fieldSize(value)
				delete(o.Headers, name)
			}
		}
	}
}
