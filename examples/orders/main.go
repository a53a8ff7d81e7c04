// Command orders runs a small pipeline and ends. Two groups get each order:
// billing, which is partitioned by customer and sends invoices, and audit. One
// order fails once and is retried, and one is parked.
//
// Add --profile rabbit or --profile kafka to run it on a real broker.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

type order struct {
	ID       int    `json:"id"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

type invoice struct {
	Order int `json:"order"`
	Cents int `json:"cents"`
}

var orders = []order{
	{1, "customer-1", 1250},
	{2, "customer-2", 400},
	{3, "customer-1", 9900}, // the card service will time out once
	{4, "customer-2", -5},   // no retry can mend this
	{5, "customer-1", 310},
}

func main() {
	flags := config.Flags(flag.CommandLine)
	flag.Parse()
	cfg, err := config.Load(flags)
	if err == nil {
		err = run(cfg)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(cfg *config.Config) error {
	host, err := core.New(cfg)
	if err != nil {
		return err
	}
	core.Function(host, "bill", bill)
	core.Consume(host, "audit", func(_ context.Context, m core.Message[order]) error {
		fmt.Printf("audit    saw order %d\n", m.Payload.ID)
		return nil
	})
	core.Consume(host, "mail", func(_ context.Context, m core.Message[invoice]) error {
		fmt.Printf("mail     sent the invoice for order %d\n", m.Payload.Order)
		return nil
	})
	out := core.Output[order](host, "orders-out")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := host.Start(ctx); err != nil {
		return err
	}
	return errors.Join(demonstrate(ctx, host, out), host.Shutdown(context.WithoutCancel(ctx)))
}

func bill(_ context.Context, m core.Message[order]) (invoice, error) {
	o := m.Payload
	switch {
	case o.Cents < 0:
		return invoice{}, core.Permanent(fmt.Errorf("order %d has a negative amount", o.ID))
	case o.ID == 3 && m.Attempt == 1:
		return invoice{}, errors.New("the card service timed out")
	}
	fmt.Printf("billing  charged order %d of %s (partition %d, attempt %d)\n", o.ID, o.Customer, m.Partition, m.Attempt)
	return invoice{Order: o.ID, Cents: o.Cents}, nil
}

func demonstrate(ctx context.Context, host *core.Host, out *core.Sender[order]) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, binder := range host.Binders() {
		fmt.Printf("host     is process %d; the %s binder is process %d\n", os.Getpid(), binder.Type, binder.PID)
	}
	for _, o := range orders {
		if err := out.Send(ctx, o); err != nil {
			return err
		}
	}
	// Billing and audit settle every order, and mail all but the parked one.
	for settled(host) < 3*len(orders)-1 {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return host.VisitParked(ctx, "bill", func(m core.ParkedMessage) (core.Verdict, error) {
		fmt.Printf("parked   %s because %s\n", m.Payload, m.Reason)
		return core.Keep, nil
	})
}

func settled(host *core.Host) (count int) {
	for _, binding := range host.Bindings() {
		count += int(binding.Acked + binding.Parked)
	}
	return count
}
