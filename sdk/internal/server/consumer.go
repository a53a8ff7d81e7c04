package server

import (
	"context"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk/wake"
)

type consumeStream = grpc.BidiStreamingServer[pb.ConsumeRequest, pb.ConsumeResponse]

// Consume is the counterpart of Produce.
func (s *session) Consume(stream consumeStream) error {
	first, err := stream.Recv()
	if err != nil || first.GetBind() == nil {
		return errOutOfOrder
	}
	c, err := s.begin(stream.Context())
	if err != nil {
		return err
	}
	served := &servedConsumer{parked: first.GetBind().GetParked(), out: wire.NewSendQueue(), credited: wake.NewSignal()}
	binding, endBinding := context.WithCancel(c.ctx)
	served.consumer, err = c.binder.BindConsumer(binding, first.GetBind(), served)
	endBinding()
	// This bypasses the queue, where a recall may be waiting already.
	sendErr := stream.Send(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Bound{Bound: &pb.Bound{Error: wire.EncodeError(err)}}})
	if err != nil {
		c.done()
		return sendErr
	}
	go func() {
		served.run(c.ctx, stream)
		c.done()
	}()
	return served.out.Run(c.ctx, stream.SendMsg)
}

type servedConsumer struct {
	consumer Consumer
	parked   bool
	out      *wire.SendQueue
	credited wake.Signal

	mu     sync.Mutex
	credit Limit
}

// run serves the stream to its end, and closes the consumer.
func (c *servedConsumer) run(ctx context.Context, stream consumeStream) {
	var workers sync.WaitGroup
	receiving, stopReceiving := context.WithCancel(ctx)
	workers.Go(func() { c.deliver(receiving) })
	if !c.parked {
		workers.Go(func() { c.endDeliveries(receiving, c.consumer.Watch(receiving)) })
	}
	// Settlements that have arrived are worth applying even if the host has died.
	settling, stopSettling := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSettling()
	settles := make(chan *pb.Settle, 64)
	workers.Go(func() { c.settle(settling, settles) })

	var unbind *pb.Unbind
	for unbind == nil {
		request, err := stream.Recv()
		if err != nil {
			break
		}
		switch frame := request.GetFrame().(type) {
		case *pb.ConsumeRequest_Credit:
			c.addCredit(int(frame.Credit.GetMessages()), int(frame.Credit.GetBytes()))
			c.credited.Raise()
		case *pb.ConsumeRequest_Settle:
			select {
			case settles <- frame.Settle:
			case <-ctx.Done():
			}
		case *pb.ConsumeRequest_CountBacklog:
			workers.Go(func() { c.countBacklog(receiving, frame.CountBacklog.GetId()) })
		case *pb.ConsumeRequest_Unbind:
			unbind = frame.Unbind
		}
	}

	stopReceiving()
	close(settles)
	closing, cancel := closeContext(ctx, unbind)
	defer cancel()
	// A Settle that is stuck must leave Close time to make the earlier ones last.
	context.AfterFunc(ctx, func() { time.AfterFunc(closeGrace/2, stopSettling) })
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
	var credit Limit
	for ctx.Err() == nil {
		if credit.Messages <= 0 || credit.Bytes <= 0 {
			select {
			case <-c.credited:
				credit = c.addCredit(0, 0)
			case <-ctx.Done():
			}
			continue
		}
		used, err := c.consumer.Receive(ctx, credit, c.out)
		if err != nil {
			c.endDeliveries(ctx, err)
			return
		}
		credit = c.addCredit(-used.Messages, -used.Bytes)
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

func (c *servedConsumer) settle(ctx context.Context, requests <-chan *pb.Settle) {
	for request := range requests {
		settled := c.consumer.Settle(ctx, request)
		c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Settled{Settled: settled}})
	}
}

func (c *servedConsumer) countBacklog(ctx context.Context, id uint64) {
	count, err := c.consumer.Backlog(ctx)
	backlog := &pb.Backlog{Id: id, Messages: count, Error: wire.EncodeError(err)}
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Backlog{Backlog: backlog}})
}

func (c *servedConsumer) Recall(partition int, through uint64) {
	recall := &pb.Recall{Partition: int64(partition), ThroughToken: through}
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Recall{Recall: recall}})
}

func (c *servedConsumer) Stalled(reason string) {
	c.out.Put(&pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Stalled{Stalled: &pb.Stalled{Reason: []byte(reason)}}})
}
