package core

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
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

// parkedPage is how many parked messages are visited between settlements.
var parkedPage = sdk.Limit{Messages: 256, Bytes: 16 << 20}

// VisitParked shows visit each message that an input's group has parked, oldest
// first, and carries out its verdicts. An error from visit ends the visit, keeps
// that message, and is returned unless it is [fs.SkipAll].
//
// The input needs no handler, and the host need not have started, but call
// [Host.Shutdown] afterwards to stop the plugin.
func (h *Host) VisitParked(ctx context.Context, name string, visit func(ParkedMessage) (Verdict, error)) error {
	in, err := h.inputForRepair(ctx, name)
	if err != nil {
		return err
	}
	var visitErr error
	judge := func(m ParkedMessage) (verdict Verdict, more bool) {
		verdict, visitErr = visit(m)
		return verdict, visitErr == nil
	}
	// The partitions of a destination share their parked messages.
	specs := slices.CompactFunc(slices.Clone(in.Specs()), func(a, b sdk.ConsumerSpec) bool { return a.Destination == b.Destination })
	for i := 0; i < len(specs) && err == nil && visitErr == nil; i++ {
		err = in.Wrap(visitParked(ctx, in, specs[i], judge))
	}
	if errors.Is(visitErr, fs.SkipAll) {
		return err
	}
	return errors.Join(visitErr, err)
}

// ReplaysToGroup reports whether [Replay] reaches only the input's own group,
// which it does on every binder.
func (h *Host) ReplaysToGroup(ctx context.Context, name string) (bool, error) {
	_, err := h.inputForRepair(ctx, name)
	return err == nil, err
}

func (h *Host) inputForRepair(ctx context.Context, name string) (*inbound.Input, error) {
	if in, ok := h.findInput(name); ok && in.Binder() != nil {
		return in.Input, nil
	}
	binding, err := plan.Resolve(h.config, name, plan.InputSuffix, plan.IfConfigured)
	if err != nil {
		return nil, err
	}
	in := inbound.New(&h.inbound, binding)
	return in, in.Prepare(ctx)
}

func visitParked(ctx context.Context, in *inbound.Input, spec sdk.ConsumerSpec, judge func(ParkedMessage) (Verdict, bool)) (err error) {
	spec.Parked, spec.MemberID, spec.Window, spec.Recall = true, rand.Text(), parkedPage, func(int, sdk.Token) {}
	consumer, err := in.Binder().BindConsumer(ctx, spec)
	if err != nil {
		return err
	}
	// Verdicts that have been given are carried out even when the caller gives up.
	closing, cancel := binders.Lingering(ctx)
	defer cancel()
	defer func() { err = errors.Join(err, consumer.Close(closing)) }()
	for more := true; more; {
		page, err := consumer.Receive(ctx, parkedPage)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var settlements []sdk.Settlement
		for i := 0; i < len(page) && more; i++ {
			message.Complete(&page[i], spec.Destination, in.Binding.ContentType)
			m := rawMessage(message.Message{Raw: &page[i]})
			m.Binding, m.Group = in.Binding.Name, in.Binding.Group
			var verdict Verdict
			verdict, more = judge(ParkedMessage{m, page[i].Reason})
			if more {
				settlements = append(settlements, sdk.Settlement{Token: page[i].Token, Action: verdictActions[verdict]})
			}
		}
		if len(settlements) == 0 {
			continue
		}
		failures, err := consumer.Settle(closing, settlements)
		if err != nil {
			return err
		}
		if len(failures) > 0 {
			return fmt.Errorf("%d messages stay parked: %w", len(failures), failures[0].Err)
		}
	}
	return nil
}
