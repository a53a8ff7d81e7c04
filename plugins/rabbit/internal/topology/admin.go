// Package topology names, declares and inspects exchanges and queues as Spring Cloud Stream does,
// and the queues in which delayed messages wait.
package topology

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
)

// Admin declares and deletes over a channel of its own, since an error closes
// the channel, and calls on a shared one can swap replies.
type Admin struct {
	conn    *client.Conn
	channel *amqp.Channel
	// newest is the last quorum queue that this has made.
	newest string
}

// Administer runs work on the client's consuming connection. Work that is given up on carries on.
func Administer(ctx context.Context, c *client.Client, work func(*Admin) error) error {
	conn, err := c.Consuming(ctx)
	if err != nil {
		return err
	}
	return client.Await(ctx, func() error { return AdministerOn(conn, work) })
}

// AdministerOn runs work on a connection, for as long as the broker takes.
func AdministerOn(conn *client.Conn, work func(*Admin) error) error {
	a := &Admin{conn: conn}
	defer func() {
		if a.newest != "" {
			a.flushQuorumNames()
		}
		if a.channel != nil {
			_ = a.channel.Close()
		}
	}()
	return work(a)
}

// Ping makes a round trip.
func (a *Admin) Ping() error { return a.call(func(*amqp.Channel) error { return nil }) }

// call runs one method, once it has checked the short strings that it sends.
func (a *Admin) call(method func(*amqp.Channel) error, shorts ...string) error {
	if err := client.CheckShort(shorts...); err != nil {
		return config.Invalid("%w", err)
	}
	if a.channel == nil || a.channel.IsClosed() {
		channel, err := a.conn.Channel()
		if err != nil {
			return a.conn.Lost(err)
		}
		a.channel = channel
	}
	return method(a.channel)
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

func (a *Admin) declareExchange(e exchange) error {
	declare := func(a *Admin) error {
		return a.call(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(e.name, e.kind, e.durable, e.autoDelete, false, false, e.arguments)
		}, e.name, e.kind)
	}
	switch e.kind {
	case amqp.ExchangeTopic, amqp.ExchangeDirect, amqp.ExchangeFanout, amqp.ExchangeHeaders:
		return explainRefusal(declare(a), "exchange", e.name, e.hints)
	}
	// An unknown type makes some brokers end the connection, which other bindings use.
	err := a.conn.Apart(func(spare *client.Conn) error { return AdministerOn(spare, declare) })
	return explainRefusal(err, "exchange", e.name, e.hints)
}

// joinExchange declares a destination's exchange, but accepts an alternate
// exchange that another producer gave it. Consumers have no option for that.
func (a *Admin) joinExchange(e exchange) error {
	if strings.HasPrefix(e.name, reservedPrefix) {
		return a.findExchange(e.name)
	}
	err := a.declareExchange(e)
	if conflictOf(err) == "alternate-exchange" && e.arguments["alternate-exchange"] == nil {
		return nil
	}
	return err
}

func (a *Admin) declareQueue(q queue) error {
	newQuorum := false
	if q.arguments["x-queue-type"] == "quorum" {
		_, err := a.Inspect(q.name)
		newQuorum = client.IsMissing(err)
	}
	err := a.declareUnchecked(q)
	if err == nil && newQuorum {
		a.newest = q.name
	}
	return explainRefusal(err, "queue", q.name, q.hints)
}

func (a *Admin) declareUnchecked(q queue) error {
	return a.call(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(q.name, q.durable, q.autoDelete, q.exclusive, false, q.arguments)
		return err
	}, q.name)
}

// flushQuorumNames makes a new quorum queue survive a killed node. The node keeps the queue's name
// in a write cache at first, and starts the queue empty if that is lost, in spite of any confirms.
// Making another quorum queue writes the cache out. A user who may not do that can still go on.
func (a *Admin) flushQuorumNames() {
	suffix := ".flush." + rand.Text()[:8]
	scratch := queue{
		name:    strings.ToValidUTF8(a.newest[:min(len(a.newest), client.MaxShort-len(suffix))], "") + suffix,
		durable: true, arguments: amqp.Table{"x-queue-type": "quorum", "x-expires": time.Minute.Milliseconds()},
	}
	if a.declareUnchecked(scratch) == nil {
		_ = a.DeleteQueue(scratch.name) // or else it expires
	}
}

// ensureQueue declares a queue unless one of that name exists, in whatever form.
func (a *Admin) ensureQueue(q queue) error {
	_, err := a.Inspect(q.name)
	switch {
	case client.IsMissing(err):
		return a.declareQueue(q)
	case client.IsForbidden(err):
		return nil // A user who may not look may not declare either, and what follows shows whether it exists.
	}
	return err
}

func (a *Admin) bind(queue, exchange, key string, arguments amqp.Table) error {
	shorts := slices.AppendSeq([]string{queue, exchange, key}, maps.Keys(arguments))
	return explainRefusal(a.call(func(ch *amqp.Channel) error {
		return ch.QueueBind(queue, key, exchange, false, arguments)
	}, shorts...), "the binding of queue", queue, map[string]string{hintAccess: "bind-queue=false"})
}

// Inspect counts a queue's ready messages and its consumers. RabbitMQ 4.2.6 and 4.3.0 allow that
// only to a user who may configure the queue.
func (a *Admin) Inspect(queue string) (state amqp.Queue, err error) {
	err = a.call(func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	}, queue)
	return state, err
}

// Probe reports whether a queue is a quorum queue. It fails as a consumer would if the queue is
// missing or the user may not read it, and takes no message.
//
// AMQP has no call for this, but the broker names the queue's type when it refuses an argument.
func (a *Admin) Probe(name string) (quorum bool, err error) {
	err = a.call(func(ch *amqp.Channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(name, "", false, false, false, false, amqp.Table{"x-stream-offset": false})
		return err
	}, name)
	if code, reason := client.ReplyOf(err); code == amqp.PreconditionFailed {
		return strings.HasSuffix(reason, "quorum_queue"), nil
	}
	return false, err
}

// findExchange returns an error for which client.IsMissing holds, if there is no such exchange.
func (a *Admin) findExchange(name string) error {
	err := a.call(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeTopic, false, false, false, false, nil)
	}, name)
	if client.IsForbidden(err) {
		return nil // A user may be allowed to publish and not to look.
	}
	return err
}

// DeleteQueue succeeds also if there is no such queue.
func (a *Admin) DeleteQueue(name string) error {
	if len(name) > client.MaxShort {
		return nil
	}
	return a.call(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

func (a *Admin) deleteExchange(name string) error {
	if strings.HasPrefix(name, reservedPrefix) {
		return nil
	}
	return a.call(func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) }, name)
}

var argumentPattern = regexp.MustCompile(`(inequivalent|invalid) arg '([^']+)'`)

// conflictOf returns the argument in which a declaration differs from what exists.
func conflictOf(err error) string {
	_, reason := client.ReplyOf(err)
	if match := argumentPattern.FindStringSubmatch(reason); match != nil && match[1] == "inequivalent" {
		return match[2]
	}
	return ""
}

func explainRefusal(err error, kind, name string, hints map[string]string) error {
	if err == nil {
		return nil
	}
	code, reason := client.ReplyOf(err)
	match := argumentPattern.FindStringSubmatch(reason)
	switch {
	case conflictOf(err) != "":
		return config.Invalid("%s %q exists with another %s; make %s match it, or delete the %s: %w",
			kind, name, match[2], cmp.Or(hints[match[2]], "the declaration"), kind, err)
	case match != nil:
		return config.Invalid("RabbitMQ does not accept %s for %s %q; change %s: %w",
			match[2], kind, name, cmp.Or(hints[match[2]], "its options"), err)
	case strings.Contains(reason, "exchange type"):
		return config.Invalid("RabbitMQ does not know the type of exchange %q; %s: %w", name, hints[hintUnknownType], err)
	case code == amqp.AccessRefused:
		advice := "give the user permission"
		if hint := hints[hintAccess]; hint != "" {
			advice += ", or have it made by someone else and set " + hint
		}
		return config.Invalid("not allowed to declare %s %q; %s: %w", kind, name, advice, err)
	case code == amqp.PreconditionFailed:
		return config.Invalid("RabbitMQ does not accept the options of %s %q: %w", kind, name, err)
	case errors.As(err, new(*amqp.Error)):
		return fmt.Errorf("declare %s %q: %w", kind, name, err)
	}
	return err
}
