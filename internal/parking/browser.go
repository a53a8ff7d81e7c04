package parking

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// A browser holds parked messages unsettled, which is the only way to read a
// plain subscription without consuming it.
var browseLimit = sdk.Limit{Messages: 60_000, Bytes: 256 << 20}

var errMore = errors.New("there are more parked messages than can be held at once; replay or purge these to reach the rest")

// How long silence must last to mean that no parked message is left. A binder
// that counts its backlog gets longer, since silence is then unexpected.
const (
	silence        = time.Second
	countedSilence = 10 * time.Second
)

// browser is a consumer of parked messages.
type browser struct {
	inner sdk.Consumer
	spec  sdk.ConsumerSpec
	mover mover

	unread []sdk.Delivery
	end    error

	mu   sync.Mutex
	read map[sdk.Token]sdk.Delivery
}

// browse fetches the parked messages at once, so that those which fail again
// after a replay do not come round a second time.
func browse(ctx context.Context, binder sdk.Binder, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	inner, err := binder.BindConsumer(ctx, sdk.ConsumerSpec{
		Binding: spec.Binding, Destination: Destination(spec.Destination, spec.Group), Group: groupName(spec.Group),
		MemberID: spec.MemberID, InstanceCount: 1, Concurrency: 1, Window: browseLimit, Recall: func(int, sdk.Token) {},
	})
	if err != nil {
		return nil, err
	}
	b := &browser{inner: inner, spec: spec, mover: mover{binder: binder}, read: map[sdk.Token]sdk.Delivery{}}
	if b.end = b.fetch(ctx); !errors.Is(b.end, io.EOF) && !errors.Is(b.end, errMore) {
		return nil, errors.Join(b.end, inner.Close(context.WithoutCancel(ctx)))
	}
	return b, nil
}

func (b *browser) fetch(ctx context.Context) error {
	// A backlog leaves out what the binder has fetched ahead, so it is only a lower bound.
	expected, err := backlog(ctx, b.inner)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	for room := browseLimit; room.Messages > 0 && room.Bytes > 0; {
		patience := silence
		if int64(len(b.unread)) < expected {
			patience = countedSilence
		}
		wait, cancel := context.WithTimeout(ctx, patience)
		deliveries, err := b.inner.Receive(wait, room)
		silent := wait.Err() != nil && ctx.Err() == nil
		cancel()
		if err != nil && silent {
			return io.EOF
		} else if err != nil {
			return err
		}
		for _, delivery := range deliveries {
			room.Messages--
			room.Bytes -= delivery.Size()
			b.unread = append(b.unread, Restore(delivery))
		}
	}
	return errMore
}

// Restore turns a parked copy back into the delivery that failed.
func Restore(parked sdk.Delivery) sdk.Delivery {
	parked.Reason = parked.Headers.Text(reasonHeader)
	parked.Partition = sdk.NoPartition
	if partition, ok := parked.Headers.Int(partitionHeader); ok && partition >= 0 && partition < math.MaxInt32 {
		parked.Partition = int(partition)
	}
	rounds, _ := parked.Headers.Int(roundsHeader)
	parked.Rounds = int(rounds)
	parked.Headers = parked.Headers.Without(func(name string) bool {
		return name == reasonHeader || name == destinationHeader || name == partitionHeader
	})
	return parked
}

func (b *browser) Receive(_ context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	if len(b.unread) == 0 {
		return nil, b.end
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	count := 0
	for bytes := 0; count == 0 || count < min(len(b.unread), limit.Messages) && bytes < limit.Bytes; count++ {
		b.read[b.unread[count].Token] = b.unread[count]
		bytes += b.unread[count].Size()
	}
	deliveries := b.unread[:count:count]
	b.unread = b.unread[count:]
	return deliveries, nil
}

func (b *browser) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var (
		acks               []sdk.Settlement
		failures           []sdk.Failure
		plain, partitioned []move
	)
	taken := map[sdk.Token]sdk.Delivery{}
	for _, s := range settlements {
		delivery, ok := b.read[s.Token]
		if !ok {
			failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
			continue
		}
		taken[s.Token] = delivery
		delete(b.read, s.Token)
		switch {
		case s.Action == sdk.Ack:
			acks = append(acks, s)
		case s.Action != sdk.Replay:
			// It stays unsettled, and goes back when the browser is closed.
		case delivery.Partition == sdk.NoPartition:
			plain = append(plain, b.replayOf(delivery))
		default:
			partitioned = append(partitioned, b.replayOf(delivery))
		}
	}
	spec := sdk.ProducerSpec{Binding: b.spec.Binding, Destination: b.spec.Destination, PartitionCount: 1}
	acks, failures = b.mover.move(ctx, spec, plain, acks, failures)
	spec.Partitioned = true
	for _, each := range partitioned {
		spec.PartitionCount = max(spec.PartitionCount, each.message.Partition+1)
	}
	acks, failures = b.mover.move(ctx, spec, partitioned, acks, failures)
	// The next call may need more partitions, and so another producer.
	err := b.mover.close(ctx)
	if err == nil && len(acks) > 0 {
		var unacked []sdk.Failure
		unacked, err = b.inner.Settle(ctx, acks)
		failures = append(failures, unacked...)
	}
	for _, failure := range failures {
		if !errors.Is(failure.Err, sdk.ErrStale) {
			b.read[failure.Token] = taken[failure.Token]
		}
	}
	if err != nil {
		return failures, fmt.Errorf("settling parked messages: %w", err)
	}
	return failures, nil
}

func (b *browser) replayOf(parked sdk.Delivery) move {
	var headers sdk.HeaderBuilder
	headers.AddText(sdk.ReplayHeader, groupName(b.spec.Group))
	_ = headers.Add(roundsHeader, parked.Rounds+1) // an int is always a valid header
	message := copyOf(&parked.Message, parked.Headers.With(headers.Headers()))
	message.Partition = parked.Partition
	return move{parked.Token, message}
}

func (b *browser) Close(ctx context.Context) error { return b.inner.Close(ctx) }
