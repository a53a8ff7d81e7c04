package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// Produce binds a producer, and then writes the stream while another goroutine
// reads it. Returning ends the stream, and so that goroutine.
func (s *session) Produce(stream grpc.BidiStreamingServer[pb.ProduceRequest, pb.ProduceResponse]) error {
	first, err := stream.Recv()
	if err != nil || first.GetBind() == nil {
		return errOutOfOrder
	}
	c, err := s.begin(stream.Context())
	if err != nil {
		return err
	}
	p := &servedProducer{out: wire.NewSendQueue(), unresolved: map[uint64]Batch{}}
	binding, endBinding := context.WithCancel(c.ctx)
	p.producer, err = c.binder.BindProducer(binding, first.GetBind(), p)
	endBinding()
	bound := &pb.Bound{Error: wire.EncodeError(err)}
	if err == nil {
		bound.PartitionCount = int64(p.producer.PartitionCount())
	}
	// This bypasses the queue, where a notice may be waiting already.
	sendErr := stream.Send(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Bound{Bound: bound}})
	if err != nil {
		c.done()
		return sendErr
	}
	go func() {
		p.close(c.ctx, p.read(c.ctx, stream))
		c.done()
	}()
	return p.out.Run(c.ctx, stream.SendMsg)
}

// progressInterval is how long confirms wait for the rest of their batch.
const progressInterval = 100 * time.Millisecond

type servedProducer struct {
	producer Producer
	out      *wire.SendQueue
	broken   error

	mu         sync.Mutex
	unresolved map[uint64]Batch
	// watching is set while a call of reportProgress is due.
	watching bool
}

func (p *servedProducer) PartitionsChanged(count int) {
	changed := &pb.PartitionsChanged{PartitionCount: int64(count)}
	p.out.Put(&pb.ProduceResponse{Frame: &pb.ProduceResponse_PartitionsChanged{PartitionsChanged: changed}})
}

func (p *servedProducer) Stalled(reason string) {
	p.out.Put(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Stalled{Stalled: &pb.Stalled{Reason: []byte(reason)}}})
}

func (p *servedProducer) watch(id uint64, batch Batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unresolved[id] = batch
	if !p.watching {
		p.watching = true
		time.AfterFunc(progressInterval, p.reportProgress)
	}
}

// reportProgress holds the lock while it queues frames, so that none follows its batch's outcome.
func (p *servedProducer) reportProgress() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, batch := range p.unresolved {
		progress := &pb.Progress{BatchId: id}
		for _, i := range batch.Confirmed() {
			progress.Confirmed = append(progress.Confirmed, uint32(i))
		}
		if len(progress.Confirmed) > 0 {
			p.out.Put(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Progress{Progress: progress}})
		}
	}
	p.watching = len(p.unresolved) > 0
	if p.watching {
		time.AfterFunc(progressInterval, p.reportProgress)
	}
}

// read handles requests, and returns the host's Unbind, or nil if the stream ends first.
func (p *servedProducer) read(ctx context.Context, stream grpc.ServerStream) *pb.Unbind {
	var frame wire.Frame
	// Batches that are buffered when the stream ends may be on their way through
	// a new producer already.
	for stream.RecvMsg(&frame) == nil && ctx.Err() == nil {
		if batch, ok := frame.Batch(); ok {
			if !p.accept(ctx, batch) {
				return nil
			}
			continue
		}
		var request pb.ProduceRequest
		if proto.Unmarshal(frame, &request) != nil || request.GetUnbind() != nil {
			return request.GetUnbind()
		}
	}
	return nil
}

// accept sends a batch, and reports whether it could be read.
func (p *servedProducer) accept(ctx context.Context, encoded wire.Batch) bool {
	id, batch := p.producer.Decode(encoded, p.report)
	if batch == nil {
		return false
	}
	p.watch(id, batch)
	p.send(ctx, batch)
	return true
}

func (p *servedProducer) send(ctx context.Context, batch Batch) {
	if p.broken != nil {
		batch.ResolveRest(p.broken)
		return
	}
	err := batch.Send(ctx)
	if err == nil {
		return
	}
	// A refusal is about this batch. Those behind it can be sent again.
	p.broken = wire.WithoutRefusal(err)
	p.out.Put(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Broken{Broken: wire.EncodeError(p.broken)}})
	batch.ResolveRest(err)
}

func (p *servedProducer) report(id uint64, outcomes []error) {
	p.mu.Lock()
	delete(p.unresolved, id)
	p.mu.Unlock()
	outcome := &pb.Outcome{BatchId: id}
	for i, err := range outcomes {
		if err != nil {
			outcome.Failures = append(outcome.Failures, &pb.SendFailure{Index: uint32(i), Error: wire.EncodeError(err)})
		}
	}
	p.out.Put(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Outcome{Outcome: outcome}})
}

func (p *servedProducer) close(stream context.Context, unbind *pb.Unbind) {
	ctx, cancel := closeContext(stream, unbind)
	defer cancel()
	unbound := &pb.Unbound{Error: wire.EncodeError(p.producer.Close(ctx))}
	p.out.PutLast(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Unbound{Unbound: unbound}})
}
