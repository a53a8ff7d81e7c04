package store

import (
	"context"
	"math"
	"slices"
	"time"
)

// No survey reads more than these bounds allow, however long the backlog is.
const (
	exactRows           = 10_000
	stripes, stripeRows = 8, 500
)

// Destinations returns those that have rows, each with the first state that any of them has. It leaves out
// the busy ones, whose rows come after the index entries of all that were sent since the last vacuum.
func (s *Store) Destinations(ctx context.Context, busy ...string) (found map[string]State, _ error) {
	err := s.run(ctx, func(s session) (err error) {
		found, err = s.destinations(slices.Sorted(slices.Values(busy)))
		return err
	})
	return found, err
}

// destinations takes one step through the index for each.
func (s session) destinations(busy []string) (map[string]State, error) {
	found := map[string]State{}
	for last := ""; ; {
		within, args, more := `destination > ?`, []any{last}, false
		if len(busy) > 0 {
			within, args = within+` AND destination < ?`, append(args, busy[0])
		}
		err := s.query(`SELECT destination, state FROM {outbox} {in order} WHERE `+within+` ORDER BY destination, state LIMIT 1`, args, func(rows Rows) error {
			var state int
			err := rows.Scan(&last, &state)
			found[last], more = State(state), true
			return err
		})
		switch {
		case err != nil || !more && len(busy) == 0:
			return found, err
		case !more:
			last, busy = busy[0], busy[1:]
		}
	}
}

// Count describes the rows of one destination in one state.
type Count struct {
	Destination string
	State       State
	// Rows is an estimate if it is above exactRows.
	Rows   int64
	Oldest time.Duration
	// Reason is that of one of the rows.
	Reason string
}

// Counts describes the whole table.
func (s *Store) Counts(ctx context.Context) (counts []Count, _ error) {
	err := s.run(ctx, func(s session) error {
		found, err := s.destinations(nil)
		for destination, first := range found {
			for state := first; state <= Behind && err == nil; state++ {
				c := Count{Destination: destination, State: state}
				if err = s.count(&c); c.Rows > 0 {
					counts = append(counts, c)
				}
			}
		}
		return err
	})
	return counts, err
}

// count reads the oldest rows, and judges any others by a sample from each stripe of their numbers.
func (s session) count(c *Count) error {
	head, err := s.sample(c, 0, math.MaxInt64, exactRows)
	c.Rows, c.Oldest, c.Reason = head.rows, head.oldest*time.Microsecond, head.reason
	width := (head.newest-head.last)/stripes + 1
	for after := head.last; err == nil && head.rows == exactRows && after < head.newest; after += width {
		var stripe sample
		stripe, err = s.sample(c, after, after+width, stripeRows)
		c.Rows += stripe.rows
		if stripe.rows == stripeRows {
			c.Rows += (stripe.newest - stripe.last) * (stripeRows - 1) / (stripe.last - stripe.first)
		}
	}
	return err
}

// sample is the first rows in a range of numbers. newest is the last row of the whole range.
type sample struct {
	rows, first, last, newest int64
	oldest                    time.Duration
	reason                    string
}

func (s session) sample(of *Count, after, through int64, limit int) (found sample, _ error) {
	const from = ` FROM {outbox} {in order} WHERE destination = ? AND state = ? AND seq > ? AND seq <= ? ORDER BY seq`
	const statement = `SELECT count(*), coalesce(min(seq), 0), coalesce(max(seq), 0), coalesce(max(age), 0), coalesce(min(reason), ''),
		coalesce((SELECT seq` + from + ` DESC LIMIT 1), 0) FROM (SELECT seq, {age} AS age, reason` + from + ` LIMIT ?) head`
	within := []any{of.Destination, int(of.State), after, through}
	err := s.query(statement, slices.Concat(within, within, []any{limit}), func(rows Rows) error {
		return rows.Scan(&found.rows, &found.first, &found.last, (*int64)(&found.oldest), &found.reason, &found.newest)
	})
	return found, err
}

// Stranded returns, by destination, keys whose rows wait behind one that somebody has deleted.
// It looks at the keys after a given one, and says where to go on, which is zero after the last.
func (s *Store) Stranded(ctx context.Context, after int64) (keys map[string][]int64, next int64, _ error) {
	const statement = `SELECT destination, order_key, count(*),
		coalesce((SELECT 1 FROM {outbox} h {by key} WHERE h.order_key = b.order_key AND h.state BETWEEN 1 AND 2 LIMIT 1), 0)
		FROM (SELECT destination, order_key FROM {outbox} {by key} WHERE state = 3 AND order_key > ? ORDER BY order_key LIMIT ?) b
		GROUP BY destination, order_key`
	keys, read := map[string][]int64{}, int64(0)
	err := s.run(ctx, func(s session) error {
		return s.query(statement, []any{after, exactRows}, func(rows Rows) error {
			var (
				destination      string
				key, count, held int64
			)
			err := rows.Scan(&destination, &key, &count, &held)
			if err == nil && held == 0 {
				keys[destination] = append(keys[destination], key)
			}
			read, next = read+count, max(next, key)
			return err
		})
	})
	if read < exactRows {
		next = 0
	}
	return keys, next, err
}
