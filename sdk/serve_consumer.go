package sdk

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk/internal/server"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Consume is the counterpart of Produce.
func (b servedBinder) Consume(ctx context.Context, bind *pb.BindConsumer, stream server.ConsumeStream, done func()) (err error) {
	c := &servedConsumer{parked: bind.GetParked(), out: wire.NewSendQueue(), credited: wake.NewSignal()}
	spec := decodeConsumerSpec(bind)
	spec.Recall, spec.Stalled = c.recall, c.stalled
	binding, endBinding := context.WithCancel(ctx)
	c.consumer, err = b.BindConsumer(binding, spec)
	endBinding()
	_, resizes := c.consumer.(Resizer)
	// This bypasses the queue, where a recall may be waiting already.
	sendErr := stream.Send(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Bound{Bound: &pb.Bound{Error: wire.EncodeError(err), Resizes: resizes}}})
	if err != nil {
		done()
		return sendErr
	}
	go func() {
		c.run(ctx, stream)
		done()
	}()
	return c.out.Run(ctx, stream.SendMsg)
}

type servedConsumer struct {
	consumer Consumer
	parked   bool
	out      *wire.SendQueue
	credited wake.Signal
	// staged has the next transaction's batches by output, and belongs to the stream's reader.
	staged map[uint64][][]Message
	// settlements is the last request's, whose memory the next uses.
	settlements []Settlement

	mu     sync.Mutex
	credit Limit
}

// run serves the stream to its end, and closes the consumer.
func (c *servedConsumer) run(ctx context.Context, stream server.ConsumeStream) {
	var workers sync.WaitGroup
	receiving, stopReceiving := context.WithCancel(ctx)
	workers.Go(func() { c.deliver(receiving) })
	if watcher, ok := c.consumer.(Watcher); ok && !c.parked {
		workers.Go(func() { c.endDeliveries(receiving, watcher.Watch(receiving)) })
	}
	// Settlements that have arrived are worth applying even if the host has died.
	settling, stopSettling := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSettling()
	settles := make(chan func(context.Context) *pb.Settled, 64)
	workers.Go(func() {
		for request := range settles {
			c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Settled{Settled: request(settling)}})
		}
	})

	enqueue := func(request func(context.Context) *pb.Settled) {
		select {
		case settles <- request:
		case <-ctx.Done():
		}
	}

	var unbind *pb.Unbind
	for unbind == nil {
		request, err := c.read(stream)
		if err != nil {
			break
		}
		switch frame := request.GetFrame().(type) {
		case *pb.ConsumeRequest_Credit:
			c.addCredit(int(frame.Credit.GetMessages()), int(frame.Credit.GetBytes()))
			c.credited.Raise()
		case *pb.ConsumeRequest_Settle:
			enqueue(func(ctx context.Context) *pb.Settled { return c.settle(ctx, frame.Settle) })
		case *pb.ConsumeRequest_Transact:
			transaction := c.takeStaged(frame.Transact)
			enqueue(func(ctx context.Context) *pb.Settled { return c.transact(ctx, frame.Transact.GetId(), transaction) })
		case *pb.ConsumeRequest_CountBacklog:
			workers.Go(func() { c.countBacklog(receiving, frame.CountBacklog.GetId()) })
		case *pb.ConsumeRequest_Resize:
			workers.Go(func() { c.resize(receiving, frame.Resize) })
		case *pb.ConsumeRequest_Survey:
			workers.Go(func() { c.survey(receiving, frame.Survey) })
		case *pb.ConsumeRequest_Unbind:
			unbind = frame.Unbind
		}
	}

	stopReceiving()
	close(settles)
	closing, cancel := server.CloseContext(ctx, unbind)
	defer cancel()
	// A Settle that is stuck must leave Close time to make the earlier ones last.
	context.AfterFunc(ctx, func() { time.AfterFunc(server.CloseGrace/2, stopSettling) })
	if deadline, ok := closing.Deadline(); ok {
		defer time.AfterFunc(time.Until(deadline)/2, stopSettling).Stop()
	}
	workers.Wait()
	unbound := &pb.Unbound{Error: wire.EncodeError(c.consumer.Close(closing))}
	c.out.PutLast(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Unbound{Unbound: unbound}})
}

// addCredit returns the new balance.
func (c *servedConsumer) addCredit(messages, bytes int) Limit {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credit.Messages += messages
	c.credit.Bytes += bytes
	return c.credit
}

// deliver sends the host whatever its credit allows.
func (c *servedConsumer) deliver(ctx context.Context) {
	for ctx.Err() == nil {
		credit := c.addCredit(0, 0)
		if credit.Messages <= 0 || credit.Bytes <= 0 {
			c.credited.Wait(ctx, nil)
			continue
		}
		deliveries, err := c.consumer.Receive(ctx, credit)
		if err != nil {
			c.endDeliveries(ctx, err)
			return
		}
		bytes := 0
		for i := range deliveries {
			bytes += deliveries[i].Size()
		}
		c.addCredit(-len(deliveries), -bytes)
		for len(deliveries) > 0 {
			frame, count := encodeDeliveries(deliveries)
			c.out.Put(frame)
			deliveries = deliveries[count:]
		}
	}
}

func (c *servedConsumer) endDeliveries(ctx context.Context, err error) {
	switch {
	case ctx.Err() != nil:
	case c.parked && err == io.EOF: //nolint:errorlint // A wrapped EOF is a lost connection.
		c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_EndOfParked{EndOfParked: &pb.EndOfParked{}}})
	default:
		c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Broken{Broken: wire.EncodeError(err)}})
	}
}

func (c *servedConsumer) settle(ctx context.Context, request *pb.Settle) *pb.Settled {
	c.settlements = appendSettlements(c.settlements[:0], request.GetSettlements())
	failures, err := c.consumer.Settle(ctx, c.settlements)
	return &pb.Settled{Id: request.GetId(), Failures: encodeFailures(failures), Error: wire.EncodeError(err)}
}

func encodeFailures(failures []Failure) (encoded []*pb.SettleFailure) {
	for _, failure := range failures {
		encoded = append(encoded, &pb.SettleFailure{Token: uint64(failure.Token), Error: wire.EncodeError(failure.Err)})
	}
	return encoded
}

func (c *servedConsumer) countBacklog(ctx context.Context, id uint64) {
	count, err := int64(0), errors.ErrUnsupported
	if backlogger, ok := c.consumer.(Backlogger); ok {
		count, err = backlogger.Backlog(ctx)
	}
	backlog := &pb.Backlog{Id: id, Messages: count, Error: wire.EncodeError(err)}
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Backlog{Backlog: backlog}})
}

func (c *servedConsumer) resize(ctx context.Context, request *pb.Resize) {
	err := errors.ErrUnsupported
	if resizer, ok := c.consumer.(Resizer); ok {
		err = resizer.Resize(ctx, max(int(request.GetMessages()), 1))
	}
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Resized{Resized: &pb.Resized{Id: request.GetId(), Error: wire.EncodeError(err)}}})
}

func (c *servedConsumer) survey(ctx context.Context, request *pb.Survey) {
	var rank, members int
	var partitions []PartitionState
	err := errors.ErrUnsupported
	if roster, ok := c.consumer.(Roster); ok && request.GetRank() {
		rank, members, err = roster.Rank(ctx)
	} else if ok {
		partitions, err = roster.Partitions(ctx)
	}
	surveyed := &pb.Surveyed{Id: request.GetId(), Error: wire.EncodeError(err), Rank: int64(rank), Members: int64(members)}
	for _, p := range partitions {
		surveyed.Partitions = append(surveyed.Partitions, &pb.PartitionState{Messages: int64(p.Messages), Consumers: int64(p.Consumers)})
	}
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Surveyed{Surveyed: surveyed}})
}

func (c *servedConsumer) recall(partition int, through Token) {
	recall := &pb.Recall{Partition: int64(partition), ThroughToken: uint64(through)}
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Recall{Recall: recall}})
}

func (c *servedConsumer) stalled(reason string) {
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Stalled{Stalled: &pb.Stalled{Reason: []byte(reason)}}})
}
