package rabbit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// copyTimeout bounds how long a copy may keep later acks waiting.
const copyTimeout = 15 * time.Second

// copier publishes a consumer's copies, over a channel that it opens on first need.
type copier struct {
	binder    *binder
	publisher *publisher
}

// send publishes a copy of each move, and records the outcome in it.
func (c *copier) send(ctx context.Context, moves []*move, build func(m *move, frameSize int) outgoing) {
	if c.publisher == nil || c.publisher.life.Err() != nil {
		c.close()
		var err error
		if c.publisher, err = c.binder.newPublisher(ctx, false); err != nil {
			fail(moves, err)
			return
		}
	}
	var copies []outgoing
	var sent []*move
	for _, m := range moves {
		out := build(m, c.publisher.frameSize())
		if m.err = checkShort(out.key); m.err != nil {
			continue
		}
		if size := propertiesSize(&out.Publishing); size > c.publisher.frameSize() {
			m.err = fmt.Errorf("%w: its headers take %d bytes, more than the broker's frame_max", sdk.ErrTooLarge, size)
			continue
		}
		copies, sent = append(copies, out), append(sent, m)
	}
	ctx, cancel := c.publisher.link.whileFlowing(ctx)
	defer cancel()
	for i, outcome := range c.publisher.sendAndWait(ctx, copies) {
		sent[i].err = outcome
	}
}

func (c *copier) close() {
	if c.publisher != nil {
		c.publisher.close()
		c.publisher = nil
	}
}

func fail(moves []*move, err error) {
	for _, m := range moves {
		m.err = err
	}
}

func unrouted(moves []*move) (rest []*move) {
	for _, m := range moves {
		if errors.Is(m.err, sdk.ErrUnroutable) {
			rest = append(rest, m)
		}
	}
	return rest
}

// copyTo returns a message as it arrived, or one part of it, addressed to a queue.
func (h held) copyTo(queue string) outgoing {
	e := h.envelope
	out := outgoing{key: queue, mandatory: true, Publishing: amqp.Publishing{
		// The expiration would discard the copy, and the broker checks the user id against ours.
		Headers: amqp.Table{}, ContentType: e.ContentType, ContentEncoding: e.ContentEncoding, Body: e.Body,
		DeliveryMode: amqp.Persistent, Priority: e.Priority, CorrelationId: e.CorrelationId, ReplyTo: e.ReplyTo,
		MessageId: e.MessageId, Timestamp: e.Timestamp, Type: e.Type, AppId: e.AppId,
	}}
	part := e.batched && h.delivery != nil
	if part {
		out.Body, out.ContentEncoding = h.delivery.Payload, e.encoding
	}
	if strings.HasPrefix(out.MessageId, idPrefix) {
		out.MessageId = ""
	}
	maps.Copy(out.Headers, e.Headers)
	delayed := cameDownLadder(e)
	maps.DeleteFunc(out.Headers, func(name string, _ any) bool {
		switch name {
		case headerSequence, headerDeliveryCount, "CC", "BCC": // The last two would route the copy to other queues too.
			return true
		case headerBatchFormat, headerBatchSize, headerDecompress:
			return part
		}
		return strings.HasPrefix(name, headerRungPrefix) || delayed && isDeathHeader(name)
	})
	return out
}

// park copies messages through the dead-letter exchange, as Spring does. Where
// that does not exist or leads nowhere, they go straight to the dead-letter
// queue, which is made if need be.
func (c *consumer) park(ctx context.Context, moves []*move) {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	dlx, dlq := c.deadLetterExchange(), c.deadLetterQueue()
	defer func() {
		for _, m := range moves {
			if m.err != nil {
				m.err = fmt.Errorf("park in queue %q: %w", dlq.name, m.err)
			}
		}
	}()
	if err := checkShort(dlq.name); err != nil {
		fail(moves, invalid("set a shorter dead-letter-queue-name: %w", err))
		return
	}
	sendTo := func(moves []*move, exchange, key string) []*move {
		c.copier.send(ctx, moves, func(m *move, frameSize int) outgoing {
			out := c.deadLetter(m, key, frameSize)
			out.exchange = exchange
			return out
		})
		return unrouted(moves)
	}
	rest := moves
	if dlx != amqp.DefaultExchange || c.DeadLetterKey != nil {
		err := c.binder.administer(ctx, func(a *admin) error { return a.findExchange(dlx) })
		if err == nil {
			rest = sendTo(moves, dlx, c.deadLetterKey())
		} else if !isMissing(err) {
			fail(moves, err)
			return
		}
		// Someone else's exchange of the default name may be closed to this user.
		if c.DLX == nil && !c.AutoBindDLQ && errors.Is(moves[0].err, errForbidden) {
			rest = moves
		}
	}
	if len(rest) == 0 {
		return
	}
	if err := c.binder.administer(ctx, func(a *admin) error { return a.ensureQueue(dlq) }); err != nil {
		fail(rest, err)
		return
	}
	sendTo(rest, amqp.DefaultExchange, dlq.name)
}

// deadLetter returns a copy with Spring's headers.
func (c *consumer) deadLetter(m *move, key string, frameSize int) outgoing {
	e := m.envelope
	out := m.copyTo(key)
	out.DeliveryMode = deliveryMode(c.options.RepublishMode)
	exchange, route := e.Exchange, e.RoutingKey
	if exchange == amqp.DefaultExchange {
		exchange, route = originOf(e)
	} else if cameDownLadder(e) {
		exchange = c.Prefix + c.destination
	}
	added := amqp.Table{
		headerFromExchange: exchange, headerFromKey: route, headerQueue: c.queue,
		headerRetryCount: int64(roundsOf(e, c.queue) + 1), headerReason: "", headerStackTrace: "",
	}
	maps.Copy(out.Headers, added)
	free := frameSize - propertiesSize(&out.Publishing)
	if free < 0 {
		// The message matters more than the notes on it.
		maps.DeleteFunc(out.Headers, func(name string, _ any) bool { return added[name] != nil || isDeathHeader(name) })
		return out
	}
	const leastRoom = 1024
	room := min(free, max(free-int(c.options.Headroom), leastRoom))
	reason := strings.ToValidUTF8(m.reason[:min(len(m.reason), room/2)], "")
	out.Headers[headerReason], out.Headers[headerStackTrace] = reason, reason
	return out
}
