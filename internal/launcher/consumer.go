package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/gammazero/deque"
	"google.golang.org/protobuf/proto"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

var errOverCredit = errors.New("it delivered more than its credit allowed")

// consumer is an [sdk.Consumer] in another process. Unlike a binder's own, it uses
// a payload's memory again once the delivery is settled.
type consumer struct {
	*stream
	parked  bool
	resizes bool
	revoke  func(partition int, through sdk.Token)
	stalled func(reason string)
	changed wake.Signal
	// lost ends when the consumer breaks, with the reason.
	lost context.Context
	lose context.CancelCauseFunc
	// last is the latest delivery to arrive, for the parts that the next may repeat.
	last sdk.Delivery
	// returned is the list that Receive last gave out, which its next call may use again.
	returned []sdk.Delivery

	mu sync.Mutex
	// credit is what the plugin may still deliver, and ready what it has
	// delivered and Receive has not yet returned.
	credit    sdk.Limit
	ready     deque.Deque[[]sdk.Delivery] // by frame
	readySize sdk.Limit
	loans     loans
	lastToken sdk.Token
	// revoked holds, by partition, the revocations that came before their deliveries.
	revoked map[int]sdk.Token
	// end is io.EOF after the last parked message, or why the consumer is broken.
	end      error
	lastID   uint64
	requests map[uint64]*request
}

func newConsumer(s *stream, spec sdk.ConsumerSpec, resizes bool) *consumer {
	c := &consumer{
		stream: s, parked: spec.Parked, resizes: resizes, revoke: spec.Recall, stalled: spec.Stalled, changed: wake.NewSignal(),
		revoked: map[int]sdk.Token{}, requests: map[uint64]*request{},
	}
	c.lost, c.lose = context.WithCancelCause(context.Background())
	s.start(c.handle, c.fail)
	return c
}

func (c *consumer) Watch(ctx context.Context) error {
	select {
	case <-c.lost.Done():
		return context.Cause(c.lost)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *consumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	// The upper bounds keep sums of credit from overflowing, in any language.
	limit.Messages = min(max(limit.Messages, 1), math.MaxInt32/2)
	limit.Bytes = min(max(limit.Bytes, 1), math.MaxInt/4)
	recycle(c.returned)
	c.returned = nil
	for ctx.Err() == nil {
		if deliveries, err := c.take(limit); len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
		c.changed.Wait(ctx, nil)
	}
	return nil, ctx.Err()
}

func (c *consumer) take(limit sdk.Limit) ([]sdk.Delivery, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.end == nil {
		c.topUp(limit)
	}
	for c.ready.Len() > 0 && len(c.ready.Front()) == 0 { // emptied by a revocation
		c.ready.PopFront()
	}
	if c.ready.Len() == 0 {
		return nil, c.end
	}
	front, count, bytes := c.ready.PopFront(), 0, 0
	for ; count < min(limit.Messages, len(front)) && bytes < limit.Bytes; count++ {
		bytes += front[count].Size()
	}
	if count < len(front) {
		c.ready.PushFront(front[count:])
	} else {
		c.returned = front
	}
	c.readySize.Messages -= count
	c.readySize.Bytes -= bytes
	return front[:count:count], nil
}

// topUp raises what is ready or on its way to the limit, once it has fallen to
// half of that, so that one credit frame serves many messages.
func (c *consumer) topUp(limit sdk.Limit) {
	messages, bytes := c.credit.Messages+c.readySize.Messages, c.credit.Bytes+c.readySize.Bytes
	if messages > limit.Messages/2 && bytes > limit.Bytes/2 {
		return
	}
	more := sdk.Limit{Messages: max(limit.Messages-messages, 0), Bytes: max(limit.Bytes-bytes, 0)}
	c.credit.Messages += more.Messages
	c.credit.Bytes += more.Bytes
	credit := &pb.Credit{Messages: int64(more.Messages), Bytes: int64(more.Bytes)}
	c.out.Put(&pb.ConsumeRequest{Frame: &pb.ConsumeRequest_Credit{Credit: credit}})
}

func (c *consumer) Close(ctx context.Context) error {
	return c.close(ctx, func(unbind *pb.Unbind) any {
		return &pb.ConsumeRequest{Frame: &pb.ConsumeRequest_Unbind{Unbind: unbind}}
	})
}

// fail breaks the consumer. What is ready goes back to the group when it is closed.
func (c *consumer) fail(reason error) {
	c.mu.Lock()
	if c.end == nil || errors.Is(c.end, io.EOF) {
		c.end = reason
	}
	c.ready.Clear()
	c.readySize = sdk.Limit{}
	c.mu.Unlock()
	c.lose(reason)
	c.changed.Raise()
}

func (c *consumer) handle(frame wire.Loan) (*pb.Unbound, error) {
	if deliveries, ok := frame.Deliveries(); ok {
		return nil, c.accept(frame, deliveries)
	}
	var response pb.ConsumeResponse
	if err := proto.Unmarshal(frame.Frame, &response); err != nil {
		return nil, err
	}
	switch frame := response.GetFrame().(type) {
	case *pb.ConsumeResponse_Settled:
		return nil, c.answer(frame.Settled.GetId(), &response)
	case *pb.ConsumeResponse_Backlog:
		return nil, c.answer(frame.Backlog.GetId(), &response)
	case *pb.ConsumeResponse_Surveyed:
		return nil, c.answer(frame.Surveyed.GetId(), &response)
	case *pb.ConsumeResponse_Resized:
		return nil, c.answer(frame.Resized.GetId(), &response)
	case *pb.ConsumeResponse_Recall:
		c.handleRevoke(int(frame.Recall.GetPartition()), sdk.Token(frame.Recall.GetThroughToken()))
	case *pb.ConsumeResponse_Stalled:
		if c.stalled != nil {
			c.stalled(string(frame.Stalled.GetReason()))
		}
	case *pb.ConsumeResponse_Broken:
		c.fail(wire.DecodeFailure(frame.Broken))
	case *pb.ConsumeResponse_EndOfParked:
		if !c.parked {
			return nil, errors.New("it sent end_of_parked to an ordinary consumer")
		}
		c.mu.Lock()
		c.end = cmp.Or(c.end, io.EOF)
		c.mu.Unlock()
		c.changed.Raise()
	}
	return response.GetUnbound(), nil
}

func (c *consumer) accept(frame wire.Loan, encoded wire.Deliveries) (err error) {
	c.mu.Lock()
	allowed := c.credit.Messages
	c.mu.Unlock()
	deliveries, err := decodeDeliveries(encoded, emptyList(min(encoded.Len(), allowed)), allowed, &c.last)
	if err != nil || len(deliveries) == 0 {
		return err
	}
	defer c.changed.Raise()
	c.mu.Lock()
	defer c.mu.Unlock()
	bytes, err := c.charge(deliveries)
	switch {
	case err != nil:
		return err
	case errors.Is(c.end, io.EOF):
		return errors.New("it delivered a message after end_of_parked")
	case c.end != nil:
		return nil
	}
	c.loans.add(frame, deliveries)
	c.ready.PushBack(deliveries)
	c.readySize.Messages += len(deliveries)
	c.readySize.Bytes += bytes
	if len(c.revoked) > 0 {
		c.releaseRevoked()
	}
	return nil
}

// charge checks deliveries, takes them from the credit, and returns their size.
func (c *consumer) charge(deliveries []sdk.Delivery) (bytes int, err error) {
	for i := range deliveries {
		d := &deliveries[i]
		switch {
		case bytes >= c.credit.Bytes:
			return 0, errOverCredit
		case d.Token <= c.lastToken:
			return 0, fmt.Errorf("its tokens must increase, but %d came after %d", d.Token, c.lastToken)
		case d.Partition < sdk.NoPartition:
			return 0, fmt.Errorf("it delivered a message from partition %d", d.Partition)
		}
		c.lastToken = d.Token
		bytes += d.Size()
	}
	c.credit.Messages -= len(deliveries)
	c.credit.Bytes -= bytes
	return bytes, nil
}

func (c *consumer) handleRevoke(partition int, through sdk.Token) {
	c.mu.Lock()
	c.revoked[partition] = max(c.revoked[partition], through)
	c.releaseRevoked()
	c.mu.Unlock()
	c.changed.Raise() // A waiting Receive may now have credit to give.
	if c.revoke != nil {
		c.revoke(partition, through)
	}
}

// releaseRevoked gives back the revoked deliveries that the host has not seen,
// since it may be a long time before it calls Receive again.
func (c *consumer) releaseRevoked() {
	var releases []sdk.Settlement
	for i := range c.ready.Len() {
		c.ready.Set(i, slices.DeleteFunc(c.ready.At(i), func(d sdk.Delivery) bool {
			if d.Token > c.revoked[d.Partition] {
				return false
			}
			releases = append(releases, sdk.Settlement{Token: d.Token, Action: sdk.Release})
			c.readySize.Messages--
			c.readySize.Bytes -= d.Size()
			return true
		}))
	}
	for partition, through := range c.revoked {
		if through <= c.lastToken {
			delete(c.revoked, partition)
		}
	}
	if len(releases) > 0 {
		c.send(&request{settlements: encodeSettlements(releases)})
	}
}
