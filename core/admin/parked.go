package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/streamhost/streamhost/core"
)

const (
	pageSize = 20
	// A listing reads no more than this, of the oldest messages.
	maxListed      = 5000
	maxListedBytes = 64 << 20
	visitTimeout   = time.Minute
)

type listing struct {
	// IDs has every message that was read, so that "replay all" leaves those parked since.
	IDs []string `json:"ids"`
	// More says that further messages lie behind those.
	More     bool      `json:"more"`
	Offset   int       `json:"offset"`
	PageSize int       `json:"pageSize"`
	Messages []preview `json:"messages"`
}

// idOf names a message by all that it holds, since its place changes as others
// come and go. One that is replayed and parked again has another round, and so another name.
func idOf(m *core.ParkedMessage) string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %q %d %d %d %q %q %q %#v\n",
		m.ID, m.Destination, m.Partition, m.Time.UnixNano(), m.Rounds, m.Reason, m.ContentType, m.Key, m.Headers.Map())
	_, _ = hash.Write(m.Payload)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func (h *handler) listParked(w http.ResponseWriter, r *http.Request) {
	offset, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("offset"), "0"))
	if err != nil || offset < 0 {
		fail(w, http.StatusBadRequest, errors.New("offset must be a number from 0"))
		return
	}
	if !h.findInput(w, r) {
		return
	}
	list := listing{IDs: []string{}, Offset: offset, PageSize: pageSize, Messages: []preview{}}
	size := 0
	var undecoded error // once a schema registry has failed, payloads are shown as they are stored
	err = h.visit(r, func(m core.ParkedMessage) (core.Verdict, error) {
		list.More = len(list.IDs) == maxListed || size >= maxListedBytes
		if list.More {
			return core.Keep, fs.SkipAll
		}
		id := idOf(&m)
		if len(list.IDs) >= offset && len(list.Messages) < pageSize {
			shown := m
			if undecoded == nil {
				shown.Message, undecoded = core.AsJSON(r.Context(), m.Message)
			}
			list.Messages = append(list.Messages, previewOf(id, &shown))
		}
		list.IDs, size = append(list.IDs, id), size+len(m.Payload)
		return core.Keep, nil
	})
	if err != nil {
		fail(w, http.StatusBadGateway, err)
		return
	}
	reply(w, http.StatusOK, list)
}

func (h *handler) replay(w http.ResponseWriter, r *http.Request) {
	var body struct {
		IDs []string
		// ToSource writes to the destination, where other groups read too.
		ToSource bool
	}
	if !read(w, r, &body) {
		return
	}
	if len(body.IDs) == 0 || len(body.IDs) > maxListed {
		fail(w, http.StatusBadRequest, fmt.Errorf(`"ids" must have from 1 to %d ids from a listing`, maxListed))
		return
	}
	if !h.findInput(w, r) {
		return
	}
	verdict := core.Replay
	if body.ToSource {
		verdict = core.ReplayToSource
	}
	// Messages that are equal in every respect share an id, and each mention replays one.
	wanted, missing := map[string]int{}, len(body.IDs)
	for _, id := range body.IDs {
		wanted[id]++
	}
	err := h.visit(r, func(m core.ParkedMessage) (core.Verdict, error) {
		if missing == 0 {
			return core.Keep, fs.SkipAll
		}
		id := idOf(&m)
		if wanted[id] == 0 {
			return core.Keep, nil
		}
		wanted[id]--
		missing--
		return verdict, nil
	})
	if errors.Is(err, core.ErrNoReader) {
		fail(w, http.StatusConflict, fmt.Errorf(`%w; add "toSource": true to write to the destination, where every group reads`, err))
		return
	}
	if err != nil {
		fail(w, http.StatusBadGateway, fmt.Errorf("the replay did not finish, and what it did not replay stays parked: %w", err))
		return
	}
	reply(w, http.StatusOK, map[string]int{"replayed": len(body.IDs) - missing, "missing": missing})
}

// findInput answers the request unless it names one of the host's own inputs.
// The host would take any other name for a destination, and bind it.
func (h *handler) findInput(w http.ResponseWriter, r *http.Request) bool {
	name := r.PathValue("name")
	if !slices.ContainsFunc(h.bindings(), func(b core.BindingStatus) bool { return b.Input && b.Name == name }) {
		fail(w, http.StatusNotFound, fmt.Errorf("the host has no input %q", name))
		return false
	}
	return true
}

// visit waits for other visits to the same input, which would hide messages
// from this one, or replay the same message twice.
func (h *handler) visit(r *http.Request, visit func(core.ParkedMessage) (core.Verdict, error)) error {
	ctx, cancel := context.WithTimeout(r.Context(), visitTimeout)
	defer cancel()
	name := r.PathValue("name")
	stored, _ := h.visits.LoadOrStore(name, semaphore.NewWeighted(1))
	lock := stored.(*semaphore.Weighted)
	if err := lock.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting for another request for these parked messages: %w", err)
	}
	defer lock.Release(1)
	return h.host.VisitParked(ctx, name, visit)
}
