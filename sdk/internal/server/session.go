package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

const (
	// CloseGrace is how long a binding gets to close when the host has stopped waiting.
	CloseGrace = time.Second
	// exitGrace is how long a plugin outlives its host at most.
	exitGrace = CloseGrace + CloseGrace/2
)

var (
	errNotOpen     = status.Error(codes.FailedPrecondition, "the binder is not open")
	errClosed      = status.Error(codes.Aborted, "the binder was closed")
	errOutOfOrder  = status.Error(codes.InvalidArgument, "a stream must begin with a bind request")
	errOpenedTwice = errors.New("a plugin process can be opened only once")
)

// session serves one host.
type session struct {
	pb.UnimplementedBinderServiceServer
	plugin Plugin
	logs   func(slog.Level) slog.Handler

	connected, hostGone context.Context // which end when that happens
	connect, hangUp     func()

	// open ends when the binder begins to close, and with it all calls.
	open       context.Context
	endCalls   context.CancelCauseFunc
	calls      sync.WaitGroup
	closeOnce  sync.Once
	closeError error

	mu     sync.Mutex
	binder Binder
}

func newSession(p Plugin, logs func(slog.Level) slog.Handler) *session {
	s := &session{plugin: p, logs: logs}
	s.connected, s.connect = context.WithCancel(context.Background())
	s.hostGone, s.hangUp = context.WithCancel(context.Background())
	s.open, s.endCalls = context.WithCancelCause(context.Background())
	return s
}

// jsonLogs writes records in the form that the host reads from standard error.
func jsonLogs(to io.Writer) func(slog.Level) slog.Handler {
	readable := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Value.Kind() == slog.KindDuration {
			return slog.String(attr.Key, attr.Value.String())
		}
		return attr
	}
	return func(level slog.Level) slog.Handler {
		return slog.NewJSONHandler(to, &slog.HandlerOptions{Level: level, ReplaceAttr: readable})
	}
}

// awaitEnd returns when the host is gone, or has failed to come.
func (s *session) awaitEnd() error {
	select {
	case <-s.connected.Done():
		<-s.hostGone.Done()
	case <-s.hostGone.Done():
	case <-time.After(connectTimeout):
		return fmt.Errorf("no host connected within %s", connectTimeout)
	}
	return nil
}

// abandon closes what the host has left open, and waits only briefly for that.
func (s *session) abandon() {
	ctx, cancel := context.WithTimeout(context.Background(), exitGrace)
	defer cancel()
	go func() {
		_ = s.close(ctx)
		cancel()
	}()
	<-ctx.Done()
}

func (s *session) close(ctx context.Context) error {
	s.closeOnce.Do(func() {
		s.endCalls(errClosed)
		// Once the lock has been had, no further call can begin.
		s.mu.Lock()
		binder := s.binder
		s.mu.Unlock()
		s.calls.Wait()
		if binder != nil {
			s.closeError = binder.Close(ctx)
		}
	})
	return s.closeError
}

// call is a use of the binder, which is not closed until the call is done.
type call struct {
	binder Binder
	ctx    context.Context
	done   func()
}

func (s *session) begin(ctx context.Context) (call, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.open.Err() != nil:
		return call{}, errClosed
	case s.binder == nil:
		return call{}, errNotOpen
	}
	s.calls.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.open, func() { cancel(errClosed) })
	return call{s.binder, ctx, func() {
		// The context still ends with its parent, when the gRPC call does.
		stop()
		s.calls.Done()
	}}, nil
}

func (s *session) Lifeline(_ *pb.LifelineRequest, stream grpc.ServerStreamingServer[pb.LifelineResponse]) error {
	s.connect()
	defer s.hangUp()
	if err := stream.Send(&pb.LifelineResponse{Pid: int64(os.Getpid())}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (s *session) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	return s.plugin.Description, nil
}

func (s *session) Open(ctx context.Context, request *pb.OpenRequest) (*pb.OpenResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.binder != nil || s.open.Err() != nil {
		return &pb.OpenResponse{Error: wire.EncodeError(errOpenedTwice)}, nil
	}
	binder, err := s.plugin.Open(ctx, request, slog.New(s.logs(slog.Level(request.GetLogLevel()))))
	if err == nil {
		s.binder = binder
	}
	return &pb.OpenResponse{Error: wire.EncodeError(err)}, nil
}

func (s *session) Close(ctx context.Context, _ *pb.CloseRequest) (*pb.CloseResponse, error) {
	return &pb.CloseResponse{Error: wire.EncodeError(s.close(ctx))}, nil
}

func (s *session) Ping(ctx context.Context, _ *pb.PingRequest) (*pb.PingResponse, error) {
	c, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer c.done()
	return &pb.PingResponse{Error: wire.EncodeError(c.binder.Ping(c.ctx))}, nil
}

func (s *session) Delete(ctx context.Context, request *pb.DeleteRequest) (*pb.DeleteResponse, error) {
	c, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer c.done()
	return &pb.DeleteResponse{Error: wire.EncodeError(c.binder.Delete(c.ctx, request))}, nil
}

func (s *session) Lag(ctx context.Context, request *pb.LagRequest) (*pb.LagResponse, error) {
	c, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer c.done()
	positions, err := c.binder.Lag(c.ctx, request)
	return &pb.LagResponse{Positions: positions, Error: wire.EncodeError(err)}, nil
}

func (s *session) Retries(ctx context.Context, request *pb.RetriesRequest) (*pb.RetriesResponse, error) {
	c, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer c.done()
	count, err := c.binder.Retries(c.ctx, request)
	return &pb.RetriesResponse{Count: count, Error: wire.EncodeError(err)}, nil
}

func (s *session) Seek(ctx context.Context, request *pb.SeekRequest) (*pb.SeekResponse, error) {
	c, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer c.done()
	return &pb.SeekResponse{Error: wire.EncodeError(c.binder.Seek(c.ctx, request))}, nil
}

func (s *session) Produce(stream ProduceStream) error {
	first, err := stream.Recv()
	if err != nil || first.GetBind() == nil {
		return errOutOfOrder
	}
	c, err := s.begin(stream.Context())
	if err != nil {
		return err
	}
	return c.binder.Produce(c.ctx, first.GetBind(), stream, c.done)
}

func (s *session) Consume(stream ConsumeStream) error {
	first, err := stream.Recv()
	if err != nil || first.GetBind() == nil {
		return errOutOfOrder
	}
	c, err := s.begin(stream.Context())
	if err != nil {
		return err
	}
	return c.binder.Consume(c.ctx, first.GetBind(), stream, c.done)
}
