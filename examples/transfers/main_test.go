package main

import (
	"database/sql"
	"os"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/streamtest"
)

func TestATransferIsCreditedOnce(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	database := os.Getenv("STREAMHOST_TEST_POSTGRES")
	if database == "" {
		t.Skip("STREAMHOST_TEST_POSTGRES is not set")
	}
	db, err := sql.Open("pgx", database)
	must(err)
	t.Cleanup(func() {
		_, err := db.Exec("DROP SCHEMA transfers_example CASCADE")
		must(err)
		must(db.Close())
	})
	cfg, err := config.Load(config.Files("application.yml"))
	must(err)
	app := streamtest.New(t, cfg)
	b, err := openBank(t.Context(), app.Host, db)
	must(err)
	app.Start()

	if b.pay(t.Context(), transfer{"1", "ada", "bob", 5000}) == nil {
		t.Error("ada could overdraw her account")
	}
	paid := transfer{"2", "ada", "bob", 300}
	must(b.pay(t.Context(), paid))
	app.Send("credit", paid, core.ID(paid.ID))

	if receipts := streamtest.ReceiveAll[transfer](app, "receipts"); len(receipts) != 1 || receipts[0].Payload != paid {
		t.Errorf("got the receipts %v", receipts)
	}
	if got, err := b.balances(t.Context()); got != "ada has 700, bob has 300" {
		t.Errorf("got %q, %v", got, err)
	}
}
