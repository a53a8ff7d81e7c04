package main

import (
	"context"
	"database/sql"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/outbox"
)

type transfer struct {
	ID    string `json:"id"`
	From  string `json:"from"`
	To    string `json:"to"`
	Cents int    `json:"cents"`
}

// bank stands for two services, one that debits and one that credits.
type bank struct {
	db                  *sql.DB
	transfers, receipts *outbox.Sender[*sql.Tx, transfer]
}

const accounts = `
	CREATE SCHEMA IF NOT EXISTS transfers_example;
	CREATE TABLE IF NOT EXISTS transfers_example.accounts (name text PRIMARY KEY, cents integer CHECK (cents >= 0));
	INSERT INTO transfers_example.accounts VALUES ('ada', 1000), ('bob', 0) ON CONFLICT (name) DO UPDATE SET cents = excluded.cents`

const addCents = `UPDATE transfers_example.accounts SET cents = cents + $1 WHERE name = $2`

func openBank(ctx context.Context, host *core.Host, db *sql.DB) (*bank, error) {
	box := outbox.New(host, outbox.Postgres(db), outbox.Tables("transfers_example", "streamhost_"), outbox.Migrate())
	b := &bank{db, outbox.Output[transfer](box, "transfers"), outbox.Output[transfer](box, "receipts")}
	outbox.Consume(box, "credit", b.credit)
	_, err := db.ExecContext(ctx, accounts)
	return b, err
}

// pay debits an account and announces that, or does neither.
func (b *bank) pay(ctx context.Context, t transfer) error {
	tx, err := b.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
	if err := outbox.Send(ctx, tx, b.transfers, t, core.ID(t.ID), core.Key(t.To)); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, addCents, -t.Cents, t.From); err != nil {
		return err
	}
	return tx.Commit()
}

// credit takes effect once for each transfer, however often that is delivered.
func (b *bank) credit(ctx context.Context, tx *sql.Tx, m core.Message[transfer]) error {
	if _, err := tx.ExecContext(ctx, addCents, m.Payload.Cents, m.Payload.To); err != nil {
		return err
	}
	return outbox.Send(ctx, tx, b.receipts, m.Payload, core.Key(m.Payload.To))
}

func (b *bank) balances(ctx context.Context) (text string, _ error) {
	err := b.db.QueryRowContext(ctx, `SELECT string_agg(name || ' has ' || cents, ', ' ORDER BY name) FROM transfers_example.accounts`).Scan(&text)
	return text, err
}
