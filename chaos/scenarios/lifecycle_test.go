//go:build linux

package scenarios

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// Each start also finds a backlog, and must lose none of it to an output that is not bound yet.
func TestGracefulStopsUnderLoadCauseNoDuplicate(t *testing.T) {
	on(t, binders, func(f *fixture) {
		const total, stops = 3000, 5
		f.channel("a")
		f.channel("b")
		var processed, handled testkit.List[int]
		var stopped atomic.Int64
		register := func(h *core.Host) {
			core.Process(h, "from-a", "to-b", func(_ context.Context, m core.Message[int]) (int, error) {
				processed.Add(m.Payload)
				if m.Payload > int(stopped.Load())*400+300 && stopped.Load() < stops {
					time.Sleep(5 * time.Millisecond) // so that the backlog lasts for every stop
				}
				return m.Payload, nil
			})
			core.Consume(h, "from-b", collect(&handled))
		}
		h := f.start(register)
		f.send(h, "a", 1, total)
		for stop := 1; stop <= stops; stop++ {
			testkit.Eventually(f, "progress", func() bool { return processed.Len() >= stop*400-200 })
			h = f.restart(h, []string{"from-a", "from-b"}[stop%2], register)
			stopped.Add(1)
		}
		f.expectNumbers(&processed, total)
		f.expectNumbers(&handled, total)
	})
}

func TestAStopWaitsForTheRunningHandlerAndItsOutput(t *testing.T) {
	on(t, binders, func(f *fixture) {
		f.channel("a")
		f.channel("b")
		var calls, results testkit.List[int]
		register := func(h *core.Host) {
			core.Process(h, "from-a", "to-b", func(ctx context.Context, m core.Message[int]) (int, error) {
				calls.Add(m.Payload)
				select {
				case <-time.After(500 * time.Millisecond):
				case <-ctx.Done():
				}
				return m.Payload, core.Permanent(ctx.Err())
			})
			core.Consume(h, "from-b", collect(&results))
		}
		h := f.start(register)
		f.send(h, "a", 1, 1)
		testkit.Eventually(f, "the handler", func() bool { return calls.Len() > 0 })
		h = f.restart(h, "from-a", register)
		f.send(h, "a", 2, 2)
		f.expectNumbers(&calls, 2)
		f.expectNumbers(&results, 2)
		if parked := f.parked(h, "from-a"); len(parked) > 0 {
			f.Errorf("parked: %s", parked[0].Reason)
		}
	})
}

func TestEightHandlersRunSideBySide(t *testing.T) {
	on(t, binders, func(f *fixture) {
		f.channel("a")
		if f.binder == "kafka" {
			f.set("streamhost.kafka.binder.min-partition-count=8")
		}
		var waiting atomic.Int64
		h := f.start(func(h *core.Host) {
			core.Consume(h, "from-a", func(context.Context, core.Message[int]) error {
				waiting.Add(1)
				<-f.Context().Done()
				return nil
			})
		}, "streamhost.bindings.from-a.consumer.concurrency=8")
		for n := range 8 {
			f.send(h, "a", n, n)
		}
		testkit.Eventually(f, "eight handlers at once", func() bool { return waiting.Load() == 8 })
	})
}

func TestOrderHoldsThroughThreeStages(t *testing.T) {
	on(t, binders, func(f *fixture) {
		for _, name := range []string{"a", "b", "c"} {
			f.channel(name)
		}
		var got testkit.List[int]
		h := f.start(func(h *core.Host) {
			core.Process(h, "from-a", "to-b", pass)
			core.Process(h, "from-b", "to-c", pass)
			core.Consume(h, "from-c", collect(&got))
		})
		sent := 0
		for burst := 1; burst <= 80; burst++ {
			f.send(h, "a", sent+1, sent+burst)
			sent += burst
		}
		f.expectNumbers(&got, sent)
	})
}

func TestAMessageUnderRetrySurvivesMembersComingAndGoing(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		f.channel("a")
		f.set("streamhost.default.consumer.max-attempts=1000000", "streamhost.default.consumer.back-off-initial-interval=10",
			"streamhost.default.consumer.back-off-max-interval=10",
			"streamhost.default.consumer.window=3") // Members of a queue compete for what the first has no room for.
		var mended atomic.Bool
		var handled testkit.List[int]
		join := func() *core.Host {
			return f.start(func(h *core.Host) {
				core.Consume(h, "from-a", func(ctx context.Context, m core.Message[int]) error {
					if !mended.Load() {
						return errors.New("not yet")
					}
					return collect(&handled)(ctx, m)
				})
			})
		}
		retrying := func(h *core.Host) func() bool { return func() bool { return status(h, "from-a").Retried > 2 } }
		first := join()
		f.send(first, "a", 1, 3)
		testkit.Eventually(f, "retries", retrying(first))
		second := join()
		f.must(first.Shutdown(f.Context()))
		testkit.Eventually(f, "the other member to take over", retrying(second))
		mended.Store(true)
		f.expectNumbers(&handled, 3)
	})
}

func TestRestartedPluginsDoNotSpeedUpRetries(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		const backOff = 400 * time.Millisecond
		f.channel("a")
		var calls testkit.List[time.Time]
		h := f.start(func(h *core.Host) {
			core.Consume(h, "from-a", func(context.Context, core.Message[int]) error {
				calls.Add(time.Now())
				return errors.New("no")
			})
		}, "streamhost.default.consumer.max-attempts=1000", "streamhost.default.consumer.back-off-multiplier=1",
			"streamhost.default.consumer.back-off-initial-interval="+backOff.String())
		f.send(h, "a", 1, 1)
		for range 4 {
			before := calls.Len()
			testkit.Eventually(f, "an attempt", func() bool { return calls.Len() > before })
			f.killPlugin(h, f.binder)
		}
		times := calls.All()
		for i := 1; i < len(times); i++ {
			if gap := times[i].Sub(times[i-1]); gap < backOff {
				f.Errorf("attempt %d came %v after the one before", i+1, gap)
			}
		}
	})
}

func binderStatus(h *core.Host, name string) core.BinderStatus {
	all := h.Binders()
	return all[slices.IndexFunc(all, func(b core.BinderStatus) bool { return b.Name == name })]
}

func (f *fixture) killPlugin(h *core.Host, binder string) {
	var pid int
	testkit.Eventually(f, "a running plugin", func() bool { pid = binderStatus(h, binder).PID; return pid > 0 })
	f.must(syscall.Kill(pid, syscall.SIGKILL))
}

func TestACrashLoopDisturbsNoOtherBinder(t *testing.T) {
	on(t, binders, func(f *fixture) {
		// The plugin "fragile" is the memory binder, except that it crashes while a file exists.
		dir := f.TempDir()
		broken, crashes := filepath.Join(dir, "broken"), filepath.Join(dir, "crashes")
		program, err := exec.LookPath("streamhost-memory")
		f.must(err)
		f.must(os.WriteFile(filepath.Join(dir, "fragile.yaml"), []byte(`
types: [fragile]
command: /bin/sh
args: [-c, 'if [ -e "$0" ]; then echo >> "$1"; echo out of luck >&2; exit 3; fi; exec "$2"', `+broken+`, `+crashes+`, `+program+`]`), 0o600))
		f.channel("a")
		var steady, fragile testkit.List[int]
		h := f.start(func(h *core.Host) {
			core.Consume(h, "from-a", collect(&steady))
			core.Consume(h, "shaky", collect(&fragile))
		}, "streamhost.registry="+dir, "streamhost.bindings.shaky.binder=fragile", "streamhost.bindings.shaky.destination=s",
			"streamhost.bindings.to-shaky.binder=fragile", "streamhost.bindings.to-shaky.destination=s")

		f.must(os.WriteFile(broken, nil, 0o600))
		f.killPlugin(h, "fragile")
		sent := 0
		testkit.Eventually(f, "four crashes", func() bool {
			f.send(h, "a", sent+1, sent+5)
			sent += 5
			lines, _ := os.ReadFile(crashes)
			return len(lines) >= 4
		})
		f.expectNumbers(&steady, sent)
		if err := status(h, "shaky").Err; err == nil || !strings.Contains(err.Error(), "out of luck") {
			f.Errorf("the broken binding's error is %v", err)
		}
		if other := binderStatus(h, f.binder); other.Restarts > 0 || status(h, "from-a").Err != nil {
			f.Errorf("the other binder was disturbed: %+v", other)
		}

		f.must(os.Remove(broken))
		testkit.Eventually(f, "the binding to mend", func() bool { return status(h, "shaky").Err == nil })
		f.send(h, "shaky", 1, 1)
		f.expectNumbers(&fragile, 1)
	})
}

func TestHealthNamesABindingThatCannotStartAndSparesAPausedOne(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		f.channel("a")
		f.channel("missing")
		var got testkit.List[int]
		f.send(f.start(func(*core.Host) {}), "a", 1, 1)
		h := f.start(func(h *core.Host) {
			core.Consume(h, "from-a", collect(&got))
			core.Consume(h, "from-missing", collect(&got))
		}, "streamhost.binding-retry-interval=100ms", map[string]string{
			"rabbit": "streamhost.rabbit.bindings.from-missing.consumer.bind-queue=false",
			"kafka":  "streamhost.kafka.binder.auto-create-topics=false",
		}[f.binder])
		f.expectNumbers(&got, 1)
		f.must(h.Pause("from-a"))
		if err := h.Ready(f.Context()); err == nil || !strings.Contains(err.Error(), "from-missing") || strings.Contains(err.Error(), "from-a") {
			f.Errorf("Ready returned %v", err)
		}

		f.send(f.start(func(*core.Host) {}), "missing", 2, 2) // this declares it
		f.expectNumbers(&got, 2)
		f.must(h.Ready(f.Context()))
		if state := status(h, "from-a").State; state != core.Paused {
			f.Errorf("the paused binding is %s", state)
		}
	})
}

func TestAMisspeltOptionOfAPluginIsNamed(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		right := map[string]string{"rabbit": "prefetch", "kafka": "dlq-name"}[f.binder]
		wrong := right[:2] + right[3:]
		f.channel("a")
		h := f.host("streamhost." + f.binder + ".bindings.from-a.consumer." + wrong + "=5")
		core.Consume(h, "from-a", collect(new(testkit.List[int])))
		if err := h.Start(f.Context()); err == nil || !strings.Contains(err.Error(), wrong) || !strings.Contains(err.Error(), right) {
			f.Errorf("Start returned %v", err)
		}
	})
}
