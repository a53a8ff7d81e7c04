package probe

import (
	"cmp"
	"context"
	"errors"

	"github.com/streamhost/streamhost/sdk"
)

// Transactions needs that capability.
var Transactions = Capability("Transactions")

// Transactional binds a member that has transactions, and gets only what is committed.
func Transactional(m *Member) { m.Spec.Transactional = true }

// Results are messages for a transaction, which go where the producer's would.
func (o *Producer) Results(messages ...sdk.Message) sdk.Output {
	o.p.remember(messages)
	return sdk.Output{Spec: o.Spec, Messages: messages}
}

// ParkInTransaction has Transact park a delivery.
func (m *Member) ParkInTransaction(d *Delivery) { m.p.Update(func() { d.action = sdk.Park }) }

// Transact makes one transaction, which acks the deliveries.
func (m *Member) Transact(ctx context.Context, deliveries []*Delivery, outputs ...sdk.Output) error {
	transactor, ok := m.Bound.(sdk.Transactor)
	if !ok {
		return errors.New("the consumer is no Transactor")
	}
	transaction := sdk.Transaction{Outputs: outputs}
	m.p.Update(func() {
		for _, d := range deliveries {
			transaction.Settlements = append(transaction.Settlements, sdk.Settlement{Token: d.Token, Action: cmp.Or(d.action, sdk.Ack), Reason: ParkReason})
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
