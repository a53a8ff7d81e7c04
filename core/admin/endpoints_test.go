package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestHealthNamesTheFailingBinding(t *testing.T) {
	s := newShop(t, []string{"binding-retry-interval=30"}, (&unreliable{refused: "a"}).link())
	mentions(t, s.expect(503, "GET /actuator/health/readiness"), `binding \"billing\"`, `"billing":{"status":"DOWN"`, `"audit":{"status":"UP"`)
	mentions(t, s.expect(200, "GET /actuator/health/liveness"), `"billing":{"status":"DOWN"`)
	equal(t, s.expect(503, "GET /actuator/health", probe), `{"status":"DOWN"}`)
	for _, request := range append([]string{"GET /actuator/health"}, restricted...) {
		if _, body := s.call(request); strings.Contains(body, "hunter2") {
			t.Errorf("%s shows the password: %s", request, body)
		}
	}
}

func TestAnOutageFailsOnlyReadiness(t *testing.T) {
	var broker unreliable
	s := newShop(t, nil, broker.link())
	broker.down.Store(true)
	mentions(t, s.expect(503, "GET /actuator/health/readiness"), `binder \"memory\"`, "app:******@broker.test")
	s.expect(200, "GET /actuator/health/liveness")
	broker.down.Store(false)
	s.expect(200, "GET /actuator/health/readiness")
	testkit.Must(t, s.host.Shutdown(t.Context()))
	mentions(t, s.expect(503, "GET /actuator/health/readiness"), "shutting down")
	s.expect(200, "GET /actuator/health/liveness")
}

func TestBindings(t *testing.T) {
	s := newShop(t, nil)
	equal(t, s.expect(200, "GET /actuator/bindings/billing"), `[{"bindingName":"billing","name":"sales","group":"a","pausable":true,`+
		`"state":"running","paused":false,"input":true,"binderName":"memory","binderType":"memory","extendedInfo":{"bindingDestination":"sales"}}]`)
	equal(t, strings.Count(s.expect(200, "GET /actuator/bindings"), "bindingName"), 3)
	equal(t, s.expect(200, "GET /actuator/bindings/none"), "[]")
	for _, name := range []string{"billing", "orders"} {
		for _, step := range [][2]string{{"PAUSED", "paused"}, {"resumed", "running"}, {"STOPPED", "stopped"}, {"STARTED", "running"}} {
			s.expect(204, fmt.Sprintf(`POST /actuator/bindings/%s {"state":%q}`, name, step[0]))
			mentions(t, s.expect(200, "GET /actuator/bindings/"+name), fmt.Sprintf(`"state":%q,"paused":%t`, step[1], step[1] == "paused"))
			mentions(t, s.expect(200, "GET /actuator/health"), fmt.Sprintf(`%q:{"status":"UP","details":{"state":%q}`, name, step[1]))
		}
	}
	mentions(t, s.expect(404, `POST /actuator/bindings/biling {"state":"PAUSED"}`), "billing")
	s.expect(400, `POST /actuator/bindings/billing {"state":"ASLEEP"}`)
	s.expect(400, `POST /actuator/bindings/billing state=PAUSED`)
	s.expect(413, `POST /actuator/bindings/billing "`+strings.Repeat("x", 2<<20))
	s.expect(204, `POST /actuator/bindings/billing {"state":"STOPPED"}`)
	s.expect(409, `POST /actuator/bindings/billing {"state":"RESUMED"}`)
}

func TestUnderAPrefix(t *testing.T) {
	for _, prefix := range []string{"/ops", "/ops/"} {
		s := newShop(t, nil)
		s.handler = http.StripPrefix(prefix, s.handler)
		mentions(t, s.expect(200, "GET /ops/"), "<title>")
		s.expect(200, "GET /ops/page/app.js")
		s.expect(204, `POST /ops/actuator/bindings/billing {"state":"PAUSED"}`)
	}
}

func TestMetrics(t *testing.T) {
	s := newShop(t, nil)
	s.park(numbers(3))
	s.audit.expect(t, numbers(3)...)
	testkit.Must(t, s.host.StopBinding(t.Context(), "audit"))
	const billing = `{binder="memory",binding="billing",destination="sales",direction="input",group="a"`
	for _, path := range []string{"/metrics", "/actuator/prometheus"} {
		body := s.expect(200, "GET "+path)
		mentions(t, body, "received_messages_total"+billing+"} 3", "parked_messages_total"+billing+"} 3", "retried_messages_total"+billing+"} 0",
			"inflight_messages"+billing+"} 0", "backlog_messages"+billing+"} 0", "latency_seconds_bucket"+billing+`,le="16.777216"} 3`,
			`sent_messages_total{binder="memory",binding="orders",destination="sales",direction="output",group=""} 3`,
			`plugin_restarts_total{binder="memory",type="memory"} 0`)
		equal(t, strings.Count(body, "streamhost_backlog_messages{"), 1) // a stopped input's is unknown
	}
}

func replayOf(ids ...string) string {
	body, _ := json.Marshal(map[string]any{"ids": ids})
	return "POST /api/parked/billing/replay " + string(body)
}

func TestReplayHitsOnlyWhatWasSeen(t *testing.T) {
	t.Parallel()
	s := newShop(t, nil)
	s.park([]string{"first", "twin", "twin", "last"})
	seen := s.parked("")
	equal(t, seen.Messages[3].Reason, "cannot bill last")
	equal(t, s.expect(200, replayOf(seen.Messages[0].ID, seen.Messages[1].ID)), `{"missing":[],"replayed":2}`)
	s.billing.expect(t, "first", "twin")
	s.park([]string{"unseen"})
	equal(t, s.expect(200, replayOf(seen.Messages[0].ID, seen.Messages[3].ID)), `{"missing":["`+seen.Messages[0].ID+`"],"replayed":1}`)
	s.billing.expect(t, "first", "twin", "last")
	left := s.parked("").Messages
	equal(t, len(left), 2)
	equal(t, left[0].Payload+" "+left[1].Payload, "twin unseen")
	s.audit.expect(t, "first", "twin", "twin", "last", "unseen")
}

func TestParkedListingsAreBounded(t *testing.T) {
	t.Parallel()
	s := newShop(t, nil)
	s.park([]string{"a@example.com: db://app:hunter2@db.test " + strings.Repeat("x", 1<<19) + "end"}, core.Header("password", "hunter2"),
		core.Header("binary", []byte{0, 1, 0xff}))
	body := s.expect(200, "GET /api/parked/billing")
	mentions(t, body, `"reason":"cannot bill a@example.com: db://app:******@db.test`, `["password","******"]`, "x…", `["binary","0x0001ff"]`)
	if len(body) > 1<<14 {
		t.Errorf("a listing of %d bytes", len(body))
	}
	s.park(numbers(5010))
	list := s.parked("")
	equal(t, []any{list.Read, list.More, len(list.Messages), list.Messages[20].Payload}, []any{5000, true, 5000, "order-19"})
	// A search goes past both the end of a listing and the end of a preview.
	for _, search := range []string{"ORDER-5009", "xxend"} {
		list = s.parked("?search=" + search)
		equal(t, []any{list.Read, list.More, len(list.Messages)}, []any{5011, false, 1})
	}
	s.expect(404, "GET /api/inputs/orders/partitions")
	s.expect(404, "POST /api/inputs/orders/retry")
	s.expect(404, "GET /api/outboxes/none")
	s.expect(400, replayOf())
	s.expect(404, "GET /api/parked/orders")
}

func TestReplayPastTheGroupNeedsConsent(t *testing.T) {
	t.Parallel()
	s := newShop(t, []string{"bindings.billing.group="})
	s.park([]string{"one"})
	request := replayOf(s.parked("").Messages[0].ID)
	mentions(t, s.expect(409, request), "toSource")
	equal(t, s.expect(200, strings.Replace(request, "{", `{"toSource":true,`, 1)), `{"missing":[],"replayed":1}`)
	s.billing.expect(t, "one")
	s.audit.expect(t, "one", "one")
}
