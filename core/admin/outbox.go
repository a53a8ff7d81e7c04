package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/streamhost/streamhost/core"
)

// maxSetAside is how many rows a listing shows.
const maxSetAside = 200

type outboxView struct {
	Table         string  `json:"table"`
	Backlog       int64   `json:"backlog"`
	SetAside      int64   `json:"setAside"`
	OldestSeconds float64 `json:"oldestSeconds"`
	Stall         string  `json:"stall,omitempty"`
	Error         string  `json:"error,omitempty"`
}

type rowView struct {
	// Row is text, since JavaScript would round a large number to another row's.
	Row         int64   `json:"row,string"`
	MessageID   string  `json:"messageId"`
	Output      string  `json:"output"`
	Destination string  `json:"destination"`
	Key         string  `json:"key"`
	Reason      string  `json:"reason"`
	AgeSeconds  float64 `json:"ageSeconds"`
}

func (h *handler) outboxViews() []outboxView {
	views := []outboxView{}
	for _, box := range h.host.Outboxes() {
		s := box.Status()
		views = append(views, outboxView{s.Table, s.Backlog, s.SetAside, s.Oldest.Seconds(), prose(s.Stall, maxPreviewBytes), describe(s.Err)})
	}
	return views
}

type outboxHandler func(http.ResponseWriter, *http.Request, core.Outbox)

// ofOutbox finds the outbox that a request names.
func (h *handler) ofOutbox(next outboxHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), visitTimeout)
		defer cancel()
		for _, box := range h.host.Outboxes() {
			if box.Status().Table == r.PathValue("table") {
				next(w, r.WithContext(ctx), box)
				return
			}
		}
		fail(w, http.StatusNotFound, fmt.Errorf("the host has no outbox %q", r.PathValue("table")))
	}
}

func listSetAside(w http.ResponseWriter, r *http.Request, box core.Outbox) {
	rows, err := box.SetAside(r.Context(), maxSetAside+1)
	if err != nil {
		fail(w, http.StatusBadGateway, err)
		return
	}
	views := []rowView{}
	for _, row := range rows[:min(len(rows), maxSetAside)] {
		views = append(views, rowView{
			Row: row.Row, MessageID: clip(row.ID, maxHeaderBytes), Output: row.Output, Destination: prose(row.Destination, maxHeaderBytes),
			Key: clip(readable(row.Key), maxHeaderBytes), Reason: prose(row.Reason, maxPreviewBytes), AgeSeconds: row.Age.Seconds(),
		})
	}
	reply(w, http.StatusOK, map[string]any{"rows": views, "more": len(rows) > maxSetAside})
}

func changeRow(change func(core.Outbox, context.Context, int64) error) outboxHandler {
	return func(w http.ResponseWriter, r *http.Request, box core.Outbox) {
		row, err := strconv.ParseInt(r.PathValue("row"), 10, 64)
		if err != nil {
			fail(w, http.StatusBadRequest, errors.New("the row must be a number from a listing"))
			return
		}
		conclude(w, change(box, r.Context(), row))
	}
}
