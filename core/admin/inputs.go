package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core"
)

// lagTimeout is longer than brokerTimeout, since no probe waits for it.
const lagTimeout = 10 * time.Second

// ofInput serves only the host's own inputs. The host would take any other name for a destination, and bind it.
func (h *handler) ofInput(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		if !slices.ContainsFunc(h.bindings(), func(b core.BindingStatus) bool { return b.Input && b.Name == name }) {
			fail(w, http.StatusNotFound, fmt.Errorf("the host has no input %q", name))
			return
		}
		next(w, r)
	}
}

type partitionView struct {
	Destination string `json:"destination"`
	Partition   int    `json:"partition"`
	Offset      int64  `json:"offset"`
	Backlog     int64  `json:"backlog"`
	Consumers   int    `json:"consumers"`
	Owner       string `json:"owner"`
}

func (h *handler) partitions(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), lagTimeout)
	defer cancel()
	positions, err := h.host.Lag(ctx, r.PathValue("name"))
	if err != nil {
		fail(w, http.StatusBadGateway, err)
		return
	}
	views := []partitionView{}
	for _, p := range positions {
		views = append(views, partitionView{prose(p.Destination, maxHeaderBytes), p.Partition, p.Offset, p.Backlog, p.Consumers, clip(p.Owner, maxHeaderBytes)})
	}
	reply(w, http.StatusOK, views)
}

func (h *handler) retryNow(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), visitTimeout)
	defer cancel()
	conclude(w, h.host.RetryNow(ctx, r.PathValue("name")))
}
