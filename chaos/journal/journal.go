// Package journal is the record that each application of a chaos run keeps.
package journal

import (
	"encoding/binary"
	"io"
	"os"
)

// Partitions is how many partitions each destination has.
const Partitions = 4

// ID names a message: the sender's incarnation in the high half, and a sequence number in the low.
type ID uint64

// NewID returns the ID of a sender's nth message.
func NewID(sender, n int) ID { return ID(sender)<<32 | ID(n) }

// Sender returns the incarnation that sent the message.
func (id ID) Sender() int { return int(id >> 32) }

// Sequence returns the message's place among its sender's.
func (id ID) Sequence() int { return int(uint32(id)) }

// Partition returns the partition that the message takes in each destination that has not grown.
func (id ID) Partition() int { return id.Sequence() % Partitions }

// Key returns the message's partition key. There is one for each [ID.Partition], and when a
// destination grows to twice its size, those of the odd partitions move to new ones.
func (id ID) Key() int { return id.Partition() + id.Partition()%2*Partitions }

// Failures returns how often a member that retries fails the message: one in seven once, and one in seven twice.
func (id ID) Failures() int {
	if n := id.Sequence() % 7; n <= 2 {
		return n
	}
	return 0
}

// Event is what happened to a message.
type Event uint64

// The events, in the order of the pipeline.
const (
	Confirmed   Event = iota + 1 // the sender had the broker's confirm
	NotSent                      // the send was refused, or ended unconfirmed
	Processed                    // the processor passed it on
	Handled                      // a member's handler succeeded
	Rejected                     // a member's handler failed for good, so it must be parked
	Parked                       // it was in a dead-letter destination after the run
	Unroutable                   // the processor's output refused it for want of a queue
	Truncated                    // Kafka had stored it, and its log lacked it after an unclean election
	Failed                       // a member's handler failed, so it must come back after the first retry delay
	FailedAgain                  // it came back and failed, so it must do so after the second
)

// Entry is one event. Times are nanoseconds on a clock that all processes share.
type Entry struct {
	Event    Event
	ID       ID
	Sent, At int64
	// Partition is where a delivery came from.
	Partition int
}

const entrySize = 40

// Append writes an entry with one system call, so that it outlives a SIGKILL.
func Append(w io.Writer, e Entry) error {
	var b [entrySize]byte
	for i, field := range [...]uint64{uint64(e.Event), uint64(e.ID), uint64(e.Sent), uint64(e.At), uint64(e.Partition)} {
		binary.LittleEndian.PutUint64(b[8*i:], field)
	}
	_, err := w.Write(b[:])
	return err
}

// Read returns the whole entries of a journal, after the first skip. The journal may be growing.
func Read(path string, skip int) ([]Entry, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if _, err := f.Seek(int64(skip)*entrySize, io.SeekStart); err != nil {
		return nil, err
	}
	b, err := io.ReadAll(f)
	entries := make([]Entry, len(b)/entrySize)
	for i := range entries {
		field := func(n int) uint64 { return binary.LittleEndian.Uint64(b[i*entrySize+8*n:]) }
		entries[i] = Entry{Event(field(0)), ID(field(1)), int64(field(2)), int64(field(3)), int(field(4))}
	}
	return entries, err
}
