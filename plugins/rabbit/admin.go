package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxShort is the length of AMQP's short strings: names, keys and most properties.
// The client ends the whole connection on a longer one.
const maxShort = 255

// admin declares and deletes over a channel of its own, since an error closes
// the channel, and calls on a shared one can swap replies.
type admin struct {
	binder  *binder
	link    *link
	channel *amqp.Channel
}

func (b *binder) administer(ctx context.Context, work func(*admin) error) error {
	l, err := b.consuming.get(ctx)
	if err != nil {
		return err
	}
	return await(ctx, func() error { return b.administerOn(l, work) })
}

func (b *binder) administerOn(l *link, work func(*admin) error) error {
	a := &admin{binder: b, link: l}
	defer func() {
		if a.channel != nil {
			_ = a.channel.Close()
		}
	}()
	return work(a)
}

// call runs one method, once it has checked the short strings that it sends.
func (a *admin) call(method func(*amqp.Channel) error, shorts ...string) error {
	if err := checkShort(shorts...); err != nil {
		return invalid("%w", err)
	}
	if a.channel == nil || a.channel.IsClosed() {
		channel, err := a.link.conn.Channel()
		if err != nil {
			return a.link.lost(err)
		}
		a.channel = channel
	}
	return method(a.channel)
}

func checkShort(texts ...string) error {
	for _, text := range texts {
		if len(text) > maxShort {
			return fmt.Errorf("AMQP allows %d bytes for a name, key or property, and %.40q... has %d", maxShort, text, len(text))
		}
	}
	return nil
}

type exchange struct {
	name, kind          string
	durable, autoDelete bool
	arguments           amqp.Table
	// hints says which option changes what the broker may object to.
	hints map[string]string
}

type queue struct {
	name                           string
	durable, autoDelete, exclusive bool
	arguments                      amqp.Table
	hints                          map[string]string
}

// Keys of hints that are not the name of an argument.
const (
	hintAccess      = "access"
	hintUnknownType = "unknown type"
)

func (a *admin) declareExchange(e exchange) error {
	declare := func(a *admin) error {
		return a.call(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(e.name, e.kind, e.durable, e.autoDelete, false, false, e.arguments)
		}, e.name, e.kind)
	}
	switch e.kind {
	case amqp.ExchangeTopic, amqp.ExchangeDirect, amqp.ExchangeFanout, amqp.ExchangeHeaders:
		return explainRefusal(declare(a), "exchange", e.name, e.hints)
	}
	// An unknown type makes some brokers end the connection, which other bindings use.
	spare, err := a.binder.dial(a.binder.life, "declarer", 0)
	if err != nil {
		return err
	}
	defer spare.close(a.binder.life)
	return explainRefusal(a.binder.administerOn(spare, declare), "exchange", e.name, e.hints)
}

// joinExchange declares a destination's exchange, but accepts an alternate
// exchange that another producer gave it. Consumers have no option for that.
func (a *admin) joinExchange(e exchange) error {
	err := a.declareExchange(e)
	if conflictOf(err) == "alternate-exchange" && e.arguments["alternate-exchange"] == nil {
		return nil
	}
	return err
}

func (a *admin) declareQueue(q queue) error {
	return explainRefusal(a.call(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(q.name, q.durable, q.autoDelete, q.exclusive, false, q.arguments)
		return err
	}, q.name), "queue", q.name, q.hints)
}

// ensureQueue declares a queue unless one of that name exists, in whatever form.
func (a *admin) ensureQueue(q queue) error {
	if _, err := a.countReady(q.name); !isMissing(err) {
		return err
	}
	return a.declareQueue(q)
}

func (a *admin) bind(queue, exchange, key string, arguments amqp.Table) error {
	shorts := slices.AppendSeq([]string{queue, exchange, key}, maps.Keys(arguments))
	return explainRefusal(a.call(func(ch *amqp.Channel) error {
		return ch.QueueBind(queue, key, exchange, false, arguments)
	}, shorts...), "the binding of queue", queue, map[string]string{hintAccess: "bind-queue=false"})
}

func (a *admin) countReady(queue string) (int, error) {
	state, err := a.inspectQueue(queue)
	return state.Messages, err
}

func (a *admin) inspectQueue(queue string) (state amqp.Queue, err error) {
	err = a.call(func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	}, queue)
	return state, err
}

// findExchange returns an error for which isMissing holds, if there is no such exchange.
func (a *admin) findExchange(name string) error {
	err := a.call(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeTopic, false, false, false, false, nil)
	}, name)
	if code, _ := replyOf(err); code == amqp.AccessRefused {
		return nil // A user may be allowed to publish and not to look.
	}
	return err
}

func (a *admin) deleteQueue(name string) error {
	if len(name) > maxShort {
		return nil
	}
	return a.call(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

func (a *admin) deleteExchange(name string) error {
	return a.call(func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) }, name)
}

// isMissing tells a name that does not exist from a queue whose node is down,
// which has the same code.
func isMissing(err error) bool {
	code, reason := replyOf(err)
	return code == amqp.NotFound && strings.HasPrefix(reason, "NOT_FOUND - no ")
}

var argumentPattern = regexp.MustCompile(`(inequivalent|invalid) arg '([^']+)'`)

// conflictOf returns the argument in which a declaration differs from what exists.
func conflictOf(err error) string {
	_, reason := replyOf(err)
	if match := argumentPattern.FindStringSubmatch(reason); match != nil && match[1] == "inequivalent" {
		return match[2]
	}
	return ""
}

func explainRefusal(err error, kind, name string, hints map[string]string) error {
	if err == nil {
		return nil
	}
	code, reason := replyOf(err)
	match := argumentPattern.FindStringSubmatch(reason)
	switch {
	case conflictOf(err) != "":
		return invalid("%s %q exists with another %s; make %s match it, or delete the %s: %w",
			kind, name, match[2], cmp.Or(hints[match[2]], "the declaration"), kind, err)
	case match != nil:
		return invalid("RabbitMQ does not accept %s for %s %q; change %s: %w",
			match[2], kind, name, cmp.Or(hints[match[2]], "its options"), err)
	case strings.Contains(reason, "exchange type"):
		return invalid("RabbitMQ does not know the type of exchange %q; %s: %w", name, hints[hintUnknownType], err)
	case code == amqp.AccessRefused:
		advice := "give the user permission"
		if hint := hints[hintAccess]; hint != "" {
			advice += ", or have it made by someone else and set " + hint
		}
		return invalid("not allowed to declare %s %q; %s: %w", kind, name, advice, err)
	case code == amqp.PreconditionFailed:
		return invalid("RabbitMQ does not accept the options of %s %q: %w", kind, name, err)
	case errors.As(err, new(*amqp.Error)):
		return fmt.Errorf("declare %s %q: %w", kind, name, err)
	}
	return err
}
