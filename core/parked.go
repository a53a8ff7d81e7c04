package core

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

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
	// Replay returns the message to its group, and removes it once the copy is confirmed.
	Replay
	// Purge removes the message for good.
	Purge
)

var verdictActions = map[Verdict]sdk.Action{Keep: sdk.Release, Replay: sdk.Replay, Purge: sdk.Ack}

// parkedPage is how many parked messages are visited between settlements.
var parkedPage = sdk.Limit{Messages: 256, Bytes: 16 << 20}

// VisitParked shows visit each message that an input's group has parked, oldest
// first, and carries out its verdicts. An error from visit ends the visit, keeps
// that message, and is returned.
//
// The input needs no handler, and the host need not have started, but call
// [Host.Shutdown] afterwards to stop the plugin.
func (h *Host) VisitParked(ctx context.Context, name string, visit func(ParkedMessage) (Verdict, error)) error {
	in, err := h.inputForRepair(ctx, name)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, spec := range in.specs {
		if !seen[spec.Destination] { // partitions share one dead-letter destination
			seen[spec.Destination] = true
			if err := in.visitParked(ctx, spec, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReplaysToGroup reports whether [Replay] reaches only the input's own group.
// Where it does not, the groups that streamhost hosts skip the message, but
// others, such as Spring's, handle it again.
func (h *Host) ReplaysToGroup(ctx context.Context, name string) (bool, error) {
	in, err := h.inputForRepair(ctx, name)
	if err != nil {
		return false, err
	}
	can := in.binder.spec.Capabilities
	return can.ReplaysToGroup || !can.Shared, nil
}

func (h *Host) inputForRepair(ctx context.Context, name string) (*input, error) {
	if in := h.findInput(name); in != nil && in.prepared.Load() {
		return in, nil
	}
	binding, err := h.resolve(name, inputSuffix, false)
	if err != nil {
		return nil, err
	}
	in := h.newInput(binding)
	return in, in.prepare(ctx)
}

func (in *input) visitParked(ctx context.Context, spec sdk.ConsumerSpec, visit func(ParkedMessage) (Verdict, error)) (err error) {
	spec.Parked, spec.MemberID, spec.Window, spec.Recall = true, rand.Text(), parkedPage, func(int, sdk.Token) {}
	consumer, err := in.binder.BindConsumer(ctx, spec)
	if err != nil {
		return in.wrap(err)
	}
	// Verdicts that have been given are carried out even when the caller gives up.
	closing, cancel := lingering(ctx)
	defer cancel()
	defer func() { err = errors.Join(err, in.wrap(consumer.Close(closing))) }()
	for {
		page, err := consumer.Receive(ctx, parkedPage)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return in.wrap(err)
		}
		settlements, visitErr := in.judge(page, spec.Destination, visit)
		if len(settlements) == 0 {
			return visitErr
		}
		failures, err := consumer.Settle(closing, settlements)
		if err == nil && len(failures) > 0 {
			err = fmt.Errorf("%d messages stay parked: %w", len(failures), failures[0].Err)
		}
		if err != nil || visitErr != nil {
			return errors.Join(visitErr, in.wrap(err))
		}
	}
}

func (in *input) judge(page []sdk.Delivery, destination string, visit func(ParkedMessage) (Verdict, error)) (settlements []sdk.Settlement, _ error) {
	for i := range page {
		d := &page[i]
		complete(d, destination, in.config.ContentType)
		verdict, err := visit(ParkedMessage{rawMessage(d, 0), d.Reason})
		if err != nil {
			return settlements, err
		}
		settlements = append(settlements, sdk.Settlement{Token: d.Token, Action: verdictActions[verdict]})
	}
	return settlements, nil
}
