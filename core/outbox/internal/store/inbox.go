package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"time"
)

// digest keeps the ends of its parts, and spares them any column's length and collation.
func digest(parts ...string) []byte {
	var joined []byte
	for _, part := range parts {
		joined = append(binary.BigEndian.AppendUint64(joined, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(joined)
	return sum[:]
}

const recordMessage = `{insert} INTO {inbox} (digest, expires_at) VALUES (?, {later}) {if new}`

// Record reports whether a message is new. It waits for any other transaction that has recorded it.
func (s *Store) Record(ctx context.Context, tx Querier, group, destination, id string, retention time.Duration) (bool, error) {
	inserted, err := tx.Exec(ctx, s.record, digest(group, destination, id), retention.Microseconds())
	return inserted > 0, err
}

// Prune deletes some expired records, and reports whether there may be more.
func (s *Store) Prune(ctx context.Context) (more bool, _ error) {
	const limit = 500
	err := s.run(ctx, func(s session) error {
		digests, err := column[[]byte](s, `SELECT digest FROM {inbox} WHERE expires_at < {now} ORDER BY expires_at LIMIT ?`, limit)
		if len(digests) == 0 || err != nil {
			return err
		}
		args := make([]any, limit) // always as many, so that it is one prepared statement
		for i := range args {
			args[i] = digests[i%len(digests)]
		}
		more = len(digests) == limit
		_, err = s.exec(`{delete} {inbox} o {by seq} WHERE digest IN (?`+strings.Repeat(", ?", limit-1)+`) AND expires_at < {now}`, args...)
		return err
	})
	return more, err
}
