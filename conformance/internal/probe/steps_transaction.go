package probe

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// Transactional binds a member that has transactions, and gets only what is committed.
func Transactional(m *Member) { m.Spec.Transactional = true }

// Results are messages for a transaction, which go where the producer's would.
func (o *Producer) Results(messages ...sdk.Message) sdk.Output {
	o.p.remember(messages)
	return sdk.Output{Spec: o.Spec, Messages: messages}
}

// ParkInTransaction has Transact park a delivery.
func (m *Member) ParkInTransaction(d *Delivery) { m.p.Update(func() { d.action = sdk.Park }) }

// AckInTransaction has Transact ack a delivery, whatever was done with it before.
func (m *Member) AckInTransaction(d *Delivery) { m.p.Update(func() { d.action = sdk.Ack }) }

// Transact makes one transaction, which acks the deliveries.
func (m *Member) Transact(ctx context.Context, deliveries []*Delivery, outputs ...sdk.Output) error {
	transactor, ok := m.Bound.(sdk.Transactor)
	if !ok {
		return errors.New("the consumer is no Transactor")
	}
	transaction := sdk.Transaction{Outputs: outputs}
	m.p.Update(func() {
		for _, d := range deliveries {
			transaction.Settlements = append(transaction.Settlements, m.settlement(d, cmp.Or(d.action, sdk.Ack), ParkReason))
		}
	})
	if err := m.settling.Pass(ctx, func() error { return transactor.Transact(ctx, transaction) }); err != nil {
		return err
	}
	m.p.Update(func() {
		for i, d := range deliveries {
			d.action = transaction.Settlements[i].Action
			d.acked = d.action == sdk.Ack
			m.unsettled.Messages--
			m.unsettled.Bytes -= d.Size()
		}
		m.spend(deliveries)
		m.p.progress++
	})
	return nil
}

// TryCommit is Transact, within the case's patience.
func (m *Member) TryCommit(deliveries []*Delivery, outputs ...sdk.Output) error {
	return m.p.Call(func(ctx context.Context) error { return m.Transact(ctx, deliveries, outputs...) })
}

// Commit is TryCommit, which must succeed.
func (m *Member) Commit(deliveries []*Delivery, outputs ...sdk.Output) {
	m.p.Must("Transact", m.TryCommit(deliveries, outputs...))
}

// Feeder returns a transactional member with the inputs for n transactions, or nil if there can be none.
func (p *Probe) Feeder(n int) *Member {
	if !p.Caps.Transactions {
		return nil
	}
	out, g := p.Pipe()
	m, err := g.TryJoin(Transactional)
	if errors.Is(err, sdk.ErrInvalid) {
		return nil
	}
	p.Must("BindConsumer", err)
	m.Gets(out.Send(n)...)
	return m
}

// NextInput returns the first delivery that the member holds.
func (m *Member) NextInput() (next []*Delivery) {
	m.p.AwaitThat(func() bool {
		if i := slices.IndexFunc(m.All, (*Delivery).Held); i >= 0 {
			next = []*Delivery{m.All[i]}
		}
		return next != nil
	}, m.Label+" has no input for a transaction")
	return next
}

// Feed commits messages, with the feeder's next input.
func (m *Member) Feed(outputs ...sdk.Output) { m.Commit(m.NextInput(), outputs...) }
