package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// stream is what a producer and a consumer have in common.
type stream struct {
	process *Process
	grpc    grpc.ClientStream
	out     *wire.SendQueue
	ctx     context.Context
	abort   context.CancelCauseFunc

	unbinding atomic.Bool
	// ended is closed when no more frames will be handled. Then err says why,
	// and closeErr is the result of Close.
	ended    chan struct{}
	err      error
	closeErr error
}

// bind opens a stream, sends its first request, and reads the answer into response.
func (b binder) bind(ctx context.Context, method string, request any, response interface{ GetBound() *pb.Bound }) (*stream, *pb.Bound, error) {
	p, err := b.source.running(ctx)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, nil, err
	}
	s := &stream{process: p, out: wire.NewSendQueue(), ended: make(chan struct{})}
	s.ctx, s.abort = context.WithCancelCause(context.Background())
	keep := context.AfterFunc(ctx, func() { s.abort(nil) })
	if s.grpc, err = p.conn.NewStream(s.ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, method); err == nil {
		_ = s.grpc.SendMsg(request) // If this fails, RecvMsg says why.
		err = s.grpc.RecvMsg(response)
	}
	switch kept := keep(); {
	case !kept || err != nil:
		err = p.explain(ctx, err)
	case response.GetBound() == nil:
		err = p.violation(errors.New("its first answer on a stream was not bound"))
	case response.GetBound().GetPartitionCount() < 0:
		err = p.violation(errors.New("it reported a negative number of partitions"))
	default:
		err = wire.DecodeError(response.GetBound().GetError())
	}
	if err != nil {
		s.abort(err)
		return nil, nil, err
	}
	return s, response.GetBound(), nil
}

// start runs the stream. handle gets each frame, and returns the plugin's Unbound
// or how the frame breaks the protocol. finish gets the reason for the end.
func (s *stream) start(handle func(wire.Loan) (*pb.Unbound, error), finish func(error)) {
	go func() { _ = s.out.Run(s.ctx, s.grpc.SendMsg) }() // A failure shows in RecvMsg too.
	go func() {
		unbound, err := s.read(handle)
		s.err, s.closeErr = err, err
		if err == nil {
			s.err, s.closeErr = errClosed, wire.DecodeError(unbound.GetError())
		}
		s.abort(s.err)
		finish(s.err)
		close(s.ended)
	}()
}

func (s *stream) read(handle func(wire.Loan) (*pb.Unbound, error)) (*pb.Unbound, error) {
	var frame wire.Loan
	for {
		if err := s.grpc.RecvMsg(&frame); err != nil {
			err = s.process.explain(s.ctx, err)
			if s.ctx.Err() != nil {
				err = context.Cause(s.ctx)
			}
			return nil, err
		}
		unbound, err := handle(frame)
		switch {
		case err != nil:
			return nil, s.process.violation(err)
		case unbound == nil:
			frame = wire.Loan{}
		case !s.unbinding.Load():
			return nil, s.process.violation(errors.New("it sent unbound without being asked"))
		default:
			return unbound, nil
		}
	}
}

// close sends the request that wrap makes, and waits for the plugin to confirm.
func (s *stream) close(ctx context.Context, wrap func(*pb.Unbind) any) error {
	unbind := &pb.Unbind{}
	if deadline, ok := ctx.Deadline(); ok {
		// The plugin gives up a little sooner, so that its answer still arrives.
		left := time.Until(deadline)
		unbind.TimeoutNanos = int64(max(left-min(left/10, 100*time.Millisecond), 1))
	}
	s.unbinding.Store(true)
	s.out.PutLast(wrap(unbind))
	select {
	case <-s.ended:
	case <-ctx.Done():
		s.abort(fmt.Errorf("the binder program %s did not close the binding in time: %w", s.process.name, ctx.Err()))
		<-s.ended
	}
	return s.closeErr
}
