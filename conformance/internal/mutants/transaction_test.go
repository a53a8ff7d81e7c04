package mutants

import (
	"context"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// refTransaction is one on its way through the reference.
type refTransaction struct {
	sdk.Transaction
	c         *refConsumer
	producers []*refProducer
}

func (c *refConsumer) Transact(ctx context.Context, transaction sdk.Transaction) (err error) {
	t := &refTransaction{Transaction: transaction, c: c}
	for _, output := range transaction.Outputs {
		p, err := c.binder.BindProducer(ctx, output.Spec)
		if err != nil {
			return err
		}
		t.producers = append(t.producers, p.(*refProducer))
	}
	time.Sleep(refLatency)
	c.topic.change(func() {
		switch transact := c.topic.broker.transact; {
		case c.broken:
			err = errLost
		case transact != nil:
			err = transact(t)
		default:
			err = t.run(t.store, t.settle)
		}
	})
	return err
}

// run takes the steps, unless the transaction must be aborted.
func (t *refTransaction) run(steps ...func()) error {
	var aborted sdk.AbortError
	for _, s := range t.Settlements {
		if t.c.held[s.Token] == nil {
			aborted.Settlements = append(aborted.Settlements, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		}
	}
	for at, output := range t.Outputs {
		for i := range output.Messages {
			if output.Messages[i].Size() > refMaxBytes {
				aborted.Messages = append(aborted.Messages, sdk.MessageFailure{Output: at, Index: i, Err: sdk.ErrTooLarge})
			}
		}
	}
	if len(aborted.Settlements)+len(aborted.Messages) > 0 {
		return &aborted
	}
	for _, step := range steps {
		step()
	}
	return nil
}

func (t *refTransaction) store() {
	for i, p := range t.producers {
		for _, message := range t.Outputs[i].Messages {
			_ = p.store(message) // run checks for refusals
		}
		p.topic.dispatch()
	}
}

func (t *refTransaction) settle() {
	for _, s := range t.Settlements {
		_ = t.c.settle(s) // run checks the tokens
	}
}

var transactionMutants = []mutant{
	{name: "transaction-forgets-acks", aimedAt: "transaction/commits", transact: func(t *refTransaction) error { return t.run(t.store) }},
	{name: "transaction-has-one-output", aimedAt: "transaction/commits", transact: func(t *refTransaction) error {
		t.producers = t.producers[:min(1, len(t.producers))]
		return t.run(t.store, t.settle)
	}},
	{name: "transaction-only-acks", aimedAt: "transaction/parks", transact: func(t *refTransaction) error {
		t.Settlements = slices.Clone(t.Settlements)
		for i := range t.Settlements {
			t.Settlements[i].Action = sdk.Ack
		}
		return t.run(t.store, t.settle)
	}},
	{name: "aborted-messages-are-delivered", aimedAt: "transaction/stale-token transaction/refused-message", transact: func(t *refTransaction) error {
		t.store()
		return t.run(t.settle)
	}},
	{name: "aborted-acks-count", aimedAt: "transaction/stale-token transaction/refused-message", transact: func(t *refTransaction) error {
		defer t.settle()
		return t.run(t.store)
	}},
	{name: "acks-follow-the-commit", aimedAt: "transaction/kill", transact: func(t *refTransaction) error {
		return t.run(t.store, func() { t.c.topic.later(refLatency/2, t.settle) })
	}},
	{name: "messages-follow-the-commit", aimedAt: "transaction/kill", transact: func(t *refTransaction) error {
		return t.run(t.settle, func() {
			t.c.topic.later(refLatency/2, func() {
				if !t.c.binder.dead {
					t.store()
				}
			})
		})
	}},
	bound("replaced-member-is-not-fenced", "transaction/fenced", func(c *refConsumer) {
		for _, other := range c.queue.members {
			if other != c && other.spec.MemberID == c.spec.MemberID {
				c.fetched = append(c.fetched, other.holding()...)
			}
		}
	}),
}
