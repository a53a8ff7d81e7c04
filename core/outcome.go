package core

import (
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// confirm ends the sends that have no outcome yet. It counts them in runs, and
// before any sender can look. It never blocks.
func (o *output) confirm(pendings []Pending) {
	const run = 32
	moment := now()
	for part := range slices.Chunk(pendings, run) {
		claimed, latencies := make([]*Pending, 0, run), make([]time.Duration, 0, run)
		for i := range part {
			if p := &part[i]; !p.claimed.Swap(true) {
				claimed, latencies = append(claimed, p), append(latencies, moment.since(p.started))
			}
		}
		o.stats.confirmed.Add(int64(len(claimed)))
		o.stats.observe(latencies...)
		for _, p := range claimed {
			o.conclude(p, nil)
		}
	}
}

// fail ends a send, unless it has an outcome. It never blocks.
func (o *output) fail(p *Pending, err error) {
	if p.claimed.Swap(true) {
		return
	}
	if o.stats.failed.Add(1); p.async {
		p.origin(o).noteAsyncFailure(err)
	}
	o.conclude(p, err)
}

// conclude tells all who wait for a claimed send.
func (o *output) conclude(p *Pending, outcome error) {
	if p.endSpan(outcome); p.extras != nil && p.extras.message != nil {
		o.notify(notice{p.extras.message, outcome})
	}
	if p.tied != nil {
		p.tied.done(tiedFailure(outcome))
	}
	p.announce(outcome)
}

// notice is an outcome for the send callback.
type notice struct {
	message *sdk.Message
	outcome error
}

func (o *output) notify(n notice) {
	b := &o.outbox
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held.Messages++
	b.held.Bytes += n.message.Size()
	if b.notices = append(b.notices, n); len(b.notices) == 1 {
		go o.callBack(n)
	}
}

// callBack works through the notices. Each stays listed until it is done, so
// that there is never a second such goroutine.
func (o *output) callBack(n notice) {
	for b, more := &o.outbox, true; more; b.changed.announce() {
		if err := o.callOnce(n); err != nil {
			o.log.Error("send callback failed", "error", err)
		}
		b.mu.Lock()
		b.held.Messages--
		b.held.Bytes -= n.message.Size()
		b.notices[0], b.notices = notice{}, b.notices[1:]
		if more = len(b.notices) > 0; more {
			n = b.notices[0]
		}
		b.mu.Unlock()
	}
}

func (o *output) callOnce(n notice) (err error) {
	defer catch(&err)
	o.callback(rawMessage(&sdk.Delivery{Message: *n.message, Source: o.config.Destination}, nil), n.outcome)
	return nil
}
