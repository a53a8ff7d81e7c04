// Package interop tests streamhost beside a real Spring Cloud Stream application.
package interop

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

const jar = "target/interop.jar"

func TestMain(m *testing.M) {
	if functions := os.Getenv(memberVariable); functions != "" {
		if err := runMember(strings.Split(functions, ";")); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func TestRabbit(t *testing.T) {
	s := newSystem(t, "rabbit")
	s.broker = newRabbit(t)
	s.test(t, variants{
		formats:  []string{"Plain", "Compressed", "Batched", "Packed"},
		failures: []string{"Failing"},
		groups:   []string{"Shared", "Dlq", "Quorum", "Partitioned"},
	})
}

func TestKafka(t *testing.T) {
	s := newSystem(t, "kafka")
	s.broker = newKafka(t, s.run)
	s.test(t, variants{
		formats:  []string{"Plain", "Compressed", "Embedded"},
		failures: []string{"Failing", "FailingEmbedded"},
		groups:   []string{"Shared", "Dlq", "Cooperative"},
	})
}

// variants names the bindings in application.yml that each kind of test runs on.
type variants struct{ formats, failures, groups []string }

// test runs everything on one broker. A JVM is slow to start, so subtests share two.
func (s *system) test(t *testing.T, v variants) {
	s.buildPlugin(t)
	t.Run("messages", func(t *testing.T) {
		java := s.startJava(t, slices.Concat(
			[]string{"person", "personEvent", "renameEvent"}, functions(v.formats, ""), functions(v.failures, ""), functions(v.failures, "Parked")),
			"-Drequests="+s.binder)
		for _, format := range v.formats {
			t.Run(format, func(t *testing.T) { s.testFormat(t, java, format) })
		}
		t.Run("JSON", func(t *testing.T) { s.testJSON(t, java) })
		t.Run("events", func(t *testing.T) { s.testEvents(t, java) })
		t.Run("requests", func(t *testing.T) { s.testRequests(t, java) })
		t.Run("keys", func(t *testing.T) { s.testKeys(t, java) })
		for _, failure := range v.failures {
			t.Run(failure, func(t *testing.T) { s.testDeadLetters(t, java, failure) })
		}
	})
	t.Run("members", func(t *testing.T) {
		g := s.startGroups(t, v.groups)
		t.Run("trace", func(t *testing.T) { s.testTrace(t, g.java) })
		t.Run("topology", g.testTopology)
		t.Run("takeover", g.testTakeover)
	})
}

// functions names the print function of each variant.
func functions(variants []string, suffix string) []string {
	var names []string
	for _, variant := range variants {
		names = append(names, "print"+variant+suffix)
	}
	return names
}

// system is one broker, and what both sides need to use it.
type system struct {
	broker
	binder, run, registry string
}

func newSystem(t *testing.T, binder string) *system {
	if _, err := os.Stat(jar); err != nil {
		t.Skip("the Spring application is not built: run make interop-jar, which needs Java 17 and Maven")
	}
	t.Parallel()
	return &system{binder: binder, run: testbroker.FreshName("interop"), registry: t.TempDir()}
}

func (s *system) buildPlugin(t *testing.T) {
	name := "streamhost-" + s.binder
	program := filepath.Join(s.registry, name)
	testkit.Must(t, testbuild.Build(t.Context(), s.registry, "./plugins/"+s.binder+"/cmd/"+name))
	manifest := fmt.Appendf(nil, "types: [%s]\ncommand: %q\n", s.binder, program)
	testkit.Must(t, os.WriteFile(filepath.Join(s.registry, s.binder+".yaml"), manifest, 0o600))
}

// environ is the whole environment of one side, so that no stray variable can name another broker.
func (s *system) environ(side string) []string {
	return []string{
		"SPRING_CONFIG_LOCATION=file:testdata/application.yml", "SPRING_PROFILES_ACTIVE=" + s.binder + "," + side,
		"ADDRESS=" + s.address(), "RUN=" + s.run, "SIDE=" + side, "STREAMHOST_REGISTRY=" + s.registry,
	}
}

// startHost starts a host in this process with what register adds to it.
func (s *system) startHost(t *testing.T, register func(*core.Host), options ...core.Option) *core.Host {
	t.Helper()
	host := s.newHost(t, options...)
	register(host)
	testkit.Must(t, host.Start(bounded(t)))
	return host
}

func (s *system) newHost(t *testing.T, options ...core.Option) *core.Host {
	t.Helper()
	cfg, err := config.Load(config.Environ(s.environ("go")))
	testkit.Must(t, err)
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	host, err := core.New(cfg, append(options, core.WithLogger(log))...)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, host.Shutdown(context.Background())) })
	return host
}

// consume collects the messages of an input.
func consume[T any](host *core.Host, name string, into *testkit.List[core.Message[T]]) {
	core.Consume(host, name, func(_ context.Context, m core.Message[T]) error {
		into.Add(m)
		return nil
	})
}

// await returns the list once it has at least n items.
func await[T any](t *testing.T, n int, list func() []T) []T {
	t.Helper()
	testkit.Await(t, func() error {
		if got := len(list()); got < n {
			return fmt.Errorf("got %d of %d", got, n)
		}
		return nil
	})
	return list()
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	return ctx
}
