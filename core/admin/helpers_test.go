package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

const token = "0123456789abcdef-for-tests"

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func mentions(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%s\ndoes not mention %s", text, part)
		}
	}
}

// load reads keys below streamhost, with memory as the default binder.
func load(t testing.TB, pairs ...string) *config.Config {
	all := []string{"streamhost.default-binder=memory", "streamhost.default.consumer.max-attempts=1"}
	for _, pair := range pairs {
		all = append(all, "streamhost."+pair)
	}
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Set(all...))
	testkit.Must(t, err)
	return cfg
}

func newHost(t testing.TB, cfg *config.Config, options ...core.Option) *core.Host {
	host, err := core.New(cfg, append([]core.Option{core.WithBinder(memory.Plugin), core.WithLogger(slog.New(slog.DiscardHandler))}, options...)...)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = host.Shutdown(context.Background()) })
	return host
}

func status(host *core.Host, name string) core.BindingStatus {
	all := host.Bindings()
	return all[slices.IndexFunc(all, func(b core.BindingStatus) bool { return b.Name == name })]
}

// worker is a handler that fails while it is broken.
type worker struct {
	broken  atomic.Bool
	mu      sync.Mutex
	handled []string
}

func (w *worker) handle(_ context.Context, m core.Message[[]byte]) error {
	if w.broken.Load() {
		return fmt.Errorf("cannot bill %s", m.Payload)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.handled = append(w.handled, string(m.Payload))
	return nil
}

func (w *worker) expect(t testing.TB, want ...string) {
	t.Helper()
	equal(t, w.await(t, len(want)), want)
}

func (w *worker) expectInAnyOrder(t testing.TB, want ...string) {
	t.Helper()
	equal(t, sorted(w.await(t, len(want))), sorted(want))
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }

func (w *worker) await(t testing.TB, count int) (got []string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(count, " messages"), func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		got = slices.Clone(w.handled)
		return len(got) >= count
	})
	return got
}

// shop is a host with the output orders, and the inputs billing and audit in groups of their own.
type shop struct {
	*testing.T
	host    *core.Host
	handler http.Handler
	// pairs and options are what the host was made from.
	pairs          []string
	options        []core.Option
	billing, audit worker
}

func newShop(t *testing.T, pairs []string, options ...core.Option) *shop {
	s := &shop{T: t, pairs: pairs, options: options}
	s.start()
	return s
}

// onBroker returns the setting for a shared broker, and a fresh destination
// that is deleted after the test, with its groups a and b.
func onBroker(t *testing.T, plugin sdk.Plugin) (setting, destination string) {
	name, destination := plugin.Spec.Name, testbroker.FreshName("admin.")
	testbroker.DeleteAfter(t, plugin, destination, 1, "a", "b")
	return settingFor(plugin, testbroker.Address(t, name)), destination
}

func settingFor(plugin sdk.Plugin, address string) string {
	return strings.TrimPrefix(testbroker.Setting(plugin.Spec.Name, address), "streamhost.")
}

// shopOn is a shop on a shared broker, for a test in a browser.
func shopOn(t *testing.T, plugin sdk.Plugin, pairs ...string) *shop {
	findBrowser(t)
	setting, destination := onBroker(t, plugin)
	all := []string{setting, "default-binder=" + plugin.Spec.Name}
	for _, name := range []string{"orders", "billing", "audit"} {
		all = append(all, "bindings."+name+".destination="+destination)
	}
	return newShop(t, append(all, pairs...), core.WithBinder(plugin))
}

func (s *shop) start() {
	s.host = newHost(s, load(s, append([]string{
		"bindings.orders.destination=sales",
		"bindings.billing.destination=sales", "bindings.billing.group=a",
		"bindings.audit.destination=sales", "bindings.audit.group=b",
	}, s.pairs...)...), s.options...)
	core.Consume(s.host, "billing", s.billing.handle)
	core.Consume(s.host, "audit", s.audit.handle)
	core.Output[[]byte](s.host, "orders")
	testkit.Must(s, s.host.Start(s.Context()))
	s.serve(admin.Options{})
}

func (s *shop) serve(options admin.Options) {
	var err error
	s.handler, err = admin.NewHandler(s.host, options)
	testkit.Must(s, err)
}

func (s *shop) send(payloads []string, options ...core.SendOption) {
	for _, payload := range payloads {
		testkit.Must(s, s.host.Send(s.Context(), "orders", []byte(payload), options...))
	}
}

// park makes billing fail on each payload, and then mends it.
func (s *shop) park(payloads []string, options ...core.SendOption) {
	s.billing.broken.Store(true)
	want := status(s.host, "billing").Parked + int64(len(payloads))
	s.send(payloads, options...)
	testkit.Eventually(s, "parking", func() bool { b := status(s.host, "billing"); return b.Parked == want && b.InFlight == 0 })
	s.billing.broken.Store(false)
}

// call hands "METHOD PATH BODY" to the handler as if from this machine, without any network.
func (s *shop) call(request string, changes ...func(*http.Request)) (int, string) {
	words := append(strings.SplitN(request, " ", 3), "")
	ctx := context.WithValue(s.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv6loopback, Port: 1})
	r := httptest.NewRequestWithContext(ctx, words[0], words[1], strings.NewReader(words[2]))
	r.Host, r.RemoteAddr = "localhost:1", "[::1]:2"
	for _, change := range changes {
		change(r)
	}
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return w.Code, strings.TrimSpace(w.Body.String())
}

func (s *shop) expect(want int, request string, changes ...func(*http.Request)) string {
	s.Helper()
	code, body := s.call(request, changes...)
	if code != want {
		s.Fatalf("%.100s: got %d, want %d: %s", request, code, want, body)
	}
	return body
}

type listing struct {
	Read     int
	More     bool
	Messages []struct{ ID, Reason, Payload string }
}

func (s *shop) parked(query string) (list listing) {
	s.Helper()
	testkit.Must(s, json.Unmarshal([]byte(s.expect(200, "GET /api/parked/billing"+query)), &list))
	return list
}

func numbers(count int) (all []string) {
	for i := range count {
		all = append(all, fmt.Sprint("order-", i))
	}
	return all
}

// unreliable is a memory broker that other programs could share, and that can fail.
type unreliable struct {
	sdk.Binder
	down atomic.Bool
	// refused is a group that cannot be bound.
	refused string
}

func (u *unreliable) link() core.Option {
	plugin := memory.Plugin
	plugin.Spec.Capabilities.Shared = true
	plugin.Open = func(ctx context.Context, cfg sdk.Config) (_ sdk.Binder, err error) {
		u.Binder, err = memory.Plugin.Open(ctx, cfg)
		return u, err
	}
	return core.WithBinder(plugin)
}

func (u *unreliable) Ping(context.Context) error {
	if u.down.Load() {
		return errors.New("cannot reach amqp://app:hunter2@broker.test/")
	}
	return nil
}

func (u *unreliable) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if spec.Group == u.refused {
		return nil, errors.New("no access with password=hunter2")
	}
	return u.Binder.BindConsumer(ctx, spec)
}
