package parking

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/fetch"
	"github.com/streamhost/streamhost/plugins/kafka/internal/produce"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// copying is a record that is being parked or replayed.
type copying struct {
	sdk.Settlement
	rec  fetch.Record
	bare bool // without the dead-letter headers, which did not fit
	err  error
}

// parkedCopy returns the record to park, and where it goes.
func (in *Input) parkedCopy(job *copying) (wire.Record, client.TopicPartition, error) {
	rec, opened := job.rec, record.Open(job.rec.Content(), in.Spec.HeaderMode)
	origin := in.originOf(rec)
	if !in.Spec.Returned && opened.Text(sdk.ReplayHeader) != in.parksAs() {
		opened.Drop(record.RoundsHeader) // they were another group's
	}
	opened.Drop(sdk.ReplayHeader, sdk.RetryHeader)
	if !job.bare {
		in.keepID(rec, &opened)
		if !in.Spec.Returned { // a returned record has these already
			timeType := "CreateTime"
			if rec.Appended() {
				timeType = "LogAppendTime"
			}
			opened.Drop(deadLetterHeaders...)
			opened.Add(originalTopicHeader, origin.Topic)
			opened.Add(originalPartitionHeader, origin.Partition)
			opened.Add(originalOffsetHeader, rec.Offset())
			opened.Add(originalTimeHeader, rec.Time().UnixMilli())
			opened.Add(originalTimeTypeHeader, timeType)
		}
		reason := strings.ToValidUTF8(job.Reason[:min(len(job.Reason), maxReasonBytes)], "")
		opened.Add(exceptionClassHeader, "java.lang.RuntimeException")
		opened.Add(exceptionMessageHeader, reason)
		opened.Add(exceptionTraceHeader, reason)
		opened.Add(parkedByHeader, in.parksAs())
	}
	sealed, err := opened.Seal(rec.Content().Key)
	return sealed, client.TopicPartition{Topic: in.deadLetterTopic(origin.Topic), Partition: origin.Partition}, err
}

// keepID writes down the id of a record that is known only by its place.
func (in *Input) keepID(rec fetch.Record, opened *record.Envelope) {
	var d sdk.Delivery
	decoder := record.Decoder{Mode: in.Decoder.Mode, Values: in.Decoder.Values}
	decoder.Decode(rec.Content(), &d)
	if place := rec.Place(); place != "" && d.ID() == "" {
		d.SetID(place)
		opened.Drop(sdk.HeaderID)
		opened.Add(sdk.HeaderID, d.Headers.Text(sdk.HeaderID))
	}
}

// replayedCopy returns the record to replay, and where it goes.
func (in *Input) replayedCopy(job *copying) (wire.Record, client.TopicPartition, error) {
	opened := record.Open(job.rec.Content(), in.Spec.HeaderMode)
	if opened.Find(fetch.BatchHeader) != nil {
		return wire.Record{}, client.TopicPartition{}, fmt.Errorf("%w: this is a whole batch that expands past the limit; have its records sent again, smaller", sdk.ErrRefused)
	}
	to := in.readDeadLetter(job.rec).TopicPartition
	rounds, _ := strconv.Atoi(opened.Text(record.RoundsHeader))
	opened.Drop(sdk.ReplayHeader, sdk.RetryHeader, record.RoundsHeader, originalTopicHeader, originalPartitionHeader,
		exceptionClassHeader, exceptionMessageHeader, exceptionTraceHeader, parkedByHeader)
	if job.Action == sdk.Return {
		opened.Add(originalTopicHeader, to.Topic)
		opened.Add(originalPartitionHeader, to.Partition)
		opened.Add(record.RoundsHeader, rounds+1)
		to.Topic = returnTopic(to.Topic, in.Spec.Group)
	} else {
		opened.Drop(deadLetterHeaders...)
	}
	sealed, err := opened.Seal(job.rec.Content().Key)
	return sealed, to, err
}

// copier is a consumer that also parks records or, in a listing, replays them.
type copier struct {
	*fetch.Consumer
	in     *Input
	writer *produce.Writer // only Settle and Close use it
	// transactor is nil unless the input is transactional.
	transactor *transactor
}

func (c *copier) needsCopy(s sdk.Settlement) bool {
	if c.Spec.Parked {
		return s.Action == sdk.Replay || s.Action == sdk.Return
	}
	return s.Action == sdk.Park
}

// Settle implements [sdk.Consumer]. It acks each record whose copy is confirmed.
func (c *copier) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if !slices.ContainsFunc(settlements, c.needsCopy) {
		return c.Consumer.Settle(ctx, settlements)
	}
	// The others do not wait for the copies. What breaks the consumer shows again below.
	failures, _ := c.Consumer.Settle(ctx, slices.DeleteFunc(slices.Clone(settlements), c.needsCopy))
	var jobs []*copying
	seen := map[sdk.Token]bool{}
	for _, s := range settlements {
		if !c.needsCopy(s) {
			continue
		}
		if source, ok := c.Delivered(s.Token); ok && !seen[s.Token] {
			seen[s.Token], jobs = true, append(jobs, &copying{Settlement: s, rec: source})
		} else {
			failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		}
	}
	c.copyAll(ctx, jobs)
	tooLarge := slices.DeleteFunc(slices.Clone(jobs), func(job *copying) bool { return c.Spec.Parked || !errors.Is(job.err, sdk.ErrTooLarge) })
	for _, job := range tooLarge {
		c.strip(job)
	}
	c.copyAll(ctx, tooLarge)

	var acks []sdk.Settlement
	for _, job := range jobs {
		if job.err == nil {
			acks = append(acks, sdk.Settlement{Token: job.Token, Action: sdk.Ack})
		} else {
			failures = append(failures, sdk.Failure{Token: job.Token, Err: job.err})
		}
	}
	stale, err := c.Consumer.Settle(ctx, acks)
	return append(failures, stale...), err
}

// strip has a record parked without the dead-letter headers.
func (c *copier) strip(job *copying) {
	job.bare = true
	c.Logger.Warn("parking a record without its reason, which does not fit the dead-letter topic's "+client.MaxMessageBytes,
		"topic", job.rec.Source().Topic, "partition", job.rec.Source().Partition, "offset", job.rec.Offset())
}

// Close implements [sdk.Consumer].
func (c *copier) Close(ctx context.Context) error {
	err := c.Consumer.Close(ctx)
	if c.transactor != nil {
		c.transactor.Close(ctx)
	}
	if c.writer != nil {
		_ = c.writer.Close(ctx) // what it has not confirmed is still unsettled
	}
	return err
}

// copyAll writes the copies, and records the outcome of each.
func (c *copier) copyAll(ctx context.Context, jobs []*copying) {
	if len(jobs) == 0 {
		return
	}
	write := func(ctx context.Context, batch *sdk.Batch) error { return c.writeCopies(ctx, jobs, batch) }
	for i, outcome := range sdk.SendAndWait(ctx, make([]sdk.Message, len(jobs)), write) {
		jobs[i].err = outcome
	}
}

func (c *copier) writeCopies(ctx context.Context, jobs []*copying, batch *sdk.Batch) (err error) {
	if c.writer == nil || c.writer.Broken() != nil {
		if c.writer, err = produce.NewWriter(ctx, c.in.CopyCluster, c.in.CopyProps, produce.WriterOptions{Logger: c.Logger}); err != nil {
			return err
		}
	}
	records, err := c.routeCopies(ctx, c.writer, jobs, batch)
	if err != nil {
		return err
	}
	return c.writer.Write(ctx, records)
}

// routeCopies returns the copies for a writer, and resolves those that cannot be made.
func (c *copier) routeCopies(ctx context.Context, w *produce.Writer, jobs []*copying, batch *sdk.Batch) (records []produce.Record, _ error) {
	prepare := c.in.parkedCopy
	if c.Spec.Parked {
		prepare = c.in.replayedCopy
	}
	for i, job := range jobs {
		rec, to, err := prepare(job)
		if err == nil {
			err = client.CheckTopicName(to.Topic)
		}
		if err != nil {
			batch.Resolve(i, err)
			continue
		}
		buffers, err := w.Buffers(ctx, to.Topic)
		if err == nil && len(buffers) == 0 && !c.Spec.Parked {
			err = c.in.ProvisionDeadLetters(ctx, c.in.originOf(job.rec).Topic)
			if err == nil {
				buffers, err = w.Buffers(ctx, to.Topic)
			}
		}
		if err != nil || len(buffers) == 0 {
			return nil, cmp.Or(err, client.Deleted(to.Topic))
		}
		buf := buffers[int(uint32(to.Partition)%uint32(len(buffers)))]
		records = append(records, produce.NewRecord(rec, buf, batch, i))
	}
	return records, nil
}
