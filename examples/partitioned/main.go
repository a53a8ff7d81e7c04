// Command partitioned keeps a running average for each sensor until it is
// interrupted. All readings of one sensor go to one partition, so whichever
// instance owns that partition sees them all, in order.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

type reading struct {
	Sensor  string  `json:"sensor"`
	Celsius float64 `json:"celsius"`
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
	core.Supply(host, "read", func(context.Context) (reading, error) {
		return reading{Sensor: fmt.Sprintf("sensor-%d", rand.N(6)), Celsius: 15 + 10*rand.Float64()}, nil
	})

	// Partitions are handled side by side, so the maps need a lock.
	var mu sync.Mutex
	sums, counts := map[string]float64{}, map[string]int{}
	core.Consume(host, "average", func(_ context.Context, m core.Message[reading]) error {
		mu.Lock()
		defer mu.Unlock()
		sensor := m.Payload.Sensor
		sums[sensor] += m.Payload.Celsius
		counts[sensor]++
		fmt.Printf("partition %d: %s averages %.1f °C over %d readings\n", m.Partition, sensor, sums[sensor]/float64(counts[sensor]), counts[sensor])
		return nil
	})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return host.Run(ctx)
}
