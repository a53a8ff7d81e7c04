package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

// copying is a record that is being parked or replayed.
type copying struct {
	sdk.Settlement
	record fetched
	bare   bool // without the dead-letter headers, which did not fit
	err    error
}

// parkedCopy returns the record to park, and where it goes.
func (c *consumer) parkedCopy(job *copying) (sarama.Record, place, error) {
	record, opened := job.record, openRecord(job.record.Record, c.spec.HeaderMode)
	origin := c.originOf(record)
	if !c.spec.Returned && opened.text(sdk.ReplayHeader) != c.parksAs() {
		opened.drop(roundsHeader) // they were another group's
	}
	opened.drop(sdk.ReplayHeader)
	if !job.bare {
		if !c.spec.Returned { // a returned record has these already
			timeType := "CreateTime"
			if record.batch.LogAppendTime {
				timeType = "LogAppendTime"
			}
			opened.drop(deadLetterHeaders...)
			opened.add(originalTopicHeader, origin.topic)
			opened.add(originalPartitionHeader, origin.partition)
			opened.add(originalOffsetHeader, record.offset())
			opened.add(originalTimeHeader, record.time().UnixMilli())
			opened.add(originalTimeTypeHeader, timeType)
		}
		reason := strings.ToValidUTF8(job.Reason[:min(len(job.Reason), maxReasonBytes)], "")
		opened.add(exceptionClassHeader, "java.lang.RuntimeException")
		opened.add(exceptionMessageHeader, reason)
		opened.add(exceptionTraceHeader, reason)
		opened.add(parkedByHeader, c.parksAs())
	}
	sealed, err := opened.seal(record.Key)
	return sealed, place{c.deadLetterTopic(origin.topic), origin.partition}, err
}

// replayedCopy returns the record to replay, and where it goes.
func (c *consumer) replayedCopy(job *copying) (sarama.Record, place, error) {
	opened := openRecord(job.record.Record, c.spec.HeaderMode)
	if opened.find(batchHeader) != nil {
		return sarama.Record{}, place{}, refused("this is a whole batch that expands past the limit; have its records sent again, smaller")
	}
	to := c.readDeadLetter(job.record).place
	rounds, _ := strconv.Atoi(opened.text(roundsHeader))
	opened.drop(sdk.ReplayHeader, roundsHeader, originalTopicHeader, originalPartitionHeader,
		exceptionClassHeader, exceptionMessageHeader, exceptionTraceHeader, parkedByHeader)
	if job.Action == sdk.Return {
		opened.add(originalTopicHeader, to.topic)
		opened.add(originalPartitionHeader, to.partition)
		opened.add(roundsHeader, rounds+1)
		to.topic = returnTopic(to.topic, c.spec.Group)
	} else {
		opened.drop(deadLetterHeaders...)
	}
	sealed, err := opened.seal(job.record.Key)
	return sealed, to, err
}

// copyAndFinish parks or replays records, and finishes each whose copy is confirmed.
func (c *consumer) copyAndFinish(ctx context.Context, jobs []copying) (failures []sdk.Failure) {
	seen := map[sdk.Token]bool{}
	var pending []*copying
	for i := range jobs {
		if job := &jobs[i]; seen[job.Token] {
			job.err = sdk.ErrStale
		} else {
			seen[job.Token], pending = true, append(pending, job)
		}
	}
	c.copyAll(ctx, pending)
	pending = slices.DeleteFunc(pending, func(job *copying) bool { return c.spec.Parked || !errors.Is(job.err, sdk.ErrTooLarge) })
	for _, job := range pending {
		job.bare = true
		c.binder.config.Logger.Warn("parking a record without its reason, which does not fit the dead-letter topic's "+maxMessageBytes,
			"topic", job.record.claim.topic, "partition", job.record.claim.partition, "offset", job.record.offset())
	}
	c.copyAll(ctx, pending)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, job := range jobs {
		if job.err == nil {
			job.err = c.end(job.Token, true)
		}
		if job.err != nil {
			failures = append(failures, sdk.Failure{Token: job.Token, Err: job.err})
		}
	}
	c.announce()
	return failures
}

// copyAll writes the copies, and records the outcome of each.
func (c *consumer) copyAll(ctx context.Context, jobs []*copying) {
	if len(jobs) == 0 {
		return
	}
	write := func(ctx context.Context, batch *sdk.Batch) error { return c.writeCopies(ctx, jobs, batch) }
	for i, outcome := range sdk.SendAndWait(ctx, make([]sdk.Message, len(jobs)), write) {
		jobs[i].err = outcome
	}
}

func (c *consumer) writeCopies(ctx context.Context, jobs []*copying, batch *sdk.Batch) error {
	prepare := c.parkedCopy
	if c.spec.Parked {
		prepare = c.replayedCopy
	}
	if c.copier == nil || c.copier.broken() != nil {
		target, props, err := c.deadLetterSettings()
		if err != nil {
			return err
		}
		if c.copier, err = newWriter(ctx, target, props, true); err != nil {
			return err
		}
	}
	var records []outgoing
	for i, job := range jobs {
		record, to, err := prepare(job)
		if err == nil {
			err = checkTopicName(to.topic)
		}
		if err != nil {
			batch.Resolve(i, err)
			continue
		}
		boxes, err := c.copier.outboxes(ctx, to.topic)
		if err == nil && len(boxes) == 0 && !c.spec.Parked {
			err = c.provisionDeadLetters(ctx, c.originOf(job.record).topic)
			if err == nil {
				boxes, err = c.copier.outboxes(ctx, to.topic)
			}
		}
		if err != nil || len(boxes) == 0 {
			return cmp.Or(err, errDeleted(to.topic))
		}
		box := boxes[int(uint32(to.partition)%uint32(len(boxes)))]
		records = append(records, outgoing{Record: record, to: box, batch: batch, index: i, size: recordSize(&record)})
	}
	return c.copier.write(ctx, records)
}
