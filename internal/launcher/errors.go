package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

var errClosed = errors.New("the binding is closed")

var errorsByCode = map[pb.ErrorCode]error{
	pb.ErrorCode_ERROR_CODE_REFUSED:     sdk.ErrRefused,
	pb.ErrorCode_ERROR_CODE_UNROUTABLE:  sdk.ErrUnroutable,
	pb.ErrorCode_ERROR_CODE_TOO_LARGE:   sdk.ErrTooLarge,
	pb.ErrorCode_ERROR_CODE_FULL:        sdk.ErrFull,
	pb.ErrorCode_ERROR_CODE_NO_READER:   sdk.ErrNoReader,
	pb.ErrorCode_ERROR_CODE_INVALID:     sdk.ErrInvalid,
	pb.ErrorCode_ERROR_CODE_STALE:       sdk.ErrStale,
	pb.ErrorCode_ERROR_CODE_UNSUPPORTED: errors.ErrUnsupported,
	pb.ErrorCode_ERROR_CODE_TIMEOUT:     context.DeadlineExceeded,
}

// remoteError is a plugin's error, with its text and its identity.
type remoteError struct {
	text     string
	identity error
}

func (e *remoteError) Error() string {
	switch {
	case e.text != "":
		return e.text
	case e.identity != nil:
		return e.identity.Error()
	default:
		return "the binder gave no reason"
	}
}

func (e *remoteError) Unwrap() error { return e.identity }

// decodeFailure is for errors that must be there, and never returns nil.
func decodeFailure(encoded *pb.Error) error {
	return &remoteError{text: string(encoded.GetText()), identity: errorsByCode[encoded.GetCode()]}
}

func decodeError(encoded *pb.Error) error {
	if encoded == nil {
		return nil
	}
	return decodeFailure(encoded)
}

// result returns the error of a call, whether gRPC or the binder reports it.
func (p *Process) result(ctx context.Context, response interface{ GetError() *pb.Error }, err error) error {
	if err != nil {
		return p.explain(ctx, err)
	}
	return decodeError(response.GetError())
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

// withoutRefusal keeps an error's text, and makes a refusal an unknown outcome.
func withoutRefusal(err error) error {
	if errors.Is(err, sdk.ErrRefused) {
		return errors.New(err.Error())
	}
	return err
}
