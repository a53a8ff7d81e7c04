package store

import (
	"context"
	"database/sql"
)

// Querier runs statements.
type Querier interface {
	// Exec returns how many rows were changed.
	Exec(ctx context.Context, query string, args ...any) (int64, error)
	Query(ctx context.Context, query string, args ...any) (Rows, error)
}

// Rows is the result of a query.
type Rows interface {
	Next() bool
	Scan(into ...any) error
	Err() error
	Close() error
}

// Tx is a transaction. Rollback does no harm after Commit.
type Tx interface {
	Querier
	Commit(context.Context) error
	Rollback(context.Context) error
}

// Database is a pool of connections, whose transactions an application knows as T.
type Database[T any] struct {
	dialect *Dialect
	pool    Querier
	begin   func(context.Context) (T, error)
	wrap    func(T) Tx
}

// NewDatabase describes a driver.
func NewDatabase[T any](dialect *Dialect, pool Querier, begin func(context.Context) (T, error), wrap func(T) Tx) Database[T] {
	return Database[T]{dialect, pool, begin, wrap}
}

// Begin starts a transaction for an application.
func Begin[T any](ctx context.Context, db Database[T]) (T, error) { return db.begin(ctx) }

// Wrap adapts an application's transaction.
func Wrap[T any](db Database[T], tx T) Tx { return db.wrap(tx) }

// Standard describes database/sql.
func Standard(dialect *Dialect, db *sql.DB) Database[*sql.Tx] {
	return NewDatabase(dialect, sqlQuerier{db},
		func(ctx context.Context) (*sql.Tx, error) { return db.BeginTx(ctx, nil) },
		func(tx *sql.Tx) Tx { return sqlTx{sqlQuerier{tx}, tx} })
}

type sqlQuerier struct {
	inner interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
}

func (q sqlQuerier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := q.inner.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (q sqlQuerier) Query(ctx context.Context, query string, args ...any) (Rows, error) {
	return q.inner.QueryContext(ctx, query, args...) //nolint:rowserrcheck // the caller does
}

type sqlTx struct {
	sqlQuerier
	tx *sql.Tx
}

func (t sqlTx) Commit(context.Context) error   { return t.tx.Commit() }
func (t sqlTx) Rollback(context.Context) error { return t.tx.Rollback() }
