package launcher

import (
	"context"
	"errors"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

// Transact implements [sdk.Transactor].
func (c *consumer) Transact(ctx context.Context, transaction sdk.Transaction) error {
	if len(transaction.Settlements) == 0 {
		return errors.New("a transaction needs a settlement")
	}
	encoded := new(pb.Transact)
	for i, output := range transaction.Outputs {
		encoded.Outputs = append(encoded.Outputs, encodeProducerSpec(output.Spec).GetBind())
		for messages := output.Messages; len(messages) > 0; {
			frame, count := encodeBatch(uint64(i), messages)
			c.out.Put(frame.AsStage())
			messages = messages[count:]
		}
	}
	response, err := c.ask(ctx, &request{settlements: encodeSettlements(transaction.Settlements), transaction: encoded})
	if err != nil {
		return err
	}
	var aborted sdk.AbortError
	if aborted.Settlements, err = decodeSettled(response.GetSettled()); err != nil {
		return err
	}
	for _, failure := range response.GetSettled().GetMessageFailures() {
		aborted.Messages = append(aborted.Messages, sdk.MessageFailure{
			Output: int(failure.GetOutput()), Index: int(failure.GetIndex()), Err: wire.DecodeFailure(failure.GetError()),
		})
	}
	if len(aborted.Settlements)+len(aborted.Messages) > 0 {
		return &aborted
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loans.settle(transaction.Settlements)
	return nil
}
