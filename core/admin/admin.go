// Package admin lets people and machines watch and repair a running host over
// HTTP: health, Spring's /actuator/bindings, Prometheus metrics, and a live page
// that shows lag and history, and acts on parked, waiting and set-aside messages.
//
// [Listen] serves it on an address of its own. [NewHandler] returns it for an
// application's server, at the root or under a prefix:
//
//	handler, err := admin.NewHandler(host, admin.Options{Token: token})
//	mux.Handle("/admin/", http.StripPrefix("/admin", handler))
package admin

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/internal/redact"
)

//go:embed page
var page embed.FS

const (
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
	maxBodyBytes = 1 << 20
)

// Options says who may use the endpoints. With the zero value, only this
// machine may, and only on a loopback listener. Anyone may ask for the bare
// health status.
type Options struct {
	// Token, once set, is needed by every caller, as "Authorization: Bearer TOKEN".
	// It has at least 16 printable ASCII characters. Space around it is ignored.
	Token string
	// Hosts lists the names by which the server is reached, besides localhost and
	// IP addresses. Requests for other names are refused. It needs a Token.
	Hosts []string
}

type handler struct {
	host   *core.Host
	inner  *host.Host
	access *access
	mux    *http.ServeMux
	// asking lets callers share one question to the brokers, however many they are.
	asking singleflight.Group
	// foundNone has a [none] for each kind of an input's messages that was last counted as none.
	foundNone sync.Map
	// lastBacklogs is the latest answer, whoever asked.
	lastBacklogs atomic.Pointer[counted]
	// visits holds a lock for each input's parked messages.
	visits  sync.Map
	history history
}

// NewHandler returns the endpoints and the page of a host, which need not have
// started. To mount it under a prefix, wrap it in [http.StripPrefix].
//
// Until the host shuts down, it asks for each input's backlog for the page's history:
// every five seconds, or with more than 20 inputs as much less often.
func NewHandler(of *core.Host, options Options) (http.Handler, error) {
	h, err := newHandler(of, options)
	if err != nil {
		return nil, err
	}
	go h.recordHistory(h.inner.Quit())
	return h, nil
}

func newHandler(of *core.Host, options Options) (*handler, error) {
	access, err := newAccess(options)
	if err != nil {
		return nil, err
	}
	h := &handler{host: of, inner: host.Of(of), access: access, mux: http.NewServeMux()}
	metrics := h.metrics()
	for pattern, serve := range map[string]http.HandlerFunc{
		"GET /actuator/bindings":                   h.listBindings,
		"GET /actuator/bindings/{name}":            h.listBindings,
		"POST /actuator/bindings/{name}":           h.changeState,
		"GET /actuator/prometheus":                 metrics,
		"GET /metrics":                             metrics,
		"GET /api/host":                            h.hostView,
		"GET /api/brokers":                         h.brokerView,
		"GET /api/history":                         h.historyView,
		"GET /api/inputs/{name}/partitions":        h.ofInput(h.partitions),
		"POST /api/inputs/{name}/retry":            h.ofInput(h.retryNow),
		"GET /api/parked/{name}":                   h.ofInput(h.listParked),
		"POST /api/parked/{name}/replay":           h.ofInput(h.replay),
		"GET /api/outboxes/{table}":                h.ofOutbox(listSetAside),
		"POST /api/outboxes/{table}/{row}/release": h.ofOutbox(changeRow(core.Outbox.Release)),
		"POST /api/outboxes/{table}/{row}/discard": h.ofOutbox(changeRow(core.Outbox.Discard)),
	} {
		h.mux.Handle(pattern, access.restrict(serve))
	}
	h.mux.HandleFunc("GET /actuator/health", h.readiness)
	h.mux.HandleFunc("GET /actuator/health/readiness", h.readiness)
	h.mux.HandleFunc("GET /actuator/health/liveness", h.liveness)
	// The page holds no data, and has to load before it can ask for the token.
	h.mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/index.html") })
	h.mux.Handle("GET /page/{file}", http.FileServerFS(page))
	return h, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if err := h.access.checkSite(r); err != nil {
		fail(w, http.StatusForbidden, err)
		return
	}
	if asked, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && !strings.HasSuffix(asked, "/") {
		// The page's links are relative, so its own address must end in a slash.
		header.Set("Location", "./"+path.Base(asked)+"/")
		w.WriteHeader(http.StatusTemporaryRedirect)
		return
	}
	if !strings.HasPrefix(r.URL.Path, "/") { // the prefix was stripped with its slash
		r = r.Clone(r.Context())
		r.URL = &url.URL{Path: "/" + r.URL.Path, RawPath: "/" + r.URL.EscapedPath(), RawQuery: r.URL.RawQuery}
	}
	h.mux.ServeHTTP(w, r)
}

// bindings is the only source of binding statuses, so that no endpoint shows
// credentials that are written into a destination or a stall.
func (h *handler) bindings() []core.BindingStatus {
	all := h.host.Bindings()
	for i := range all {
		all[i].Destination, all[i].Stall = redact.Text(all[i].Destination), redact.Text(all[i].Stall)
	}
	return all
}

// describe is an error's text without secrets, and empty for nil.
func describe(err error) string {
	if err == nil {
		return ""
	}
	return redact.Text(err.Error())
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller has gone
}

func fail(w http.ResponseWriter, status int, err error) {
	reply(w, status, map[string]string{"error": describe(err)})
}

// read decodes a request's body, or else answers the request.
func read(w http.ResponseWriter, r *http.Request, into any) bool {
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(into)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		fail(w, http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over %d bytes", maxBodyBytes))
	} else if err != nil {
		fail(w, http.StatusBadRequest, fmt.Errorf("the body must be a JSON object: %w", err))
	}
	return err == nil
}
