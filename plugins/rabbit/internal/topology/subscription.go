package topology

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

// DLQSuffix ends the default name of a dead-letter queue.
const DLQSuffix = ".dlq"

// reservedPrefix starts the names of the broker's own exchanges, and may start no other name.
const reservedPrefix = "amq."

// stemOf starts the names that derive from an exchange's.
func stemOf(exchange string) string {
	if rest, reserved := strings.CutPrefix(exchange, reservedPrefix); reserved {
		return "amq-" + rest + "."
	}
	return exchange + "."
}

// Subscription names the queue of a group, or of one of its partitions.
type Subscription struct {
	*config.Common
	Destination string
	// Base is the queue's name without its partition. The dead-letter queue is named after it.
	Base      string
	Queue     string
	Partition int
	Anonymous bool
	Durable   bool
	// Replies is set for an asker's queue, which has no exchange.
	Replies bool
}

// WithPartition adds a partition's suffix to a name or key.
func WithPartition(name string, partition int) string {
	if partition == sdk.NoPartition {
		return name
	}
	return name + "-" + strconv.Itoa(partition)
}

// Subscribed returns the subscription that a consumer reads.
func Subscribed(o *config.Consumer, spec *sdk.ConsumerSpec) Subscription {
	stem := stemOf(o.Prefix + spec.Destination)
	if o.GroupOnly {
		stem = o.Prefix
	}
	s := Subscription{
		Common: &o.Common, Destination: spec.Destination, Partition: sdk.NoPartition,
		Base: stem + cmp.Or(spec.Group, sdk.AnonymousGroup), Anonymous: spec.Group == "",
	}
	if spec.Replies {
		s.Queue, s.Replies = spec.Destination, true
		return s
	}
	if s.Anonymous {
		var id [16]byte
		_, _ = rand.Read(id[:])
		s.Queue = stem + o.AnonymousPrefix + base64.RawURLEncoding.EncodeToString(id[:])
		return s
	}
	if spec.Partitioned {
		s.Partition = spec.InstanceIndex
	}
	s.Queue, s.Durable = WithPartition(s.Base, s.Partition), o.Durable
	return s
}

// Required returns the subscriptions of a producer's required groups.
func Required(o *config.Producer, spec *sdk.ProducerSpec) []Subscription {
	first, end := sdk.NoPartition, 0
	if spec.Partitioned {
		first, end = 0, spec.PartitionCount
	}
	var all []Subscription
	for _, group := range spec.RequiredGroups {
		base := stemOf(o.Prefix+spec.Destination) + group
		if o.GroupOnly {
			base = group // Spring leaves the prefix out here, though not for consumers.
		}
		for partition := first; partition < end; partition++ {
			all = append(all, Subscription{
				Common: &o.Common, Destination: spec.Destination, Durable: true,
				Base: base, Queue: WithPartition(base, partition), Partition: partition,
			})
		}
	}
	return all
}

func (s *Subscription) bindings() (keys []string, arguments amqp.Table, err error) {
	partitioned := s.Partition != sdk.NoPartition
	switch {
	case s.Replies:
		return nil, nil, nil
	case s.ExchangeType == amqp.ExchangeFanout && partitioned:
		return nil, nil, config.Invalid("a fanout exchange cannot be partitioned; change exchange-type")
	case s.ExchangeType == amqp.ExchangeFanout:
		return []string{""}, nil, nil
	case s.ExchangeType == amqp.ExchangeHeaders:
		return []string{""}, textTable(s.BindingArguments), nil
	case s.BindingKey != nil && s.BindingDelimiter != "":
		keys = strings.Split(*s.BindingKey, s.BindingDelimiter)
	case partitioned:
		keys = []string{config.ValueOr(s.BindingKey, s.Destination)}
	default:
		keys = []string{config.ValueOr(s.BindingKey, "#")}
	}
	for i := range keys {
		keys[i] = WithPartition(keys[i], s.Partition)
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

// DeadLetterExchange names the exchange that dead letters go to.
func (s *Subscription) DeadLetterExchange() string { return config.ValueOr(s.DLX, s.Prefix+"DLX") }

// DeadLetterQueue names the queue that they wait in.
func (s *Subscription) DeadLetterQueue() string { return cmp.Or(s.DLQName, s.Base+DLQSuffix) }

// DeadLetterRoute is their routing key.
func (s *Subscription) DeadLetterRoute() string { return config.ValueOr(s.DeadLetterKey, s.Queue) }
