package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/core/outbox/internal/relay"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk/wake"
)

// ConsumeOption changes how [Consume] handles an input.
type ConsumeOption func(*consumeSettings)

type consumeSettings struct {
	idExpression string
	conditions   []core.Condition
}

// IDExpression takes each message's id from an expression, such as headers['eventId'] or
// payload.orderId. Where that is null or empty, the message's own id counts.
func IDExpression(expression string) ConsumeOption {
	return func(s *consumeSettings) { s.idExpression = expression }
}

// Matching gives the handler only some messages, as the conditions of [core.Consume] do.
func Matching(conditions ...core.Condition) ConsumeOption {
	return func(s *consumeSettings) { s.conditions = append(s.conditions, conditions...) }
}

var (
	errNoID = errors.New(`the message has no id, so the inbox cannot tell a duplicate; ` +
		`have its sender set one, or give outbox.Consume an expression such as outbox.IDExpression("payload.orderId")`)
	errElements = errors.New("outbox.IDExpression cannot tell the elements of an array apart; have the handler take a slice")
	errHeld     = errors.New("a handler of outbox.Consume cannot hold its message, since its transaction ends when it returns")
)

// Consume is [core.Consume] with a transaction, which commits if the handler succeeds. It has
// the handler's writes, what it gives to [Send] or [core.Sender.Emit], and a record of the
// message's group, destination and id. A message that is on record is acked unseen.
//
// While the database cannot start the transaction, the message waits and uses no attempt.
// The handler must not commit or roll back.
func Consume[T, Tx any](b *Outbox[Tx], name string, handler func(context.Context, Tx, core.Message[T]) error, options ...ConsumeOption) {
	var s consumeSettings
	for _, option := range options {
		option(&s)
	}
	expression, err := message.Compile("outbox.IDExpression", s.idExpression, "core.ID when sending")
	host.Of(b.host).AddFunctions(err)
	b.inputs = append(b.inputs, name)
	core.Consume(b.host, name, func(ctx context.Context, m core.Message[T]) error {
		id, err := idOf(ctx, expression, m)
		if err != nil {
			return core.Permanent(err)
		}
		m.ID = id
		return b.handle(ctx, &m.Metadata, func(ctx context.Context, tx Tx) error { return handler(ctx, tx, m) })
	}, s.conditions...)
}

func idOf[T any](ctx context.Context, expression *spel.Expression, m core.Message[T]) (id string, _ error) {
	if expression != nil {
		// The handler's payload would not do: a missing number is zero there, and so an id that messages share.
		view := new(inbound.MessageOf(ctx))
		if data, err := message.For[T](*view); err == nil && message.DecodeElements[T](data) != nil {
			return "", errElements
		}
		value, err := expression.Eval(view)
		if value != nil && err == nil {
			id, err = expression.Text(view)
		}
		if err != nil {
			return "", fmt.Errorf("outbox.IDExpression: %w", err)
		}
	}
	if id == "" && m.ID == "" {
		return "", errNoID
	}
	return cmp.Or(id, m.ID), nil
}

// handle commits within the attempt, so that a failed commit is a failed attempt.
func (b *Outbox[Tx]) handle(ctx context.Context, m *core.Metadata, handler func(context.Context, Tx) error) error {
	own, isNew, err := b.awaitRecord(ctx, m)
	if err != nil {
		return err
	}
	tx := store.Wrap(b.db, own)
	defer tx.Rollback(ctx) //nolint:errcheck // it follows a commit, or an error that says more
	if !isNew {
		return nil
	}
	var emits emitted
	defer emits.end() //nolint:errcheck // for a panic
	err = handler(outbound.WithEmitter(ctx, func(ctx context.Context, out *outbound.Output, payload outbound.Payload, options []outbound.Option) error {
		return emits.add(func() error { return b.send(ctx, tx, out, payload, options) })
	}), own)
	if err := cmp.Or(failure.UnlessSkip(err), emits.end()); err != nil {
		return err
	}
	if work.From(ctx).Deferred() {
		return core.Permanent(errHeld)
	}
	if err := tx.Commit(ctx); err != nil {
		return fmt.Errorf("committing the handler's transaction: %w", err)
	}
	return nil
}

// emitted lets a handler's emits use its transaction one at a time, and only while it runs.
type emitted struct {
	mu    sync.Mutex
	ended bool
	// failure fails the attempt even if the handler ignores it.
	failure error
}

func (e *emitted) add(send func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ended {
		return core.ErrStale
	}
	err := send()
	e.failure = cmp.Or(e.failure, err)
	return err
}

func (e *emitted) end() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ended = true
	return e.failure
}

// awaitRecord waits in the message's place through an outage, which is not the message's failure.
func (b *Outbox[Tx]) awaitRecord(ctx context.Context, m *core.Metadata) (Tx, bool, error) {
	tx, isNew, err := b.record(ctx, m)
	if err == nil {
		return tx, isNew, nil
	}
	if in, ok := host.Of(b.host).FindInput(m.Binding); ok {
		in.Observer.Stalled(m, "the inbox cannot record a message: "+err.Error())
		defer in.Observer.Stalled(m, "")
	}
	for waits := relay.NewBackOff(); err != nil; tx, isNew, err = b.record(ctx, m) {
		if work.From(ctx).Any(work.Input.Revoked) || !wake.Sleep(ctx, waits.NextBackOff()) {
			return tx, false, core.Requeue(fmt.Errorf("the inbox cannot record the message: %w", err))
		}
	}
	return tx, isNew, nil
}

// record leaves a transaction open unless it fails.
func (b *Outbox[Tx]) record(ctx context.Context, m *core.Metadata) (own Tx, isNew bool, err error) {
	own, err = store.Begin(ctx, b.db)
	if err != nil {
		return own, false, err
	}
	tx := store.Wrap(b.db, own)
	isNew, err = b.relay.Record(ctx, tx, m.Group, m.Destination, m.ID, b.settings.retention)
	if err != nil {
		_ = tx.Rollback(ctx) // err says more
	}
	return own, isNew, err
}

func (b *Outbox[Tx]) checkInputs() error {
	var mistakes []error
	for _, in := range host.Of(b.host).Inputs() {
		var usesInbox bool
		for _, name := range b.inputs {
			calls, composed := host.Of(b.host).Calls(in, name)
			usesInbox = usesInbox || calls
			if composed {
				mistakes = append(mistakes, in.Wrap(fmt.Errorf("%q uses the inbox, and cannot follow another function, whose results would share one id", name)))
			}
		}
		if !usesInbox {
			continue
		}
		var delays time.Duration
		for _, delay := range in.Binding.Consumer.RetryDelays {
			delays += delay
		}
		if delays >= b.settings.retention {
			mistakes = append(mistakes, in.Wrap(fmt.Errorf("consumer.retry-delays add up to %s, and the inbox forgets an id after %s; raise outbox.Retention", delays, b.settings.retention)))
		}
		if in.Binding.Group == "" {
			mistakes = append(mistakes, in.Wrap(errors.New("the inbox needs a group, whose members share the records; set the binding's group")))
		}
	}
	return errors.Join(mistakes...)
}
