//go:build linux

// Command app is each application of a chaos run. It uses only the host's public API.
//
// It prints its vitals when it has started, and after each command on its standard input. It stops
// in good order at SIGTERM, or when that input ends.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

var (
	role        = flag.String("role", "", "sender, processor, transactor, member, retrier, failing, stalled, lister, parked or many")
	configFile  = flag.String("config", "", "the configuration file")
	journalFile = flag.String("journal", "", "the journal, which must exist")
	incarnation = flag.Int("incarnation", 0, "a number that no other sender of the run has")
	rate        = flag.Int("rate", 1000, "a sender's messages a second")
	count       = flag.Int("count", 0, "a sender's most messages, or the number of bindings")
	keys        = flag.Int("keys", 0, "a sender's number of partition keys, if not the usual")
	size        = flag.Int("size", 100, "bytes in a message")
	delay       = flag.Duration("delay", 0, "a sender's delay for each message")
	slow        = flag.Duration("slow", 0, "how long each call of a handler takes")
)

type app struct {
	host    *core.Host
	journal *os.File
	startUp time.Duration
	// paused is set for a sender that must not send, and a stalled handler that must not return.
	paused atomic.Bool
	// slow is the duration of each call of a handler.
	slow atomic.Int64
	// stick makes the next handler that can get stuck do so, and stuck keeps it so.
	stick, stuck atomic.Bool
	// hurries frees a transactor from its rate.
	hurries atomic.Bool
}

func main() {
	log.SetFlags(log.Lmicroseconds)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	began := time.Now()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Files(*configFile))
	if err != nil {
		return err
	}
	a := new(app)
	if a.host, err = core.New(cfg); err != nil {
		return err
	}
	if a.journal, err = os.OpenFile(*journalFile, os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return err
	}
	a.slow.Store(int64(*slow))
	if *role == "parked" || *role == "lister" {
		return a.listParked(ctx)
	}
	work := a.register()
	if err := a.host.Start(context.Background()); err != nil {
		return err
	}
	a.startUp = time.Since(began)
	go func() {
		a.serveCommands()
		stop()
	}()
	work(ctx)
	<-ctx.Done()
	return a.host.Shutdown(context.Background())
}

func (a *app) serveCommands() {
	commands, answers := bufio.NewScanner(os.Stdin), json.NewEncoder(os.Stdout)
	for answers.Encode(a.vitals()) == nil && commands.Scan() {
		if err := a.execute(commands.Text()); err != nil {
			log.Fatal(err)
		}
	}
}

func (a *app) execute(command string) error {
	verb, argument, _ := strings.Cut(command, " ")
	switch verb {
	case "pause", "resume":
		a.paused.Store(verb == "pause")
	case "pause-binding":
		return a.host.Pause(argument)
	case "resume-binding":
		return a.host.Resume(argument)
	case "slow":
		d, err := time.ParseDuration(argument)
		a.slow.Store(int64(d))
		return err
	case "hurry":
		a.hurries.Store(true)
	case "stick":
		a.stick.Store(true)
	case "unstick":
		a.stuck.Store(false)
	case "collect":
		runtime.GC()
	}
	return nil
}

func (a *app) vitals() journal.Vitals {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	v := journal.Vitals{Goroutines: runtime.NumGoroutine(), Heap: heap[0].Value.Uint64(), StartUp: a.startUp, Stuck: a.stuck.Load()}
	for _, b := range a.host.Binders() {
		v.Plugin = b.PID
	}
	for _, b := range a.host.Bindings() {
		v.InFlight += b.InFlight
		v.Confirmed += b.Confirmed
		v.Failed += b.Failed
		v.Acked += b.Acked
		v.Retried += b.Retried
		if b.Err != nil {
			v.Problem += b.Name + ": " + b.Err.Error() + ". "
		}
	}
	return v
}
