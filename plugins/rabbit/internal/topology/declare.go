package topology

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

func exchangeFor(o *config.Common, destination string) exchange {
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

// DeclareProducer makes what a producer needs.
func (a *Admin) DeclareProducer(o *config.Producer, spec *sdk.ProducerSpec, log *slog.Logger) error {
	e := exchangeFor(&o.Common, spec.Destination)
	if o.Alternate.Name != "" && !o.Alternate.Exists {
		e.arguments["alternate-exchange"] = o.Alternate.Name
		if err := a.declareAlternate(&o.Alternate); err != nil {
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
	for _, s := range Required(o, spec) {
		// The group's members own their queue's arguments. All that a producer needs is the queue.
		lenient := func(q queue) error {
			err := a.declareQueue(q)
			if conflictOf(err) != "" {
				log.Warn("using a required group's queue as it is", "binding", spec.Binding, "difference", err)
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

func (a *Admin) declareAlternate(o *config.Alternate) error {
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

// DeclareConsumer makes what a consumer needs.
func (a *Admin) DeclareConsumer(o *config.Consumer, s *Subscription) error {
	if o.DeclareExchange && !s.Replies {
		if err := a.joinExchange(exchangeFor(&o.Common, s.Destination)); err != nil {
			return err
		}
	}
	return s.declare(a, func(q queue) error {
		refusesTransient := a.conn.AtLeast(4, 3)
		if !q.durable && !q.exclusive && refusesTransient {
			q.durable = true
			return a.ensureQueue(q)
		}
		return a.declareQueue(q)
	}, o.Republish)
}

func (s *Subscription) declare(a *Admin, declareQueue func(queue) error, republishes bool) error {
	if s.AutoBindDLQ && s.Durable {
		if err := declareQueue(s.dlq()); err != nil {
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
		if err := a.bind(s.Queue, s.Prefix+s.Destination, key, arguments); err != nil {
			return err
		}
	}
	return nil
}

func (s *Subscription) bindDeadLetters(a *Admin, republishes bool) error {
	dlx := s.DeadLetterExchange()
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
	dlq, arguments := s.DeadLetterQueue(), textTable(s.DLQBindingArguments)
	if err := a.bind(dlq, dlx, s.DeadLetterRoute(), arguments); err != nil || !republishes {
		return err
	}
	return a.bind(dlq, dlx, s.Base, arguments)
}

// IsQuorum reports whether a subscription that has been declared has a quorum queue, which a
// virtual host's default or another program may have made it. It fails as [Admin.Probe] does.
func (a *Admin) IsQuorum(s *Subscription) (bool, error) {
	if !s.Durable && s.BindQueue {
		return false, nil
	}
	if s.BindQueue && !s.Quorum.Enabled {
		// Unlike a probe, this leaves no error in the broker's log for the usual queue.
		q := s.mainQueue()
		q.arguments["x-queue-type"] = "classic"
		if err := a.declareQueue(q); err == nil {
			return false, nil
		}
	}
	quorum, err := a.Probe(s.Queue)
	return quorum || s.BindQueue && s.Quorum.Enabled, err
}

// ParkingExchange names an exchange that leads only to the dead-letter queue. Unlike the default
// exchange it leaves the routing key free, which decides where a message goes when dlq-ttl ends.
func (s *Subscription) ParkingExchange() string { return s.DeadLetterQueue() + ".in" }

// DeclareParking makes the dead-letter queue, unless it exists in some form, and its exchange,
// which goes when the queue does.
func (a *Admin) DeclareParking(s *Subscription) error {
	if err := a.ensureQueue(s.dlq()); err != nil {
		return err
	}
	err := a.declareExchange(exchange{name: s.ParkingExchange(), kind: amqp.ExchangeFanout, durable: true, autoDelete: true})
	if err != nil {
		return err
	}
	return a.bind(s.DeadLetterQueue(), s.ParkingExchange(), "", nil)
}

// Unbind stops the flow to a queue that is about to go. The broker nacks what is
// on its way to a deleted queue, which its senders would take for a full one.
func (a *Admin) Unbind(s *Subscription) error {
	keys, arguments, err := s.bindings()
	for _, key := range keys {
		err = cmp.Or(err, a.call(func(ch *amqp.Channel) error {
			return ch.QueueUnbind(s.Queue, key, s.Prefix+s.Destination, arguments)
		}, slices.AppendSeq([]string{s.Queue, key, s.Prefix + s.Destination}, maps.Keys(arguments))...))
	}
	// Unlike a passive declare, a purge waits its turn behind those messages.
	return cmp.Or(err, a.call(func(ch *amqp.Channel) error {
		_, err := ch.QueuePurge(s.Queue, false)
		return err
	}, s.Queue))
}

// Delete removes the exchange, queues and delay topology that default options give.
func (a *Admin) Delete(destination string, groups []string, partitions int) error {
	var errs []error
	for _, group := range append([]string{sdk.AnonymousGroup}, groups...) {
		base := stemOf(destination) + group
		errs = append(errs, a.DeleteQueue(base+DLQSuffix), NewRetryLadder(&Subscription{Base: base}).remove(a, base, partitions))
		for i := sdk.NoPartition; i < partitions; i++ {
			errs = append(errs, a.DeleteQueue(WithPartition(base, i)))
		}
	}
	return errors.Join(append(errs,
		NewLadder(destination, false).remove(a, destination, partitions), NewLadder(destination, true).remove(a, destination, partitions),
		a.deleteExchange(destination))...)
}
