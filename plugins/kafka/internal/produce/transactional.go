package produce

import (
	"errors"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
)

// ErrNeedsEpoch breaks a transaction's writer that no longer knows a partition's next sequence number.
var ErrNeedsEpoch = errors.New("needs a new epoch of the transactional producer")

// Transactional is one epoch of a transactional producer.
type Transactional struct {
	ID         string
	ProducerID int64
	Epoch      int16
}

// Pin fixes the records' partitions, which a transaction must name before it writes, and returns them.
func (w *Writer) Pin(records []Record) (partitions []client.TopicPartition) {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := map[*Buffer]bool{}
	for i := range records {
		out := &records[i]
		w.place(out)
		out.movable = false
		if !seen[out.to] {
			seen[out.to], partitions = true, append(partitions, out.to.TopicPartition)
		}
	}
	return partitions
}

// RefuseDenied resolves the records of topics that this client may not write to.
func RefuseDenied(records []Record, denied map[string]bool) {
	for i := range records {
		if out := &records[i]; denied[out.to.Topic] {
			out.resolve(refused("this client may not write to topic %q; check the broker's ACLs", out.to.Topic))
		}
	}
}
