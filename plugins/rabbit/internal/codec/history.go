package codec

import (
	"cmp"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
)

// death is an entry of the x-death header, which lists the latest first.
type death struct {
	queue, reason, exchange, key string
	count                        int64
}

func (d death) isDelay() bool {
	_, delay := topology.CutDelaySuffix(d.queue)
	return delay
}

func (e *Incoming) deaths() []death {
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

func textOf(field any) string {
	if data, ok := field.([]byte); ok {
		return string(data)
	}
	text, _ := field.(string)
	return text
}

// onlyDelayed reports whether a message's deaths are just the steps of its delay.
func (e *Incoming) onlyDelayed() bool {
	deaths := e.deaths()
	return len(deaths) > 0 && deaths[0].isDelay()
}

// Due returns when a delayed message is due, and the zero time for any other.
func (e *Incoming) Due() time.Time {
	if due, ok := e.Headers[headerDue].(int64); ok {
		return time.UnixMilli(due)
	}
	return time.Time{}
}

// Returns counts how often a quorum queue has taken a message back.
func (e *Incoming) Returns() int64 {
	if !e.Redelivered {
		return 0
	}
	count, _ := integerOf(e.Headers[headerDeliveryCount])
	return count
}

// rounds counts how often a message has left a queue for the dead-letter
// queue. RabbitMQ 4 counts only what it dead-letters itself, and not copies.
func (e *Incoming) rounds(queue string) int {
	var rounds int64
	if _, wasParked := e.Headers[headerFromExchange]; wasParked {
		rounds, _ = integerOf(e.Headers[headerRetryCount])
	}
	for _, d := range e.deaths() {
		if d.queue == queue {
			rounds = max(rounds, d.count)
		}
	}
	return int(min(max(rounds, 0), 1<<30))
}

// published returns where a message of a group's queue was sent.
func (e *Incoming) published() (exchange, key string) {
	exchange, key = e.Exchange, e.RoutingKey
	if exchange == amqp.DefaultExchange {
		return e.Origin()
	}
	if e.onlyDelayed() {
		exchange, _ = topology.CutDelaySuffix(exchange)
		// Another program may have copied these headers from a message that it received.
		if e.Headers[headerDueExchange] == exchange {
			key = textOf(e.Headers[headerDueKey])
		}
	}
	return exchange, key
}

// Origin returns where a message was sent, before any parking.
func (e *Incoming) Origin() (exchange, key string) {
	if key, ok := e.Headers[headerFromKey].(string); ok {
		return textOf(e.Headers[headerFromExchange]), key
	}
	if key, ok := e.Headers[headerDueKey].(string); ok {
		return textOf(e.Headers[headerDueExchange]), key
	}
	for _, d := range e.deaths() {
		if d.reason != "expired" || !d.isDelay() && !strings.HasSuffix(d.queue, topology.DLQSuffix) {
			return d.exchange, d.key
		}
	}
	return e.Exchange, e.RoutingKey
}

// lastDeath returns the entry for the broker's own dead-lettering, if that is
// how a message came to the dead-letter queue.
func (e *Incoming) lastDeath() (death, bool) {
	deaths := e.deaths()
	if len(deaths) == 0 || deaths[0].isDelay() {
		return death{}, false
	}
	_, republished := e.Headers[headerReason]
	return deaths[0], !republished
}

// Source returns the queue that a dead letter of a subscription's dead-letter queue left, or "" if it does not say.
func (e *Incoming) Source(s *topology.Subscription) string {
	if d, ok := e.lastDeath(); ok {
		return d.queue
	}
	// Spring republishes with the queue's name as the key, unless it is given another.
	if e.Exchange != amqp.DefaultExchange && s.DeadLetterKey == nil && e.RoutingKey != s.DeadLetterQueue() {
		return e.RoutingKey
	}
	return textOf(e.Headers[headerQueue])
}

func (e *Incoming) reason() string {
	if d, ok := e.lastDeath(); ok {
		return "dead-lettered by RabbitMQ: " + d.reason
	}
	return explain(textOf(e.Headers[headerReason]), textOf(e.Headers[headerStackTrace]))
}

// explain puts a Java stack trace's root cause before the message. Spring's message
// is that of a wrapper, which says only that the attempts are used up.
func explain(message, trace string) string {
	const marker = "\nCaused by: "
	at := strings.LastIndex(trace, marker)
	if at < 0 || message == "" {
		return cmp.Or(message, trace)
	}
	cause, _, _ := strings.Cut(trace[at+len(marker):], "\n")
	if cause = strings.TrimSpace(cause); strings.Contains(message, cause) {
		return message
	}
	return cause + " (" + message + ")"
}
