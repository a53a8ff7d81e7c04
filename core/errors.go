package core

import (
	"fmt"
	"maps"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/outbound"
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
	ErrStopped = outbound.ErrStopped
	// ErrUnconfirmed means that the broker did not confirm the message in time.
	// It may or may not have been stored.
	ErrUnconfirmed = outbound.ErrUnconfirmed
	// ErrFull means that one group's full queue turned the message away. Other
	// groups may have it, so the error also wraps ErrUnconfirmed.
	ErrFull = sdk.ErrFull
)

var (
	// ErrSkip is what a handler or supplier returns to send nothing. The input is acked.
	ErrSkip = failure.ErrSkip
	// ErrStale means that a held message is no longer the application's to
	// settle: it is settled already, or has gone back to its group.
	ErrStale = sdk.ErrStale
	// ErrUnknownBinding means that the host has no binding of that name.
	ErrUnknownBinding = host.ErrUnknownBinding
)

// Permanent marks an error that another attempt cannot mend, so that the
// message is parked at once, or meets the error handler or on-failure=drop. It returns nil for nil.
func Permanent(err error) error { return failure.Mark(err, failure.Permanent) }

// Requeue marks an error after which the message goes back to its group, for
// any member to try, however often it has failed. Later messages may overtake
// it. It returns nil for nil.
func Requeue(err error) error { return failure.Mark(err, failure.Requeue) }

// RetryAfter marks an error after which the message waits at the broker, holding up no other, and
// then comes back to its group. It takes the place of the next of consumer.retry-delays, or
// without those of the next attempt. A wait below 0 or above 30 days is [Permanent]. It returns nil for nil.
func RetryAfter(wait time.Duration, err error) error { return failure.After(wait, err) }

// BatchErrors fails single messages of a batch, by their index. The others are acked.
type BatchErrors map[int]error

func (e BatchErrors) Error() string { return fmt.Sprintf("%d messages of the batch failed", len(e)) }

// splitBatchErrors tells the errors of single messages from one for the whole batch.
func splitBatchErrors(err error) (single map[int]error, whole error) {
	listed, ok := failure.Sole(err).(BatchErrors) //nolint:errorlint // an error that is joined to it fails the whole batch
	if !ok {
		return nil, err
	}
	single = maps.Clone(listed)
	for i := range single {
		if failure.IsMarked(err) {
			single[i] = failure.MarkLike(failure.UnlessSkip(single[i]), err)
		}
	}
	return single, nil
}
