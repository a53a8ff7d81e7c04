package launcher

import (
	"context"
	"errors"
	"fmt"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

// request is a Settle, a Survey, a Resize or else a CountBacklog that awaits its answer.
type request struct {
	settlements []*pb.Settlement
	survey      *pb.Survey
	resize      *pb.Resize
	// transaction is set if the settlements are part of one.
	transaction *pb.Transact
	// answered is nil for the consumer's own releases, for which nobody waits.
	answered chan *pb.ConsumeResponse
}

func (c *consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if len(settlements) == 0 {
		return nil, nil
	}
	response, err := c.ask(ctx, &request{settlements: encodeSettlements(settlements)})
	if err != nil {
		return nil, err
	}
	failures, err := decodeSettled(response.GetSettled())
	if err == nil && len(failures) == 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.loans.settle(settlements)
	}
	return failures, err
}

func (c *consumer) Backlog(ctx context.Context) (int64, error) {
	response, err := c.ask(ctx, &request{})
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return response.GetBacklog().GetMessages() + int64(c.readySize.Messages), wire.DecodeError(response.GetBacklog().GetError())
}

func (c *consumer) Resize(ctx context.Context, messages int) error {
	if !c.resizes {
		return errors.ErrUnsupported
	}
	response, err := c.ask(ctx, &request{resize: &pb.Resize{Messages: int64(messages)}})
	if err != nil {
		return err
	}
	return wire.DecodeError(response.GetResized().GetError())
}

func (c *consumer) Rank(ctx context.Context) (rank, members int, _ error) {
	response, err := c.ask(ctx, &request{survey: &pb.Survey{Rank: true}})
	if err != nil {
		return 0, 0, err
	}
	surveyed := response.GetSurveyed()
	return int(surveyed.GetRank()), int(surveyed.GetMembers()), wire.DecodeError(surveyed.GetError())
}

func (c *consumer) Partitions(ctx context.Context) (partitions []sdk.PartitionState, _ error) {
	response, err := c.ask(ctx, &request{survey: &pb.Survey{}})
	if err != nil {
		return nil, err
	}
	for _, p := range response.GetSurveyed().GetPartitions() {
		partitions = append(partitions, sdk.PartitionState{Messages: int(p.GetMessages()), Consumers: int(p.GetConsumers())})
	}
	return partitions, wire.DecodeError(response.GetSurveyed().GetError())
}

func decodeSettled(settled *pb.Settled) (failures []sdk.Failure, err error) {
	for _, failure := range settled.GetFailures() {
		failures = append(failures, sdk.Failure{Token: sdk.Token(failure.GetToken()), Err: wire.DecodeFailure(failure.GetError())})
	}
	return failures, wire.DecodeError(settled.GetError())
}

func (c *consumer) ask(ctx context.Context, r *request) (*pb.ConsumeResponse, error) {
	r.answered = make(chan *pb.ConsumeResponse, 1)
	c.mu.Lock()
	c.send(r)
	c.mu.Unlock()
	select {
	case response := <-r.answered:
		return response, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.ended:
		if len(r.answered) > 0 {
			return <-r.answered, nil
		}
		return nil, c.err
	}
}

// send needs the lock.
func (c *consumer) send(r *request) {
	if c.ctx.Err() != nil {
		return
	}
	c.lastID++
	c.requests[c.lastID] = r
	if r.survey != nil {
		r.survey.Id = c.lastID
		c.out.Put(&pb.ConsumeRequest{Frame: &pb.ConsumeRequest_Survey{Survey: r.survey}})
		return
	}
	if r.resize != nil {
		r.resize.Id = c.lastID
		c.out.Put(&pb.ConsumeRequest{Frame: &pb.ConsumeRequest_Resize{Resize: r.resize}})
		return
	}
	if r.transaction != nil {
		r.transaction.Id, r.transaction.Settlements = c.lastID, r.settlements
		c.out.Put(&pb.ConsumeRequest{Frame: &pb.ConsumeRequest_Transact{Transact: r.transaction}})
		return
	}
	if r.settlements == nil {
		c.out.Put(&pb.ConsumeRequest{Frame: &pb.ConsumeRequest_CountBacklog{CountBacklog: &pb.CountBacklog{Id: c.lastID}}})
		return
	}
	c.out.Put(&pb.ConsumeRequest{Frame: &pb.ConsumeRequest_Settle{Settle: &pb.Settle{Id: c.lastID, Settlements: r.settlements}}})
}

// answer hands an answer to whoever asked for it.
func (c *consumer) answer(id uint64, response *pb.ConsumeResponse) error {
	c.mu.Lock()
	r := c.requests[id]
	delete(c.requests, id)
	c.mu.Unlock()
	if r == nil || (r.settlements == nil) != (response.GetSettled() == nil) || (r.survey == nil) != (response.GetSurveyed() == nil) ||
		(r.resize == nil) != (response.GetResized() == nil) {
		return fmt.Errorf("it answered request %d, which is not waiting for such an answer", id)
	}
	if err := r.checkFailures(response.GetSettled().GetFailures()); err != nil {
		return err
	}
	if r.answered != nil {
		r.answered <- response
		return nil
	}
	// The host never saw these deliveries, so only closing can still give them back.
	failures, err := decodeSettled(response.GetSettled())
	for _, failure := range failures {
		if !errors.Is(failure.Err, sdk.ErrStale) {
			err = failure.Err
		}
	}
	if err != nil {
		c.fail(fmt.Errorf("releasing revoked messages: %w", err))
	}
	return nil
}

func (r *request) checkFailures(failures []*pb.SettleFailure) error {
	if len(failures) == 0 {
		return nil
	}
	asked := map[uint64]int{}
	for _, run := range r.settlements {
		for _, token := range run.GetTokens() {
			asked[token]++
		}
	}
	for _, failure := range failures {
		asked[failure.GetToken()]--
		if asked[failure.GetToken()] < 0 {
			return fmt.Errorf("it reported a failure for token %d, which it was not asked to settle", failure.GetToken())
		}
	}
	return nil
}
