package topology

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

func (s *Subscription) mainQueue() queue {
	limits := queueLimits{s.TTL, s.Expires, s.MaxLength, s.MaxLengthBytes, s.MaxPriority, s.Overflow, s.Lazy, s.SingleActive, s.Quorum}
	if s.Anonymous {
		limits.quorum = config.Quorum{} // An exclusive queue cannot be replicated.
	}
	q := limits.queue(s.Queue, "")
	q.durable, q.autoDelete, q.exclusive = s.Durable, !s.Durable, s.Anonymous
	q.hints["durable"], q.hints["auto_delete"] = "durable-subscription", "durable-subscription"
	q.hints[hintAccess] = "bind-queue=false"
	q.set("x-dead-letter-exchange", "auto-bind-dlq and dead-letter-exchange", s.AutoBindDLQ, s.DeadLetterExchange())
	q.set("x-dead-letter-routing-key", "auto-bind-dlq and dead-letter-routing-key", s.AutoBindDLQ, s.DeadLetterRoute())
	return q
}

func (s *Subscription) dlq() queue {
	limits := queueLimits{
		s.DLQTTL, s.DLQExpires, s.DLQMaxLength, s.DLQMaxLengthBytes, s.DLQMaxPriority,
		s.DLQOverflow, s.DLQLazy, s.DLQSingleActive, s.DLQQuorum,
	}
	q := limits.queue(s.DeadLetterQueue(), "dlq-")
	q.set("x-dead-letter-exchange", "dlq-dead-letter-exchange", s.DLQExchange != nil, config.ValueOr(s.DLQExchange, ""))
	q.set("x-dead-letter-routing-key", "dlq-dead-letter-routing-key", s.DLQKey != nil, config.ValueOr(s.DLQKey, ""))
	return q
}

// queueLimits are the options that have a twin for the dead-letter queue.
type queueLimits struct {
	ttl, expires       *time.Duration
	maxLength          *int64
	maxBytes           *sdk.Size
	maxPriority        *int64
	overflow           string
	lazy, singleActive bool
	quorum             config.Quorum
}

func (l queueLimits) queue(name, twin string) queue {
	q := queue{name: name, durable: true, arguments: amqp.Table{}, hints: map[string]string{}}
	q.set("x-message-ttl", twin+"ttl", l.ttl != nil, config.ValueOr(l.ttl, 0).Milliseconds())
	q.set("x-expires", twin+"expires", l.expires != nil, config.ValueOr(l.expires, 0).Milliseconds())
	q.set("x-max-length", twin+"max-length", l.maxLength != nil, config.ValueOr(l.maxLength, 0))
	q.set("x-max-length-bytes", twin+"max-length-bytes", l.maxBytes != nil, int64(config.ValueOr(l.maxBytes, 0)))
	q.set("x-max-priority", twin+"max-priority", l.maxPriority != nil, config.ValueOr(l.maxPriority, 0))
	q.set("x-overflow", twin+"overflow-behavior", l.overflow != "", l.overflow)
	q.set("x-queue-mode", twin+"lazy", l.lazy, "lazy")
	q.set("x-single-active-consumer", twin+"single-active-consumer", l.singleActive, true)
	on, limit, size := l.quorum.Enabled, l.quorum.DeliveryLimit, l.quorum.InitialGroupSize
	q.set("x-queue-type", twin+"quorum.enabled", on, "quorum")
	q.set("x-delivery-limit", twin+"quorum.delivery-limit", on && limit != nil, config.ValueOr(limit, 0))
	q.set("x-quorum-initial-group-size", twin+"quorum.initial-group-size", on && size != nil, config.ValueOr(size, 0))
	return q
}

// set notes which option governs an argument, and adds the argument if it is wanted.
func (q queue) set(argument, option string, wanted bool, value any) {
	q.hints[argument] = option
	if wanted {
		q.arguments[argument] = value
	}
}
