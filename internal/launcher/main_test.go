package launcher

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// roleVariable makes the test program act as a plugin, or as a host.
const roleVariable = "LAUNCHER_TEST_ROLE"

const patience = 30 * time.Second

var wide = sdk.Limit{Messages: 1024, Bytes: 16 << 20}

func TestMain(m *testing.M) {
	role, argument, _ := strings.Cut(os.Getenv(roleVariable), " ")
	switch role {
	case "":
		goleak.VerifyTestMain(m)
	case "plugin":
		sdk.Serve(sdk.Plugin{Spec: testSpec, Open: openScripted})
	case "foreign":
		serveForeign()
	case "crash":
		fmt.Fprintln(os.Stderr, "libbroker.so is missing")
		os.Exit(3)
	case "print":
		fmt.Println(argument)
		time.Sleep(patience)
	case "vanish", "mute":
		socket := filepath.Join(os.Getenv("PLUGIN_UNIX_SOCKET_DIR"), "s")
		listener, _ := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
		fmt.Printf("1|1|unix|%s|grpc\n", socket)
		if role == "mute" {
			time.Sleep(patience)
		}
		_, _ = listener.Accept()
		os.Exit(4)
	case "hang":
		fmt.Fprintln(os.Stderr, os.Getpid(), os.Getenv("PLUGIN_UNIX_SOCKET_DIR"))
		time.Sleep(patience)
	case "host":
		runHost(manifest("plugin"), argument)
	case "wrapped-host":
		m := manifest("plugin")
		m.Command = argument
		runHost(m, os.DevNull)
	}
}

func self() string {
	path, err := os.Executable()
	if err != nil {
		panic(err)
	}
	return path
}

// roleEnv also spares a child the second for which the race detector delays its exit.
func roleEnv(role string) []string {
	return []string{roleVariable + "=" + role, "GORACE=atexit_sleep_ms=0"}
}

func manifest(role string) registry.Manifest {
	return registry.Manifest{Types: []string{"scripted"}, Command: self(), Env: roleEnv(role)}
}

func command(t *testing.T, role string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), self(), args...)
	cmd.Env = append(os.Environ(), roleEnv(role)...)
	return cmd
}

func testContext(t testing.TB) context.Context { return within(t, patience) }

func within(t testing.TB, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// must returns a function so that it can take both results of a call.
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// set changes a variable of the package for one test, which must not be parallel.
func set[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

// logBook is a log that tests can read.
type logBook struct{ testkit.Transcript }

func (l *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBook) await(t testing.TB, text string) {
	t.Helper()
	testkit.Eventually(t, "the log to hold "+text, func() bool { return strings.Contains(l.String(), text) })
}

// fixture is an open plugin.
type fixture struct {
	*Process
	t      testing.TB
	ctx    context.Context
	binder sdk.Binder
	book   *logBook
}

func open(t testing.TB, m registry.Manifest, options sdk.Options) *fixture {
	t.Helper()
	f := &fixture{t: t, ctx: testContext(t), book: &logBook{}}
	f.Process = must(Start(f.ctx, m, f.book.logger()))(t)
	t.Cleanup(func() {
		f.Kill()
		if t.Failed() || strings.Contains(f.book.String(), "DATA RACE") {
			t.Errorf("the plugin's log:\n%s", f.book)
		}
	})
	f.binder = must(f.Open(f.ctx, sdk.Config{Name: "test", Options: options, MaxMessageBytes: 99}))(t)
	return f
}

func scriptedPlugin(t testing.TB) *fixture { return open(t, manifest("plugin"), nil) }

func (f *fixture) producer(script string) sdk.Producer {
	f.t.Helper()
	return must(f.binder.BindProducer(f.ctx, sdk.ProducerSpec{Destination: script}))(f.t)
}

func (f *fixture) consumer(script string) sdk.Consumer {
	f.t.Helper()
	return must(f.binder.BindConsumer(f.ctx, sdk.ConsumerSpec{Destination: script}))(f.t)
}

// send hands over a batch as the host does, and returns a channel for its outcomes.
func (f *fixture) send(producer sdk.Producer, messages ...sdk.Message) <-chan []error {
	done := make(chan []error, 1)
	batch := sdk.NewBatch(messages, func(outcomes []error) { done <- outcomes })
	if err := producer.Send(f.ctx, batch); err != nil {
		batch.ResolveRest(err)
	}
	return done
}

func (f *fixture) outcomes(done <-chan []error) []error {
	f.t.Helper()
	select {
	case outcomes := <-done:
		return outcomes
	case <-f.ctx.Done():
		f.t.Fatal("a batch was never resolved")
		return nil
	}
}

func (f *fixture) publish(producer sdk.Producer, messages ...sdk.Message) {
	f.t.Helper()
	if outcomes := f.outcomes(f.send(producer, messages...)); outcomes != nil {
		f.t.Fatal(outcomes)
	}
}

func (f *fixture) receive(consumer sdk.Consumer, count int) (all []sdk.Delivery) {
	f.t.Helper()
	for len(all) < count {
		all = append(all, must(consumer.Receive(f.ctx, sdk.Limit{Messages: count - len(all), Bytes: wide.Bytes}))(f.t)...)
	}
	return all
}

// roundTrip shows that messages flow.
func (f *fixture) roundTrip() {
	f.t.Helper()
	producer, consumer := f.producer(""), f.consumer("")
	f.publish(producer, texts("hello")...)
	if got := f.receive(consumer, 1); string(got[0].Payload) != "hello" {
		f.t.Fatalf("received %q", got[0].Payload)
	}
	check(f.t, producer.Close(f.ctx))
	check(f.t, consumer.Close(f.ctx))
}

func texts(payloads ...string) (messages []sdk.Message) {
	for _, payload := range payloads {
		messages = append(messages, sdk.Message{Payload: []byte(payload)})
	}
	return messages
}
