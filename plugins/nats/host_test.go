package nats

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
)

func TestHostCarriesParksAndReplays(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	registry := t.TempDir()
	manifest := fmt.Appendf(nil, "types: [nats]\ncommand: %q\n", conformance.Build(t, "./cmd/streamhost-nats"))
	must(os.WriteFile(filepath.Join(registry, "nats.yaml"), manifest, 0o600))
	cfg, err := config.Load(config.Environ(nil), config.YAML(fmt.Sprintf(`
streamhost:
  registry: %q
  default-binder: nats
  nats.binder.url: %q
  bindings:
    out: {destination: orders.eu}
    in: {destination: orders.eu, group: billing}
`, registry, testbroker.PrivateNATS(t, testbroker.Options{}).Addr())))
	must(err)
	host, err := core.New(cfg)
	must(err)

	handled := make(chan string, 8)
	core.Consume(host, "in", func(_ context.Context, m core.Message[string]) error {
		if m.Payload == "bad" && m.Rounds == 0 {
			return core.Permanent(errors.New("no such customer"))
		}
		handled <- m.Payload + " for " + m.Headers.Text("tenant")
		return nil
	})
	expect := func(want string) {
		t.Helper()
		select {
		case got := <-handled:
			if got != want {
				t.Fatalf("handled %q, want %q", got, want)
			}
		case <-ctx.Done():
			t.Fatalf("%q was not handled", want)
		}
	}
	out := core.Output[string](host, "out")
	must(host.Start(ctx))
	defer func() { must(host.Shutdown(ctx)) }()

	must(out.Send(ctx, "bad", core.Header("tenant", "a")))
	must(out.Send(ctx, "good", core.Header("tenant", "b")))
	expect("good for b")

	var reason string
	for reason == "" { // Parking goes on beside the next message.
		must(host.VisitParked(ctx, "in", func(m core.ParkedMessage) (core.Verdict, error) {
			reason = m.Reason
			return core.Replay, nil
		}))
	}
	if !strings.Contains(reason, "no such customer") {
		t.Errorf("parked because of %q", reason)
	}
	expect("bad for a")
}
