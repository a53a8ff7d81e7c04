package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

var errClosed = errors.New("the binding is closed")

// result returns the error of a call, whether gRPC or the binder reports it.
func (p *Process) result(ctx context.Context, response interface{ GetError() *pb.Error }, err error) error {
	if err != nil {
		return p.explain(ctx, err)
	}
	return wire.DecodeError(response.GetError())
}

// explain turns an error of gRPC into one that says what became of the plugin.
func (p *Process) explain(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // gRPC can notice a deadline before the context does.
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, io.EOF) {
		return p.violation(errors.New("it ended a stream early"))
	}
	failure := status.Convert(err)
	switch failure.Code() {
	case codes.Unimplemented:
		return fmt.Errorf("the binder program %s lacks a call of the protocol (%s): %w", p.name, failure.Message(), errors.ErrUnsupported)
	case codes.Unavailable, codes.Canceled:
		// Waiting also ensures that whoever binds again next finds the process dead.
		select {
		case <-p.done:
			return p.Err()
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(deathTimeout + 2*outputTimeout):
		}
	default:
	}
	return fmt.Errorf("the binder program %s failed: %s", p.name, failure.Message())
}

func (p *Process) violation(err error) error {
	return fmt.Errorf("the binder program %s broke the protocol: %w", p.name, err)
}
