package logins_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk/wake"
)

var life = flag.Duration("life", 8*time.Second, "the life of each token, ticket, session and certificate")

// certificates are trusted as the system's own, so that the recipes run as they are written.
var certificates testbroker.Certificates

const wrongSecret = "wr0ng-secret"

func TestMain(m *testing.M) {
	if runtime.GOOS != "linux" { // SSL_CERT_FILE may have no effect
		return
	}
	dir := must(os.MkdirTemp("", "streamhost-logins"))
	defer os.RemoveAll(dir)
	certificates = must(testbroker.NewCertificates(dir))
	if err := errors.Join(os.Setenv("SSL_CERT_FILE", certificates.CA), keepAwayFromAWS(dir)); err != nil {
		panic(err)
	}
	testbuild.Main(m, new(string), "./plugins/kafka/cmd/...")
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// together runs subtests at once, whatever -parallel says, since they mostly wait.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// recipe is a section of the manual, with the values of its placeholders and any other settings.
type recipe struct {
	section, binder string
	settings        []string
	asProgram       bool
}

func (r recipe) with(settings ...string) recipe {
	r.settings = append(r.settings[:len(r.settings):len(r.settings)], settings...)
	return r
}

// application sends numbers to itself.
type application struct {
	*core.Host
	t        *testing.T
	name     string // of its destination and group
	log      testkit.Transcript
	received sync.Map
	sent     int
}

func (r recipe) start(t *testing.T) (*application, error) {
	t.Helper()
	_, section, found := strings.Cut(string(must(os.ReadFile("../../docs/logins.md"))), "## "+r.section+"\n")
	if !found {
		t.Fatalf("the manual has no section %q", r.section)
	}
	_, text, _ := strings.Cut(section, "```yaml\n")
	text, _, _ = strings.Cut(text, "```")
	a := &application{t: t, name: testbroker.FreshName("login")}
	cfg, err := config.Load(config.YAML(text), config.Environ(nil), config.DefaultBinder(r.binder), config.Set(r.settings...), config.Set(
		"streamhost.default.destination="+a.name, "streamhost.bindings.in.group="+a.name, "streamhost.send-timeout=5m",
		// A broker that has just started is slow at its first handshakes.
		"spring.kafka.properties.socket.connection.setup.timeout.ms=30000", "spring.rabbitmq.connection-timeout=30s"))
	testkit.Must(t, err)
	options := []core.Option{core.WithLogger(slog.New(slog.NewTextHandler(&a.log, &slog.HandlerOptions{Level: slog.LevelWarn})))}
	if !r.asProgram {
		options = append(options, core.WithBinder(kafka.Plugin), core.WithBinder(rabbit.Plugin))
	}
	a.Host = must(core.New(cfg, options...))
	core.Consume(a.Host, "in", func(_ context.Context, m core.Message[string]) error {
		a.received.Store(m.Payload, nil)
		return nil
	})
	core.Output[string](a.Host, "out")
	t.Cleanup(func() {
		_ = a.Shutdown(context.Background())
		if t.Failed() {
			t.Log(a.log.String())
		}
	})
	return a, a.Start(t.Context())
}

func (r recipe) run(t *testing.T) *application {
	t.Helper()
	a, err := r.start(t)
	testkit.Must(t, err)
	a.load(0)
	return a
}

// refused checks that start-up stops, with the setting's name and without the secret.
func (r recipe) refused(kind error, words ...string) func(*testing.T) {
	return func(t *testing.T) {
		a, err := r.start(t)
		testkit.WantError(t, err, kind, words...)
		if said := err.Error() + a.log.String(); strings.Contains(said, wrongSecret) || strings.Contains(said, testbroker.Password) {
			t.Errorf("a secret is in %q", said)
		}
		t.Log(err)
	}
}

// load sends for a time, and waits until all has arrived.
func (a *application) load(duration time.Duration) {
	a.t.Helper()
	out, first := core.Output[string](a.Host, "out"), a.sent
	for end := time.Now().Add(duration); a.sent == first || time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		for range 20 {
			out.SendAsync(a.t.Context(), "n"+strconv.Itoa(a.sent))
			a.sent++
		}
		testkit.Must(a.t, out.Flush(a.t.Context()))
	}
	testkit.Eventually(a.t, "every message has arrived", func() bool {
		for ; first < a.sent; first++ {
			if _, arrived := a.received.Load("n" + strconv.Itoa(first)); !arrived {
				return false
			}
		}
		return true
	})
}

// hold runs for more than three lives, in which no binding may be lost.
func (a *application) hold() {
	a.t.Helper()
	startUp := len(a.log.String()) // a slow first join is logged as a stall
	a.load(*life * 13 / 4)
	for line := range strings.Lines(a.log.String()[startUp:]) {
		if !strings.Contains(line, "a TLS store has changed") {
			a.t.Errorf("the application logged %s", line)
		}
	}
	a.t.Logf("%d messages arrived", a.sent)
}

// outlastOutage has the token server fail until the last token has expired.
func (a *application) outlastOutage(tokens *testbroker.TokenServer) {
	a.t.Helper()
	tokens.Down.Store(true)
	defer time.AfterFunc(*life+2*time.Second, func() { tokens.Down.Store(false) }).Stop()
	a.load(*life + 3*time.Second)
	if !strings.Contains(a.log.String(), "cannot renew the login") {
		a.t.Error("the outage was not logged")
	}
}

// rotating keeps short-lived client certificates in a folder, and returns the setting that names it.
func rotating(t *testing.T) string {
	dir, own := t.TempDir(), certificates
	own.ClientCert, own.ClientKey = filepath.Join(dir, "client.pem"), filepath.Join(dir, "client-key.pem")
	testkit.Must(t, os.Symlink(own.CA, filepath.Join(dir, "ca.pem")))
	keepFresh(t, func() error { return own.RenewClient(*life) })
	return "TLS_DIR=" + dir
}

// keepFresh calls renew now, and then three times in each life until the test ends.
func keepFresh(t *testing.T, renew func() error) {
	testkit.Must(t, renew())
	var renewing sync.WaitGroup
	t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for wake.Sleep(t.Context(), *life/3) {
			if err := renew(); err != nil {
				t.Error(err)
			}
		}
	})
}

// stranger returns the setting for a folder whose client certificate no broker trusts.
func stranger(t *testing.T) string {
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(must(testbroker.NewCertificates(dir)).CA, must(os.ReadFile(certificates.CA)), 0o600))
	return "TLS_DIR=" + dir
}
