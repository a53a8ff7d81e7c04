//go:build linux

package scenarios

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

var (
	brokers = testbroker.Binders
	binders = append([]string{"memory"}, brokers...)
	plugins = map[string]sdk.Plugin{"rabbit": rabbit.Plugin, "kafka": kafka.Plugin}
)

// programs is the folder of the command and the plugins.
var programs string

func TestMain(m *testing.M) { testbuild.Main(m, &programs, testbuild.Command, testbuild.Plugins) }

// fixture is one test on one binder, with destinations of its own.
type fixture struct {
	*testing.T
	binder   string
	settings []string
	log      testkit.List[string]
}

func on(t *testing.T, names []string, test func(*fixture)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{T: t, binder: name, settings: []string{"streamhost.default-binder=" + name}}
			if name != "memory" {
				f.set(testbroker.Setting(name, testbroker.Address(t, name)))
			}
			t.Cleanup(func() {
				if t.Failed() {
					lines := f.log.All()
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
	testkit.Must(f, err)
}

// channel configures a fresh destination, with the output to-NAME and the group's input from-NAME.
func (f *fixture) channel(name string) (destination string) {
	destination = testbroker.FreshName("scenario-")
	group := destination // Kafka would rebalance a shared group across all tests
	to, from := "streamhost.bindings.to-"+name, "streamhost.bindings.from-"+name
	f.set(to+".destination="+destination, to+".producer.required-groups="+group, from+".destination="+destination, from+".group="+group)
	if f.binder != "memory" {
		testbroker.DeleteAfter(f, plugins[f.binder], destination, 0, group)
	}
	return destination
}

// Write takes the log of the fixture's hosts and their plugins.
func (f *fixture) Write(line []byte) (int, error) {
	f.log.Add(string(line))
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

func (f *fixture) awaitParked(h *core.Host, input string, count int64) {
	f.Helper()
	testkit.Eventually(f, "messages to be parked", func() bool { return status(h, input).Parked >= count })
}

// expectNumbers waits for the last number, and wants each from 1 on before it, once and in order.
func (f *fixture) expectNumbers(got *testkit.List[int], last int) {
	f.Helper()
	testkit.Eventually(f, "the last message", func() bool { return got.Len() >= last })
	for i, n := range got.All() {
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

// collect returns a handler that lists payloads.
func collect[T any](into *testkit.List[T]) func(context.Context, core.Message[T]) error {
	return func(_ context.Context, m core.Message[T]) error {
		into.Add(m.Payload)
		return nil
	}
}

func pass(_ context.Context, m core.Message[int]) (int, error) { return m.Payload, nil }
