package launcher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

// maxQueuedFrames is how far Send runs ahead of the stream's writer.
const maxQueuedFrames = 4

// producer is an [sdk.Producer] in another process.
type producer struct {
	*stream
	spec       sdk.ProducerSpec
	partitions int
	lastID     uint64

	mu       sync.Mutex
	inFlight map[uint64]part
	broken   error
}

// part is as much of a batch as travels in one frame.
type part struct {
	batch        *sdk.Batch
	start, count int
}

func newProducer(s *stream, spec sdk.ProducerSpec, partitions int) *producer {
	p := &producer{stream: s, spec: spec, partitions: partitions, inFlight: map[uint64]part{}}
	s.start(p.handle, p.finish)
	return p
}

func (p *producer) PartitionCount() int { return p.partitions }

func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	messages := batch.Messages
	for start := 0; start < len(messages); {
		end := start
		for end < len(messages) && messages[end].Size() <= wire.MaxMessageBytes {
			end++
		}
		for start < end {
			count, err := p.sendPart(ctx, batch, start, end)
			if err != nil {
				return err
			}
			start += count
		}
		if start < len(messages) {
			batch.Resolve(start, fmt.Errorf("%w: a plugin takes at most %d bytes", sdk.ErrTooLarge, wire.MaxMessageBytes))
			start++
		}
	}
	return nil
}

// sendPart sends one frame of the messages from start to end, and says how many it took.
func (p *producer) sendPart(ctx context.Context, batch *sdk.Batch, start, end int) (int, error) {
	for p.out.Len() >= maxQueuedFrames {
		select {
		case <-p.out.Taken:
		case <-p.ended:
			return 0, p.err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	p.lastID++
	frame, count := encodeBatch(p.lastID, batch.Messages[start:end])
	p.mu.Lock()
	err := p.broken
	if err == nil {
		p.inFlight[p.lastID] = part{batch, start, count}
	}
	p.mu.Unlock()
	if err == nil {
		p.out.Put(frame)
	}
	return count, err
}

func (p *producer) Close(ctx context.Context) error {
	return p.close(ctx, func(unbind *pb.Unbind) any {
		return &pb.ProduceRequest{Frame: &pb.ProduceRequest_Unbind{Unbind: unbind}}
	})
}

func (p *producer) handle(frame wire.Loan) (*pb.Unbound, error) {
	var response pb.ProduceResponse
	if err := proto.Unmarshal(frame.Frame, &response); err != nil {
		return nil, err
	}
	switch frame := response.GetFrame().(type) {
	case *pb.ProduceResponse_Outcome:
		return nil, p.resolve(frame.Outcome)
	case *pb.ProduceResponse_Progress:
		return nil, p.confirmPart(frame.Progress)
	case *pb.ProduceResponse_PartitionsChanged:
		if p.spec.PartitionsChanged != nil {
			p.spec.PartitionsChanged(int(frame.PartitionsChanged.GetPartitionCount()))
		}
	case *pb.ProduceResponse_Stalled:
		if p.spec.Stalled != nil {
			p.spec.Stalled(string(frame.Stalled.GetReason()))
		}
	case *pb.ProduceResponse_Broken:
		p.mu.Lock()
		// A refusal would pass for the outcome of batches that the plugin never saw.
		p.broken = cmp.Or(p.broken, wire.WithoutRefusal(wire.DecodeFailure(frame.Broken)))
		p.mu.Unlock()
	}
	return response.GetUnbound(), nil
}

func (p *producer) confirmPart(progress *pb.Progress) error {
	p.mu.Lock()
	sent := p.inFlight[progress.GetBatchId()]
	p.mu.Unlock()
	for _, index := range progress.GetConfirmed() {
		if int64(index) >= int64(sent.count) {
			return fmt.Errorf("it confirmed index %d of batch %d, which is not in flight", index, progress.GetBatchId())
		}
		sent.batch.Resolve(sent.start+int(index), nil)
	}
	return nil
}

func (p *producer) resolve(outcome *pb.Outcome) error {
	id := outcome.GetBatchId()
	p.mu.Lock()
	sent, known := p.inFlight[id]
	stray := slices.IndexFunc(outcome.GetFailures(), func(f *pb.SendFailure) bool { return int64(f.GetIndex()) >= int64(sent.count) })
	if stray < 0 {
		delete(p.inFlight, id)
	}
	p.mu.Unlock()
	switch {
	case !known:
		return fmt.Errorf("it sent an outcome for batch %d, which is not in flight", id)
	case stray >= 0:
		return fmt.Errorf("it sent an outcome for index %d in a batch of %d messages", outcome.GetFailures()[stray].GetIndex(), sent.count)
	}
	for _, failure := range outcome.GetFailures() {
		sent.batch.Resolve(sent.start+int(failure.GetIndex()), wire.DecodeFailure(failure.GetError()))
	}
	sent.resolveRest(nil)
	return nil
}

func (p part) resolveRest(outcome error) {
	if p.count == len(p.batch.Messages) {
		p.batch.ResolveRest(outcome)
		return
	}
	for i := range p.count {
		p.batch.Resolve(p.start+i, outcome)
	}
}

// finish resolves what is still in flight as unknown, oldest first.
func (p *producer) finish(reason error) {
	p.mu.Lock()
	p.broken = cmp.Or(p.broken, reason)
	inFlight, reason := p.inFlight, p.broken
	p.inFlight = nil
	p.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(inFlight)) {
		inFlight[id].resolveRest(reason)
	}
}
