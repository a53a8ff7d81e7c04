package sdk

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk/internal/server"
)

// Produce binds a producer, and then writes the stream while another goroutine
// reads it. Returning ends the stream, and so that goroutine.
func (b servedBinder) Produce(ctx context.Context, bind *pb.BindProducer, stream server.ProduceStream, done func()) (err error) {
	p := &servedProducer{out: wire.NewSendQueue(), unresolved: map[uint64]*Batch{}}
	spec := decodeProducerSpec(bind)
	spec.PartitionsChanged, spec.Stalled = p.partitionsChanged, p.stalled
	binding, endBinding := context.WithCancel(ctx)
	p.producer, err = b.BindProducer(binding, spec)
	endBinding()
	bound := &pb.Bound{Error: wire.EncodeError(err)}
	if counter, ok := p.producer.(PartitionCounter); ok && err == nil {
		bound.PartitionCount = int64(counter.PartitionCount())
	}
	// This bypasses the queue, where a notice may be waiting already.
	sendErr := stream.Send(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Bound{Bound: bound}})
	if err != nil {
		done()
		return sendErr
	}
	go func() {
		p.close(ctx, p.read(ctx, stream))
		done()
	}()
	return p.out.Run(ctx, stream.SendMsg)
}

// progressInterval is how long confirms wait for the rest of their batch.
const progressInterval = 100 * time.Millisecond

type servedProducer struct {
	producer Producer
	out      *wire.SendQueue
	broken   error

	mu         sync.Mutex
	unresolved map[uint64]*Batch
	// watching is set while a call of reportProgress is due.
	watching bool
}

func (p *servedProducer) partitionsChanged(count int) {
	changed := &pb.PartitionsChanged{PartitionCount: int64(count)}
	p.out.Put(&pb.ProduceResponse{Frame: &pb.ProduceResponse_PartitionsChanged{PartitionsChanged: changed}})
}

func (p *servedProducer) stalled(reason string) {
	p.out.Put(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Stalled{Stalled: &pb.Stalled{Reason: []byte(reason)}}})
}

func (p *servedProducer) watch(id uint64, batch *Batch) {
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
func (p *servedProducer) read(ctx context.Context, stream server.ProduceStream) *pb.Unbind {
	var frame wire.Frame
	// Batches that are buffered when the stream ends may be on their way through
	// a new producer already.
	for stream.RecvMsg(&frame) == nil && ctx.Err() == nil {
		if encoded, ok := frame.Batch(); ok {
			id, messages, err := decodeBatch(encoded)
			if err != nil || len(messages) == 0 {
				return nil
			}
			batch := NewBatch(messages, func(outcomes []error) { p.report(id, outcomes) })
			p.watch(id, batch)
			p.send(ctx, batch)
			continue
		}
		var request pb.ProduceRequest
		if proto.Unmarshal(frame, &request) != nil || request.GetUnbind() != nil {
			return request.GetUnbind()
		}
	}
	return nil
}

func (p *servedProducer) send(ctx context.Context, batch *Batch) {
	if p.broken != nil {
		batch.ResolveRest(p.broken)
		return
	}
	err := p.producer.Send(ctx, batch)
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
	ctx, cancel := server.CloseContext(stream, unbind)
	defer cancel()
	unbound := &pb.Unbound{Error: wire.EncodeError(p.producer.Close(ctx))}
	p.out.PutLast(&pb.ProduceResponse{Frame: &pb.ProduceResponse_Unbound{Unbound: unbound}})
}
