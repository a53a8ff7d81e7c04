package admin

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// historyLength samples are five minutes.
	historyLength = 61
	// inputsPerSample bounds what the history costs the brokers. With more inputs, samples share their backlogs.
	inputsPerSample = 20
)

var sampleInterval = 5 * time.Second

// history is kept by the host, so that whoever opens the page sees what led up to now.
type history struct {
	mu      sync.Mutex
	samples []sample
}

type sample struct {
	// Time is in Unix milliseconds.
	Time int64 `json:"time"`
	// Messages counts, by each binding's key, those received or confirmed so far.
	Messages map[string]int64 `json:"messages"`
	// Backlog is by each input's name.
	Backlog map[string]int64 `json:"backlog"`
}

func (h *handler) recordHistory(ctx context.Context) {
	for wait := sampleInterval / 5; wake.Sleep(ctx, wait); {
		if h.inner.CheckRunning() != nil {
			continue
		}
		began := time.Now()
		s := sample{Time: began.UnixMilli(), Messages: map[string]int64{}}
		var inputs time.Duration
		for _, b := range h.bindings() {
			s.Messages[keyOf(&b)] = b.Received + b.Confirmed
			if b.Input {
				inputs++
			}
		}
		// An open page and a scrape keep the last answer fresh.
		if last := h.lastBacklogs.Load(); last != nil && time.Since(last.at) < sampleInterval*(inputs-1)/inputsPerSample {
			s.Backlog = last.counts
		} else {
			s.Backlog = h.backlogs()
		}
		h.history.add(s)
		wait = sampleInterval - time.Since(began)
	}
}

func (h *history) add(s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// A new slice leaves the old one to those who are reading it.
	h.samples = slices.Concat(h.samples[max(len(h.samples)+1-historyLength, 0):], []sample{s})
}

func (h *handler) historyView(w http.ResponseWriter, _ *http.Request) {
	h.history.mu.Lock()
	samples := h.history.samples
	h.history.mu.Unlock()
	reply(w, http.StatusOK, append([]sample{}, samples...))
}
