package relay

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/streamhost/streamhost/core/outbox/internal/store"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// A scan starts among the index entries of deleted rows, which stay until the database
	// has vacuumed them. It goes on for scanTime, or scanShare times what that start cost,
	// so the cost stays small and a row that commits late does not wait for a whole backlog.
	scanTime, scanShare = 500 * time.Millisecond, 10
	// retryInterval spaces the looks at postponed rows.
	retryInterval = 250 * time.Millisecond
	// leaseWait spaces the tries at a lease that another instance has.
	leaseWait = 5 * time.Millisecond
	firstPage = 64
)

// destination sends the rows of one. Only the goroutine that has made it busy uses it.
type destination struct {
	relay *Relay
	name  string
	// These need the relay's lock. stranded has the keys that are to be freed.
	busy     bool
	problem  error
	stranded []int64

	failures *backoff.ExponentialBackOff
	// limit is the size of the next page.
	limit     int
	retries   store.Scan
	nextRetry time.Time
}

func newDestination(r *Relay, name string) *destination {
	return &destination{relay: r, name: name, failures: NewBackOff(), limit: firstPage}
}

// serve sends until nothing is ready, and after a failure waits before it lets the next try begin.
func (d *destination) serve() {
	r := d.relay
	lease, err := r.Lease(r.grace, d.name)
	if lease != nil {
		err = d.serveLeased(lease)
	}
	switch {
	case r.quit.Err() != nil:
	case err != nil:
		d.report(err)
		wake.Sleep(r.quit, d.failures.NextBackOff())
	case lease == nil:
		wake.Sleep(r.quit, leaseWait)
	}
}

func (d *destination) report(problem error) {
	r := d.relay
	r.mu.Lock()
	defer r.mu.Unlock()
	if problem == nil {
		d.failures.Reset()
	} else if d.problem == nil {
		r.log.Warn("cannot relay the outbox, and will try again", "destination", d.name, "error", problem)
	}
	d.problem = problem
}

func (d *destination) serveLeased(lease *store.Lease) error {
	r := d.relay
	// A failure to renew or end the lease only lets it expire.
	defer lease.End(r.grace) //nolint:errcheck
	renewing, stop := context.WithCancel(r.grace)
	defer stop()
	r.running.Go(func() {
		for wake.Sleep(renewing, store.LeaseTime/5) {
			_ = lease.Renew(r.grace)
		}
	})
	for r.quit.Err() == nil {
		if err := lease.Free(r.grace, d.takeStranded()); err != nil {
			return err
		}
		found, err := d.scan(lease)
		if !time.Now().Before(d.nextRetry) {
			retried, retryErr := d.retry(lease)
			found = found || retried
			if err == nil {
				err = retryErr
			}
		}
		if !found || err != nil {
			return err
		}
	}
	return nil
}

func (d *destination) takeStranded() (keys []int64) {
	d.relay.mu.Lock()
	defer d.relay.mu.Unlock()
	keys, d.stranded = d.stranded, nil
	return keys
}

// scan reports whether there were any ready rows.
func (d *destination) scan(lease *store.Lease) (found bool, _ error) {
	began, length := time.Now(), scanTime
	for scan := new(store.Scan); !scan.Done && time.Since(began) < length && d.relay.quit.Err() == nil; found = true {
		page, err := lease.Ready(d.relay.grace, scan, d.limit)
		if len(page) == 0 || err != nil {
			return found, err
		}
		if !found {
			length = max(length, scanShare*time.Since(began))
		}
		if _, err := d.send(lease, store.Ready, page); err != nil {
			return true, err
		}
	}
	return found, nil
}

// retry sends a page of postponed rows, and reports whether any has gone.
func (d *destination) retry(lease *store.Lease) (bool, error) {
	page, err := lease.Due(d.relay.grace, &d.retries, d.limit)
	var sent int
	if len(page) > 0 && err == nil {
		sent, err = d.send(lease, store.Postponed, page)
	}
	if d.retries.Done || err != nil && len(page) == 0 {
		d.retries = store.Scan{}
	}
	if sent == 0 {
		d.nextRetry = time.Now().Add(retryInterval)
	}
	return sent > 0, err
}
