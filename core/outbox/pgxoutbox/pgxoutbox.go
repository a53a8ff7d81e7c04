// Package pgxoutbox lets package outbox use pgx's own pool and transactions.
package pgxoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
)

// Postgres is a database for [outbox.New].
func Postgres(pool *pgxpool.Pool) outbox.Database[pgx.Tx] {
	return store.NewDatabase(store.Postgres, querier{pool}, pool.Begin, func(tx pgx.Tx) store.Tx { return transaction{querier{tx}, tx} })
}

type querier struct {
	inner interface {
		Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
		Query(context.Context, string, ...any) (pgx.Rows, error)
	}
}

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := q.inner.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}

func (q querier) Query(ctx context.Context, query string, args ...any) (store.Rows, error) {
	result, err := q.inner.Query(ctx, query, args...)
	return rows{result}, err
}

type rows struct{ pgx.Rows }

func (r rows) Close() error {
	r.Rows.Close()
	return r.Err()
}

type transaction struct {
	querier
	tx pgx.Tx
}

func (t transaction) Commit(ctx context.Context) error   { return t.tx.Commit(ctx) }
func (t transaction) Rollback(ctx context.Context) error { return t.tx.Rollback(ctx) }
