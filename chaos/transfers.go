//go:build linux

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

// The books have no constraint that would hide a duplicate.
const books = `
	CREATE SCHEMA payer;
	CREATE TABLE payer.progress AS SELECT 0 AS issued, 0 AS allowed;
	CREATE TABLE payer.accounts (id integer PRIMARY KEY, cents bigint DEFAULT 0);
	CREATE TABLE payer.transfers (n integer, debited integer, credited integer, cents integer);
	CREATE TABLE payer.receipts (n integer);
	CREATE SCHEMA ledger;
	CREATE TABLE ledger.accounts (id integer PRIMARY KEY, cents bigint DEFAULT 0, credits integer DEFAULT 0);
	CREATE TABLE ledger.credits (n integer, account integer, ordinal integer);
	INSERT INTO payer.accounts SELECT generate_series(0, 999);
	INSERT INTO ledger.accounts SELECT generate_series(0, 999)`

// audits each count something that must not be.
var audits = []struct{ violation, query string }{
	{"lost", `SELECT count(*) FROM (SELECT n FROM payer.transfers EXCEPT SELECT n FROM ledger.credits) x`},
	{"applied twice, or never made", `SELECT count(*) FROM (SELECT n FROM ledger.credits EXCEPT ALL SELECT n FROM payer.transfers) x`},
	{"out of order", `SELECT count(*) FROM (SELECT n < lag(n) OVER (PARTITION BY account ORDER BY ordinal) AS late FROM ledger.credits) x WHERE late`},
	{"receipts lost", `SELECT count(*) FROM (SELECT n FROM payer.transfers WHERE n % 10 = 0 EXCEPT SELECT n FROM payer.receipts) x`},
	{"receipts twice", `SELECT count(*) - count(DISTINCT n) FROM payer.receipts`},
	{"cents made or destroyed", `SELECT abs((SELECT sum(cents) FROM payer.accounts) + (SELECT sum(cents) FROM ledger.accounts))`},
}

var transferFaults = map[string]int{"kill-host": 8, "kill-plugin": 4, "outlast-lease": 2, "kill-broker": 1, "kill-database": 2}

// moveMoney runs two instances of each service of the command bank through faults, and audits their books.
func (r *rig) moveMoney(ctx context.Context) error {
	return r.withBooks(ctx, func(db *sql.DB) error {
		return errors.Join(r.transfer(ctx, db), r.audit(ctx, db))
	})
}

func (r *rig) withBooks(ctx context.Context, work func(*sql.DB) error) (err error) {
	dir := filepath.Join(r.bin, string(current))
	if _, missing := os.Stat(filepath.Join(dir, "bank")); missing != nil {
		source, err := testbuild.Current(ctx)
		if err == nil {
			err = source.BuildApplication(ctx, dir, "chaos", "./bank")
		}
		if err != nil {
			return err
		}
	}
	if r.database, err = testbroker.StartPostgres(ctx, testbroker.Options{}); err != nil {
		return err
	}
	defer r.database.Stop() //nolint:errcheck // it only deletes a temporary folder
	db, err := sql.Open("pgx", r.database.Addr())
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, books); err != nil {
		return err
	}
	return work(db)
}

func (r *rig) startServices(ctx context.Context) error {
	for _, partitions := range []string{"0,1", "2,3"} {
		for _, service := range [][3]string{{"ledger", first, second}, {"payer", second, first}} {
			p, err := r.start(ctx, spec{
				program: "bank", role: service[0], version: current, args: []string{"-database", r.database.Addr()},
				settings: slices.Concat(r.input("in", service[1], partitions), output("out", service[2]), binding("out", "producer.partition-key-expression=payload.to"),
					binding("in", "content-type=application/json", "consumer.concurrency=8", "consumer.ordering=key", "consumer.ordering-key-expression=payload.to"),
					binding("out", "content-type=application/json")),
			})
			if err != nil {
				return err
			}
			r.pipeline = append(r.pipeline, p)
		}
	}
	return nil
}

// transfer lets the payers make a share of the transfers for each fault, so that each strikes while money moves.
func (r *rig) transfer(ctx context.Context, db *sql.DB) error {
	if err := r.startServices(ctx); err != nil {
		return err
	}
	plan, random, earlier := r.plan(rand.New(rand.NewPCG(r.seed, 0))), rand.New(rand.NewPCG(r.seed, 1)), map[string]int{}
	share := r.messages/len(plan) + 1
	for i, kind := range plan {
		f := &fault{rig: r, random: random, earlier: earlier[kind], turn: int(r.seed%12) + earlier[kind]}
		earlier[kind]++
		err := awaitBooks(ctx, db, fmt.Sprintf(`UPDATE payer.progress SET allowed = %d RETURNING issued > %d`, (i+1)*share, i*share+share/8))
		if err == nil {
			err = errors.Join(sleep(ctx, f.upTo(60*time.Millisecond)), injectors[kind](f, ctx))
		}
		if err == nil {
			err = awaitBooks(ctx, db, fmt.Sprintf(`SELECT sum(credits) >= %d FROM ledger.accounts`, i*share+share/2))
		}
		if err != nil {
			return fmt.Errorf("fault %d, %s: %w", i+1, kind, err)
		}
		r.printf("%s %3d %-16s %-9s %8d allowed", time.Now().Format("15:04:05.000"), i+1, kind, f.Target, (i+1)*share)
	}
	err := awaitBooks(ctx, db, `SELECT issued >= allowed AND issued <= (SELECT sum(credits) FROM ledger.accounts)
		AND issued / 10 <= (SELECT count(*) FROM payer.receipts)
		AND NOT EXISTS (SELECT FROM payer.outbox) AND NOT EXISTS (SELECT FROM ledger.outbox) FROM payer.progress`)
	// Duplicates may still be on their way, and the audit must see what becomes of them.
	for _, p := range r.pipeline {
		if err == nil {
			err = await(ctx, "an empty input", func() (bool, error) {
				v, err := p.ask(ctx, "backlog")
				return v.Problem == "" && v.InFlight == 0, err
			})
		}
	}
	for _, p := range r.pipeline {
		err = errors.Join(err, p.stop(ctx))
	}
	return err
}

// awaitBooks waits for a query to be true. Connections from before a crash fail once.
func awaitBooks(ctx context.Context, db *sql.DB, query string) error {
	var last error
	err := await(ctx, query, func() (holds bool, _ error) {
		last = db.QueryRowContext(ctx, query).Scan(&holds)
		if holds {
			return true, nil
		}
		return false, sleep(ctx, 30*time.Millisecond)
	})
	return errors.Join(err, last)
}

func (r *rig) audit(ctx context.Context, db *sql.DB) error {
	var count int
	if err := db.QueryRowContext(ctx, `SELECT count(*) FROM payer.transfers`).Scan(&count); err != nil {
		return err
	}
	r.printf("\n%8d transfers", count)
	var violations []string
	for _, audit := range audits {
		if err := db.QueryRowContext(ctx, audit.query).Scan(&count); err != nil {
			return err
		}
		r.printf("%8d %s", count, audit.violation)
		if count > 0 {
			violations = append(violations, audit.violation)
		}
	}
	if violations != nil {
		return fmt.Errorf("the books are wrong: %s", strings.Join(violations, "; "))
	}
	return nil
}

func (f *fault) killDatabase(ctx context.Context) error { return f.database.Restart(ctx) }

// outlastLease stops an application for longer than an outbox's lease lasts.
func (f *fault) outlastLease(ctx context.Context) error {
	host := (*f.victim()).cmd.Process
	return errors.Join(host.Signal(syscall.SIGSTOP), sleep(ctx, 6*time.Second), host.Signal(syscall.SIGCONT))
}
