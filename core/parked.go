package core

import (
	"context"
	"errors"
	"io/fs"

	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/sdk"
)

// ParkedMessage is a message in a group's dead-letter destination.
type ParkedMessage struct {
	Message[[]byte]
	Reason string
}

// Verdict says what becomes of a parked message.
type Verdict int

const (
	// Keep leaves the message parked.
	Keep Verdict = iota
	// Replay returns the message to its group alone, and removes it once the copy
	// is confirmed. It fails with [ErrNoReader] where the copy could be stranded.
	Replay
	// Purge removes the message for good.
	Purge
	// ReplayToSource writes the message to the destination that it came from, where
	// every group gets it, and then removes it. It is for a group with no streamhost
	// member. On a broker that can reach any member of one group, it is [Replay].
	ReplayToSource
)

// ErrNoReader refuses a [Replay] for a group that no streamhost member is known
// to read, or for an input without a group. See [ReplayToSource].
var ErrNoReader = sdk.ErrNoReader

var verdictActions = map[Verdict]sdk.Action{Keep: sdk.Release, Replay: sdk.Return, Purge: sdk.Ack, ReplayToSource: sdk.Replay}

// VisitParked shows visit each message that an input's group has parked, oldest
// first, and carries out its verdicts. An error from visit ends the visit, keeps
// that message, and is returned unless it is [fs.SkipAll].
//
// The input needs no handler, and the host need not have started, but call
// [Host.Shutdown] afterwards to stop the plugin.
func (h *Host) VisitParked(ctx context.Context, name string, visit func(ParkedMessage) (Verdict, error)) error {
	in, err := h.inner.PreparedInput(ctx, name)
	if err != nil {
		return err
	}
	var visitErr error
	err = in.VisitParked(ctx, func(m message.Message) (sdk.Action, bool) {
		var verdict Verdict
		verdict, visitErr = visit(ParkedMessage{rawMessage(m), m.Raw.Reason})
		return verdictActions[verdict], visitErr == nil
	})
	if errors.Is(visitErr, fs.SkipAll) {
		return err
	}
	return errors.Join(visitErr, err)
}

// CountParked returns how many messages an input's group has parked, as its broker counts
// them, and disturbs none. The error wraps [errors.ErrUnsupported] if the binder cannot tell.
func (h *Host) CountParked(ctx context.Context, name string) (int64, error) {
	return h.inner.CountParked(ctx, name)
}

// ReplaysToGroup reports whether [Replay] reaches only the input's own group,
// which it does on every binder.
func (h *Host) ReplaysToGroup(ctx context.Context, name string) (bool, error) {
	_, err := h.inner.PreparedInput(ctx, name)
	return err == nil, err
}
