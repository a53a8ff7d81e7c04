package core

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/streamhost/streamhost/sdk"
)

// A send that fails wraps either [ErrRefused] or [ErrUnconfirmed].
var (
	// ErrRefused means that the message was not stored.
	ErrRefused = sdk.ErrRefused
	// ErrUnroutable refuses a message that no subscription can get.
	ErrUnroutable = sdk.ErrUnroutable
	// ErrTooLarge refuses a message that is over a limit of the host or the broker.
	ErrTooLarge = sdk.ErrTooLarge
	// ErrStopped refuses a message because its output or the host is stopped.
	ErrStopped = fmt.Errorf("%w: stopped", ErrRefused)
	// ErrUnconfirmed means that the broker did not confirm the message in time.
	// It may or may not have been stored.
	ErrUnconfirmed = errors.New("not confirmed")
)

var (
	// ErrSkip is what a handler or supplier returns to send nothing. The input is acked.
	ErrSkip = errors.New("no output")
	// ErrStale means that a held message is no longer the application's to
	// settle: it is settled already, or has gone back to its group.
	ErrStale = sdk.ErrStale
	// ErrUnknownBinding means that the host has no binding of that name.
	ErrUnknownBinding = errors.New("unknown binding")
)

// Permanent marks an error that another attempt cannot mend, so that the
// message is parked at once. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// Requeue marks an error after which the message goes back to its group, for
// any member to try, however often it has failed. Later messages may overtake
// it. It returns nil for nil.
func Requeue(err error) error {
	if err == nil {
		return nil
	}
	return requeueError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

type requeueError struct{ error }

func (e requeueError) Unwrap() error { return e.error }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// BatchErrors fails single messages of a batch, by their index. The others are acked.
type BatchErrors map[int]error

func (e BatchErrors) Error() string { return fmt.Sprintf("%d messages of the batch failed", len(e)) }

// fatal is a panic of our own, where an iterator has no way to return an error.
type fatal struct{ error }

// catch turns a panic in an application's code into an error. It must be deferred.
func catch(err *error) {
	switch value := recover().(type) {
	case nil:
	case fatal:
		*err = value
	default:
		*err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
	}
}

// sole follows an error's wrapping to its one cause. It stops where errors are joined.
func sole(err error) error {
	for {
		switch wrapper := err.(type) { //nolint:errorlint // this is what does the unwrapping
		case interface{ Unwrap() error }:
			if wrapper.Unwrap() == nil {
				return err
			}
			err = wrapper.Unwrap()
		case interface{ Unwrap() []error }:
			if len(wrapper.Unwrap()) != 1 {
				return err
			}
			err = wrapper.Unwrap()[0]
		default:
			return err
		}
	}
}

// skipped reports whether an error is ErrSkip, and nothing worse is joined to it.
func skipped(err error) bool {
	return err != nil && sole(err) == ErrSkip && !is[permanentError](err) && !is[requeueError](err) //nolint:errorlint // sole has unwrapped it
}
