package rabbit_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

// reluctant fails its first 100 binds, which takes minutes at the default recovery-interval.
type reluctant struct {
	sdk.Binder
	binds atomic.Int32
}

func (b *reluctant) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if b.binds.Add(1) <= 100 {
		return nil, errors.New("not yet")
	}
	return b.Binder.BindConsumer(ctx, spec)
}

func TestOptionsThatTheHostActsOn(t *testing.T) {
	f := shared(t)
	f.producer(nil, group).send(texts("a", "b")...)
	cfg := must(config.Load(config.Environ(nil), config.YAML(`
streamhost:
  default-binder: rabbit
  binding-retry-interval: 30
  bindings.in: {group: g, consumer: {max-attempts: 1, batch-wait: 1h}}
  rabbit.bindings.in.consumer: {tx-size: 2, recovery-interval: 2ms, requeue-rejected: true}
`), config.Set("streamhost.bindings.in.destination="+f.name, "spring.rabbitmq.addresses="+testbroker.Rabbit(t))))(t)
	plugin := rabbit.Plugin
	plugin.Open = func(ctx context.Context, settings sdk.Config) (sdk.Binder, error) {
		binder, err := rabbit.Plugin.Open(ctx, settings)
		return &reluctant{Binder: binder}, err
	}
	host := must(core.New(cfg, core.WithBinder(plugin), core.WithLogger(slog.New(slog.DiscardHandler))))(t)
	var batches atomic.Int32
	core.ConsumeBatch(host, "in", func(_ context.Context, batch []core.Message[string]) error {
		if len(batch) != 2 {
			t.Errorf("got a batch of %d messages, want 2", len(batch))
		}
		if batches.Add(1) == 1 {
			return errors.New("the first batch fails")
		}
		return nil
	})
	check(t, host.Start(f.ctx))
	t.Cleanup(func() { _ = host.Shutdown(f.ctx) })
	testkit.Eventually(t, "the failed batch comes again", func() bool { return batches.Load() == 2 })
	check(t, host.Shutdown(f.ctx))
	f.wantCount(f.queue, 0)
	if parked := f.count(f.dlq); parked > 0 {
		t.Errorf("%d messages were parked", parked)
	}
}
