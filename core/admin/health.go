package admin

import "net/http"

const (
	up   = "UP"
	down = "DOWN"
)

// health has the shape of Spring Boot's.
type health struct {
	Status     string            `json:"status"`
	Components map[string]health `json:"components,omitempty"`
	Details    healthDetails     `json:"details,omitzero"`
}

type healthDetails struct {
	State    string   `json:"state,omitempty"`
	Error    string   `json:"error,omitempty"`
	Stall    string   `json:"stall,omitempty"`
	Problems []string `json:"problems,omitempty"`
	*outboxDetails
}

type outboxDetails struct {
	Backlog       int64   `json:"backlog"`
	SetAside      int64   `json:"setAside"`
	OldestSeconds float64 `json:"oldestSeconds"`
}

func (h *handler) readiness(w http.ResponseWriter, r *http.Request) {
	h.report(w, r, h.check().Problems)
}

// liveness asks no broker, and failing bindings do not fail it: the host binds
// them again by itself, and a restart would not bring a broker back.
func (h *handler) liveness(w http.ResponseWriter, r *http.Request) { h.report(w, r, nil) }

// report gives anyone the status, since probes have no token, and the details only to those with access.
func (h *handler) report(w http.ResponseWriter, r *http.Request, problems []string) {
	status, whole := http.StatusOK, health{Status: up}
	if len(problems) > 0 {
		status, whole.Status = http.StatusServiceUnavailable, down
	}
	if h.access.allows(r) {
		whole.Details.Problems, whole.Components = problems, map[string]health{}
		for _, b := range h.bindings() {
			part := health{Status: up, Details: healthDetails{State: string(b.State), Error: describe(b.Err), Stall: b.Stall}}
			if b.Err != nil {
				part.Status = down
			}
			if whole.Components[b.Name].Status != down { // an input and an output can share a name
				whole.Components[b.Name] = part
			}
		}
		for _, box := range h.host.Outboxes() {
			s := box.Status()
			part := health{Status: up, Details: healthDetails{Error: describe(s.Err), Stall: s.Stall, outboxDetails: &outboxDetails{s.Backlog, s.SetAside, s.Oldest.Seconds()}}}
			if s.Err != nil {
				part.Status = down
			}
			whole.Components["outbox:"+s.Table] = part
		}
	}
	reply(w, status, whole)
}
