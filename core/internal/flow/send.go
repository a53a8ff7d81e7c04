package flow

import "time"

const (
	// delayLife is how long the shortest delay stands before a longer one may replace it.
	delayLife = 10 * time.Second
	// perPartition keeps each partition's part of a request large, since a broker's work goes by those parts.
	perPartition = 64
)

// Send sizes an output's window from its confirms.
type Send struct {
	least, bytes, size int
	partitions         int
	meter              meter
	// delay is the shortest wait for a confirm. Longer ones were spent in a queue, which a larger window would only lengthen.
	delay, delayAt time.Duration
	measured       bool
}

// NewSend returns a window that never has fewer than least messages, and grows only within bytes.
func NewSend(least, bytes int) *Send { return &Send{least: least, bytes: bytes, size: least} }

// Size is in messages.
func (s *Send) Size() int { return s.size }

// Batch is messages that the broker has confirmed together.
type Batch struct {
	Messages, Bytes int
	Sent, Confirmed time.Duration
	// Alone says that nothing was under way when it was sent.
	Alone bool
}

// Confirm takes batches in the order of their confirms.
func (s *Send) Confirm(b Batch) {
	if !s.measured {
		s.meter.began = b.Sent
	}
	if delay := b.Confirmed - b.Sent; !s.measured || delay <= s.delay || b.Alone && b.Confirmed-s.delayAt > delayLife {
		s.delay, s.delayAt, s.measured = delay, b.Confirmed, true
	}
	s.meter.add(b.Messages, b.Bytes)
	if b.Sent >= s.meter.began && b.Confirmed-s.meter.began >= shortestRound {
		s.meter.endRound(b.Confirmed)
		wanted := max(s.meter.cover(s.meter.rate(), s.delay), float64(s.partitions)*perPartition)
		s.size = max(s.least, int(min(wanted, s.meter.most(s.bytes))))
	}
}

// Spread notes how many partitions share the window.
func (s *Send) Spread(partitions int) { s.partitions = partitions }

// Forget starts again, for a new path.
func (s *Send) Forget() { *s = *NewSend(s.least, s.bytes) }
