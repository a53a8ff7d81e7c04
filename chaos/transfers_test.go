//go:build linux

package main

import (
	"context"
	"database/sql"
	"io"
	"testing"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// TestShortTransfers also plants each violation in the books that it leaves.
func TestShortTransfers(t *testing.T) {
	testbroker.Rabbit(t)
	testbroker.Postgres(t)
	t.Parallel()
	s, _ := setupNamed("transfers-rabbit")
	o := options{setup: s, version: current, seed: 1, faults: 4, messages: 4000, bin: t.TempDir(), only: []string{"kill-host", "kill-plugin", "kill-database"}}
	need(t, current.build(t.Context(), o.bin))
	shortRun(t, o, func(r *rig, ctx context.Context) error {
		return r.withBooks(ctx, func(db *sql.DB) error {
			need(t, r.transfer(ctx, db))
			need(t, r.audit(ctx, db))
			r.out = io.Discard
			for _, planted := range [][2]string{
				{"cents made", `UPDATE ledger.accounts SET cents = cents + 1 WHERE id = 0`},
				{"receipts twice", `INSERT INTO payer.receipts VALUES (10)`},
				{"receipts lost", `DELETE FROM payer.receipts WHERE n = 20`},
				{"out of order", `UPDATE ledger.credits SET ordinal = 99 WHERE n = 1`},
				{"applied twice", `INSERT INTO ledger.credits SELECT * FROM ledger.credits WHERE n = 2`},
				{"wrong: lost", `DELETE FROM ledger.credits WHERE n = 3`},
			} {
				_, err := db.ExecContext(ctx, planted[1])
				need(t, err)
				testkit.WantError(t, r.audit(ctx, db), nil, planted[0])
			}
			return nil
		})
	})
}
