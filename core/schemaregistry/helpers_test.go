package schemaregistry_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	_ "github.com/streamhost/streamhost/core/schemaregistry"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/plugins/rabbit"
)

var (
	apicurio      *testbroker.Cluster
	startApicurio = sync.OnceValue(func() (err error) {
		apicurio, err = testbroker.StartApicurio(context.Background(), testbroker.Options{})
		return err
	})
)

func TestMain(m *testing.M) {
	m.Run()
	if apicurio != nil {
		_ = apicurio.Stop()
	}
}

func skipUnlessThere(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, testbroker.ErrUnavailable) && !testbroker.InCI() {
		t.Skip(err)
	}
	testkit.Must(t, err)
}

// rig is the registry, and a fresh name for destinations and subjects.
type rig struct {
	*testing.T
	name, url string
	api       *sr.Client
	log       testkit.Transcript
}

func newRig(t *testing.T) *rig {
	testbroker.Kafka(t)
	skipUnlessThere(t, startApicurio())
	api, err := sr.NewClient(sr.URLs(apicurio.Addr()), sr.HTTPClient(&http.Client{Timeout: testkit.Patience}))
	testkit.Must(t, err)
	return &rig{T: t, name: testbroker.FreshName("sr"), url: apicurio.Addr(), api: api}
}

// host replaces NAME and URL in the YAML. Its binder is memory, unless the pairs say otherwise.
func (r *rig) host(yaml string, pairs ...string) *core.Host {
	r.Helper()
	yaml = strings.NewReplacer("NAME", r.name, "URL", r.url).Replace(yaml)
	cfg, err := config.Load(config.NoSearch(), config.Environ([]string{"REGISTRY_KEY=key", "REGISTRY_SECRET=" + secret}),
		config.YAML(yaml), config.Set("streamhost.default-binder=memory"), config.Set(pairs...))
	testkit.Must(r, err)
	h, err := core.New(cfg, core.WithBinder(memory.Plugin), core.WithBinder(kafka.Plugin), core.WithBinder(rabbit.Plugin),
		core.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil))))
	testkit.Must(r, err)
	r.Cleanup(func() {
		_ = h.Shutdown(context.Background())
		if r.Failed() {
			r.Log(r.log.String())
		}
	})
	return h
}

func (r *rig) start(h *core.Host) { r.Helper(); testkit.Must(r, h.Start(r.Context())) }

// on returns the pairs for a shared broker, from which it removes NAME and NAME.out afterwards.
func (r *rig) on(binder string) []string {
	if binder == "memory" {
		return nil
	}
	for _, destination := range []string{r.name, r.name + ".out"} {
		if binder == "kafka" {
			testbroker.DeleteAfter(r, kafka.Plugin, destination, 1, r.name)
		} else {
			testbroker.DeleteAfter(r, rabbit.Plugin, destination, 1, r.name)
		}
	}
	return []string{"streamhost.default-binder=" + binder, testbroker.Setting(binder, testbroker.Address(r, binder))}
}

// register returns the start of a body with that schema.
func (r *rig) register(subject string, kind sr.SchemaType, text string) []byte {
	r.Helper()
	id, err := r.api.RegisterSchema(r.Context(), subject, sr.Schema{Schema: text, Type: kind}, -1, -1)
	testkit.Must(r, err)
	header, _ := new(sr.ConfluentHeader).AppendEncode(nil, id, nil)
	return header[:5:5]
}

// gate stands before the registry, and answers in its place while status is set.
type gate struct {
	status atomic.Int32
	http.Handler
}

func (r *rig) newGate() *gate {
	target, err := url.Parse(apicurio.Addr())
	testkit.Must(r, err)
	return &gate{Handler: httputil.NewSingleHostReverseProxy(target)}
}

func (g *gate) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if status := int(g.status.Load()); status != 0 {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "<html>closed</html>")
		return
	}
	g.Handler.ServeHTTP(w, request)
}

// gated makes URL that of a gate.
func (r *rig) gated() *gate {
	g := r.newGate()
	server := httptest.NewServer(g)
	r.Cleanup(server.Close)
	r.url = server.URL
	return g
}

func collect[T any](h *core.Host, input string) *testkit.List[core.Message[T]] {
	got := new(testkit.List[core.Message[T]])
	core.Consume(h, input, func(_ context.Context, m core.Message[T]) error { got.Add(m); return nil })
	return got
}

func awaitAll[T any](t testing.TB, list *testkit.List[T], count int) []T {
	t.Helper()
	testkit.Eventually(t, "all messages", func() bool { return list.Len() >= count })
	return list.All()
}

func awaitNotReady(t testing.TB, h *core.Host, words ...string) {
	t.Helper()
	testkit.Await(t, func() error {
		err := h.Ready(t.Context())
		for _, word := range words {
			if err == nil || !strings.Contains(err.Error(), word) {
				return errors.Join(errors.New("Ready does not say "+word), err)
			}
		}
		return nil
	})
}

func statsOf(h *core.Host, binding string) core.Stats {
	for _, b := range h.Bindings() {
		if b.Name == binding {
			return b.Stats
		}
	}
	panic("no binding " + binding)
}

func wantEqual[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}
