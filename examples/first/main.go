// Command first sends one greeting, handles it, and ends.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

type greeting struct {
	Name string `json:"name"`
}

func main() {
	flags := config.Flags(flag.CommandLine)
	flag.Parse()
	cfg, err := config.Load(flags)
	if err != nil {
		log.Fatal(err)
	}
	if err := run(cfg); err != nil {
		log.Fatal(err)
	}
}

func run(cfg *config.Config) error {
	host, err := core.New(cfg)
	if err != nil {
		return err
	}
	greeted := make(chan string, 1)
	core.Consume(host, "greetings-in", func(_ context.Context, m core.Message[greeting]) error {
		greeted <- m.Payload.Name
		return nil
	})
	out := core.Output[greeting](host, "greetings-out")

	ctx := context.Background()
	if err := host.Start(ctx); err != nil {
		return err
	}
	if err = out.Send(ctx, greeting{Name: "world"}); err == nil {
		fmt.Printf("Hello, %s!\n", <-greeted)
	}
	return errors.Join(err, host.Shutdown(ctx))
}
