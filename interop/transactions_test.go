package interop

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testkit"
)

// Java and Go take turns in one transactional group, and share it. Go passes their
// results on, in transactions of which some are aborted, and Java reads what is committed.
func TestKafkaTransactions(t *testing.T) {
	const perTurn, refusedEvery = 100, 50
	s := newSystem(t, "kafka")
	s.broker = newKafka(t, s.run)
	s.buildPlugin(t)
	env := []string{"SPRING_CONFIG_LOCATION=file:testdata/transactions.yml", "ADDRESS=" + s.address(), "RUN=" + s.run, "STREAMHOST_REGISTRY=" + s.registry}
	cfg, err := config.Load(config.Environ(env))
	testkit.Must(t, err)
	host, err := core.New(cfg, core.WithLogger(slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, host.Shutdown(context.Background())) })
	var byGo atomic.Int64
	core.Function(host, "echo", func(_ context.Context, m core.Message[[]byte]) ([]byte, error) {
		byGo.Add(1)
		return m.Payload, nil
	})
	third := core.Output[[]byte](host, "sift-out-0")
	core.Consume(host, "sift-in-0", func(ctx context.Context, m core.Message[[]byte]) error {
		err := third.Emit(ctx, m.Payload)
		if n, _ := strconv.Atoi(string(m.Payload)); n%refusedEvery == 0 && err == nil {
			err = third.Emit(ctx, make([]byte, 2<<20)) // only the broker refuses it, once the first is written
		}
		return err
	})
	testkit.Must(t, host.Start(bounded(t)))
	java := startProcess(t, "Java", env, "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-jar", jar, "--spring.cloud.function.definition=echo;print")

	sent, want := 0, []string{}
	turn := func() (inGo, inJava int) {
		inGo, inJava = -int(byGo.Load()), -len(java.seen("echo", "ack"))
		for range perTurn {
			sent++
			text := strconv.Itoa(sent)
			testkit.Must(t, host.Send(bounded(t), "feed-out-0", []byte(text), core.Key(text)))
			if sent%refusedEvery != 0 {
				want = append(want, text)
			}
		}
		java.awaitAcked(t, "print", len(want))
		return inGo + int(byGo.Load()), inJava + len(java.seen("echo", "ack"))
	}
	testkit.Eventually(t, "both sides share the work", func() bool {
		inGo, inJava := turn()
		return inGo > 0 && inJava > 0
	})
	testkit.Must(t, host.StopBinding(bounded(t), "echo-in-0"))
	turn()
	testkit.Must(t, host.StartBinding(bounded(t), "echo-in-0"))
	java.do(t, command{Op: "stop", Binding: "echo-in-0"})
	turn()

	var got []string
	for _, m := range java.seen("print", "ack") {
		got = append(got, m.Payload.content())
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("Java has read %d records, want each of %d once: %.8q", len(got), len(want), got)
	}
}
