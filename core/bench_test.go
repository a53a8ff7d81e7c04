package core_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/plugins/memory"
)

// BenchmarkHost measures the host with the memory binder linked in, from send to handler.
func BenchmarkHost(b *testing.B) {
	payload := make([]byte, 256)
	for _, c := range []struct {
		name, to string
		wait     bool
	}{{"pipelined", "last", false}, {"waiting", "last", true}, {"processor", "first", false}} {
		b.Run(c.name, func(b *testing.B) {
			host, err := core.New(load(b), core.WithBinder(memory.Plugin), core.WithLogger(slog.New(slog.DiscardHandler)))
			must(b, err)
			left, done := b.N, make(chan struct{})
			core.Process(host, "first", "last", func(_ context.Context, m core.Message[[]byte]) ([]byte, error) { return m.Payload, nil })
			core.Consume(host, "last", func(context.Context, core.Message[[]byte]) error {
				if left--; left == 0 {
					close(done)
				}
				return nil
			})
			out, ctx := core.Output[[]byte](host, c.to), b.Context()
			must(b, host.Start(ctx))
			b.ReportAllocs()
			b.ResetTimer()
			for range b.N {
				pending := out.SendAsync(ctx, payload, core.Header("type", "order"), core.Header("source", "bench"))
				if c.wait {
					must(b, pending.Wait(ctx))
				}
			}
			must(b, out.Flush(ctx))
			<-done
			b.StopTimer()
			must(b, host.Shutdown(ctx))
		})
	}
}
