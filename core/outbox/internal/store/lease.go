package store

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// LeaseTime is how long a dead or frozen instance holds up a destination.
	LeaseTime = 5 * time.Second
	// MaxRows and maxBytes bound what is read at once.
	MaxRows  = 2048
	maxBytes = 8 << 20
)

// Lease is the right to send a destination's rows. It is a row, not a lock, so that it
// needs no connection while a broker is slow. Once another instance has taken it,
// the methods read no rows and change none.
type Lease struct {
	store       *Store
	destination string
	token       int64
}

// Lease returns nil if another instance has it.
func (s *Store) Lease(ctx context.Context, destination string) (*Lease, error) {
	l := &Lease{s, destination, rand.Int64()}
	var taken int64
	err := s.run(ctx, func(s session) (err error) {
		taken, err = s.exec(`{insert} INTO {lease} (token, expires_at, destination) VALUES (?, {later}, ?) {if new}`, l.token, LeaseTime.Microseconds(), destination)
		if taken == 0 && err == nil {
			taken, err = s.exec(`UPDATE {lease} SET token = ?, expires_at = {later} WHERE destination = ? AND expires_at < {now}`, l.token, LeaseTime.Microseconds(), destination)
		}
		return err
	})
	if taken == 0 || err != nil {
		return nil, err
	}
	return l, nil
}

// Renew extends the lease.
func (l *Lease) Renew(ctx context.Context) error {
	_, err := l.store.exec(ctx, `UPDATE {lease} SET expires_at = {later} WHERE destination = ? AND token = ?`, LeaseTime.Microseconds(), l.destination, l.token)
	return err
}

// End gives the lease up.
func (l *Lease) End(ctx context.Context) error {
	_, err := l.store.exec(ctx, `DELETE FROM {lease} WHERE destination = ? AND token = ?`, l.destination, l.token)
	return err
}

const leased = `SELECT 1 FROM {lease} l WHERE l.destination = ? AND l.token = ?`

// Scan is a way through the rows of one state, in order. The zero value starts at the oldest.
//
// It ends at the newest row that its first page could see. Whatever must go before such a
// row was committed before that row was inserted, and so before the scan began: a scan
// cannot pass it. A row that commits late is found by the next scan.
type Scan struct {
	after, last int64
	Done        bool
}

// Ready returns the next ready rows. Rows that are behind hold their key too, since what held them may have been deleted.
func (l *Lease) Ready(ctx context.Context, scan *Scan, limit int) ([]Row, error) {
	return l.page(ctx, scan, limit, `CASE WHEN o.order_key = 0 THEN 0 ELSE coalesce(
		(SELECT 1 FROM {outbox} h {by key} WHERE h.order_key = o.order_key AND h.state BETWEEN 1 AND 3 LIMIT 1), 0) END`, `state = 0`, ``)
}

// Due returns the next postponed rows whose time has come.
func (l *Lease) Due(ctx context.Context, scan *Scan, limit int) ([]Row, error) {
	return l.page(ctx, scan, limit, `0`, `state = 1`, ` AND retry_at <= {now}`)
}

// page is one statement, so that the rows, what holds them and the lease are of one moment.
func (l *Lease) page(ctx context.Context, scan *Scan, limit int, held, state, condition string) (page []Row, _ error) {
	statement := `SELECT seq, order_key, attempts, ` + messageColumns + `, ` + held + `,
		(SELECT seq FROM {outbox} {in order} WHERE destination = ? AND ` + state + ` ORDER BY seq DESC LIMIT 1) AS newest
		FROM {outbox} o {in order} WHERE destination = ? AND ` + state + condition + ` AND seq > ? AND seq <= ? AND EXISTS (` + leased + `)
		ORDER BY seq LIMIT ?`
	if scan.last == 0 {
		scan.last = math.MaxInt64
	}
	args, bytes := []any{l.destination, l.destination, scan.after, scan.last, l.destination, l.token, limit}, 0
	err := l.store.run(ctx, func(s session) error {
		return s.query(statement, args, func(rows Rows) error {
			var held, newest int64
			page = append(page, Row{})
			r := &page[len(page)-1]
			if err := r.scan(rows, &held, &newest); err != nil {
				return err
			}
			r.Destination, r.Held, scan.after, scan.last = l.destination, held != 0, r.Seq, min(scan.last, newest)
			bytes += r.Size()
			if bytes > maxBytes {
				return errEnough
			}
			return nil
		})
	})
	scan.Done = len(page) == 0 || scan.after == scan.last
	return page, err
}

// change applies a statement to the given rows of a state.
func (l *Lease) change(ctx context.Context, from State, seqs []int64, statement string, args ...any) (int64, error) {
	if len(seqs) == 0 {
		return 0, nil
	}
	among, numbers := l.store.dialect.among("seq", seqs)
	return l.store.exec(ctx, statement+` WHERE `+among+` AND destination = ? AND state = ? AND EXISTS (`+leased+` {shared})`,
		slices.Concat(args, numbers, []any{l.destination, int(from), l.destination, l.token})...)
}

// Delete removes rows that are sent.
func (l *Lease) Delete(ctx context.Context, from State, seqs []int64) error {
	_, err := l.change(ctx, from, seqs, `{delete} {outbox} o {by seq}`)
	return err
}

// Fail postpones rows, or sets them aside.
func (l *Lease) Fail(ctx context.Context, from, to State, seqs []int64, wait time.Duration, reason string) error {
	_, err := l.change(ctx, from, seqs, `UPDATE {outbox} {by seq} SET state = ?, attempts = attempts + 1, retry_at = {later}, reason = ?`,
		int(to), wait.Microseconds(), reason)
	return err
}

// Hold takes ready rows out of the way of other keys, so that no scan reads them again.
func (l *Lease) Hold(ctx context.Context, seqs []int64) error {
	_, err := l.change(ctx, Ready, seqs, `UPDATE {outbox} {by seq} SET state = 3`)
	return err
}

// Free makes the rows behind some keys ready. It must come between scans of the ready rows,
// and before the rows that held them are deleted: if it is cut short, those still hold them.
func (l *Lease) Free(ctx context.Context, orderKeys []int64) error {
	for len(orderKeys) > 0 {
		var seqs []int64
		err := l.store.run(ctx, func(s session) (err error) {
			among, args := l.store.dialect.among("order_key", orderKeys)
			seqs, err = column[int64](s, `SELECT seq FROM {outbox} {by key} WHERE `+among+` AND state = 3 LIMIT ?`, append(args, MaxRows)...)
			return err
		})
		if err != nil {
			return err
		}
		freed, err := l.change(ctx, Behind, seqs, `UPDATE {outbox} {by seq} SET state = 0`)
		if freed == 0 || err != nil {
			return err
		}
	}
	return nil
}
