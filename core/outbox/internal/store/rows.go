package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/sdk"
)

// State is that of a row. Statements have the numbers, for the sake of a partial index.
type State int

// A key has at most one row that is Postponed or SetAside, and its other rows wait Behind that.
const (
	Ready State = iota
	Postponed
	SetAside
	Behind
)

// Row is a message in the outbox.
type Row struct {
	outbound.Stored
	Seq int64
	// OrderKey is zero for a row that has no order.
	OrderKey int64
	Attempts int
	// Held is set for a ready row whose key waits for another.
	Held bool
	// Fault says why the row cannot be read.
	Fault error
}

// Discarded reports whether only the row's place is left.
func (r *Row) Discarded() bool { return r.Output == "" }

// orderKey takes the message's key, or else its partition key. Keys that collide only wait for each other.
func orderKey(m *outbound.Stored) int64 {
	var sum []byte
	switch {
	case m.Key != nil:
		sum = digest(m.Destination, string(m.Key))
	case m.Partitions > 0:
		sum = digest(m.Destination, "", strconv.Itoa(int(m.Selected)))
	default:
		return 0
	}
	return int64(binary.BigEndian.Uint64(sum)>>1 | 1)
}

const (
	messageColumns = `output, binder, payload, message_key, content_type, headers, route, delay_ns, ttl_ns, selected, partitions`
	insertRow      = `INSERT INTO {outbox} (destination, order_key, ` + messageColumns + `, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now})`
	maxDestination = 1024
)

// Insert adds a message in an application's transaction.
func (s *Store) Insert(ctx context.Context, tx Querier, m *outbound.Stored) error {
	if name := m.Destination; len(name) > maxDestination || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return fmt.Errorf("%w: an outbox needs a destination that is text of at most %d bytes", sdk.ErrRefused, maxDestination)
	}
	var binder any
	if m.Dynamic {
		binder = m.Binder
	}
	_, err := tx.Exec(ctx, s.insert, m.Destination, orderKey(m), m.Output, binder, nullable(m.Payload), nullable(m.Key),
		[]byte(m.ContentType), []byte(m.Headers.Packed()), []byte(m.Route), int64(m.Delay), int64(m.TTL), int64(m.Selected), int64(m.Partitions))
	return err
}

// nullable keeps nil apart from empty, which not every driver does.
func nullable(value []byte) any {
	if value == nil {
		return nil
	}
	return value
}

// scan reads seq, order_key, attempts, the message's columns, and any more.
func (r *Row) scan(rows Rows, more ...any) error {
	var (
		binder                      *string
		contentType, headers, route []byte
	)
	err := rows.Scan(append([]any{
		&r.Seq, &r.OrderKey, &r.Attempts, &r.Output, &binder, &r.Payload, &r.Key, &contentType, &headers, &route,
		(*int64)(&r.Delay), (*int64)(&r.TTL), &r.Selected, &r.Partitions,
	}, more...)...)
	if binder != nil {
		r.Binder, r.Dynamic = *binder, true
	}
	r.ContentType, r.Route = string(contentType), string(route)
	r.Headers, r.Fault = sdk.UnpackHeaders(string(headers))
	return err
}

// SetAside implements [host.Outbox].
func (s *Store) SetAside(ctx context.Context, limit int) (listed []host.SetAsideRow, _ error) {
	err := s.run(ctx, func(s session) error {
		const list = `SELECT seq, order_key, attempts, ` + messageColumns + `, destination, coalesce(reason, ''), {age} FROM {outbox} WHERE state = 2 ORDER BY seq LIMIT ?`
		return s.query(list, []any{max(limit, 0)}, func(rows Rows) error {
			var (
				r      Row
				reason string
				age    int64
			)
			err := r.scan(rows, &r.Destination, &reason, &age)
			listed = append(listed, host.SetAsideRow{
				Row: r.Seq, ID: r.ID(), Output: r.Output, Destination: r.Destination, Key: r.Key, Reason: reason, Age: time.Duration(age) * time.Microsecond,
			})
			return err
		})
	})
	return listed, err
}

// ErrNotSetAside means that a row is not, or is no longer.
var ErrNotSetAside = errors.New("no such row is set aside")

// Release implements [host.Outbox].
func (s *Store) Release(ctx context.Context, row int64) error { return s.resume(ctx, row, "") }

// Discard implements [host.Outbox]. The relay deletes what is left of the row, once it has freed those behind it.
func (s *Store) Discard(ctx context.Context, row int64) error {
	return s.resume(ctx, row, ", output = '', payload = NULL, message_key = NULL, headers = NULL")
}

// resume is an operator's decision, so unlike the relay's writes it waits for the disk.
func (s *Store) resume(ctx context.Context, row int64, changes string) error {
	changed, err := s.pool.Exec(ctx, s.sql(`UPDATE {outbox} SET state = 1, attempts = 0, retry_at = {now}, reason = NULL`+changes+` WHERE state = 2 AND seq = ?`), row)
	if err == nil && changed == 0 {
		return fmt.Errorf("row %d: %w", row, ErrNotSetAside)
	}
	return err
}
