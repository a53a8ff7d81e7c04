package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

var errBusy = errors.New("busy")

func TestRoundsOfAttempts(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		err      error
		want     [][2]int // retries and attempt
	}{
		"one attempt in each":  {[]string{"retry-delays=1h,1d"}, errBusy, [][2]int{{0, 1}, {1, 1}, {2, 1}}},
		"max-attempts in each": {[]string{"retry-delays=1h", "max-attempts=2"}, errBusy, [][2]int{{0, 1}, {0, 2}, {1, 1}, {1, 2}}},
		"asked, in place":      {[]string{"retry-delays=1h", "max-attempts=5"}, core.RetryAfter(time.Hour, errBusy), [][2]int{{0, 1}, {1, 1}}},
		"asked, alone":         {[]string{"max-attempts=1"}, core.RetryAfter(time.Hour, errBusy), [][2]int{{0, 1}, {1, 1}}},
		"after a timeout":      {[]string{"retry-delays=1h", "handler-timeout=1ns"}, errBusy, [][2]int{{0, 1}, {1, 1}}},
		"permanent":            {[]string{"retry-delays=1h"}, core.RetryAfter(time.Hour, core.Permanent(errBusy)), [][2]int{{0, 1}}},
	} {
		t.Run(name, func(t *testing.T) {
			pairs := []string{"bindings.in.group=g"}
			for _, setting := range c.settings {
				pairs = append(pairs, "bindings.in.consumer."+setting)
			}
			passing := func(next core.Handler) core.Handler { return next }
			app := streamtest.New(t, load(t, pairs...), core.WithMiddleware(passing))
			var tries seen[[2]int]
			out := core.Output[int](app.Host, "out")
			core.Consume(app.Host, "in", func(ctx context.Context, m core.Message[int]) error {
				tries.add([2]int{m.Retries, m.Attempt})
				return errors.Join(out.Emit(ctx, 1), c.err)
			})
			app.Send("in", 1)
			parkedFor(t, app, "in", "busy")
			equal(t, tries.all(), c.want)
			equal(t, len(streamtest.ReceiveAll[int](app, "out")), 0)
		})
	}
}

func TestRetryAfterAroundBatchErrorsIsForThoseMessages(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g"))
	var retries seen[int]
	core.ConsumeBatch(app.Host, "in", func(_ context.Context, batch []core.Message[int]) error {
		retries.add(batch[0].Retries)
		return core.RetryAfter(time.Hour, core.BatchErrors{0: errBusy})
	})
	app.Send("in", 1)
	parkedFor(t, app, "in", "busy")
	equal(t, retries.all(), []int{0, 1, 2})
}

func TestAMessageWhoseRetryIsRefusedIsParkedWithBothReasons(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g", "bindings.in.consumer.retry-delays=1h"))
	core.Consume(app.Host, "in", func(context.Context, core.Message[int]) error { return errors.New("busy" + strings.Repeat(".", 1000)) })
	app.Send("in", 1, core.Header("large", strings.Repeat("x", 1<<20-500)))
	parkedFor(t, app, "in", "busy")
	parkedFor(t, app, "in", "cannot be retried later")
}

func TestAdvanceSkipsDelays(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.destination=d", "bindings.out.destination=d"))
	var got seen[int]
	core.Process(app.Host, "in", "out", func(_ context.Context, m core.Message[int]) (core.Reply, error) {
		got.add(m.Payload)
		return core.ReplyWith(m.Payload+1, core.Delay(time.Hour)), nil
	})
	app.Send("in", 0)
	app.Advance(59 * time.Minute)
	equal(t, got.all(), []int{0})
	app.Advance(2*time.Hour + time.Minute)
	equal(t, got.all(), []int{0, 1, 2, 3})
}

func TestStreamtestRefusesWhatTheConfiguredBinderWould(t *testing.T) {
	for binder, delays := range map[string]bool{"rabbit": true, "memory": true, "kafka": false, "nats": false} {
		app := streamtest.New(t, load(t, "default-binder="+binder, "bindings.limited.producer.max-delay=1h"))
		app.Start()
		must(t, app.Host.Send(t.Context(), "limited", 1, core.Delay(time.Hour)))
		mentions(t, app.Host.Send(t.Context(), "limited", 1, core.Delay(time.Hour+1)), "producer.max-delay")
		delayed, expiring := app.Host.Send(t.Context(), "bare", 1, core.Delay(time.Hour)), app.Host.Send(t.Context(), "bare", 1, core.TTL(time.Hour))
		if delays {
			must(t, errors.Join(delayed, expiring))
		} else {
			mentions(t, delayed, binder, "producer.max-delay")
			mentions(t, expiring, binder, "cannot expire")
		}
	}
}

func TestBadDelaySettingsStopStartUp(t *testing.T) {
	for setting, want := range map[string]string{
		"consumer.retry-delays=":        "at least one",
		"consumer.retry-delays=1s,-1s":  `"-1s"`,
		"consumer.retry-delays=0":       "above 0",
		"consumer.retry-delays=1s,soon": `"soon"`,
		"consumer.retry-delays=366d":    "365d",
		"producer.max-delay=-1s":        "above 0",
		"producer.max-delay=366d":       "365d",
	} {
		_, err := config.Load(config.NoSearch(), config.Environ(nil), config.Set("streamhost.bindings.b."+setting))
		key, _, _ := strings.Cut(setting, "=")
		mentions(t, err, key, want)
	}
	_, err := config.Load(config.NoSearch(), config.Environ(nil), config.YAML("streamhost.bindings.b.consumer.retry-delays: []"))
	mentions(t, err, "retry-delays", "at least one")

	host := newRig(t).host("bindings.in.consumer.retry-delays=1s")
	core.Consume(host, "in", new(seen[int]).handle)
	mentions(t, host.Start(t.Context()), "retry-delays needs a group")
}

func TestRetriesBesideAPromiseOfOrderAreAWarning(t *testing.T) {
	for setting, warns := range map[string]bool{"partitioned=true": true, "ordering=key": true, "concurrency=2": false} {
		cfg := load(t, "bindings.in.group=g", "bindings.in.consumer.retry-delays=1s", "bindings.in.consumer."+setting)
		equal(t, strings.Contains(strings.Join(cfg.Warnings, "\n"), "gives up the order"), warns)
	}
}

// With a fake clock, a binder that does not delay shows exactly when the ladder delivers.
func TestTheLadderIsOnTime(t *testing.T) {
	bubble(t, func(t *testing.T) {
		plain := sdk.Plugin{Spec: sdk.Spec{Name: "plain"}, Open: memory.Plugin.Open}
		host, err := core.New(load(t, "default-binder=plain", "bindings.out.destination=d", "bindings.out.producer.max-delay=1d",
			"bindings.in.destination=d", "bindings.in.group=g", "bindings.in.consumer.retry-delays=1h"), core.WithBinder(plain))
		must(t, err)
		start := time.Now()
		var lateness seen[time.Duration]
		core.Consume(host, "in", func(_ context.Context, m core.Message[time.Duration]) error {
			lateness.add(time.Since(start) - m.Payload - time.Duration(m.Retries)*time.Hour)
			if m.Retries == 0 {
				return errBusy
			}
			return nil
		})
		must(t, host.Start(t.Context()))
		waits := []time.Duration{13 * time.Hour, 47 * time.Minute, 3333 * time.Millisecond, time.Millisecond}
		for _, wait := range waits {
			must(t, host.Send(t.Context(), "out", wait, core.Delay(wait)))
		}
		time.Sleep(15 * time.Hour)
		if all := lateness.all(); len(all) != 2*len(waits) || slices.Min(all) < 0 || slices.Max(all) >= 50*time.Millisecond {
			t.Errorf("they were late by %v", all)
		}
		must(t, host.Shutdown(t.Context()))
	})
}

// unbindable is a broker at which no more producers can be bound while it is broken.
type unbindable struct {
	sdk.Binder
	broken *atomic.Bool
}

func (u unbindable) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	if spec.Destination == "d" && u.broken.Swap(true) {
		return nil, fmt.Errorf("%w: not allowed", sdk.ErrInvalid)
	}
	return u.Binder.BindProducer(ctx, spec)
}

func TestWhatCannotBeMovedWaitsAndItsOutputSaysWhy(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var broken atomic.Bool
		plain := sdk.Plugin{Spec: sdk.Spec{Name: "plain"}, Open: func(ctx context.Context, config sdk.Config) (sdk.Binder, error) {
			inner, err := memory.Plugin.Open(ctx, config)
			return unbindable{inner, &broken}, err
		}}
		host, err := core.New(load(t, "default-binder=plain", "bindings.out.destination=d", "bindings.out.producer.max-delay=1d",
			"bindings.in.destination=d", "bindings.in.group=g"), core.WithBinder(plain))
		must(t, err)
		var got seen[int]
		core.Consume(host, "in", got.handle)
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "out", 7, core.Delay(time.Second)))
		time.Sleep(time.Minute)
		mentions(t, errors.New(status(t, host, "out").Stall), "delayed messages do not move", "not allowed")

		broken.Store(false)
		time.Sleep(time.Minute)
		equal(t, got.all(), []int{7})
		equal(t, status(t, host, "out").Stall, "")
		must(t, host.Shutdown(t.Context()))
	})
}

// lasting is a broker that outlives its hosts, and counts the consumers of one destination's ladder.
type lasting struct {
	sdk.Binder
	movers *atomic.Int32
}

type countedConsumer struct {
	sdk.Consumer
	open *atomic.Int32
}

func (lasting) Close(context.Context) error { return nil }

func (l lasting) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	consumer, err := l.Binder.BindConsumer(ctx, spec)
	if err != nil || !strings.HasPrefix(spec.Destination, "d.delay.") {
		return consumer, err
	}
	l.movers.Add(1)
	return countedConsumer{consumer, l.movers}, nil
}

func (c countedConsumer) Close(ctx context.Context) error {
	c.open.Add(-1)
	return c.Consumer.Close(ctx)
}

func TestADynamicDestinationsDelaysOutliveTheirHostAndThenFreeTheirMovers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		inner, err := memory.Plugin.Open(t.Context(), sdk.Config{Logger: slog.Default()})
		must(t, err)
		defer func() { must(t, inner.Close(t.Context())) }()
		broker := lasting{inner, new(atomic.Int32)}
		var got seen[int]
		start := func() *core.Host {
			plain := sdk.Plugin{Spec: sdk.Spec{Name: "plain"}, Open: func(context.Context, sdk.Config) (sdk.Binder, error) { return broker, nil }}
			host, err := core.New(load(t, "default-binder=plain", "default.producer.max-delay=30d", "bindings.in.destination=d", "bindings.in.group=g"), core.WithBinder(plain))
			must(t, err)
			core.Consume(host, "in", got.handle)
			must(t, host.Start(t.Context()))
			return host
		}
		first := start()
		must(t, first.Send(t.Context(), "d", 1, core.Delay(time.Minute)))
		must(t, first.Send(t.Context(), "d", 2, core.Delay(time.Hour)))
		must(t, first.Shutdown(t.Context()))
		time.Sleep(10 * time.Minute)
		second := start()
		time.Sleep(time.Second)
		equal(t, got.all(), []int{1})
		must(t, second.Shutdown(t.Context()))

		time.Sleep(24 * time.Hour)
		third := start()
		for _, want := range [][]int{{1, 2}, {1, 2, 3}} {
			time.Sleep(10 * time.Minute)
			equal(t, got.all(), want)
			equal(t, broker.movers.Load(), 0)
			must(t, third.Send(t.Context(), "d", 3, core.Delay(time.Minute)))
		}
		must(t, third.Shutdown(t.Context()))
	})
}

func TestAFloodOfEqualFailuresIsSummarised(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var log testkit.Transcript
		host := newRig(t).hostWith([]core.Option{core.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))},
			"bindings.in.group=g", "bindings.in.consumer.retry-delays=1h", "bindings.out.destination=in")
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			if m.Payload == 500 {
				return errBoom
			}
			return errBusy
		})
		must(t, host.Start(t.Context()))
		for _, count := range []int{1000, 15} {
			time.Sleep(61 * time.Second) // between two summaries
			for n := range count {
				must(t, host.Send(t.Context(), "out", n))
			}
		}
		time.Sleep(time.Second)
		must(t, host.Shutdown(t.Context()))
		for text, want := range map[string]int{"attempt=1 error=busy": 20, "error=boom": 1, "more_messages=989\n": 1, "more_messages=5\n": 1} {
			equal(t, strings.Count(log.String(), text), want)
		}
	})
}

// batchCounting counts the batches that go to waiting destinations.
type batchCounting struct {
	sdk.Binder
	sdk.Producer
	batches *atomic.Int32
}

func (b batchCounting) Close(ctx context.Context) error {
	if b.Producer != nil {
		return b.Producer.Close(ctx)
	}
	return b.Binder.Close(ctx)
}

func (b batchCounting) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (_ sdk.Producer, err error) {
	if b.Producer, err = b.Binder.BindProducer(ctx, spec); !strings.HasSuffix(spec.Destination, ".1h") {
		return b.Producer, err
	}
	return b, err
}

func (b batchCounting) Send(ctx context.Context, batch *sdk.Batch) error {
	b.batches.Add(1)
	return b.Producer.Send(ctx, batch)
}

func TestRetryCopiesShareRequests(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var batches atomic.Int32
		plain := sdk.Plugin{Spec: sdk.Spec{Name: "plain"}, Open: func(ctx context.Context, config sdk.Config) (sdk.Binder, error) {
			inner, err := memory.Plugin.Open(ctx, config)
			return batchCounting{Binder: inner, batches: &batches}, err
		}}
		host, err := core.New(load(t, "default-binder=plain", "bindings.out.destination=in", "bindings.in.group=g", "bindings.in.consumer.retry-delays=1h"),
			core.WithBinder(plain), core.WithLogger(slog.New(slog.DiscardHandler)))
		must(t, err)
		core.Consume(host, "in", func(context.Context, core.Message[int]) error { return errBusy })
		must(t, host.Start(t.Context()))
		for n := range 1000 {
			must(t, host.Send(t.Context(), "out", n))
			time.Sleep(100 * time.Microsecond)
		}
		time.Sleep(time.Second)
		equal(t, status(t, host, "in").Retried, 1000)
		if got := batches.Load(); got > 10 {
			t.Errorf("the copies took %d requests", got)
		}
		must(t, host.Shutdown(t.Context()))
	})
}
