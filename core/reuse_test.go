package core_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
)

// The host uses its buffers again. This test keeps and changes whatever an
// application can, while enough messages pass for each buffer to come round.
const reusedMessages = 6000

// bodyOf is JSON, and of a size that is small, middling, or more than a frame.
func bodyOf(n int) []byte {
	size := n % 700
	if n%101 == 0 {
		size = 5000 + n*25
	}
	return fmt.Appendf(nil, `[%d,"%s"]`, n, bytes.Repeat([]byte{'a' + byte(n%26)}, size))
}

// aliasing keeps the bytes that it is decoded from.
type aliasing struct{ body []byte }

func (a *aliasing) UnmarshalJSON(body []byte) error {
	a.body = body
	return nil
}

func TestWhatAnApplicationKeepsNeverChanges(t *testing.T) {
	registry := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", registry, "../plugins/memory/cmd/streamhost-memory").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	must(t, os.WriteFile(filepath.Join(registry, "memory.yaml"), []byte("types: [memory]\ncommand: ./streamhost-memory"), 0o600))
	quiet := core.WithLogger(slog.New(slog.DiscardHandler))
	t.Run("plugin", func(t *testing.T) { testKeeping(t, registry, quiet) })
	t.Run("linked", func(t *testing.T) { testKeeping(t, registry, quiet, core.WithBinder(memory.Plugin)) })
}

func testKeeping(t *testing.T, registry string, options ...core.Option) {
	host, err := core.New(load(t, "registry="+registry, "default.group=g", "default.consumer.back-off-initial-interval=1ms",
		"bindings.out.destination=first", "bindings.first.destination=first", "bindings.piped.destination=second",
		"pipes.p.from=first", "pipes.p.to=piped", "bindings.typed.destination=second", "bindings.typed.group=typed",
		"bindings.raw.destination=second"), options...)
	must(t, err)
	core.Pipes(host)
	var typed seen[core.Message[aliasing]]
	core.Consume(host, "typed", func(_ context.Context, m core.Message[aliasing]) error {
		typed.add(m)
		return nil
	})
	var raw seen[core.Message[[]byte]]
	var held *core.Receipt
	core.Consume(host, "raw", func(ctx context.Context, m core.Message[[]byte]) error {
		switch n, _ := m.Headers.Int("n"); {
		case m.Attempt > 1:
		case n%100 == 1:
			clear(m.Payload)
			return core.Permanent(errBoom)
		case n%100 == 2:
			clear(m.Payload)
			return errBoom
		case n%1000 == 3:
			held = core.Hold(ctx)
			return nil
		case n%1000 == 999:
			_ = held.Fail(errBoom)
		}
		raw.add(m)
		return nil
	})
	out := core.Output[any](host, "out")
	must(t, host.Start(t.Context()))
	defer func() { _ = host.Shutdown(t.Context()) }()

	var buffer []byte
	for n := range reusedMessages {
		buffer = append(buffer[:0], bodyOf(n)...)
		var payload any = buffer
		if n%2 == 0 {
			payload = json.RawMessage(buffer)
		}
		out.SendAsync(t.Context(), payload, core.Key(n), core.Header("n", fmt.Sprintf("%04d", n)))
	}
	must(t, out.Flush(t.Context()))
	const parked = reusedMessages / 100
	testkit.Eventually(t, "all are handled", func() bool {
		return len(typed.all()) == reusedMessages && len(raw.all()) == reusedMessages-parked && status(t, host, "raw").Parked == parked
	})

	unchanged := func(body []byte, m core.Metadata) {
		t.Helper()
		n, _ := m.Headers.Int("n")
		if !bytes.Equal(body, bodyOf(int(n))) || string(m.Key) != strconv.Itoa(int(n)) || m.ContentType != "application/json" {
			t.Fatalf("message %d has the key %q, the type %q and the body %.40q", n, m.Key, m.ContentType, body)
		}
	}
	for n, m := range typed.all() {
		equal(t, m.Headers.Text("n"), fmt.Sprintf("%04d", n))
		unchanged(m.Payload.body, m.Metadata)
	}
	for _, m := range raw.all() {
		unchanged(m.Payload, m.Metadata)
	}
	listed := 0
	must(t, host.VisitParked(t.Context(), "raw", func(m core.ParkedMessage) (core.Verdict, error) {
		listed++
		unchanged(m.Payload, m.Metadata)
		return core.Keep, nil
	}))
	equal(t, listed, parked)
}
