// Package interop tests streamhost beside a real Spring Cloud Stream application.
package interop

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

const (
	jar      = "target/interop.jar"
	patience = 2 * time.Minute
)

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
			[]string{"person"}, functions(v.formats, ""), functions(v.failures, ""), functions(v.failures, "Parked")))
		for _, format := range v.formats {
			t.Run(format, func(t *testing.T) { s.testFormat(t, java, format) })
		}
		t.Run("JSON", func(t *testing.T) { s.testJSON(t, java) })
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
	return &system{binder: binder, run: "interop" + strings.ToLower(rand.Text()[:8]), registry: t.TempDir()}
}

func (s *system) buildPlugin(t *testing.T) {
	name := "streamhost-" + s.binder
	program := filepath.Join(s.registry, name+".exe") // Windows needs the ending, and the others do not mind it.
	build := exec.CommandContext(t.Context(), "go", "-C", "..", "build", "-o", program, "./plugins/"+s.binder+"/cmd/"+name)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", name, err, out)
	}
	manifest := fmt.Appendf(nil, "types: [%s]\ncommand: %q\n", s.binder, program)
	must(t, os.WriteFile(filepath.Join(s.registry, s.binder+".yaml"), manifest, 0o600))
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
	must(t, host.Start(bounded(t)))
	return host
}

func (s *system) newHost(t *testing.T, options ...core.Option) *core.Host {
	t.Helper()
	cfg, err := config.Load(config.Environ(s.environ("go")))
	must(t, err)
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	host, err := core.New(cfg, append(options, core.WithLogger(log))...)
	must(t, err)
	t.Cleanup(func() { must(t, host.Shutdown(context.Background())) })
	return host
}

// inbox collects what arrives on other goroutines.
type inbox[T any] struct {
	mu    sync.Mutex
	items []T
}

func (in *inbox[T]) add(item T) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.items = append(in.items, item)
}

func (in *inbox[T]) all() []T {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clip(in.items)
}

// consume collects the messages of an input.
func consume[T any](host *core.Host, name string, into *inbox[core.Message[T]]) {
	core.Consume(host, name, func(_ context.Context, m core.Message[T]) error {
		into.add(m)
		return nil
	})
}

// await returns the list once it has at least n items.
func await[T any](t *testing.T, n int, list func() []T) []T {
	t.Helper()
	eventually(t, func() error {
		if got := len(list()); got < n {
			return fmt.Errorf("got %d of %d", got, n)
		}
		return nil
	})
	return list()
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
