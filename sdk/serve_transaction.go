package sdk

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk/internal/server"
)

// read returns the next request, and keeps the batches that are staged before it.
func (c *servedConsumer) read(stream server.ConsumeStream) (*pb.ConsumeRequest, error) {
	for {
		var frame wire.Frame
		if err := stream.RecvMsg(&frame); err != nil {
			return nil, err
		}
		batch, staged := frame.Stage()
		if !staged {
			request := new(pb.ConsumeRequest)
			return request, proto.Unmarshal(frame, request)
		}
		output, messages, err := decodeBatch(batch)
		if err != nil {
			return nil, err
		}
		if c.staged == nil {
			c.staged = map[uint64][][]Message{}
		}
		c.staged[output] = append(c.staged[output], messages)
	}
}

func (c *servedConsumer) takeStaged(request *pb.Transact) Transaction {
	transaction := Transaction{Settlements: appendSettlements(nil, request.GetSettlements())}
	for i, output := range request.GetOutputs() {
		transaction.Outputs = append(transaction.Outputs, Output{decodeProducerSpec(output), slices.Concat(c.staged[uint64(i)]...)})
	}
	c.staged = nil
	return transaction
}

func (c *servedConsumer) transact(ctx context.Context, id uint64, transaction Transaction) *pb.Settled {
	transactor, ok := c.consumer.(Transactor)
	if !ok {
		return &pb.Settled{Id: id, Error: wire.EncodeError(fmt.Errorf("transactions: %w", errors.ErrUnsupported))}
	}
	err := transactor.Transact(ctx, transaction)
	aborted, ok := errors.AsType[*AbortError](err)
	if !ok || len(aborted.Settlements)+len(aborted.Messages) == 0 { // without a failure it would read as a commit
		return &pb.Settled{Id: id, Error: wire.EncodeError(err)}
	}
	settled := &pb.Settled{Id: id, Failures: encodeFailures(aborted.Settlements)}
	for _, failure := range aborted.Messages {
		settled.MessageFailures = append(settled.MessageFailures, &pb.MessageFailure{
			Output: uint32(failure.Output), Index: uint32(failure.Index), Error: wire.EncodeError(failure.Err),
		})
	}
	return settled
}
