package parking

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// transact is Transact for outputs that the binder knows. Unless it parks, the copies are one more.
func (c *consumer) transact(ctx context.Context, transaction sdk.Transaction) error {
	inner, ok := c.Consumer.(sdk.Transactor)
	if !ok {
		return fmt.Errorf("the binder declares transactions, but its consumer has none: %w", errors.ErrUnsupported)
	}
	if c.can.Parks || !slices.ContainsFunc(transaction.Settlements, func(s sdk.Settlement) bool { return s.Action == sdk.Park }) {
		return inner.Transact(ctx, transaction)
	}
	var parked []sdk.Token
	copies, acks := sdk.Output{Spec: c.deadLetters()}, make([]sdk.Settlement, len(transaction.Settlements))
	for i, s := range transaction.Settlements {
		acks[i] = sdk.Settlement{Token: s.Token, Action: sdk.Ack}
		if s.Action != sdk.Park {
			continue
		}
		d := c.find(s.Token)
		if d == nil {
			return &sdk.AbortError{Settlements: []sdk.Failure{{Token: s.Token, Err: sdk.ErrStale}}}
		}
		parked, copies.Messages = append(parked, s.Token), append(copies.Messages, copyOf(&d.Message, c.parkedHeaders(d, s.Reason)))
	}
	err := inner.Transact(ctx, sdk.Transaction{Outputs: append(slices.Clip(transaction.Outputs), copies), Settlements: acks})
	if err == nil {
		c.forget(acks, nil)
	}
	aborted, ok := errors.AsType[*sdk.AbortError](err)
	if !ok {
		return err
	}
	blamed := &sdk.AbortError{Settlements: aborted.Settlements}
	for _, failure := range aborted.Messages {
		if failure.Output == len(transaction.Outputs) && failure.Index >= 0 && failure.Index < len(parked) {
			blamed.Settlements = append(blamed.Settlements, sdk.Failure{Token: parked[failure.Index], Err: failure.Err})
		} else {
			blamed.Messages = append(blamed.Messages, failure)
		}
	}
	return blamed
}
