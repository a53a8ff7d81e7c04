package admin_test

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
	"github.com/streamhost/streamhost/internal/testkit"
)

const pause = `POST /actuator/bindings/billing {"state":"PAUSED"}`

var restricted = []string{
	"GET /actuator/bindings", "GET /actuator/bindings/billing", pause, "GET /actuator/prometheus", "GET /metrics",
	"GET /api/host", "GET /api/brokers", "GET /api/parked/billing", `POST /api/parked/billing/replay {"ids":["x"]}`,
	"GET /api/history", "GET /api/inputs/billing/partitions", "POST /api/inputs/billing/retry",
	"GET /api/outboxes/x", "POST /api/outboxes/x/1/release", "POST /api/outboxes/x/1/discard",
}

func header(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

func named(host string) func(*http.Request) { return func(r *http.Request) { r.Host = host } }

func having(key, value any) func(*http.Request) {
	return func(r *http.Request) { *r = *r.WithContext(context.WithValue(r.Context(), key, value)) }
}

func probe(r *http.Request) { r.Host, r.RemoteAddr = "192.0.2.1:1", "192.0.2.2:2" }

func (s *shop) expectOnlyStatus(code int, changes ...func(*http.Request)) {
	s.Helper()
	for _, request := range restricted {
		s.expect(code, request, changes...)
	}
	equal(s, status(s.host, "billing").State, core.Running)
	for _, path := range []string{"", "/liveness", "/readiness"} {
		equal(s, s.expect(200, "GET /actuator/health"+path, changes...), `{"status":"UP"}`)
	}
}

func TestWithoutATokenOnlyThisMachineIsServed(t *testing.T) {
	for name, change := range map[string]func(*http.Request){
		"probe":           probe,
		"other machine":   func(r *http.Request) { r.RemoteAddr = "192.0.2.2:2" },
		"public address":  having(http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}),
		"public listener": having(http.ServerContextKey, &http.Server{Addr: ":1"}),
		"proxy":           header("X-Forwarded-For", "192.0.2.2"),
		"silent proxy":    named("192.0.2.1"),
	} {
		t.Run(name, func(t *testing.T) { newShop(t, nil).expectOnlyStatus(403, change) })
	}
}

func TestATokenIsNeededEverywhereOnceSet(t *testing.T) {
	s := newShop(t, nil)
	s.serve(admin.Options{Token: token + "\n"})
	s.expectOnlyStatus(401)
	for _, wrong := range []string{"Bearer", "Bearer " + token[1:], "Bearer " + token + "x", "Basic " + token, token} {
		s.expectOnlyStatus(401, probe, header("Authorization", wrong))
	}
	right := header("Authorization", "bearer "+token)
	mentions(t, s.expect(200, "GET /actuator/health", probe, right), "billing")
	s.expect(204, pause, probe, right)
}

func TestOtherSitesAreRefused(t *testing.T) {
	s := newShop(t, nil)
	for _, request := range append([]string{"GET /", "GET /actuator/health"}, restricted...) {
		s.expect(403, request, named("localhost.other.test:1"))
	}
	s.expect(403, pause, header("Sec-Fetch-Site", "same-site"))
	s.expect(403, pause, header("Origin", "http://localhost:2"))
	equal(t, status(s.host, "billing").State, core.Running)
	s.expect(204, pause, header("Origin", "http://localhost:1"))

	s.serve(admin.Options{Token: token, Hosts: []string{"Shop.test"}})
	right := header("Authorization", "Bearer "+token)
	s.expect(200, "GET /metrics", right, named("shop.test.:1"))
	s.expect(403, "GET /metrics", right, named("other.test"))
}

func TestBadOptions(t *testing.T) {
	for _, options := range []admin.Options{
		{Token: "brief"}, {Token: " \n"}, {Token: token + " more"}, {Hosts: []string{"shop.test"}}, {Token: token, Hosts: []string{"http://shop.test"}},
	} {
		if _, err := admin.NewHandler(newHost(t, load(t)), options); err == nil || strings.Contains(err.Error(), token) {
			t.Errorf("%+v: got %v", options, err)
		}
	}
}

func TestListenKeepsToLoopback(t *testing.T) {
	host := newHost(t, load(t))
	for _, address := range []string{"0", ":0", "localhost:0", "127.0.0.1:0"} {
		server, err := admin.Listen(address, host, admin.Options{})
		testkit.Must(t, err)
		mentions(t, server.URL(), "http://127.0.0.1:")
		response, err := http.Get(server.URL() + "actuator/bindings")
		testkit.Must(t, err)
		testkit.Must(t, response.Body.Close())
		equal(t, response.StatusCode, 200)
		mentions(t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
		testkit.Must(t, server.Close())
	}
	for address, want := range map[string]string{
		"0.0.0.0:0": "needs a token", "[::]:0": "needs a token", "": "host:port", "localhost": "host:port", "70000": "host:port",
	} {
		server, err := admin.Listen(address, host, admin.Options{})
		if err == nil {
			testkit.Must(t, server.Close())
			t.Fatalf("%q was accepted", address)
		}
		mentions(t, err.Error(), want)
	}
}
