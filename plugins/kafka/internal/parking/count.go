package parking

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/offsets"
)

// maxCountedByReading bounds what a count costs. Past it, the count may be too high.
const maxCountedByReading = 5000

// CountParked counts what a listing would deliver. Offsets tell that, unless the topic
// may also hold other groups' records or the markers of transactions.
func (in *Input) CountParked(ctx context.Context) ([]sdk.Position, error) {
	count, err := in.countOffsets(ctx)
	if err == nil && count > 0 && count <= maxCountedByReading && (in.DeadLetterName != "" || in.Spec.Transactional) {
		count, err = in.countByReading(ctx)
	}
	if err != nil {
		return nil, err
	}
	return []sdk.Position{{Destination: in.Spec.Destination, Partition: sdk.NoPartition, Offset: sdk.NoOffset, Backlog: count}}, nil
}

func (in *Input) countOffsets(ctx context.Context) (count int64, _ error) {
	topics, err := in.findDeadLetterTopics(ctx)
	if err != nil || len(topics) == 0 {
		return 0, err
	}
	partitions := topics.Partitions()
	removals, err := group.Committed(ctx, in.Cluster, parkedGroup(in.Spec.Destination, in.parksAs()), partitions)
	if err != nil {
		return 0, err
	}
	firsts, err := in.Cluster.ListOffsets(ctx, partitions, sarama.OffsetOldest, in.Isolation(), true)
	if err != nil {
		return 0, err
	}
	ends, err := in.Cluster.ListOffsets(ctx, partitions, sarama.OffsetNewest, in.Isolation(), true)
	for _, at := range partitions {
		count += countLeft(removals[at], firsts[at], ends[at])
	}
	return count, err
}

// countLeft counts the offsets from first up to end that a commit has not removed.
func countLeft(removed group.Commit, first, end int64) (count int64) {
	first = max(first, removed.Offset)
	note, _, _ := strings.Cut(removed.Note, " ")
	if note == "" {
		return max(end-first, 0)
	}
	tracker := offsets.New(removed.Offset, note)
	for offset := first; offset < end; offset++ {
		if tracker.Begin(offset) {
			tracker.Finish(offset)
			count++
		}
	}
	return count
}

func (in *Input) countByReading(ctx context.Context) (count int64, err error) {
	in.Spec.Recall = func(int, sdk.Token) {}
	listing, err := in.BindParked(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, listing.Close(context.WithoutCancel(ctx))) }()
	for {
		deliveries, err := listing.Receive(ctx, in.Spec.Window)
		if errors.Is(err, io.EOF) {
			return count, nil
		} else if err != nil {
			return 0, err
		}
		count += int64(len(deliveries))
	}
}
