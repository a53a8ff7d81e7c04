package inbound

import (
	"context"
	"slices"

	"github.com/streamhost/streamhost/core/internal/listing"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/sdk"
)

// DestinationSpecs returns one spec for each destination.
func (in *Input) DestinationSpecs() []sdk.ConsumerSpec {
	return slices.CompactFunc(slices.Clone(in.specs), func(a, b sdk.ConsumerSpec) bool { return a.Destination == b.Destination })
}

// VisitParked settles each parked message as judge says, until that wants no more.
func (in *Input) VisitParked(ctx context.Context, judge func(message.Message) (action sdk.Action, more bool)) (err error) {
	specs := in.DestinationSpecs() // the partitions of a destination share their parked messages
	for i, more := 0, true; i < len(specs) && err == nil && more; i++ {
		err = listing.Visit(ctx, in.Binder(), specs[i], func(d *sdk.Delivery) (action sdk.Action, _ bool) {
			message.Complete(d, specs[i].Destination, in.Binding.ContentType)
			action, more = judge(message.Message{Raw: d, Identity: message.Identify(d), Codec: in.env.Codec, Origin: &in.origin})
			return action, more
		})
	}
	return in.Wrap(err)
}
