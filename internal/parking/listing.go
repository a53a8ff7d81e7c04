package parking

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// A listing holds parked messages unsettled, which is the only way to read a
// plain subscription without consuming it.
var listingLimit = sdk.Limit{Messages: 60_000, Bytes: 256 << 20}

var errMore = errors.New("there are more parked messages than can be held at once; replay or purge these to reach the rest")

// A listing ends when the binder counts no backlog after a silence, which lets what is under
// way arrive. Without a count, only a long silence can end it.
const (
	silence          = time.Second
	uncountedSilence = 3 * time.Second
	// stalledSilence fails a listing whose counted messages do not come.
	stalledSilence = 30 * time.Second
)

// listing is a consumer of parked messages, for a binder that does not park.
type listing struct {
	sdk.Consumer
	unread []sdk.Delivery
	end    error
}

// plainParked is the plain subscription in which an input's parked messages wait.
func plainParked(input sdk.ConsumerSpec, window sdk.Limit) sdk.ConsumerSpec {
	return sdk.ConsumerSpec{
		Binding: input.Binding, Destination: Destination(input.Destination, input.Group), Group: groupName(input.Group),
		MemberID: input.MemberID, InstanceCount: 1, Concurrency: 1, Window: window, Recall: func(int, sdk.Token) {},
	}
}

// list fetches the parked messages at once, so that those which fail again
// after a replay do not come round a second time.
func (b *binder) list(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	inner, err := b.Binder.BindConsumer(ctx, plainParked(spec, listingLimit))
	if err != nil {
		return nil, err
	}
	l := &listing{Consumer: inner}
	l.end = l.fetch(ctx, b.can.CountsFetched)
	if !errors.Is(l.end, io.EOF) && !errors.Is(l.end, errMore) {
		return nil, errors.Join(l.end, inner.Close(context.WithoutCancel(ctx)))
	}
	return l, nil
}

func (l *listing) fetch(ctx context.Context, exact bool) error {
	// Only an exact count can end a listing while more messages keep being parked.
	count, err := backlog(ctx, l.Consumer)
	if !exact || err != nil {
		count = math.MaxInt64
	}
	began, silent := time.Now(), time.Duration(0)
	for room := listingLimit; room.Messages > 0 && room.Bytes > 0; {
		if int64(len(l.unread)) >= count && time.Since(began) >= silence {
			return io.EOF
		}
		wait, cancel := context.WithTimeout(ctx, silence)
		deliveries, err := l.Consumer.Receive(wait, room)
		if err != nil && wait.Err() != nil && ctx.Err() == nil {
			silent += silence
			err = l.endAfter(ctx, silent)
		}
		cancel()
		if err != nil {
			return err
		}
		for _, delivery := range deliveries {
			silent = 0
			room.Messages--
			room.Bytes -= delivery.Size()
			l.unread = append(l.unread, Restore(delivery))
		}
	}
	return errMore
}

// endAfter returns why a silence ends the listing, or nil if it does not.
func (l *listing) endAfter(ctx context.Context, silent time.Duration) error {
	left, err := backlog(ctx, l.Consumer)
	switch uncounted := errors.Is(err, errors.ErrUnsupported); {
	case uncounted && silent < uncountedSilence:
		return nil
	case uncounted, err == nil && left == 0:
		return io.EOF
	case err == nil && silent >= stalledSilence:
		return fmt.Errorf("the broker counts %d more parked messages, and has delivered none for %v; another listing may hold them", left, silent)
	}
	return err
}

// Restore turns a parked copy back into the delivery that failed.
func Restore(parked sdk.Delivery) sdk.Delivery {
	takeRounds(&parked)
	parked.Reason, parked.Source = parked.Headers.Text(reasonHeader), parked.Headers.Text(destinationHeader)
	parked.Partition = sdk.NoPartition
	if partition, ok := parked.Headers.Int(partitionHeader); ok && partition >= 0 && partition < math.MaxInt32 {
		parked.Partition = int(partition)
	}
	parked.Headers = parked.Headers.Without(func(name string) bool {
		return name == reasonHeader || name == destinationHeader || name == partitionHeader
	})
	return parked
}

func (l *listing) Receive(_ context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	if len(l.unread) == 0 {
		return nil, l.end
	}
	count := 0
	for bytes := 0; count == 0 || count < min(len(l.unread), limit.Messages) && bytes < limit.Bytes; count++ {
		bytes += l.unread[count].Size()
	}
	deliveries := l.unread[:count:count]
	l.unread = l.unread[count:]
	return deliveries, nil
}

// Settle passes on the acks. What else it is given goes back when the listing is closed.
func (l *listing) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	acks := slices.DeleteFunc(slices.Clone(settlements), func(s sdk.Settlement) bool { return s.Action != sdk.Ack })
	if len(acks) == 0 {
		return nil, nil
	}
	return l.Consumer.Settle(ctx, acks)
}
