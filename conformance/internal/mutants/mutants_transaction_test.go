package mutants

import (
	"errors"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var transactionMutants = []mutant{
	{name: "transaction-forgets-acks", aimedAt: "transaction/commits", transact: func(t *refTransaction) error { return t.run(t.store) }},
	{name: "transaction-has-one-output", aimedAt: "transaction/commits", transact: func(t *refTransaction) error {
		t.Outputs = t.Outputs[:min(1, len(t.Outputs))]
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
	{name: "outputs-are-kept-by-destination", aimedAt: "transaction/outputs", transact: func(t *refTransaction) error {
		t.Outputs = slices.Clone(t.Outputs)
		for i, output := range t.Outputs {
			if slices.ContainsFunc(t.Outputs[i+1:], func(later sdk.Output) bool { return later.Spec.Destination == output.Spec.Destination }) {
				t.Outputs[i].Messages = nil
			}
		}
		return t.run(t.store, t.settle)
	}},
	{name: "transaction-names-no-partition", aimedAt: "transaction/content", transact: func(t *refTransaction) error {
		for _, p := range t.producers {
			p.spec.Partitioned = false
		}
		return t.run(t.store, t.settle)
	}},
	{name: "commits-every-100-messages", aimedAt: "transaction/large", transact: func(t *refTransaction) error {
		err := t.run(t.store, t.settle)
		if aborted, ok := errors.AsType[*sdk.AbortError](err); ok && len(aborted.Messages) > 0 {
			failure := aborted.Messages[0]
			for _, message := range t.Outputs[failure.Output].Messages[:failure.Index/100*100] {
				_ = t.producers[failure.Output].store(message) // They lie before the first refusal.
			}
		}
		return err
	}},
	{name: "transaction-drops-unroutable", aimedAt: "transaction/unroutable", transact: func(t *refTransaction) error {
		for _, p := range t.producers {
			p.spec.AllowUnroutable = true
		}
		return t.run(t.store, t.settle)
	}},
	{name: "transaction-loses-reasons", aimedAt: "transaction/settlements", transact: func(t *refTransaction) error {
		t.Settlements = slices.Clone(t.Settlements)
		for i := range t.Settlements {
			t.Settlements[i].Reason = ""
		}
		return t.run(t.store, t.settle)
	}},
	after("transactional-session-ends", "transaction/lasting", time.Minute, func(c *refConsumer) {
		if c.spec.Transactional && !c.broken {
			c.disconnect()
		}
	}),
	bound("replaced-member-is-not-fenced", "transaction/fenced", func(c *refConsumer) {
		for _, other := range c.queue.members {
			if other != c && other.spec.MemberID == c.spec.MemberID {
				c.fetched = append(c.fetched, other.holding()...)
			}
		}
	}),
}
