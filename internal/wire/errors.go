package wire

import (
	"context"
	"errors"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// These errors keep their identity across the process boundary. Package sdk explains them.
var (
	ErrRefused          = errors.New("message refused")
	ErrUnroutable error = refusal("no subscription can get this message; start a consumer first, " +
		"list its group in the output's producer.required-groups, " +
		"or set producer.allow-unroutable=true to discard such messages")
	ErrTooLarge error = refusal("message too large")
	ErrFull           = errors.New("a full subscription turned the message away, and other groups may have it")
	ErrNoReader       = errors.New("no streamhost member is known to read the group's return path")
	ErrInvalid        = errors.New("invalid configuration")
	ErrStale          = errors.New("the delivery is already settled or has gone back to its group")
)

type refusal string

func (r refusal) Error() string { return string(r) }

func (refusal) Unwrap() error { return ErrRefused }

// errorCodes lists the more specific of two errors first.
var errorCodes = []struct {
	err  error
	code pb.ErrorCode
}{
	{ErrUnroutable, pb.ErrorCode_ERROR_CODE_UNROUTABLE},
	{ErrTooLarge, pb.ErrorCode_ERROR_CODE_TOO_LARGE},
	{ErrRefused, pb.ErrorCode_ERROR_CODE_REFUSED},
	{ErrFull, pb.ErrorCode_ERROR_CODE_FULL},
	{ErrNoReader, pb.ErrorCode_ERROR_CODE_NO_READER},
	{ErrStale, pb.ErrorCode_ERROR_CODE_STALE},
	{ErrInvalid, pb.ErrorCode_ERROR_CODE_INVALID},
	{errors.ErrUnsupported, pb.ErrorCode_ERROR_CODE_UNSUPPORTED},
	{context.DeadlineExceeded, pb.ErrorCode_ERROR_CODE_TIMEOUT},
}

// EncodeError returns nil for nil.
func EncodeError(err error) *pb.Error {
	if err == nil {
		return nil
	}
	encoded := &pb.Error{Text: []byte(err.Error())}
	for _, known := range errorCodes {
		if errors.Is(err, known.err) {
			encoded.Code = known.code
			break
		}
	}
	return encoded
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

// DecodeFailure is for errors that must be there, and never returns nil.
func DecodeFailure(encoded *pb.Error) error {
	decoded := &remoteError{text: string(encoded.GetText())}
	for _, known := range errorCodes {
		if known.code == encoded.GetCode() {
			decoded.identity = known.err
		}
	}
	return decoded
}

// DecodeError returns nil for nil.
func DecodeError(encoded *pb.Error) error {
	if encoded == nil {
		return nil
	}
	return DecodeFailure(encoded)
}

// WithoutRefusal keeps an error's text, and makes a refusal an unknown outcome.
func WithoutRefusal(err error) error {
	if errors.Is(err, ErrRefused) {
		return errors.New(err.Error())
	}
	return err
}
