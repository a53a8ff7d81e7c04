package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
	"github.com/streamhost/streamhost/core/outbox/pgxoutbox"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

var must = testkit.Must

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func open(t *testing.T, driver, address string) *sql.DB {
	db, err := sql.Open(driver, address)
	must(t, err)
	db.SetMaxIdleConns(8)
	t.Cleanup(func() { db.Close() })
	return db
}

func run(t *testing.T, db *sql.DB, statement string) {
	t.Helper()
	_, err := db.Exec(statement)
	must(t, err)
}

// freshPostgres returns the URL of an empty database on the shared server.
func freshPostgres(t *testing.T) string {
	server, name := testbroker.Postgres(t), testbroker.FreshName("outbox")
	admin := open(t, "pgx", server)
	run(t, admin, "CREATE DATABASE "+name)
	t.Cleanup(func() { run(t, admin, "DROP DATABASE "+name+" WITH (FORCE)") })
	config, err := pgx.ParseConfig(server)
	must(t, err)
	return strings.Replace(server, "/"+config.Database+"?", "/"+name+"?", 1)
}

func onPostgres(t *testing.T, address string) *rig[*sql.Tx] {
	db := open(t, "pgx", address)
	return newRig(t, db, outbox.Postgres(db))
}

func onPgx(t *testing.T, address string) *rig[pgx.Tx] {
	pool, err := pgxpool.New(t.Context(), address+"&pool_max_conns=16")
	must(t, err)
	t.Cleanup(pool.Close)
	return newRig(t, open(t, "pgx", address), pgxoutbox.Postgres(pool))
}

// rig is an empty database, and a memory broker that records what hosts send and can turn it away.
type rig[Tx any] struct {
	*testing.T
	// sql looks at the database from outside.
	sql    *sql.DB
	db     outbox.Database[Tx]
	broker *broker
	// options are for each host.
	options []core.Option
}

func newRig[Tx any](t *testing.T, plain *sql.DB, db outbox.Database[Tx]) *rig[Tx] {
	inner, err := memory.Plugin.Open(t.Context(), sdk.Config{Logger: slog.Default()})
	must(t, err)
	t.Cleanup(func() { must(t, inner.Close(context.Background())) })
	return &rig[Tx]{T: t, sql: plain, db: db, broker: &broker{Binder: inner}}
}

func load(t *testing.T, pairs ...string) *config.Config {
	all := []string{
		"streamhost.default-binder=memory", "streamhost.bindings.out.destination=events", "streamhost.bindings.in.group=g",
		"streamhost.default.consumer.back-off-initial-interval=1ms",
	}
	for _, pair := range pairs {
		all = append(all, "streamhost."+strings.TrimPrefix(pair, "streamhost."))
	}
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Set(all...))
	must(t, err)
	return cfg
}

func (r *rig[Tx]) host(pairs ...string) *core.Host {
	return r.hostOn(sdk.Plugin{Spec: memory.Plugin.Spec, Open: func(context.Context, sdk.Config) (sdk.Binder, error) { return r.broker, nil }}, pairs...)
}

func (r *rig[Tx]) hostOn(plugin sdk.Plugin, pairs ...string) *core.Host {
	options := []core.Option{core.WithBinder(plugin), core.WithLogger(slog.New(slog.NewTextHandler(r.Output(), nil)))}
	h, err := core.New(load(r.T, pairs...), append(options, r.options...)...)
	must(r, err)
	r.Cleanup(func() { _ = h.Shutdown(context.Background()) })
	return h
}

// instance is a host with an outbox, whose output "out" sends text to "events".
type instance[Tx any] struct {
	*rig[Tx]
	host *core.Host
	box  *outbox.Outbox[Tx]
	out  *outbox.Sender[Tx, []byte]
}

func (r *rig[Tx]) instance(h *core.Host, options ...outbox.Option) *instance[Tx] {
	box := outbox.New(h, r.db, append(options, outbox.Migrate())...)
	return &instance[Tx]{r, h, box, outbox.Output[[]byte](box, "out")}
}

func (r *rig[Tx]) start(pairs ...string) *instance[Tx] { return r.instance(r.host(pairs...)).started() }

func (i *instance[Tx]) started() *instance[Tx] {
	must(i, i.host.Start(i.Context()))
	return i
}

// begin returns a transaction that has sent some messages. The key of "a1" is "a", and "-1" has none.
func (i *instance[Tx]) begin(texts ...string) (Tx, store.Tx) {
	own, err := store.Begin(context.Background(), i.db)
	must(i, err)
	tx := store.Wrap(i.db, own)
	i.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	for _, text := range texts {
		var options []core.SendOption
		if text[0] != '-' {
			options = append(options, core.Key(text[:1]))
		}
		must(i, outbox.Send(i.Context(), own, i.out, []byte(text), options...))
	}
	return own, tx
}

func (i *instance[Tx]) commit(texts ...string) {
	_, tx := i.begin(texts...)
	must(i, tx.Commit(i.Context()))
}

func (r *rig[Tx]) count(from string) (n int) {
	r.Helper()
	must(r, r.sql.QueryRow("SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func (r *rig[Tx]) awaitCount(from string, want int) {
	r.Helper()
	testkit.Eventually(r, "the rows of "+from, func() bool { return r.count(from) == want })
}

// drained waits for an empty outbox, and returns what the broker has stored.
func (r *rig[Tx]) drained() []string {
	r.Helper()
	r.awaitCount("streamhost_outbox", 0)
	return r.broker.texts()
}

type broker struct {
	sdk.Binder
	stored testkit.List[sdk.Message]

	mu      sync.Mutex
	verdict func(text string) error
	down    error
}

func (b *broker) judge(verdict func(text string) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.verdict = verdict
}

func (b *broker) setDown(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = err
}

func (b *broker) texts() (texts []string) {
	for _, m := range b.stored.All() {
		texts = append(texts, string(m.Payload))
	}
	return texts
}

func (b *broker) Close(context.Context) error { return nil }

func (b *broker) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case spec.Destination != "events":
		return b.Binder.BindProducer(ctx, spec)
	case b.down != nil:
		return nil, b.down
	}
	return producer{b, new(atomic.Bool)}, nil
}

type producer struct {
	*broker
	unanswered *atomic.Bool
}

func (p producer) Close(ctx context.Context) error {
	if p.unanswered.Load() {
		<-ctx.Done()
	}
	return nil
}

func (producer) PartitionCount() int { return 7 }

func (p producer) Send(_ context.Context, batch *sdk.Batch) error {
	p.mu.Lock()
	verdict := p.verdict
	p.mu.Unlock()
	for i, m := range batch.Messages {
		var err error
		if verdict != nil {
			err = verdict(string(m.Payload))
		}
		if errors.Is(err, errSilent) {
			p.unanswered.Store(true)
			continue
		} else if err == nil {
			p.stored.Add(m.Clone())
		}
		batch.Resolve(i, err)
	}
	return nil
}

// errSilent is the verdict of a broker that never answers.
var errSilent = errors.New("no answer")

// refusing is a verdict against some texts.
func refusing(err error, prefix string) func(string) error {
	return func(text string) error {
		if strings.HasPrefix(text, prefix) {
			return err
		}
		return nil
	}
}

// publish sends JSON without ids, as a foreign client would.
func (b *broker) publish(t *testing.T, destination string, bodies ...string) {
	p, err := b.Binder.BindProducer(t.Context(), sdk.ProducerSpec{Destination: destination, PartitionCount: 1})
	must(t, err)
	for _, body := range bodies {
		must(t, p.Send(t.Context(), sdk.NewBatch([]sdk.Message{{Payload: []byte(body)}}, func([]error) {})))
	}
}
