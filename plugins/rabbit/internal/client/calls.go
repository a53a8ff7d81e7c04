package client

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Await bounds a call to the AMQP client, which has no deadlines of its own.
// A call that is given up on ends with its connection at the latest.
func Await(ctx context.Context, call func() error) error {
	_, err := Acquire(ctx, func() (struct{}, error) { return struct{}{}, call() }, func(struct{}) {})
	return err
}

// Acquire is Await for a call whose result must be discarded if it comes too late.
func Acquire[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	var value, zero T
	if ctx.Err() != nil {
		return zero, context.Cause(ctx)
	}
	result := make(chan error)
	go func() {
		var err error
		value, err = call()
		select {
		case result <- err:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	}()
	select {
	case err := <-result:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

// CloseReason waits for what a channel's NotifyClose reports.
func CloseReason(closed <-chan *amqp.Error) error {
	if reason := <-closed; reason != nil {
		return reason
	}
	return ErrClosed
}

// ErrClosed is why a binding that was closed does nothing more.
var ErrClosed = errors.New("the binding is closed")

// ReplyOf returns the code and text of an error that the broker sent, or zero.
func ReplyOf(err error) (code int, reason string) {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return reply.Code, reply.Reason
	}
	return 0, ""
}

// IsMissing tells a name that does not exist from a queue whose node is down,
// which has the same code.
func IsMissing(err error) bool {
	code, reason := ReplyOf(err)
	return code == amqp.NotFound && strings.HasPrefix(reason, "NOT_FOUND - no ")
}

// IsForbidden reports whether the user lacks a permission.
func IsForbidden(err error) bool {
	code, reason := ReplyOf(err)
	return code == amqp.AccessRefused && !strings.Contains(reason, "exclusive use")
}

// MaxShort is the length of AMQP's short strings: names, keys and most properties.
const MaxShort = 255

// CheckShort refuses a longer text, on which the library would end the whole connection.
func CheckShort(texts ...string) error {
	for _, text := range texts {
		if len(text) > MaxShort {
			return fmt.Errorf("AMQP allows %d bytes for a name, key or property, and %.40q... has %d", MaxShort, text, len(text))
		}
	}
	return nil
}
