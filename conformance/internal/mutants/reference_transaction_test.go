package mutants

import (
	"context"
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
	if err := c.binder.await(ctx, "Transact"); err != nil {
		return err
	}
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
		case c.broken && c.topic.broker.hopeful:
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
			} else if p := t.producers[at]; len(p.topic.queues) == 0 && !p.topic.broker.log && !p.spec.AllowUnroutable {
				aborted.Messages = append(aborted.Messages, sdk.MessageFailure{Output: at, Index: i, Err: sdk.ErrUnroutable})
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
	for i, output := range t.Outputs {
		p := t.producers[i]
		for _, message := range output.Messages {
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
