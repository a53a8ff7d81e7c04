package streamtest

import (
	"context"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Advance delivers the delayed messages that are due within the given time, as if it had passed, and waits
// as [App.Wait] does after each. From its first call on, no wait is for a message that is not due.
// It moves no clock but that of delays.
func (a *App) Advance(by time.Duration) {
	a.t.Helper()
	a.recorder.update(func() { a.recorder.skipsDelays = true })
	for a.Wait(); by > 0; a.Wait() {
		by -= a.recorder.skip(by)
	}
}

// delayed is a message that the recorder keeps from the broker until it is due.
type delayed struct {
	sdk.Message
	spec  sdk.ProducerSpec
	due   time.Time
	timer *time.Timer
}

// hold needs the lock.
func (r *recorder) hold(spec sdk.ProducerSpec, m sdk.Message) {
	d := &delayed{Message: m, spec: spec, due: time.Now().Add(m.Delay), timer: time.AfterFunc(m.Delay, r.deliverDue)}
	d.Delay = 0
	r.delayed = append(r.delayed, d)
	slices.SortStableFunc(r.delayed, func(a, b *delayed) int { return a.due.Compare(b.due) })
}

// skip brings the delayed messages forward until one is due, or by the limit, and returns by how much.
func (r *recorder) skip(limit time.Duration) time.Duration {
	r.update(func() {
		if len(r.delayed) > 0 {
			limit = min(limit, max(time.Until(r.delayed[0].due), 0))
		}
		for _, d := range r.delayed {
			d.due = d.due.Add(-limit)
			d.timer.Reset(time.Until(d.due))
		}
	})
	r.deliverDue()
	return limit
}

func (r *recorder) deliverDue() {
	r.delivering.Lock()
	defer r.delivering.Unlock()
	var due []*delayed
	r.update(func() {
		for len(r.delayed) > 0 && !r.delayed[0].due.After(time.Now()) {
			r.expect(r.delayed[0].spec.Destination, r.delayed[0].Partition)
			due, r.delayed = append(due, r.delayed[0]), r.delayed[1:]
		}
	})
	for _, d := range due {
		// The memory broker fails neither call, and a message that it had no queue for is awaited by none.
		if to, err := r.broker.BindProducer(context.Background(), d.spec); err == nil {
			_ = sdk.SendAndWait(context.Background(), []sdk.Message{d.Message}, to.Send)
		}
	}
}

func (r *recorder) close(ctx context.Context) error {
	r.update(func() {
		for _, d := range r.delayed {
			d.timer.Stop()
		}
	})
	return r.broker.Close(ctx)
}
