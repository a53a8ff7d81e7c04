package produce

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

// outcome is how a batch has ended.
type outcome struct {
	*batch
	err error
}

// conclude acts on a request's answers, or on why it has none, and returns the batches that have ended.
func (w *Writer) conclude(s *sender, r *request, answers map[client.TopicPartition]answer, failure error) []outcome {
	w.mu.Lock()
	defer w.mu.Unlock()
	ended, now := make([]outcome, 0, len(r.parts)), time.Now()
	for i := range r.parts {
		buf := r.parts[i].buf
		a, found := answers[buf.TopicPartition]
		if !found {
			a.err = cmp.Or[error](failure, sarama.ErrIncompleteResponse)
		}
		if end := w.takeAnswer(buf, a, now); end.batch != nil {
			ended = append(ended, end)
		}
		w.schedule(buf)
	}
	s.inFlight--
	if s.waits {
		s.work.Raise()
	}
	return ended
}

// takeAnswer ends the flight of a partition's oldest batch that is in one.
//
// Once a batch has failed, those behind it have failed for the gap, or else show that it was stored after
// all. So their answers are only noted, and all are sent again, in order, for the broker to tell which it has.
func (w *Writer) takeAnswer(buf *Buffer, a answer, now time.Time) (end outcome) {
	answered := buf.sealed[buf.answered]
	buf.inFlight--
	confirmed := a.err == nil && (a.code == sarama.ErrNoError || a.code == sarama.ErrDuplicateSequenceNumber && answered.repeated)
	if confirmed && buf.setback == nil {
		buf.sequence, buf.known = answered.after(buf.sequence), now
		if answered.backdated(now) {
			buf.known = time.Time{}
		}
		return buf.end(nil, now)
	}
	answered.repeated, answered.inDoubt = answered.repeated || confirmed || a.mayHaveReachedLog(), answered.inDoubt || confirmed || a.inDoubt()
	if buf.setback == nil {
		buf.setback, buf.known = new(a), time.Time{}
	}
	buf.answered++
	if buf.inFlight > 0 {
		return end
	}
	first := *buf.setback
	buf.setback, buf.answered = nil, 0
	end, err := w.recover(buf, first, now)
	if err != nil {
		w.fail(err)
	}
	return end
}

func (a answer) cause() error { return cmp.Or(a.err, error(a.code)) }

// retriable includes a checksum that failed on the way.
func (a answer) retriable() bool {
	return client.Retriable(a.cause()) || a.code == sarama.ErrInvalidMessage
}

// mayHaveReachedLog leaves out what a broker says before it appends, also when it cannot yet verify a transaction.
func (a answer) mayHaveReachedLog() bool {
	return a.err != nil || a.retriable() && a.code != sarama.ErrNotEnoughReplicas
}

func (a answer) inDoubt() bool {
	return a.err != nil || a.code == sarama.ErrRequestTimedOut || a.code == sarama.ErrNotEnoughReplicasAfterAppend
}

// end drops the oldest batch, with those that were passed for it.
func (b *Buffer) end(err error, now time.Time) outcome {
	end := outcome{b.sealed[0], err}
	for _, earlier := range slices.Backward(b.passed) {
		end.records, end.size = slices.Concat(earlier.records, end.records), earlier.size+end.size
	}
	b.passed = nil
	b.sealed, b.trouble, b.began = slices.Delete(b.sealed, 0, 1), nil, time.Time{}
	if b.inFlight > 0 {
		b.began = now
	}
	return end
}

// recover acts on the failure of a partition's oldest batch, when none is in flight. Its error breaks the writer.
func (w *Writer) recover(buf *Buffer, a answer, now time.Time) (end outcome, err error) {
	err = a.err
	if err == nil {
		err = client.Check(a.code, "topic", buf.Topic)
	}
	if a.retriable() {
		buf.hold(err)
		w.stale.Raise()
		return end, nil
	}
	if a.code == sarama.ErrOutOfOrderSequenceNumber && buf.pass() {
		return end, nil
	}
	buf.unpass()
	switch {
	case client.IsAny(a.code, sarama.ErrUnknownProducerID, sarama.ErrOutOfOrderSequenceNumber) && buf.sequence > 0:
		// The partition has forgotten this producer, as after retention or an unclean election.
		if a.code == sarama.ErrOutOfOrderSequenceNumber {
			w.Logger.Warn("the partition expects another sequence number, so the broker may have lost records that it had confirmed; going on",
				"topic", buf.Topic, "partition", buf.Partition)
		}
		return end, w.renumber(buf)
	case client.IsAny(a.code, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge,
		sarama.ErrInvalidRecord, sarama.ErrInvalidTimestamp, sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic):
		if err := w.prepareRecut(buf, a); err != nil {
			return end, err
		}
		if refusal := buf.refuse(a); refusal != nil {
			end = buf.end(refusal, now)
		}
		return end, nil
	default:
		return end, err
	}
}

// renumber starts a new epoch, in which the broker takes nothing for a duplicate of what went before.
func (w *Writer) renumber(b *Buffer) error {
	if w.Transaction != nil { // only its coordinator can
		return fmt.Errorf("topic %q %w", b.Topic, ErrNeedsEpoch)
	}
	if b.epoch == math.MaxInt16 {
		return errors.New("the producer id has run out of epochs")
	}
	if b.epoch >= 0 {
		b.epoch++
	}
	b.sequence = 0
	for _, each := range b.sealed {
		each.repeated = false
	}
	return nil
}

// prepareRecut frees the sequence numbers of a refused batch and those behind it, for other records.
// The broker refuses before it looks for duplicates, so an earlier attempt may have been stored.
func (w *Writer) prepareRecut(buf *Buffer, a answer) error {
	oldest := buf.sealed[0]
	if oldest.inDoubt || oldest.repeated && slices.ContainsFunc(buf.sealed, func(b *batch) bool { return b.inDoubt }) {
		return fmt.Errorf("topic %q may have stored a batch that it now refuses: %w", buf.Topic, a.code)
	}
	if slices.ContainsFunc(buf.sealed, func(b *batch) bool { return b.repeated }) {
		if err := w.renumber(buf); err != nil {
			return err
		}
	}
	buf.unseal(1)
	return nil
}

// refuse cuts the one sealed batch anew, or returns the refusal of the records that are to blame.
func (b *Buffer) refuse(a answer) error {
	refusedBatch := b.sealed[0]
	count := len(refusedBatch.records)
	tooLarge := client.IsAny(a.code, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge)
	switch {
	case client.IsAny(a.code, sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic):
		return refused("this client may not write to topic %q; check the broker's ACLs: %w", b.Topic, a.code)
	case tooLarge && count > 1:
		b.limit = refusedBatch.size / 2
		b.unseal(0)
	case tooLarge && refusedBatch.records[0].squeeze && !refusedBatch.squeezed:
		refusedBatch.squeezed = true
	case tooLarge:
		return fmt.Errorf("%w: topic %q does not take a record of %d bytes; raise its %s", sdk.ErrTooLarge, b.Topic, refusedBatch.size, client.MaxMessageBytes)
	case count > 1:
		b.singly = count
		b.unseal(0)
	case a.reason != "":
		return refused("topic %q: %s", b.Topic, a.reason)
	default:
		return refused("topic %q: %w", b.Topic, a.code)
	}
	return nil
}

// report resolves the records of batches that have ended, and makes room for more.
func (w *Writer) report(ended []outcome) {
	size := 0
	for _, end := range ended {
		size += end.size
		for _, out := range end.records {
			out.resolve(end.err)
		}
	}
	w.mu.Lock()
	w.queued -= size
	w.mu.Unlock()
	w.progress.Raise()
}

func refused(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrRefused, fmt.Errorf(format, args...))
}
