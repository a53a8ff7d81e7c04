package parking

import (
	"context"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// moveTimeout keeps a full or slow destination from holding up other settlements.
const moveTimeout = 10 * time.Second

// mover sends copies of deliveries, through a producer that it binds on first need.
// It must be closed before it sends to another destination.
type mover struct {
	binder   sdk.Binder
	producer sdk.Producer
}

// move is a copy to send, and the delivery that it replaces.
type move struct {
	token   sdk.Token
	message sdk.Message
}

// move returns an ack for each delivery whose copy is confirmed, and a failure for the others.
func (m *mover) move(ctx context.Context, spec sdk.ProducerSpec, moves []move) (acks []sdk.Settlement, failures []sdk.Failure) {
	if len(moves) == 0 {
		return acks, failures
	}
	messages := make([]sdk.Message, len(moves))
	for i := range moves {
		messages[i] = moves[i].message
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	send := func(ctx context.Context, batch *sdk.Batch) error {
		if m.producer == nil {
			producer, err := m.binder.BindProducer(ctx, spec)
			if err != nil {
				return err
			}
			m.producer = producer
		}
		return m.producer.Send(ctx, batch)
	}
	for i, outcome := range sdk.SendAndWait(ctx, messages, send) {
		if outcome == nil {
			acks = append(acks, sdk.Settlement{Token: moves[i].token, Action: sdk.Ack})
		} else {
			failures = append(failures, sdk.Failure{Token: moves[i].token, Err: outcome})
		}
	}
	if len(failures) > 0 {
		_ = m.close(ctx) // the failures say what went wrong; the next move starts afresh
	}
	return acks, failures
}

func (m *mover) close(ctx context.Context) error {
	producer := m.producer
	if producer == nil {
		return nil
	}
	m.producer = nil
	return producer.Close(ctx)
}

// copyOf returns what of a message is worth keeping, with other headers.
func copyOf(message *sdk.Message, headers sdk.Headers) sdk.Message {
	return sdk.Message{Payload: message.Payload, Key: message.Key, ContentType: message.ContentType, Headers: headers}
}
