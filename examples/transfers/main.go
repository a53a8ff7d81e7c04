// Command transfers moves money through an outbox and an inbox. One transfer
// is rolled back and one is delivered twice, and the balances are right all the same.
//
//	make build brokers-up && set -a && . .brokers/env
//	go build -o bin/ ./examples/transfers
//	bin/transfers -c examples/transfers -database "$STREAMHOST_TEST_POSTGRES"
//
// It makes its tables in the schema transfers_example. Add --profile rabbit to run it on RabbitMQ.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

func main() {
	flags := config.Flags(flag.CommandLine)
	database := flag.String("database", "", "the URL of a PostgreSQL database")
	flag.Parse()
	if *database == "" {
		log.Fatal("give the URL of a PostgreSQL database with -database")
	}
	cfg, err := config.Load(flags)
	if err == nil {
		err = run(cfg, *database)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(cfg *config.Config, database string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	db, err := sql.Open("pgx", database)
	if err != nil {
		return err
	}
	defer db.Close()
	host, err := core.New(cfg)
	if err != nil {
		return err
	}
	b, err := openBank(ctx, host, db)
	if err != nil {
		return err
	}
	mail := core.Polled[transfer](host, "mail")
	if err := host.Start(ctx); err != nil {
		return err
	}
	return errors.Join(play(ctx, host, b, mail), host.Shutdown(context.WithoutCancel(ctx)))
}

func play(ctx context.Context, host *core.Host, b *bank, mail *core.Poller[transfer]) error {
	fmt.Println("ada pays too much:", b.pay(ctx, transfer{rand.Text(), "ada", "bob", 5000}))
	first, second := transfer{rand.Text(), "ada", "bob", 300}, transfer{rand.Text(), "ada", "bob", 50}
	fmt.Println("ada pays 300, which is delivered twice, and then 50")
	if err := errors.Join(b.pay(ctx, first), host.Send(ctx, "transfers", first, core.ID(first.ID)), b.pay(ctx, second)); err != nil {
		return err
	}
	for done := false; !done; {
		got, err := mail.Poll(ctx, func(_ context.Context, m core.Message[transfer]) error {
			fmt.Printf("receipt: %s has got %d\n", m.Payload.To, m.Payload.Cents)
			done = m.Payload == second
			return nil
		})
		if !got {
			return errors.Join(err, ctx.Err())
		}
	}
	balances, err := b.balances(ctx)
	fmt.Println(balances)
	return err
}
