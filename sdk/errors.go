package sdk

import "errors"

// Binders wrap these errors, as in fmt.Errorf("%w: ...", sdk.ErrTooLarge).
// Each keeps its identity across the process boundary.
var (
	// ErrRefused means that a message was not stored, and that sending it again
	// cannot help.
	ErrRefused = errors.New("message refused")
	// ErrUnroutable refuses a message that no subscription can get.
	ErrUnroutable error = refusal("no subscription can get this message; start a consumer first, " +
		"list its group in the output's producer.required-groups, " +
		"or set producer.allow-unroutable=true to discard such messages")
	// ErrTooLarge refuses a message that is over a limit on size.
	ErrTooLarge error = refusal("message too large")
	// ErrFull means that a full subscription turned a message away. Others may
	// have it, so it is no refusal, and the producer is not broken.
	ErrFull = errors.New("a full subscription turned the message away, and other groups may have it")
	// ErrNoReader refuses a [Return] that could strand the message, which stays parked.
	ErrNoReader = errors.New("no streamhost member is known to read the group's return path")
	// ErrInvalid means that only a change of configuration can help, as with a
	// wrong password or topology that conflicts with the broker's.
	ErrInvalid = errors.New("invalid configuration")
	// ErrStale means that a token no longer stands for a delivery. Nothing was
	// settled with it.
	ErrStale = errors.New("the delivery is already settled or has gone back to its group")
)

type refusal string

func (r refusal) Error() string { return string(r) }

func (refusal) Unwrap() error { return ErrRefused }
