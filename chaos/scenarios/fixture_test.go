//go:build linux

package scenarios

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

const patience = time.Minute

var (
	binders = []string{"memory", "rabbit", "kafka"}
	brokers = binders[1:]
)

// TestMain puts freshly built plugins first on the PATH.
func TestMain(m *testing.M) {
	bin, err := os.MkdirTemp("", "scenarios")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(bin)
	build := exec.Command("go", "-C", "../..", "build", "-buildvcs=false", "-o", bin+"/",
		"./plugins/memory/cmd/...", "./plugins/rabbit/cmd/...", "./plugins/kafka/cmd/...")
	if output, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, output))
	}
	if err := os.Setenv("PATH", bin+":"+os.Getenv("PATH")); err != nil {
		panic(err)
	}
	m.Run()
}

// fixture is one test on one binder, with destinations of its own.
type fixture struct {
	*testing.T
	binder   string
	settings []string
	log      list[string]
}

func on(t *testing.T, names []string, test func(*fixture)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{T: t, binder: name, settings: []string{"streamhost.default-binder=" + name}}
			switch name {
			case "rabbit":
				f.set("spring.rabbitmq.addresses=" + testbroker.Rabbit(t))
			case "kafka":
				f.set("streamhost.kafka.binder.brokers=" + testbroker.Kafka(t))
			}
			t.Cleanup(func() {
				if lines := f.log.all(); t.Failed() {
					t.Logf("the log ends:\n%.8000s", strings.Join(lines[max(0, len(lines)-20):], ""))
				}
			})
			test(f)
		})
	}
}

func (f *fixture) set(settings ...string) { f.settings = append(f.settings, settings...) }

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// channel configures a fresh destination, with the output to-NAME and the group's input from-NAME.
func (f *fixture) channel(name string) (destination string) {
	destination = "scenario-" + strings.ToLower(rand.Text()[:10])
	group := destination // Kafka would rebalance a shared group across all tests
	to, from := "streamhost.bindings.to-"+name, "streamhost.bindings.from-"+name
	f.set(to+".destination="+destination, to+".producer.required-groups="+group, from+".destination="+destination, from+".group="+group)
	if f.binder != "memory" {
		f.Cleanup(func() { f.delete(destination) })
	}
	return destination
}

func (f *fixture) delete(destination string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	plugin, options := rabbit.Plugin, sdk.Options{"addresses": os.Getenv(testbroker.EnvRabbit)}
	if f.binder == "kafka" {
		plugin, options = kafka.Plugin, sdk.Options{"brokers": testbroker.Kafka(f)}
	}
	binder, err := plugin.Open(ctx, sdk.Config{Options: options, MaxMessageBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler)})
	f.must(err)
	defer binder.Close(ctx)
	f.must(binder.(sdk.Deleter).Delete(ctx, destination, []string{destination}, 0))
}

// Write takes the log of the fixture's hosts and their plugins.
func (f *fixture) Write(line []byte) (int, error) {
	f.log.add(string(line))
	return len(line), nil
}

// host returns a host that has not started.
func (f *fixture) host(settings ...string) *core.Host {
	f.Helper()
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Set(f.settings...), config.Set(settings...))
	f.must(err)
	h, err := core.New(cfg, core.WithLogger(slog.New(slog.NewTextHandler(f, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	f.must(err)
	f.Cleanup(func() { _ = h.Shutdown(context.Background()) }) // the tests that care have done so
	return h
}

func (f *fixture) start(register func(*core.Host), settings ...string) *core.Host {
	f.Helper()
	h := f.host(settings...)
	register(h)
	f.must(h.Start(f.Context()))
	return h
}

// restart stops a host and starts another. The memory binder would lose everything with its
// process, so there only the input stops and starts.
func (f *fixture) restart(h *core.Host, input string, register func(*core.Host)) *core.Host {
	f.Helper()
	if f.binder != "memory" {
		f.must(h.Shutdown(f.Context()))
		return f.start(register)
	}
	f.must(h.StopBinding(f.Context(), input))
	f.must(h.StartBinding(f.Context(), input))
	return h
}

// send sends the numbers from first to last to a channel.
func (f *fixture) send(h *core.Host, channel string, first, last int) {
	f.Helper()
	out := core.Output[int](h, "to-"+channel)
	for n := first; n <= last; n++ {
		out.SendAsync(f.Context(), n)
	}
	f.must(out.Flush(f.Context()))
}

func (f *fixture) parked(h *core.Host, input string) (parked []core.ParkedMessage) {
	f.Helper()
	f.must(h.VisitParked(f.Context(), input, func(m core.ParkedMessage) (core.Verdict, error) {
		parked = append(parked, m)
		return core.Keep, nil
	}))
	return parked
}

func (f *fixture) await(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (f *fixture) awaitParked(h *core.Host, input string, count int64) {
	f.Helper()
	f.await("messages to be parked", func() bool { return status(h, input).Parked >= count })
}

// expectNumbers waits for the last number, and wants each from 1 on before it, once and in order.
func (f *fixture) expectNumbers(got *list[int], last int) {
	f.Helper()
	f.await("the last message", func() bool { return got.len() >= last })
	for i, n := range got.all() {
		if n != i+1 {
			f.Fatalf("delivery %d was of message %d", i+1, n)
		}
	}
}

func status(h *core.Host, name string) core.BindingStatus {
	for _, b := range h.Bindings() {
		if b.Name == name {
			return b
		}
	}
	return core.BindingStatus{}
}

// list is safe for concurrent use.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.items
}

func (l *list[T]) len() int { return len(l.all()) }

// handle is a handler that lists payloads.
func (l *list[T]) handle(_ context.Context, m core.Message[T]) error {
	l.add(m.Payload)
	return nil
}

func pass(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil }
