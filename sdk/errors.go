package sdk

import "github.com/streamhost/streamhost/internal/wire"

// Binders wrap these errors, as in fmt.Errorf("%w: ...", sdk.ErrTooLarge).
// Each keeps its identity across the process boundary.
var (
	// ErrRefused means that a message was not stored, and that sending it again
	// cannot help.
	ErrRefused = wire.ErrRefused
	// ErrUnroutable refuses a message that no subscription can get.
	ErrUnroutable = wire.ErrUnroutable
	// ErrTooLarge refuses a message that is over a limit on size.
	ErrTooLarge = wire.ErrTooLarge
	// ErrFull means that a full subscription turned a message away. Others may
	// have it, so it is no refusal, and the producer is not broken.
	ErrFull = wire.ErrFull
	// ErrNoReader refuses a [Return] that could strand the message, which stays parked.
	ErrNoReader = wire.ErrNoReader
	// ErrInvalid means that only a change of configuration can help, as with a
	// wrong password or topology that conflicts with the broker's.
	ErrInvalid = wire.ErrInvalid
	// ErrStale means that a token no longer stands for a delivery. Nothing was
	// settled with it.
	ErrStale = wire.ErrStale
)
