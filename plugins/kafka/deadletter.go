package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/offsets"
)

// Spring's dead-letter headers, and two of our own.
const (
	originalTopicHeader     = "x-original-topic"
	originalPartitionHeader = "x-original-partition"
	originalOffsetHeader    = "x-original-offset"
	originalTimeHeader      = "x-original-timestamp"
	originalTimeTypeHeader  = "x-original-timestamp-type"
	exceptionClassHeader    = "x-exception-fqcn"
	exceptionMessageHeader  = "x-exception-message"
	exceptionTraceHeader    = "x-exception-stacktrace"
	parkedByHeader          = "streamhost_parked_by"
	roundsHeader            = "streamhost_rounds"
)

var deadLetterHeaders = []string{
	originalTopicHeader, originalPartitionHeader, originalOffsetHeader, originalTimeHeader, originalTimeTypeHeader,
	exceptionClassHeader, exceptionMessageHeader, exceptionTraceHeader, parkedByHeader,
}

const (
	maxMessageBytes = "max.message.bytes"
	maxReasonBytes  = 4096
	// deadLetterRoom is added to the source's limit on size, for the headers.
	deadLetterRoom = 64 << 10
)

// deadLetterTopic is Spring's name, made valid where the group's name would spoil it.
func deadLetterTopic(topic, group string) string {
	name := "error." + topic + "." + notInTopicName.ReplaceAllString(group, "_")
	if len(name) > maxTopicName {
		sum := digest(name)
		return name[:maxTopicName-len(sum)] + sum
	}
	return name
}

// parkedGroup is where the removal of a group's parked messages is committed.
func parkedGroup(destination, group string) string {
	return "streamhost.parked." + destination + "." + group
}

func (c *consumer) parksAs() string { return cmp.Or(c.spec.Group, sdk.AnonymousGroup) }

func (c *consumer) deadLetterTopic(source string) string {
	return cmp.Or(c.options.DLQName, deadLetterTopic(source, c.parksAs()))
}

func (c *consumer) isDeadLetterTopic(topic string) bool {
	return topic == c.options.DLQName ||
		strings.HasPrefix(topic, "error.") && strings.HasSuffix(topic, "."+notInTopicName.ReplaceAllString(c.parksAs(), "_"))
}

// deadLetterSettings returns how copies are written: as the binder's outputs
// are, on this input's cluster, and then as dlq-producer-properties say.
func (c *consumer) deadLetterSettings() (*cluster, properties, error) {
	if c.options.DLQName != "" {
		if err := checkTopicName(c.options.DLQName); err != nil {
			return nil, properties{}, err
		}
		if slices.Contains(c.topics, c.options.DLQName) {
			return nil, properties{}, invalid("dlq-name must differ from the destination")
		}
	}
	props, err := c.binder.decodeProperties("producer", c.options.DLQ.Configuration)
	props.Compression = cmp.Or(c.options.DLQ.Compression, props.Compression)
	for _, option := range connectionOptions {
		if _, own := c.options.DLQ.Configuration[option.Name]; own {
			target, _, err := c.binder.connect("producer", c.options.DLQ.Configuration)
			return target, props, err
		}
	}
	return c.cluster, props, err
}

var connectionOptions = sdk.OptionsOf[connection]()

func (c *consumer) provisionDeadLetters(ctx context.Context, source string) error {
	target, _, err := c.deadLetterSettings()
	if err != nil {
		return err
	}
	partitions, err := c.cluster.awaitPartitions(ctx, source, 0)
	if err != nil {
		return err
	}
	limit, err := c.cluster.maxRecordBytes(ctx, source)
	if err != nil {
		return err
	}
	plan := topicPlan{
		topicOptions: c.options.DLQ.Topic, name: c.deadLetterTopic(source),
		partitions: max(1, cmp.Or(c.options.DLQPartitions, partitions)), fixed: true,
	}
	if limit > 0 {
		plan.defaults = map[string]string{maxMessageBytes: strconv.Itoa(min(limit+deadLetterRoom, math.MaxInt32))}
	}
	_, err = c.binder.provision(ctx, target, plan)
	return err
}

// findDeadLetterTopics describes those of the group's dead-letter topics that exist.
func (c *consumer) findDeadLetterTopics(ctx context.Context) (layout, error) {
	sources := c.topics
	if c.pattern != nil {
		found, err := c.findTopics(ctx)
		if err != nil {
			return nil, err
		}
		sources = slices.Collect(maps.Keys(found))
	}
	names := []string{}
	for _, source := range sources {
		names = append(names, c.deadLetterTopic(source))
	}
	slices.Sort(names)
	return c.cluster.layout(ctx, slices.Compact(names))
}

// deadLetter is what a parked record says about itself.
type deadLetter struct {
	place
	group, reason string
}

func (c *consumer) readDeadLetter(record fetched) deadLetter {
	opened := openRecord(record.Record, c.spec.HeaderMode)
	letter := deadLetter{
		place: place{opened.text(originalTopicHeader), record.claim.partition},
		group: cmp.Or(opened.text(parkedByHeader), c.parksAs()), reason: opened.text(exceptionMessageHeader),
	}
	if data := opened.find(originalPartitionHeader); opened.embedded {
		_ = json.Unmarshal(data, &letter.partition)
	} else if len(data) == 4 {
		letter.partition = int32(binary.BigEndian.Uint32(data))
	}
	if letter.topic == "" && len(c.topics) == 1 {
		letter.topic = c.topics[0]
	} else if letter.topic == "" && c.options.DLQName == "" {
		letter.topic = strings.TrimSuffix(strings.TrimPrefix(record.claim.topic, "error."), "."+c.parksAs())
	}
	return letter
}

// parkedHere tells this group's records from others in a shared dead-letter topic.
func (c *consumer) parkedHere(record fetched) bool {
	letter := c.readDeadLetter(record)
	return letter.group == c.parksAs() &&
		(letter.topic == "" || slices.Contains(c.topics, letter.topic) || c.pattern != nil && c.pattern.MatchString(letter.topic))
}

func (e *envelope) text(name string) (text string) {
	if data := e.find(name); !e.embedded || json.Unmarshal(data, &text) != nil {
		return string(data)
	}
	return text
}

// drop removes headers, without changing the record that they came from.
func (e *envelope) drop(names ...string) {
	e.headers = slices.DeleteFunc(slices.Clone(e.headers), func(header *sarama.RecordHeader) bool {
		return slices.Contains(names, string(header.Key))
	})
}

// add appends text, or a number in binary, as Spring does; among embedded headers both are JSON.
func (e *envelope) add(name string, value any) {
	data := []byte{}
	if text, isText := value.(string); e.embedded {
		data, _ = json.Marshal(value)
	} else if isText {
		data = append(data, text...)
	} else if count, isCount := value.(int); isCount {
		data = strconv.AppendInt(data, int64(count), 10)
	} else {
		data, _ = binary.Append(data, binary.BigEndian, value)
	}
	e.headers = append(e.headers, &sarama.RecordHeader{Key: []byte(name), Value: data})
}

func (e *envelope) seal(key []byte) (record sarama.Record, err error) {
	if e.embedded {
		record.Key = key
		record.Value, err = embed(e.headers, e.payload)
		return record, err
	}
	return sarama.Record{Key: key, Value: e.payload, Headers: e.headers}, nil
}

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
	opened.drop(sdk.ReplayHeader)
	if !job.bare {
		reason := strings.ToValidUTF8(job.Reason[:min(len(job.Reason), maxReasonBytes)], "")
		timeType := "CreateTime"
		if record.batch.LogAppendTime {
			timeType = "LogAppendTime"
		}
		opened.drop(deadLetterHeaders...)
		opened.add(originalTopicHeader, record.claim.topic)
		opened.add(originalPartitionHeader, record.claim.partition)
		opened.add(originalOffsetHeader, record.offset())
		opened.add(originalTimeHeader, record.time().UnixMilli())
		opened.add(originalTimeTypeHeader, timeType)
		opened.add(exceptionClassHeader, "java.lang.RuntimeException")
		opened.add(exceptionMessageHeader, reason)
		opened.add(exceptionTraceHeader, reason)
		opened.add(parkedByHeader, c.parksAs())
	}
	sealed, err := opened.seal(record.Key)
	return sealed, place{c.deadLetterTopic(record.claim.topic), record.claim.partition}, err
}

// replayedCopy returns the record to replay, and where it goes.
func (c *consumer) replayedCopy(job *copying) (sarama.Record, place, error) {
	opened := openRecord(job.record.Record, c.spec.HeaderMode)
	rounds, _ := strconv.Atoi(opened.text(roundsHeader))
	opened.drop(append([]string{sdk.ReplayHeader, roundsHeader}, deadLetterHeaders...)...)
	opened.add(sdk.ReplayHeader, c.parksAs())
	opened.add(roundsHeader, rounds+1)
	sealed, err := opened.seal(job.record.Key)
	return sealed, c.readDeadLetter(job.record).place, err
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
	done := make(chan []error, 1)
	batch := sdk.NewBatch(make([]sdk.Message, len(jobs)), func(outcomes []error) { done <- outcomes })
	if err := c.writeCopies(ctx, jobs, batch); err != nil {
		batch.ResolveRest(err)
	}
	defer context.AfterFunc(ctx, func() { batch.ResolveRest(ctx.Err()) })()
	outcomes := <-done
	for i, job := range jobs {
		if job.err = nil; outcomes != nil {
			job.err = outcomes[i]
		}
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
			if err = c.provisionDeadLetters(ctx, job.record.claim.topic); err == nil {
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

var errScattered = errors.New("too many parked messages have been removed from among ones that stay; " +
	"remove or replay the oldest of this partition first")

// withinNote fails the settlements of parked messages whose removal would not fit in a commit.
func (c *consumer) withinNote(settlements []sdk.Settlement) (kept []sdk.Settlement, failures []sdk.Failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	trials := map[*claim]*offsets.Tracker{}
	for _, settlement := range settlements {
		if record, ok := c.ledger.Get(settlement.Token); ok && (settlement.Action == sdk.Ack || settlement.Action == sdk.Replay) {
			trial := cmp.Or(trials[record.claim], record.claim.tracker).Clone()
			trial.Finish(record.offset())
			if _, fits := trial.Note(maxNoteBytes); !fits && trial.Position() <= record.offset() {
				failures = append(failures, sdk.Failure{Token: settlement.Token, Err: errScattered})
				continue
			}
			trials[record.claim] = trial
		}
		kept = append(kept, settlement)
	}
	return kept, failures
}
