package inbound

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/sdk"
)

// parkedPage is how many parked messages are visited between settlements.
var parkedPage = sdk.Limit{Messages: 256, Bytes: 16 << 20}

// verdictWait is how long verdicts gather, so that those of a slow visit take effect at its pace.
const verdictWait = 100 * time.Millisecond

// DestinationSpecs returns one spec for each destination.
func (in *Input) DestinationSpecs() []sdk.ConsumerSpec {
	return slices.CompactFunc(slices.Clone(in.specs), func(a, b sdk.ConsumerSpec) bool { return a.Destination == b.Destination })
}

// VisitParked settles each parked message as judge says, until that wants no more.
func (in *Input) VisitParked(ctx context.Context, judge func(message.Message) (action sdk.Action, more bool)) (err error) {
	specs := in.DestinationSpecs() // the partitions of a destination share their parked messages
	for i, more := 0, true; i < len(specs) && err == nil && more; i++ {
		err = in.visitParked(ctx, specs[i], func(m message.Message) (action sdk.Action, _ bool) {
			action, more = judge(m)
			return action, more
		})
	}
	return in.Wrap(err)
}

func (in *Input) visitParked(ctx context.Context, spec sdk.ConsumerSpec, judge func(message.Message) (sdk.Action, bool)) (err error) {
	spec.Parked, spec.MemberID, spec.Window, spec.Recall = true, rand.Text(), parkedPage, func(int, sdk.Token) {}
	consumer, err := in.Binder().BindConsumer(ctx, spec)
	if err != nil {
		return err
	}
	// Verdicts that have been given are carried out even when the caller gives up.
	closing, cancel := binders.Lingering(ctx)
	defer cancel()
	defer func() { err = errors.Join(err, consumer.Close(closing)) }()
	var page []sdk.Delivery
	for more := true; more; {
		if len(page) == 0 {
			if page, err = consumer.Receive(ctx, parkedPage); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
		var settlements []sdk.Settlement
		for started := time.Now(); len(page) > 0 && more && time.Since(started) < verdictWait; page = page[1:] {
			d := &page[0]
			message.Complete(d, spec.Destination, in.Binding.ContentType)
			var action sdk.Action
			action, more = judge(message.Message{Raw: d, Identity: message.Identify(d), Codec: in.env.Codec, Origin: &in.origin})
			if more {
				settlements = append(settlements, sdk.Settlement{Token: d.Token, Action: action})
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
