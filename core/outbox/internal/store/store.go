// Package store has the SQL of the outbox and the inbox.
package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// DefaultPrefix starts the name of each table.
const DefaultPrefix = "streamhost_"

// patience bounds each of our own calls, so that a silent connection ends.
const patience = 30 * time.Second

// Store is one set of tables.
type Store struct {
	dialect        *Dialect
	pool           Querier
	begin          func(context.Context) (Tx, error)
	schema, prefix string
	// words and tables fill in a statement, and files the tables of a migration.
	words, tables, files *strings.Replacer
	insert, record       string
}

// New returns the tables with a prefix, in a schema that may be empty. It is usable even with an error.
func New[T any](db Database[T], schema, prefix string) (*Store, error) {
	d := db.dialect
	s := &Store{dialect: d, pool: db.pool, schema: schema, prefix: prefix, words: strings.NewReplacer(d.words...)}
	s.begin = func(ctx context.Context) (Tx, error) {
		tx, err := db.begin(ctx)
		return db.wrap(tx), err
	}
	var tables, files []string
	for _, table := range []string{"outbox", "lease", "inbox", "version"} {
		name := d.quoted(prefix + table)
		if schema != "" {
			name = d.quoted(schema) + "." + name
		}
		tables, files = append(tables, "{"+table+"}", name), append(files, d.quoted(DefaultPrefix+table), name)
	}
	s.tables, s.files = strings.NewReplacer(tables...), strings.NewReplacer(files...)
	s.insert, s.record = s.sql(insertRow), s.sql(recordMessage)

	const maxName = 63 // PostgreSQL would cut a longer one short
	if names := schema + prefix; len(schema) > maxName || len(prefix+"version") > maxName || !utf8.ValidString(names) || strings.ContainsRune(names, 0) {
		return s, fmt.Errorf("outbox.Tables needs text, of at most %d bytes for the schema and %d for the prefix", maxName, maxName-len("version"))
	}
	return s, nil
}

// Name is that of the outbox's table, for people.
func (s *Store) Name() string { return strings.TrimPrefix(s.schema+"."+s.prefix+"outbox", ".") }

// sql puts the tables in last, since their names may hold anything.
func (s *Store) sql(statement string) string {
	return s.tables.Replace(s.dialect.parameters(s.words.Replace(statement)))
}

// session runs our own statements.
type session struct {
	ctx     context.Context
	store   *Store
	querier Querier
}

// run holds a connection only for the length of its statements.
func (s *Store) run(ctx context.Context, statements func(session) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.after(ctx, s.dialect.session, statements)
}

// after runs statements in a transaction that starts with first, and without one if that is empty.
func (s *Store) after(ctx context.Context, first string, statements func(session) error) error {
	if first == "" {
		return statements(session{ctx, s, s.pool})
	}
	tx, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it follows a commit, or an error that says more
	if _, err := tx.Exec(ctx, first); err != nil {
		return err
	}
	if err := statements(session{ctx, s, tx}); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

func (s *Store) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	err = s.run(ctx, func(s session) error {
		changed, err = s.exec(statement, args...)
		return err
	})
	return changed, err
}

func (s session) exec(statement string, args ...any) (int64, error) {
	return s.querier.Exec(s.ctx, s.store.sql(statement), args...)
}

// errEnough ends a query early.
var errEnough = errors.New("enough rows")

func (s session) query(statement string, args []any, each func(Rows) error) error {
	rows, err := s.querier.Query(s.ctx, s.store.sql(statement), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		switch err := each(rows); {
		case errors.Is(err, errEnough):
			return nil
		case err != nil:
			return err
		}
	}
	return rows.Err()
}

// column returns the values of a query with one column.
func column[V any](s session, statement string, args ...any) (values []V, _ error) {
	err := s.query(statement, args, func(rows Rows) error {
		values = append(values, *new(V))
		return rows.Scan(&values[len(values)-1])
	})
	return values, err
}
