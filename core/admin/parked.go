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
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/streamhost/streamhost/core"
)

const (
	// A listing shows no more than this.
	maxListed      = 5000
	maxListedBytes = 16 << 20
	visitTimeout   = time.Minute
	// maxSearchTime leaves time to answer with what a search has found.
	maxSearchTime = visitTimeout / 2
)

// listing is read at once and paged by the page, since a broker may give its messages in another order each time.
type listing struct {
	Messages []preview `json:"messages"`
	// Read counts the messages that were looked at, and More says that others were not.
	Read int  `json:"read"`
	More bool `json:"more"`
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
	search := strings.ToLower(strings.TrimSpace(r.URL.Query().Get("search")))
	list, size, began := listing{Messages: []preview{}}, 0, time.Now()
	var undecoded error // once a schema registry has failed, payloads are shown as they are stored
	err := h.visit(r, func(m core.ParkedMessage) (core.Verdict, error) {
		list.More = len(list.Messages) == maxListed || size >= maxListedBytes || list.Read > 0 && time.Since(began) > maxSearchTime
		if list.More {
			return core.Keep, fs.SkipAll
		}
		list.Read++
		shown := m
		if undecoded == nil {
			shown.Message, undecoded = core.AsJSON(r.Context(), m.Message)
		}
		if mentions(&shown, search) {
			p := previewOf(idOf(&m), &shown)
			list.Messages, size = append(list.Messages, p), size+p.bytes()
		}
		return core.Keep, nil
	})
	if err != nil {
		fail(w, http.StatusBadGateway, err)
		return
	}
	// Within a partition the broker's order is fixed.
	slices.SortStableFunc(list.Messages, func(a, b preview) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Partition, b.Partition))
	})
	reply(w, http.StatusOK, list)
}

// mentions looks for lower-case text in a message's id, key, reason and whole payload.
func mentions(m *core.ParkedMessage, text string) bool {
	return text == "" || slices.ContainsFunc([]string{m.ID, string(m.Key), m.Reason, string(m.Payload)},
		func(part string) bool { return strings.Contains(strings.ToLower(part), text) })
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
	unfound := []string{}
	for id, count := range wanted {
		unfound = append(unfound, slices.Repeat([]string{id}, count)...)
	}
	reply(w, http.StatusOK, map[string]any{"replayed": len(body.IDs) - missing, "missing": unfound})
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
