// Package listing goes through the parked messages of a subscription.
package listing

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/sdk"
)

// parkedPage is how many parked messages are visited between settlements.
var parkedPage = sdk.Limit{Messages: 256, Bytes: 16 << 20}

// verdictWait is how long verdicts gather, so that those of a slow visit take effect at its pace.
const verdictWait = 100 * time.Millisecond

// Visit settles each parked message of a subscription as judge says, until that wants no more.
func Visit(ctx context.Context, binder *binders.Binder, spec sdk.ConsumerSpec, judge func(*sdk.Delivery) (sdk.Action, bool)) (err error) {
	spec.Parked, spec.MemberID, spec.Window, spec.Recall = true, rand.Text(), parkedPage, func(int, sdk.Token) {}
	consumer, err := binder.BindConsumer(ctx, spec)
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
			var action sdk.Action
			action, more = judge(d)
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
