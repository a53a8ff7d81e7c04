package core_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

// A released plugin declares no waiver and no limit, so nothing that it could do is refused.
func TestAPluginOfTheReleaseWorks(t *testing.T) {
	source, err := testbuild.Released(t.Context())
	if errors.Is(err, testbuild.ErrNoHistory) && !testbroker.InCI() {
		t.Skip(err)
	}
	must(t, err)
	folder := t.TempDir()
	must(t, source.Build(t.Context(), folder, "./plugins/memory/cmd/streamhost-memory"))
	must(t, os.WriteFile(filepath.Join(folder, "memory.yaml"), []byte("types: [memory]\ncommand: ./streamhost-memory\n"), 0o600))
	host, err := core.New(load(t, "registry="+folder, "default-binder=memory",
		"bindings.in.destination=d", "bindings.in.group=g", "bindings.in.consumer.partitioned=true", "bindings.in.consumer.ordering=key",
		"bindings.out.destination=d", "bindings.out.producer.partition-key-expression=payload"))
	must(t, err)
	var got seen[string]
	core.Consume(host, "in", func(_ context.Context, m core.Message[string]) error {
		if m.Rounds == 0 {
			return core.Permanent(errors.New("not yet"))
		}
		got.add(fmt.Sprint(m.Payload, " ", m.ID))
		return nil
	})
	out := core.Output[string](host, "out")
	must(t, host.Start(t.Context()))
	defer func() { must(t, host.Shutdown(t.Context())) }()
	must(t, out.Send(t.Context(), "hello", core.ID("one")))
	testkit.Eventually(t, "the message to be parked", func() bool { return status(t, host, "in").Parked == 1 })
	must(t, host.VisitParked(t.Context(), "in", func(core.ParkedMessage) (core.Verdict, error) { return core.Replay, nil }))
	testkit.Eventually(t, "the replay", func() bool { return len(got.all()) > 0 })
	equal(t, got.all(), []string{"hello one"})
}
