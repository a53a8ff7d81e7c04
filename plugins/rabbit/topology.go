package rabbit

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

const dlqSuffix = ".dlq"

// subscription names the queue of a group, or of one of its partitions.
type subscription struct {
	*commonOptions
	destination string
	// base is the queue's name without its partition. The dead-letter queue is named after it.
	base      string
	queue     string
	partition int
	anonymous bool
	durable   bool
}

func withPartition(name string, partition int) string {
	if partition == sdk.NoPartition {
		return name
	}
	return name + "-" + strconv.Itoa(partition)
}

func valueOr[T any](pointer *T, fallback T) T {
	if pointer == nil {
		return fallback
	}
	return *pointer
}

func (o *consumerOptions) subscription(spec *sdk.ConsumerSpec) subscription {
	stem := o.Prefix + spec.Destination + "."
	if o.GroupOnly {
		stem = o.Prefix
	}
	s := subscription{
		commonOptions: &o.commonOptions, destination: spec.Destination, partition: sdk.NoPartition,
		base: stem + cmp.Or(spec.Group, sdk.AnonymousGroup), anonymous: spec.Group == "",
	}
	if s.anonymous {
		var id [16]byte
		_, _ = rand.Read(id[:])
		s.queue = stem + o.AnonymousPrefix + base64.RawURLEncoding.EncodeToString(id[:])
		return s
	}
	if spec.Partitioned {
		s.partition = spec.InstanceIndex
	}
	s.queue, s.durable = withPartition(s.base, s.partition), o.Durable
	return s
}

func (o *producerOptions) requiredSubscriptions(spec *sdk.ProducerSpec) []subscription {
	first, end := sdk.NoPartition, 0
	if spec.Partitioned {
		first, end = 0, spec.PartitionCount
	}
	var all []subscription
	for _, group := range spec.RequiredGroups {
		base := o.Prefix + spec.Destination + "." + group
		if o.GroupOnly {
			base = group // Spring leaves the prefix out here, though not for consumers.
		}
		for partition := first; partition < end; partition++ {
			all = append(all, subscription{
				commonOptions: &o.commonOptions, destination: spec.Destination, durable: true,
				base: base, queue: withPartition(base, partition), partition: partition,
			})
		}
	}
	return all
}

func (o *commonOptions) exchange(destination string) exchange {
	e := exchange{
		name: o.Prefix + destination, kind: o.ExchangeType, arguments: amqp.Table{},
		durable: o.ExchangeDurable, autoDelete: o.ExchangeAutoDelete,
		hints: map[string]string{
			"type": "exchange-type and delayed-exchange", "durable": "exchange-durable",
			"auto_delete": "exchange-auto-delete", "alternate-exchange": "alternate-exchange.name",
			hintAccess: "declare-exchange=false", hintUnknownType: "correct exchange-type",
		},
	}
	if o.DelayedExchange {
		e.kind, e.arguments["x-delayed-type"] = "x-delayed-message", o.ExchangeType
		e.hints[hintUnknownType] = "enable its delayed-message plugin, or remove delayed-exchange, which delays do not need"
	}
	return e
}

// declare makes what a producer needs.
func (o *producerOptions) declare(a *admin, spec *sdk.ProducerSpec) error {
	e := o.exchange(spec.Destination)
	if o.Alternate.Name != "" && !o.Alternate.Exists {
		e.arguments["alternate-exchange"] = o.Alternate.Name
		if err := o.Alternate.declare(a); err != nil {
			return err
		}
	}
	if o.DeclareExchange {
		if err := a.joinExchange(e); err != nil {
			return err
		}
	} else if err := a.findExchange(e.name); err != nil {
		return fmt.Errorf("find exchange %q, since declare-exchange is false: %w", e.name, err)
	}
	for _, s := range o.requiredSubscriptions(spec) {
		// The group's members own their queue's arguments. All that a producer needs is the queue.
		lenient := func(q queue) error {
			err := a.declareQueue(q)
			if conflictOf(err) != "" {
				a.binder.log.Warn("using a required group's queue as it is", "binding", spec.Binding, "difference", err)
				return nil
			}
			return err
		}
		if err := s.declare(a, lenient, false); err != nil {
			return err
		}
	}
	return nil
}

func (o *alternateOptions) declare(a *admin) error {
	err := a.declareExchange(exchange{name: o.Name, kind: o.Type, durable: true, hints: map[string]string{
		"type": "alternate-exchange.type", hintAccess: "alternate-exchange.exists=true",
		hintUnknownType: "correct alternate-exchange.type",
	}})
	if err != nil || o.Queue == "" {
		return err
	}
	if err := a.ensureQueue(queue{name: o.Queue, durable: true}); err != nil {
		return err
	}
	if o.Type == amqp.ExchangeFanout || o.Type == amqp.ExchangeHeaders {
		return a.bind(o.Queue, o.Name, "", nil)
	}
	return a.bind(o.Queue, o.Name, o.RoutingKey, nil)
}

// declare makes what a consumer needs.
func (o *consumerOptions) declare(a *admin, s *subscription) error {
	if o.DeclareExchange {
		if err := a.joinExchange(o.exchange(s.destination)); err != nil {
			return err
		}
	}
	return s.declare(a, func(q queue) error {
		refusesTransient := a.link.major > 4 || a.link.major == 4 && a.link.minor >= 3
		if !q.durable && !q.exclusive && refusesTransient {
			q.durable = true
			return a.ensureQueue(q)
		}
		return a.declareQueue(q)
	}, o.Republish)
}

func (s *subscription) declare(a *admin, declareQueue func(queue) error, republishes bool) error {
	if s.AutoBindDLQ && s.durable {
		if err := declareQueue(s.deadLetterQueue()); err != nil {
			return err
		}
		if err := s.bindDeadLetters(a, republishes); err != nil {
			return err
		}
	}
	if !s.BindQueue {
		return nil
	}
	keys, arguments, err := s.bindings()
	if err != nil {
		return err
	}
	if err := declareQueue(s.mainQueue()); err != nil {
		return err
	}
	for _, key := range keys {
		if err := a.bind(s.queue, s.Prefix+s.destination, key, arguments); err != nil {
			return err
		}
	}
	return nil
}

func (s *subscription) bindings() (keys []string, arguments amqp.Table, err error) {
	partitioned := s.partition != sdk.NoPartition
	switch {
	case s.ExchangeType == amqp.ExchangeFanout && partitioned:
		return nil, nil, invalid("a fanout exchange cannot be partitioned; change exchange-type")
	case s.ExchangeType == amqp.ExchangeFanout:
		return []string{""}, nil, nil
	case s.ExchangeType == amqp.ExchangeHeaders:
		return []string{""}, textTable(s.BindingArguments), nil
	case s.BindingKey != nil && s.BindingDelimiter != "":
		keys = strings.Split(*s.BindingKey, s.BindingDelimiter)
	case partitioned:
		keys = []string{valueOr(s.BindingKey, s.destination)}
	default:
		keys = []string{valueOr(s.BindingKey, "#")}
	}
	for i := range keys {
		keys[i] = withPartition(keys[i], s.partition)
	}
	return keys, nil, nil
}

func textTable(texts map[string]string) amqp.Table {
	table := amqp.Table{}
	for name, text := range texts {
		table[name] = text
	}
	return table
}

func (s *subscription) deadLetterExchange() string { return valueOr(s.DLX, s.Prefix+"DLX") }

func (s *subscription) deadLetterKey() string { return valueOr(s.DeadLetterKey, s.queue) }

func (s *subscription) bindDeadLetters(a *admin, republishes bool) error {
	dlx := s.deadLetterExchange()
	if dlx == amqp.DefaultExchange {
		return nil
	}
	if s.DeclareDLX {
		err := a.declareExchange(exchange{name: dlx, kind: s.DLXType, durable: true, hints: map[string]string{
			"type": "dead-letter-exchange-type", hintAccess: "declare-dlx=false",
			hintUnknownType: "correct dead-letter-exchange-type",
		}})
		if err != nil {
			return err
		}
	}
	dlq, arguments := s.deadLetterQueue().name, textTable(s.DLQBindingArguments)
	if err := a.bind(dlq, dlx, s.deadLetterKey(), arguments); err != nil || !republishes {
		return err
	}
	return a.bind(dlq, dlx, s.base, arguments)
}

func (s *subscription) mainQueue() queue {
	limits := queueLimits{s.TTL, s.Expires, s.MaxLength, s.MaxLengthBytes, s.MaxPriority, s.Overflow, s.Lazy, s.SingleActive, s.Quorum}
	if s.anonymous {
		limits.quorum = quorumOptions{} // An exclusive queue cannot be replicated.
	}
	q := limits.queue(s.queue, "")
	q.durable, q.autoDelete, q.exclusive = s.durable, !s.durable, s.anonymous
	q.hints["durable"], q.hints["auto_delete"] = "durable-subscription", "durable-subscription"
	q.hints[hintAccess] = "bind-queue=false"
	q.set("x-dead-letter-exchange", "auto-bind-dlq and dead-letter-exchange", s.AutoBindDLQ, s.deadLetterExchange())
	q.set("x-dead-letter-routing-key", "auto-bind-dlq and dead-letter-routing-key", s.AutoBindDLQ, s.deadLetterKey())
	return q
}

func (s *subscription) deadLetterQueue() queue {
	limits := queueLimits{
		s.DLQTTL, s.DLQExpires, s.DLQMaxLength, s.DLQMaxLengthBytes, s.DLQMaxPriority,
		s.DLQOverflow, s.DLQLazy, s.DLQSingleActive, s.DLQQuorum,
	}
	q := limits.queue(cmp.Or(s.DLQName, s.base+dlqSuffix), "dlq-")
	q.set("x-dead-letter-exchange", "dlq-dead-letter-exchange", s.DLQExchange != nil, valueOr(s.DLQExchange, ""))
	q.set("x-dead-letter-routing-key", "dlq-dead-letter-routing-key", s.DLQKey != nil, valueOr(s.DLQKey, ""))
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
	quorum             quorumOptions
}

func (l queueLimits) queue(name, twin string) queue {
	q := queue{name: name, durable: true, arguments: amqp.Table{}, hints: map[string]string{}}
	q.set("x-message-ttl", twin+"ttl", l.ttl != nil, valueOr(l.ttl, 0).Milliseconds())
	q.set("x-expires", twin+"expires", l.expires != nil, valueOr(l.expires, 0).Milliseconds())
	q.set("x-max-length", twin+"max-length", l.maxLength != nil, valueOr(l.maxLength, 0))
	q.set("x-max-length-bytes", twin+"max-length-bytes", l.maxBytes != nil, int64(valueOr(l.maxBytes, 0)))
	q.set("x-max-priority", twin+"max-priority", l.maxPriority != nil, valueOr(l.maxPriority, 0))
	q.set("x-overflow", twin+"overflow-behavior", l.overflow != "", l.overflow)
	q.set("x-queue-mode", twin+"lazy", l.lazy, "lazy")
	q.set("x-single-active-consumer", twin+"single-active-consumer", l.singleActive, true)
	on, limit, size := l.quorum.Enabled, l.quorum.DeliveryLimit, l.quorum.InitialGroupSize
	q.set("x-queue-type", twin+"quorum.enabled", on, "quorum")
	q.set("x-delivery-limit", twin+"quorum.delivery-limit", on && limit != nil, valueOr(limit, 0))
	q.set("x-quorum-initial-group-size", twin+"quorum.initial-group-size", on && size != nil, valueOr(size, 0))
	return q
}

// set notes which option governs an argument, and adds the argument if it is wanted.
func (q queue) set(argument, option string, wanted bool, value any) {
	q.hints[argument] = option
	if wanted {
		q.arguments[argument] = value
	}
}
