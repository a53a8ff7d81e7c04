// Package outbox makes a service's database writes and its messages happen together.
//
// [Send] stores a message in the caller's SQL transaction, and a relay in the host sends
// it after the commit. [Consume] handles a message in a transaction that also records its
// id, so that a second delivery changes nothing. docs/outbox.md has the guarantees.
//
// The package links no driver: [Postgres] and [MySQL] take a [sql.DB], and package
// pgxoutbox takes a pool of pgx.
package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/outbox/internal/relay"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
)

// ErrNotSetAside is the error for releasing or discarding any other row.
var ErrNotSetAside = store.ErrNotSetAside

// Database is a pool of connections whose transactions are of type Tx. The application closes it, after the host.
type Database[Tx any] = store.Database[Tx]

// Postgres is a PostgreSQL database.
func Postgres(db *sql.DB) Database[*sql.Tx] { return store.Standard(store.Postgres, db) }

// MySQL is a MySQL database.
func MySQL(db *sql.DB) Database[*sql.Tx] { return store.Standard(store.MySQL, db) }

// Option changes an outbox.
type Option func(*settings)

type settings struct {
	schema, prefix string
	migrate        bool
	retention      time.Duration
}

// Tables replaces "streamhost_" at the start of the tables' names, and puts them in a
// schema that exists, unless that is empty. Each service needs tables of its own.
func Tables(schema, prefix string) Option {
	return func(s *settings) { s.schema, s.prefix = schema, prefix }
}

// Migrate has the host create or upgrade the tables when it starts.
func Migrate() Option { return func(s *settings) { s.migrate = true } }

// Retention is how long the inbox knows a message's id. The default is 7 days.
func Retention(d time.Duration) Option { return func(s *settings) { s.retention = d } }

// Outbox is an outbox and an inbox in one database. It is safe for concurrent use.
type Outbox[Tx any] struct {
	core.Outbox
	settings settings
	host     *core.Host
	db       Database[Tx]
	relay    *relay.Relay
	// inputs are the names given to Consume.
	inputs []string
}

// New adds an outbox to a host that has not started. The start fails unless the database has the tables.
func New[Tx any](h *core.Host, db Database[Tx], options ...Option) *Outbox[Tx] {
	b := &Outbox[Tx]{host: h, db: db, settings: settings{prefix: store.DefaultPrefix, retention: 7 * 24 * time.Hour}}
	for _, option := range options {
		option(&b.settings)
	}
	tables, mistake := store.New(db, b.settings.schema, b.settings.prefix)
	if b.settings.retention <= 0 {
		mistake = errors.Join(mistake, errors.New("outbox.Retention must be positive"))
	}
	if slices.ContainsFunc(h.Outboxes(), func(other core.Outbox) bool { return other.Status().Table == tables.Name() }) {
		mistake = errors.Join(mistake, fmt.Errorf("the host has two outboxes named %s; share one, or tell them apart with outbox.Tables", tables.Name()))
	}
	b.relay = relay.New(host.Of(h), tables)
	b.Outbox = b.relay
	host.Of(h).AddRelay(mistake, prepared{b.relay, b.prepare})
	return b
}

// Migrations returns the SQL for each version of the tables, from the first, for a migration tool.
func (b *Outbox[Tx]) Migrations() []string { return b.relay.Migrations() }

type prepared struct {
	*relay.Relay
	prepare func(context.Context) error
}

func (p prepared) Prepare(ctx context.Context) error { return p.prepare(ctx) }

func (b *Outbox[Tx]) prepare(ctx context.Context) error {
	err := b.checkInputs()
	if err == nil && b.settings.migrate {
		err = b.relay.Migrate(ctx)
	}
	if err == nil {
		err = b.relay.Check(ctx)
	}
	if err != nil {
		return fmt.Errorf("outbox %s: %w", b.relay.Name(), err)
	}
	return nil
}

// Sender is an output whose payloads of type T go through an outbox.
type Sender[Tx, T any] struct {
	box    *Outbox[Tx]
	output *outbound.Output
	err    error
}

// Output returns a sender for [Send]. The output is named as for [core.Output].
func Output[T, Tx any](b *Outbox[Tx], name string) *Sender[Tx, T] {
	out, err := host.Of(b.host).Output(name)
	if err != nil {
		err = fmt.Errorf("%w: %w", core.ErrRefused, err)
	} else {
		core.Output[T](b.host, name) // so that its schema is checked at the start
	}
	return &Sender[Tx, T]{b, out, err}
}

// Send stores a finished message in a transaction. It is sent, at least once and always with
// the same id, if the transaction commits. Roll back after an error.
//
// If one transaction commits before another calls Send for the same destination and key, its
// messages go first. The key is the message's, or else its partition key.
func Send[Tx, T any](ctx context.Context, tx Tx, out *Sender[Tx, T], payload T, options ...core.SendOption) error {
	if out.err != nil {
		return out.err
	}
	body, own := host.Unwrap(payload)
	return out.box.send(ctx, store.Wrap(out.box.db, tx), out.output, body, slices.Concat(own, options))
}

func (b *Outbox[Tx]) send(ctx context.Context, tx store.Tx, out *outbound.Output, payload outbound.Payload, options []outbound.Option) error {
	return out.Store(ctx, payload, options, func(ctx context.Context, m *outbound.Stored) error {
		if err := b.relay.Insert(ctx, tx, m); err != nil {
			return fmt.Errorf("storing a message in %s: %w", b.relay.Name(), err)
		}
		b.relay.Expect()
		return nil
	})
}
