// Command released is a consumer that the upgrade tests build against the release. It parks
// payloads that start with "fail", holds on to "held", and acks the others. Its arguments are
// the number of messages to settle, and then its settings.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

func main() {
	count, err := strconv.ParseInt(os.Args[1], 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Set(os.Args[2:]...))
	if err != nil {
		log.Fatal(err)
	}
	host, err := core.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	core.Consume(host, "from-a", func(ctx context.Context, m core.Message[[]byte]) error {
		switch payload := string(m.Payload); {
		case strings.HasPrefix(payload, "fail"):
			return core.Permanent(errors.New("cannot take " + payload))
		case payload == "held":
			core.Hold(ctx)
		}
		return nil
	})
	if err := host.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	for s := host.Bindings()[0]; s.Acked+s.Parked < count; s = host.Bindings()[0] {
		time.Sleep(10 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	log.Print(host.Shutdown(ctx)) // it reports the held messages
}
