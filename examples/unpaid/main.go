// Command unpaid cancels an order that is not paid in time, and parks the
// payment that comes too late. It plays the other services too, and ends.
//
// Add --profile rabbit or --profile kafka to run it on that broker.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

func main() {
	flags := config.Flags(flag.CommandLine)
	timeToPay := flag.Duration("time-to-pay", 2*time.Second, "how long an order may stay unpaid")
	flag.Parse()
	cfg, err := config.Load(flags)
	if err == nil {
		err = run(cfg, *timeToPay)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(cfg *config.Config, timeToPay time.Duration) error {
	host, err := core.New(cfg)
	if err != nil {
		return err
	}
	register(host, timeToPay)
	warehouse := core.Polled[order](host, "warehouse")

	ctx, cancel := context.WithTimeout(context.Background(), timeToPay+time.Minute)
	defer cancel()
	if err := host.Start(ctx); err != nil {
		return err
	}
	return errors.Join(play(ctx, host, warehouse), host.Shutdown(context.WithoutCancel(ctx)))
}

func play(ctx context.Context, host *core.Host, warehouse *core.Poller[order]) error {
	fmt.Println("orders A and B are placed, and only A is paid")
	err := errors.Join(
		host.Send(ctx, "shop", order{ID: "A"}),
		host.Send(ctx, "shop", order{ID: "B"}),
		host.Send(ctx, "bank", payment{Order: "A"}),
	)
	if err != nil {
		return err
	}
	_, err = warehouse.Poll(ctx, func(ctx context.Context, m core.Message[order]) error {
		fmt.Printf("order %s is cancelled, and then its payment comes\n", m.Payload.ID)
		return host.Send(ctx, "bank", payment{Order: m.Payload.ID})
	})
	if err != nil {
		return err
	}
	for !slices.ContainsFunc(host.Bindings(), func(b core.BindingStatus) bool { return b.Parked > 0 }) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return host.VisitParked(ctx, "pay", func(m core.ParkedMessage) (core.Verdict, error) {
		fmt.Printf("parked %s because %s\n", m.Payload, m.Reason)
		return core.Keep, nil
	})
}
