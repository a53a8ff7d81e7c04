package core_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

// deniedReturns is a broker whose return paths cannot be bound until it allows them.
type deniedReturns struct {
	sdk.Binder
	allowed atomic.Bool
}

func (b *deniedReturns) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if strings.HasSuffix(spec.Destination, ".return") && !b.allowed.Load() {
		return nil, errors.Join(sdk.ErrInvalid, errors.New("access denied"))
	}
	return b.Binder.BindConsumer(ctx, spec)
}

func TestAReturnPathThatCannotBeBoundFailsNothingAndKeepsItsMessages(t *testing.T) {
	bubble(t, func(t *testing.T) {
		broker, plugin := new(deniedReturns), memory.Plugin
		plugin.Open = func(ctx context.Context, config sdk.Config) (_ sdk.Binder, err error) {
			broker.Binder, err = memory.Plugin.Open(ctx, config)
			return broker, err
		}
		host, err := core.New(load(t, "bindings.in.destination=d", "bindings.in.group=g"), core.WithBinder(plugin), core.WithLogger(slog.New(slog.DiscardHandler)))
		must(t, err)
		defer func() { must(t, host.Shutdown(t.Context())) }()
		var rounds seen[int]
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			rounds.add(m.Rounds)
			return core.Permanent(errBoom)
		})
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "d", 1, core.Header(sdk.ReplayHeader, "upstream")))
		synctest.Wait()
		must(t, host.VisitParked(t.Context(), "in", func(core.ParkedMessage) (core.Verdict, error) { return core.Replay, nil }))
		time.Sleep(time.Minute)
		must(t, host.Ready(t.Context()))
		equal(t, rounds.all(), []int{0})

		broker.allowed.Store(true)
		time.Sleep(time.Minute)
		equal(t, rounds.all(), []int{0, 1})
	})
}
