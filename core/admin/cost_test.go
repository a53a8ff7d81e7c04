package admin_test

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

// metered is a memory broker that counts the questions put to it.
type metered struct {
	sdk.Binder
	backlogs, lags atomic.Int64
}

func (m *metered) link() core.Option {
	plugin := memory.Plugin
	plugin.Open = func(ctx context.Context, cfg sdk.Config) (_ sdk.Binder, err error) {
		m.Binder, err = memory.Plugin.Open(ctx, cfg)
		return m, err
	}
	return core.WithBinder(plugin)
}

func (m *metered) Lag(ctx context.Context, spec sdk.ConsumerSpec) ([]sdk.Position, error) {
	m.lags.Add(1)
	return m.Binder.(sdk.LagReporter).Lag(ctx, spec)
}

func (m *metered) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	consumer, err := m.Binder.BindConsumer(ctx, spec)
	if err != nil || spec.Group != "metered" || spec.Destination != "in-0" {
		return consumer, err
	}
	return meteredConsumer{consumer, m}, nil
}

type meteredConsumer struct {
	sdk.Consumer
	*metered
}

func (c meteredConsumer) Close(ctx context.Context) error { return c.Consumer.Close(ctx) }

func (c meteredConsumer) Backlog(context.Context) (int64, error) { return c.backlogs.Add(1), nil }

func TestTheHistoryOfManyInputsSparesTheBroker(t *testing.T) {
	t.Parallel()
	var broker metered
	s := &shop{T: t, host: newHost(t, load(t, "default.group=metered"), broker.link())}
	for i := range 1000 {
		core.Consume(s.host, fmt.Sprint("in-", i), s.billing.handle)
	}
	testkit.Must(t, s.host.Start(t.Context()))
	s.serve(admin.Options{})
	var samples []struct{ Backlog map[string]int64 }
	await := func(count int) {
		testkit.Eventually(t, "samples", func() bool {
			testkit.Must(t, json.Unmarshal([]byte(s.expect(200, "GET /api/history")), &samples))
			return len(samples) >= count
		})
	}
	await(3)
	equal(t, broker.backlogs.Load(), 1)
	// What a page has asked for goes into the history.
	s.expect(200, "GET /api/brokers")
	await(len(samples) + 3)
	equal(t, []int64{broker.backlogs.Load(), samples[len(samples)-1].Backlog["in-0"]}, []int64{2, 2})
}

func TestACountOfNoneIsTrustedUntilMoreIsParked(t *testing.T) {
	t.Parallel()
	var broker metered
	s := newShop(t, nil, broker.link())
	parked := func() int64 {
		var view struct{ Parked map[string]int64 }
		testkit.Must(t, json.Unmarshal([]byte(s.expect(200, "GET /api/brokers")), &view))
		return view.Parked["billing"]
	}
	for _, payload := range numbers(2) {
		s.park([]string{payload})
		equal(t, parked(), 1)
		s.expect(200, replayOf(s.parked("").Messages[0].ID))
		equal(t, parked()+parked(), 0)
		asked := broker.lags.Load()
		equal(t, []int64{parked(), broker.lags.Load()}, []int64{0, asked})
	}
}

func TestAServerLeavesNoGoroutine(t *testing.T) {
	host := newHost(t, load(t))
	testkit.Must(t, host.Start(t.Context()))
	pprof.Do(t.Context(), pprof.Labels("test", t.Name()), func(context.Context) {
		server, err := admin.Listen("0", host, admin.Options{})
		testkit.Must(t, err)
		if _, err := admin.Listen(strings.Trim(strings.TrimPrefix(server.URL(), "http:"), "/"), host, admin.Options{}); err == nil {
			t.Error("two servers have one address")
		}
		testkit.Must(t, server.Close())
	})
	testkit.Eventually(t, "the server's goroutines end", func() bool {
		var stacks strings.Builder
		testkit.Must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return !strings.Contains(stacks.String(), `"test":"`+t.Name())
	})
}
