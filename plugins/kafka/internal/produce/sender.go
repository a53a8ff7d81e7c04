package produce

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// requestBytes bounds a request of several records, unless max.request.size does.
	requestBytes = 8 << 20
	// tripPerRequest is how much of a round trip is worth one more request in flight.
	tripPerRequest = 2 * time.Millisecond
)

// sender sends the records of the partitions that one broker leads. One goroutine writes
// its requests, and another reads their answers. The writer's lock guards it.
type sender struct {
	address  string
	work     wake.Signal
	inFlight int
	last     time.Time // when it began a request
	behind   bool      // that had no room for all that was ready
	waits    bool      // for an answer, before it begins another
}

// wakeSender starts a broker's sender on first need. The writer's lock must be held.
func (w *Writer) wakeSender(address string) {
	s := w.senders[address]
	if s == nil {
		if w.ctx.Err() != nil {
			return
		}
		s = &sender{address: address, work: wake.NewSignal()}
		w.senders[address] = s
		pipe, sent := w.cluster.NewPipe(address), make(chan *request, maxInFlight)
		w.sending.Go(func() { w.sendLoop(s, pipe, sent) })
		w.sending.Go(func() { w.answerLoop(s, pipe, sent) })
	}
	s.work.Raise()
}

var requestBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (w *Writer) sendLoop(s *sender, pipe *client.Pipe, sent chan<- *request) {
	defer close(sent)
	var due <-chan time.Time
	for s.work.Wait(w.ctx, due) {
		r, pause := w.seal(s)
		due = nil
		if pause > 0 {
			due = time.After(pause)
		}
		if r == nil {
			continue
		}
		data := requestBuffers.Get().(*[]byte)
		*data = w.appendRequest(pipe.ProduceHeader((*data)[:0]), r)
		overdue := time.AfterFunc(client.StallAfter, w.stale.Raise)
		r.answered = overdue.Stop
		pipe.Send(w.requests, *data)
		requestBuffers.Put(data)
		sent <- r
	}
}

func (w *Writer) answerLoop(s *sender, pipe *client.Pipe, sent <-chan *request) {
	for r := range sent {
		var answers map[client.TopicPartition]answer
		body, version, err := pipe.Receive(w.requests)
		r.answered()
		if err == nil {
			answers, err = readAnswers(body, version, len(r.parts))
		}
		w.report(w.conclude(s, r, answers, err))
	}
}

// pace reports whether a sender may begin a request, or else how long to wait if not for an answer.
//
// A broker works on a connection's requests one by one, and each batch costs it much the same whatever
// it holds. So more requests are in flight only to hide the network, and then evenly spaced, or when
// waiting would make them no fuller. Without idempotence a retry could reorder them.
func (w *Writer) pace(s *sender, now time.Time) (ready bool, pause time.Duration) {
	switch {
	case s.inFlight == 0:
		return true, 0
	case w.id < 0 || s.inFlight == maxInFlight:
		return false, 0
	case s.behind:
		return true, 0
	}
	trip := w.cluster.RoundTrip()
	depth := min(maxInFlight, 1+trip/tripPerRequest)
	if s.inFlight >= int(depth) {
		return false, 0
	}
	pause = s.last.Add(trip / depth).Sub(now)
	return pause <= 0, pause
}

// seal picks the next batch of each partition that has records for this broker, as far as they fit in a request.
func (w *Writer) seal(s *sender) (r *request, pause time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	ready, pause := w.pace(s, now)
	s.waits = !ready
	if !ready || w.ctx.Err() != nil {
		return nil, pause
	}
	most := min(cmp.Or(int(w.props.MaxRequestSize), requestBytes), wire.MaxSize) - requestFraming - len(w.props.ClientID)
	r, s.behind = &request{began: now}, false
fill:
	for topic, buffers := range w.topics {
		first, framing := rand.IntN(len(buffers)), batchFraming+len(topic) // so that a full request starves no partition
		for i := range buffers {
			buf := buffers[(first+i)%len(buffers)]
			if buf.leader != s.address || !buf.sendable(now) {
				continue
			}
			count, size := buf.nextSize(most - framing)
			if r.size+framing+size > most && len(r.parts) > 0 {
				s.behind = true
				break fill
			}
			next, sequence := buf.launch(count, size, now)
			r.parts, r.size = append(r.parts, w.partOf(buf, next, sequence)), r.size+framing+size
			s.behind = s.behind || buf.sendable(now)
		}
	}
	if len(r.parts) == 0 {
		return nil, 0
	}
	if s.behind {
		s.work.Raise()
	}
	s.inFlight, s.last = s.inFlight+1, now
	return r, 0
}

func (w *Writer) partOf(buf *Buffer, next *batch, sequence int32) part {
	head := wire.Batch{Attributes: wire.Attributes(w.codec), ProducerID: w.id, ProducerEpoch: buf.epoch, FirstSequence: sequence}
	if w.id < 0 {
		head.FirstSequence = -1
	}
	if next.squeezed {
		head.Attributes = wire.Attributes(sarama.CompressionZSTD)
	}
	if w.Transaction != nil {
		head.Attributes |= wire.Transactional
	}
	return part{buf, next.records, head}
}
