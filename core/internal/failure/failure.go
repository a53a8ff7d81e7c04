// Package failure decides what follows a failed attempt. It has no state, clock or goroutine.
package failure

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Action is what becomes of a message.
type Action int

const (
	// Park moves it to the dead-letter destination.
	Park Action = iota
	// Retry calls the handler again.
	Retry
	// Release gives it back to the group.
	Release
	// Drop acks it.
	Drop
	// Recover offers it to the error handler, and parks it if that fails.
	Recover
	// Delay sends it to wait at the broker, and to come back on the group's return path.
	Delay
)

// Policy is an input's settings for failures.
type Policy struct {
	MaxAttempts          int
	InitialWait, MaxWait time.Duration
	Multiplier           float64
	// Delays come between rounds of attempts. They need Returns, which is set if the group has a return path.
	Delays  []time.Duration
	Returns bool
	// Last follows the last attempt: Park, Release or Drop.
	Last Action
	// Recovers is set if an error handler takes the place of Last.
	Recovers bool
}

// Decision is an action, and how long to wait before it.
type Decision struct {
	Action Action
	Wait   time.Duration
	// Delay is how long the message is away, after that action.
	Delay time.Duration
	// Final decisions hold during a shutdown or rebalance too. Any other failure
	// at such a time may be their doing, so its message goes back to the group.
	Final bool
}

// MinRequeueWait keeps a message that is requeued without back-off from spinning.
const MinRequeueWait = 50 * time.Millisecond

// Decide says what follows an error in the given attempt, which counts from 1,
// at a message that has had so many delayed retries.
func Decide(err error, attempt, retries int, p Policy) Decision {
	d := Decision{Action: p.Last}
	again, triesAgain := p.again(err, attempt, retries)
	switch kind := KindOf(err); {
	case kind == Requeue:
		return Decision{Action: Release, Wait: max(p.Wait(attempt), MinRequeueWait)}
	case kind == Permanent:
		d.Final = true
		if d.Action == Release {
			d.Action = Park
		}
	case triesAgain:
		return again
	case d.Action == Release:
		d.Wait = max(p.Wait(attempt), MinRequeueWait)
	}
	if p.Recovers {
		d.Action = Recover
	}
	return d
}

// Wait is the back-off after an attempt.
func (p Policy) Wait(attempt int) time.Duration {
	waits := backoff.ExponentialBackOff{InitialInterval: min(p.InitialWait, p.MaxWait), Multiplier: p.Multiplier, MaxInterval: p.MaxWait}
	wait := waits.NextBackOff()
	for last := time.Duration(-1); attempt > 1 && wait != last; attempt-- {
		last, wait = wait, waits.NextBackOff()
	}
	return wait
}
