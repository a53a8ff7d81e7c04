package probe

import (
	"context"

	"github.com/streamhost/streamhost/sdk"
)

// Disturb runs one of the author's commands on the broker.
func (p *Probe) Disturb(what string, command func(context.Context) error) {
	p.outage.Store(true)
	if err := p.Call(command); err != nil {
		p.Stop(&Verdict{Seen: "the command to " + what + " failed: " + err.Error(), Cause: "The command is wrong; the binder was not checked."})
	}
}

// RidesOut disturbs the broker under a bound producer and a member with messages in hand.
func (p *Probe) RidesOut(what string, command func(context.Context) error) {
	h := p.Holding(10)
	p.Disturb(what, command)
	// Released, they must come again whether or not the consumer has survived.
	p.Update(func() { h.decideHeld(h.Got, sdk.Release) })
	later := h.Out.Persist(h.Out.Pipeline(2, 5)...)
	h.PersistUntilAcked(append(h.IDs, later...))
}

// Persist sends what was not confirmed again through new producers, as the host does.
func (o *Producer) Persist(batches ...*PostedBatch) (ids []string) {
	o.p.Eventually(func() string {
		confirmed, unknown := o.p.Sift(batches...)
		ids = append(ids, confirmed...)
		if len(unknown) == 0 {
			return ""
		}
		_ = o.p.Call(o.Shut) // A broken producer may say so again.
		o = o.Again()
		batches = []*PostedBatch{o.Post(unknown...)}
		return "new producers still do not confirm " + List(IDsOf(unknown))
	})
	return ids
}

// PersistUntilAcked acks the messages, and binds the member again whenever it
// breaks, as the host does.
func (m *Member) PersistUntilAcked(ids []string) {
	m.p.Eventually(func() (lacking string) {
		m.AckAll()
		m.p.Await(func() string {
			lacking = m.Group.Unacked(ids)
			if m.Broken {
				return ""
			}
			return lacking
		})
		if lacking != "" {
			m.Leave()
			m = m.Group.Join(Replacing(m))
		}
		return lacking
	})
}
