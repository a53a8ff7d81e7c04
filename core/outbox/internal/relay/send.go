package relay

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
	"github.com/streamhost/streamhost/sdk"
)

// postponing is the back-off of a row that a broker turns away.
var postponing = failure.Policy{InitialWait: 250 * time.Millisecond, MaxWait: 30 * time.Second, Multiplier: 2}

// setback is what becomes of some rows that were not stored.
type setback struct {
	state  store.State
	wait   time.Duration
	reason string
}

// outcomes is what became of a page. A row that is in none of the lists stays as it is.
type outcomes struct {
	sent, sentKeys, held []int64
	setbacks             map[setback][]int64
	// full is set if a queue was, and broken for a failure that is not the row's.
	full, broken error
}

// send sends a page and writes the outcomes. After an error the scan must not go on, since it would pass unsent rows.
func (d *destination) send(lease *store.Lease, from store.State, page []store.Row) (sent int, _ error) {
	o, ctx := d.publish(page), d.relay.grace
	if from == store.Postponed {
		if err := lease.Free(ctx, o.sentKeys); err != nil {
			return 0, err
		}
	}
	errs := []error{o.broken, lease.Delete(ctx, from, o.sent)}
	for s, seqs := range o.setbacks {
		errs = append(errs, lease.Fail(ctx, from, s.state, seqs, s.wait, s.reason))
		if s.state == store.SetAside {
			d.relay.log.Error("setting outbox rows aside", "destination", d.name, "rows", seqs, "error", s.reason)
		}
	}
	errs = append(errs, lease.Hold(ctx, o.held))
	d.limit = min(max(2*len(page), firstPage), 2*d.limit, store.MaxRows)
	if o.full != nil {
		// Other groups get a copy with each try, so a full queue is only probed.
		d.limit = max(len(o.sent), 1)
		if len(o.sent) == 0 {
			errs = append(errs, o.full)
		}
	}
	err := errors.Join(errs...)
	if err == nil {
		d.report(nil)
	}
	return len(o.sent), err
}

// publish has all keys under way at once, but one row of each: a broker
// may turn a message away and still store the next.
func (d *destination) publish(page []store.Row) outcomes {
	type pending struct {
		index   int
		outcome *outbound.Outcome
	}
	r, o := d.relay, outcomes{setbacks: map[setback][]int64{}}
	underWay := make([]pending, 0, len(page))
	start := func(i int) {
		if o.broken == nil {
			var outcome *outbound.Outcome
			outcome, o.broken = r.start(&page[i])
			if o.broken == nil {
				underWay = append(underWay, pending{i, outcome})
			}
		}
	}
	// next links each row to the following one of its key. No row is followed by the first.
	next, latest := make([]int, len(page)), make(map[int64]int, len(page))
	for i := range page {
		row := &page[i]
		switch before, follows := latest[row.OrderKey]; {
		case row.Held:
			o.held = append(o.held, row.Seq)
			continue
		case follows && row.OrderKey != 0:
			next[before] = i
		default:
			start(i)
		}
		latest[row.OrderKey] = i
	}
	for ; len(underWay) > 0; underWay = underWay[1:] {
		p := underWay[0]
		var err error
		if p.outcome != nil {
			err = p.outcome.Wait(r.grace)
		}
		o.add(&page[p.index], err)
		if err == nil && next[p.index] != 0 {
			start(next[p.index])
		}
		for i := next[p.index]; err != nil && o.broken == nil && i != 0; i = next[i] {
			o.held = append(o.held, page[i].Seq) // now, so that they keep their place if this row is deleted
		}
	}
	return o
}

// start has no outcome for a row with nothing to send.
func (r *Relay) start(row *store.Row) (*outbound.Outcome, error) {
	switch {
	case r.quit.Err() != nil:
		return nil, r.quit.Err()
	case row.Discarded():
		return nil, nil
	case row.Fault != nil:
		return outbound.Failed(fmt.Errorf("%w: the row's headers are damaged: %w", sdk.ErrRefused, row.Fault)), nil
	}
	outcome, err := r.outputs.SendStored(r.quit, &row.Stored)
	if err == nil && errors.Is(outcome.Err(), outbound.ErrUnconfirmed) && !errors.Is(outcome.Err(), sdk.ErrFull) {
		err = outcome.Err() // it found no room, and the next would wait as long
	}
	return outcome, err
}

func (o *outcomes) add(row *store.Row, outcome error) {
	s := setback{state: store.SetAside}
	switch {
	case outcome == nil:
		o.sent = append(o.sent, row.Seq)
		if row.OrderKey != 0 {
			o.sentKeys = append(o.sentKeys, row.OrderKey)
		}
		return
	case errors.Is(outcome, sdk.ErrFull):
		o.full = outcome
		fallthrough
	case errors.Is(outcome, sdk.ErrUnroutable):
		s = setback{state: store.Postponed, wait: postponing.Wait(row.Attempts + 1)}
	case !errors.Is(outcome, sdk.ErrRefused), errors.Is(outcome, outbound.ErrStopped):
		o.broken = cmp.Or(o.broken, outcome)
		return
	}
	s.reason = strings.ReplaceAll(failure.Reason(outcome), "\x00", "\uFFFD")
	o.setbacks[s] = append(o.setbacks[s], row.Seq)
}
