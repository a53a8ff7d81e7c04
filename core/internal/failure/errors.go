package failure

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
)

// ErrSkip is no failure: the handler has nothing to send.
var ErrSkip = errors.New("no output")

// Kind says what another attempt could do about an error.
type Kind int

const (
	// Transient errors may pass, so the message is tried again.
	Transient Kind = iota
	// Requeue gives the message back to its group, however often it has failed.
	Requeue
	// Permanent errors end the attempts at once.
	Permanent
)

type marked struct {
	error
	kind Kind
}

func (m marked) Unwrap() error { return m.error }

func (m marked) Is(target error) bool { return target == marked{kind: m.kind} } //nolint:errorlint // this is the comparison

// Mark gives an error a kind. It returns nil for nil.
func Mark(err error, kind Kind) error {
	if err == nil {
		return nil
	}
	return marked{err, kind}
}

// MarkDefault is [Mark] for an error that nobody has marked yet.
func MarkDefault(err error, kind Kind) error {
	if IsMarked(err) {
		return err
	}
	return Mark(err, kind)
}

// IsMarked reports whether an error, or any that it wraps, has been given a kind.
func IsMarked(err error) bool {
	_, ok := errors.AsType[marked](err)
	return ok
}

// KindOf returns the gravest of an error's marks.
func KindOf(err error) Kind {
	for _, kind := range []Kind{Permanent, Requeue} {
		if errors.Is(err, marked{kind: kind}) {
			return kind
		}
	}
	return Transient
}

// Sole follows an error's wrapping to its one cause. It stops where errors are joined.
func Sole(err error) error {
	var next error
	switch wrapper := err.(type) { //nolint:errorlint // this is what does the unwrapping
	case interface{ Unwrap() error }:
		next = wrapper.Unwrap()
	case interface{ Unwrap() []error }:
		if joined := wrapper.Unwrap(); len(joined) == 1 {
			next = joined[0]
		}
	}
	if next == nil {
		return err
	}
	return Sole(next)
}

// UnlessSkip returns nil for [ErrSkip], if nothing worse is joined to it.
func UnlessSkip(err error) error {
	if err != nil && Sole(err) == ErrSkip && !IsMarked(err) { //nolint:errorlint // Sole has unwrapped it
		return nil
	}
	return err
}

// Fatal is a panic of our own, where an iterator has no way to return an error.
type Fatal struct{ Err error }

// Catch turns a panic in an application's code into an error. It must be deferred.
func Catch(err *error) {
	switch value := recover().(type) {
	case nil:
	case Fatal:
		*err = value.Err
	default:
		*err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
	}
}

const maxReasonBytes = 8 << 10

// Reason is an error's text, fit to be stored with a parked message.
func Reason(err error) string {
	reason := err.Error()
	if len(reason) > maxReasonBytes {
		reason = reason[:maxReasonBytes] + "…"
	}
	return strings.ToValidUTF8(reason, "\uFFFD")
}
