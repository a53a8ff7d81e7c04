//go:build linux

// Command bank is both services of the set-ups that move money. The payer debits accounts and
// sends transfers through its outbox. The ledger credits them through its inbox, and answers
// some with a receipt, which the payer takes through its own inbox.
//
// It takes the flags of the command app, and answers each line with its vitals as that does.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/core/outbox/pgxoutbox"
)

var (
	role       = flag.String("role", "", "payer or ledger, which is also the schema with its tables")
	configFile = flag.String("config", "", "the configuration file")
	database   = flag.String("database", "", "PostgreSQL's URL")
	_          = flag.String("journal", "", "unused: the database is the journal")
	_          = flag.Int("incarnation", 0, "unused")
)

type transfer struct {
	N     int `json:"n"`
	To    int `json:"to"`
	Cents int `json:"cents"`
}

func main() {
	log.SetFlags(log.Lmicroseconds)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Files(*configFile))
	if err != nil {
		return err
	}
	pool, err := pgxpool.New(ctx, *database+"&pool_max_conns=12")
	if err != nil {
		return err
	}
	defer pool.Close()
	host, err := core.New(cfg)
	if err != nil {
		return err
	}
	box := outbox.New(host, pgxoutbox.Postgres(pool), outbox.Tables(*role, ""), outbox.Migrate())
	out := outbox.Output[transfer](box, "out")
	outbox.Consume(box, "in", func(ctx context.Context, tx pgx.Tx, m core.Message[transfer]) error {
		if *role == "ledger" {
			return credit(ctx, tx, out, m)
		}
		_, err := tx.Exec(ctx, `INSERT INTO payer.receipts VALUES ($1)`, m.Payload.N)
		return err
	})
	if err := host.Start(context.Background()); err != nil {
		return err
	}
	go func() {
		lines, answers := bufio.NewScanner(os.Stdin), json.NewEncoder(os.Stdout)
		for more := true; more; {
			more = answers.Encode(vitals(ctx, host, lines.Text())) == nil && lines.Scan()
		}
		stop()
	}()
	for turn := 1; *role == "payer" && ctx.Err() == nil; turn++ {
		err := pgx.BeginFunc(context.Background(), pool, func(tx pgx.Tx) error { return pay(context.Background(), tx, out, turn%20 == 0) })
		if err != nil && !errors.Is(err, errChangedMind) {
			time.Sleep(50 * time.Millisecond) // it may pay no more yet, or the database is down
		}
	}
	<-ctx.Done()
	return host.Shutdown(context.Background())
}

// vitals has the input's backlog as InFlight, if the command asks for that.
func vitals(ctx context.Context, host *core.Host, command string) journal.Vitals {
	v := journal.Vitals{Plugin: host.Binders()[0].PID}
	if command == "backlog" {
		var err error
		if v.InFlight, err = host.Backlog(ctx, "in"); err != nil {
			v.Problem = err.Error()
		}
	}
	return v
}

var errChangedMind = errors.New("rolled back on purpose")

// pay makes the next transfers. The lock on their count orders all payers' transactions.
func pay(ctx context.Context, tx pgx.Tx, out *outbox.Sender[pgx.Tx, transfer], rollBack bool) error {
	rows, _ := tx.Query(ctx, `
		WITH taken AS (UPDATE payer.progress SET issued = issued + 50 WHERE issued < allowed RETURNING issued),
		made AS (INSERT INTO payer.transfers SELECT n, n * 7 % 1000, n % 1000, 1 + n % 97 FROM taken, generate_series(issued - 49, issued) n RETURNING *),
		debited AS (UPDATE payer.accounts a SET cents = a.cents - made.cents FROM made WHERE id = debited)
		SELECT n, credited, cents FROM made ORDER BY n`)
	made, err := pgx.CollectRows(rows, pgx.RowToStructByPos[transfer])
	if err == nil && len(made) == 0 {
		return pgx.ErrNoRows
	}
	for i := 0; i < len(made) && err == nil; i++ {
		err = outbox.Send(ctx, tx, out, made[i], core.Key(strconv.Itoa(made[i].To)))
	}
	if err == nil && rollBack {
		return errChangedMind
	}
	return err
}

// credit has no guard of its own against a duplicate. Now and then it fails after its writes.
func credit(ctx context.Context, tx pgx.Tx, out *outbox.Sender[pgx.Tx, transfer], m core.Message[transfer]) error {
	t := m.Payload
	_, err := tx.Exec(ctx, `WITH credited AS (UPDATE ledger.accounts SET cents = cents + $1, credits = credits + 1 WHERE id = $2 RETURNING id, credits)
		INSERT INTO ledger.credits SELECT $3, id, credits FROM credited`, t.Cents, t.To, t.N)
	if err == nil && t.N%10 == 0 {
		err = outbox.Send(ctx, tx, out, t)
	}
	if err == nil && t.N%997 == 0 && m.Attempt == 1 {
		return errChangedMind
	}
	return err
}
