package probe

import (
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Persist sends what was not confirmed again through new producers, as the host does.
func (o *Producer) Persist(batches ...*PostedBatch) (ids []string) {
	first := o
	o.p.Eventually(func() string {
		confirmed, unknown := o.p.Sift(batches...)
		ids = append(ids, confirmed...)
		for _, f := range batches {
			if i := slices.IndexFunc(f.Outcomes, func(outcome error) bool { return errors.Is(outcome, sdk.ErrRefused) }); i >= 0 {
				o.p.Stop(&verdict.Verdict{Rule: "10.5", Symptom: verdict.Unconfirmed, Seen: fmt.Sprintf("in an outage, %s was %s", sample.Describe(f.Messages[i].Payload), sample.Fate(f.Outcomes[i]))})
			}
		}
		if len(unknown) == 0 {
			return ""
		}
		_ = o.p.Call(o.Shut) // A broken producer may say so again.
		o = o.Again()
		first.Successor = o
		batches = []*PostedBatch{o.Post(unknown...)}
		return "new producers still do not confirm " + sample.List(sample.IDsOf(unknown))
	})
	return ids
}

// First reports whether the member is the only one that its group has had.
func (m *Member) First() bool { return Read(m.p, func() bool { return len(m.Group.members) == 1 }) }

// PersistUntilAcked acks the messages, and binds the member again whenever it
// breaks, as the host does. It returns the last member.
func (m *Member) PersistUntilAcked(ids []string) *Member {
	m.p.Eventually(func() (lacking string) {
		m.AckAll()
		done, unacked := each(ids, m.Group.isAcked), func() string { return m.Group.Unacked(ids) }
		m.p.await(verdict.Missing, func() bool { return m.Broken || done() }, unacked)
		lacking = Read(m.p, unacked)
		if lacking != "" {
			m.Leave()
			m = m.Group.Join(Replacing(m))
		}
		return lacking
	})
	return m
}
