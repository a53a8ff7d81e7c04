package admin

import (
	"fmt"
	"net/http"
	"sync"

	"github.com/streamhost/streamhost/core"
)

type bindingView struct {
	Key         string     `json:"key"`
	Name        string     `json:"name"`
	Destination string     `json:"destination"`
	Group       string     `json:"group"`
	Binder      string     `json:"binder"`
	Input       bool       `json:"input"`
	Outputs     []string   `json:"outputs,omitempty"`
	Dynamic     bool       `json:"dynamic"`
	State       core.State `json:"state"`
	Error       string     `json:"error,omitempty"`
	Stall       string     `json:"stall,omitempty"`
	// Messages counts those received or confirmed.
	Messages int64 `json:"messages"`
	InFlight int64 `json:"inFlight"`
	Retried  int64 `json:"retried"`
	// ParkedHere counts those that this instance has parked since it started.
	ParkedHere int64 `json:"parkedHere"`
	Failed     int64 `json:"failed"`
	// Timed counts the durations that add up to Seconds.
	Timed   int64   `json:"timed"`
	Seconds float64 `json:"seconds"`
}

type binderView struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Version  string `json:"version"`
	PID      int    `json:"pid"`
	Linked   bool   `json:"linked"`
	Restarts int    `json:"restarts"`
	Error    string `json:"error,omitempty"`
}

// keyOf tells bindings apart. An input and an output can share a name, and so can dynamic outputs of two binders.
func keyOf(b *core.BindingStatus) string { return fmt.Sprintf("%t %q %q", b.Input, b.Name, b.Binder) }

// hostView gives the page what needs no broker, so that it stays live through an outage.
func (h *handler) hostView(w http.ResponseWriter, _ *http.Request) {
	bindings, binders := []bindingView{}, []binderView{}
	for _, b := range h.bindings() {
		view := bindingView{
			Key: keyOf(&b), Name: b.Name, Destination: b.Destination, Group: b.Group, Binder: b.Binder, Input: b.Input, Outputs: b.Outputs, Dynamic: b.Dynamic,
			State: b.State, Error: describe(b.Err), Stall: b.Stall, Messages: b.Received + b.Confirmed, InFlight: b.InFlight,
			Retried: b.Retried, ParkedHere: b.Parked, Failed: b.Failed, Seconds: b.Latency.Sum.Seconds(),
		}
		for _, count := range b.Latency.Counts {
			view.Timed += count
		}
		bindings = append(bindings, view)
	}
	for _, b := range h.host.Binders() {
		binders = append(binders, binderView{b.Name, b.Type, b.Version, b.PID, b.Linked, b.Restarts, describe(b.Err)})
	}
	reply(w, http.StatusOK, map[string]any{"bindings": bindings, "binders": binders, "outboxes": h.outboxViews()})
}

// brokerView gives the page what only the brokers know.
func (h *handler) brokerView(w http.ResponseWriter, _ *http.Request) {
	var view struct {
		readiness
		Backlog map[string]int64 `json:"backlog"`
		Parked  map[string]int64 `json:"parked"`
		Waiting map[string]int64 `json:"waiting"`
	}
	var questions sync.WaitGroup
	questions.Go(func() { view.Backlog = h.backlogs() })
	questions.Go(func() {
		view.Parked = h.countRare("parked", h.host.CountParked, func(s core.Stats) int64 { return s.Parked })
	})
	questions.Go(func() {
		view.Waiting = h.countRare("waiting", h.host.Waiting, func(s core.Stats) int64 { return s.Retried })
	})
	view.readiness = h.check()
	questions.Wait()
	reply(w, http.StatusOK, view)
}
