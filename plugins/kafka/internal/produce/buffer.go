package produce

import (
	"math"
	"slices"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// maxInFlight is how many of a producer's batches a partition remembers, to know a repeated one.
	maxInFlight = 5
	// knownFor is how long after a confirm a partition is trusted to remember the producer.
	knownFor = 5 * time.Second
	// backdatedBy is the age of records past which it is not. It forgets a producer by the time in the last batch.
	backdatedBy = time.Minute
	// batchBytes is half of a broker's default limit on one partition's batch.
	batchBytes = 512 << 10
	// timeOfSending stands for a record's time, if its message names none.
	timeOfSending = -1
)

// Record is on its way, and where to report its outcome.
type Record struct {
	content wire.Record
	time    int64 // in milliseconds
	to      *Buffer
	batch   *sdk.Batch
	index   int32
	movable bool // any partition of the topic will do
	squeeze bool // compress it if it is too large, before refusing it
}

// NewRecord returns a copy for a partition, whose outcome is that of one of a batch's messages.
func NewRecord(content wire.Record, to *Buffer, batch *sdk.Batch, index int) Record {
	return Record{content: content, time: timeOfSending, to: to, squeeze: true, batch: batch, index: int32(index)}
}

func (r *Record) resolve(outcome error) { r.batch.Resolve(int(r.index), outcome) }

// batch is a run of a partition's records, which a retry must repeat exactly.
type batch struct {
	records  []*Record
	size     int
	squeezed bool // its one record was too large as it stood
	repeated bool // it may have reached the log before
	inDoubt  bool // and that may well have stored it
}

func (b *batch) backdated(now time.Time) bool {
	recent := now.Add(-backdatedBy).UnixMilli()
	return !slices.ContainsFunc(b.records, func(r *Record) bool { return r.time == timeOfSending || r.time > recent })
}

// Buffer is one partition's send buffer. The writer's lock guards it.
type Buffer struct {
	client.TopicPartition
	leader  string
	began   time.Time // when the oldest record got its turn
	trouble error     // why its last attempt failed
	failed  time.Time // when its first did
	held    bool      // until the metadata has been refreshed

	passed []*batch  // before sealed, and stored if the first of those is confirmed
	sealed []*batch  // sent at least once, and not confirmed; oldest first
	queue  []*Record // behind those

	inFlight int       // how many of sealed are on their way
	answered int       // those before them, whose answers came after a setback
	setback  *answer   // the oldest batch's, unless that was a confirm; it is acted on once none is in flight
	via      string    // the broker that has the requests
	known    time.Time // when that last confirmed a batch, or zero if anything else has happened since

	epoch    int16
	sequence int32 // of the first record in sealed, or else in the queue
	limit    int   // bytes in a batch
	singly   int   // how many records go alone, to find the one that the broker refuses
}

func (b *Buffer) healthy() bool { return b.leader != "" && b.trouble == nil }

func (b *Buffer) empty() bool { return len(b.sealed)+len(b.queue) == 0 }

// hold keeps the queue back until the metadata has been refreshed.
func (b *Buffer) hold(trouble error) {
	if b.trouble == nil {
		b.failed = time.Now()
	}
	if b.began.IsZero() {
		b.began = b.failed
	}
	b.trouble, b.held = trouble, true
}

// sendable reports whether a batch may go to the leader now. It may follow others only where the broker
// would refuse it after a gap, and a partition that knows nothing of a producer takes any sequence number.
func (b *Buffer) sendable(now time.Time) bool {
	if b.held || b.setback != nil || b.inFlight == len(b.sealed) && len(b.queue) == 0 {
		return false
	}
	return b.inFlight == 0 || b.inFlight < maxInFlight && b.via == b.leader && now.Sub(b.known) < knownFor &&
		!b.sealed[b.inFlight-1].backdated(now)
}

// nextSize measures the batch to repeat, or else the first queued record and those that fit with it.
func (b *Buffer) nextSize(most int) (count, size int) {
	if b.inFlight < len(b.sealed) {
		return 0, b.sealed[b.inFlight].size
	}
	count, size = 1, b.queue[0].content.Size()
	for most = min(most, b.limit); b.singly == 0 && count < len(b.queue); count++ {
		more := b.queue[count].content.Size()
		if size+more > most {
			break
		}
		size += more
	}
	return count, size
}

// launch counts the next batch as in flight, and returns it with its first sequence number.
func (b *Buffer) launch(count, size int, now time.Time) (next *batch, sequence int32) {
	if count > 0 {
		b.sealed = append(b.sealed, &batch{records: slices.Clone(b.queue[:count]), size: size})
		b.queue, b.singly = slices.Delete(b.queue, 0, count), max(0, b.singly-count)
	}
	if b.began.IsZero() {
		b.began = now
	}
	if b.via != b.leader {
		b.via, b.known = b.leader, time.Time{}
	}
	sequence = b.sequence
	for _, earlier := range b.sealed[:b.inFlight] {
		sequence = earlier.after(sequence)
	}
	b.inFlight++
	return b.sealed[b.inFlight-1], sequence
}

// after returns the sequence number that follows the batch.
func (b *batch) after(first int32) int32 { return (first + int32(len(b.records))) & math.MaxInt32 }

// pass tries the next batch, when the oldest is out of sequence and both may be stored. A broker that has
// restarted remembers only a producer's last batch. It confirms that one, or takes the next, only if it has all before.
func (b *Buffer) pass() bool {
	if len(b.sealed) < 2 || !b.sealed[0].inDoubt || !b.sealed[1].inDoubt {
		return false
	}
	b.passed, b.sequence = append(b.passed, b.sealed[0]), b.sealed[0].after(b.sequence)
	b.sealed = slices.Delete(b.sealed, 0, 1)
	return true
}

// unpass takes that back.
func (b *Buffer) unpass() {
	for _, each := range b.passed {
		b.sequence = (b.sequence - int32(len(each.records))) & math.MaxInt32
	}
	b.sealed, b.passed = append(b.passed, b.sealed...), nil
}

// unseal returns the records of the batches from an index on to the queue.
func (b *Buffer) unseal(from int) {
	for _, later := range slices.Backward(b.sealed[from:]) {
		b.queue = slices.Insert(b.queue, 0, later.records...)
	}
	b.sealed = slices.Delete(b.sealed, from, len(b.sealed))
}
