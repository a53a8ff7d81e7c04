// Package peer has the other Go contestants. Their connections end with the worker's process.
package peer

import "github.com/streamhost/streamhost/bench/internal/work"

const contentType = "application/json"

// OpenRaw starts a broker's fastest Go client, with encoding/json and nothing else on top.
func OpenRaw(j work.Job, t *work.Tally) (work.Client, error) {
	return map[string]work.Opener{work.Kafka: openFranz, work.Rabbit: openAMQP, work.NATS: openNATS, work.Redis: openRedis}[j.Broker](j, t)
}

// window bounds the unconfirmed sends of a client that pipelines.
type window struct {
	slots  chan struct{}
	failed chan error
}

func newWindow(size int) window { return window{make(chan struct{}, size), make(chan error, 1)} }

func (w window) take() error {
	select {
	case w.slots <- struct{}{}:
		return nil
	case err := <-w.failed:
		return err
	}
}

// settle keeps the slot of a send that failed, so that Close cannot miss its error.
func (w window) settle(err error) {
	if err == nil {
		<-w.slots
		return
	}
	select {
	case w.failed <- err:
	default:
	}
}

// Close takes every slot, which also stops a processor.
func (w window) Close() error {
	for range cap(w.slots) {
		if err := w.take(); err != nil {
			return err
		}
	}
	return nil
}

// waiting is embedded by a client whose sends all wait, which leaves nothing to wait for at the end.
type waiting struct{}

func (waiting) Close() error { return nil }

// handle is a framework's handler. The message may be acked when it returns.
func handle(j *work.Job, c work.Client, t *work.Tally, body []byte, event string) {
	o := t.Decode(body)
	if j.Mode == work.Process {
		t.Fail(c.Send(o))
	}
	t.Got(o, event)
}
