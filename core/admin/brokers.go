package admin

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/internal/host"
)

const (
	// brokerTimeout keeps a silent broker from holding up a probe or a scrape.
	brokerTimeout  = 3 * time.Second
	noneLasts      = 15 * time.Second
	parallelCounts = 16
)

// ask puts a question to the brokers, or joins the callers who are waiting for its answer.
func ask[T any](h *handler, name string, question func(context.Context) T) T {
	answer, _, _ := h.asking.Do(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), brokerTimeout)
		defer cancel()
		return question(ctx), nil
	})
	return answer.(T)
}

// readiness is what keeps the host from being ready.
type readiness struct {
	Problems []string `json:"problems"`
	// Unreachable has, by binder, why its broker does not answer. An idle output would not know.
	Unreachable map[string]string `json:"unreachable"`
}

func (h *handler) check() readiness {
	return ask(h, "ready", func(ctx context.Context) readiness {
		found := readiness{Problems: []string{}, Unreachable: map[string]string{}}
		var parts []error
		err := h.host.Ready(ctx)
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			parts = joined.Unwrap()
		} else if err != nil {
			parts = []error{err}
		}
		for _, part := range parts {
			found.Problems = append(found.Problems, describe(part))
			if ping, ok := errors.AsType[*host.PingError](part); ok {
				found.Unreachable[ping.Binder] = describe(ping.Err)
			}
		}
		return found
	})
}

// counter counts some of an input's messages at its broker.
type counter func(ctx context.Context, input string) (int64, error)

// counted has a number for each input's name.
type counted struct {
	at     time.Time
	counts map[string]int64
}

func (h *handler) backlogs() map[string]int64 {
	at := time.Now()
	counts := h.count("backlogs", func(ctx context.Context, b *core.BindingStatus) (int64, error) { return h.host.Backlog(ctx, b.Name) })
	h.lastBacklogs.Store(&counted{at, counts})
	return counts
}

// none is a count of no messages.
type none struct {
	// added is how many this instance had added until then.
	added        int64
	trustedUntil time.Time
}

// countRare is for messages that most inputs never have. It spares the brokers
// by trusting a count of none for a while, unless this instance adds any.
func (h *handler) countRare(what string, of counter, added func(core.Stats) int64) map[string]int64 {
	return h.count(what, func(ctx context.Context, b *core.BindingStatus) (int64, error) {
		key, now := [2]string{what, b.Name}, none{added: added(b.Stats)}
		stored, _ := h.foundNone.Load(key)
		last, _ := stored.(none)
		if last.added == now.added && time.Now().Before(last.trustedUntil) {
			return 0, nil
		}
		count, err := of(ctx, b.Name)
		if count > 0 || err != nil {
			h.foundNone.Delete(key)
			return count, err
		}
		if last.added == now.added { // else the latest may still be on its way to the broker
			now.trustedUntil = time.Now().Add(noneLasts)
		}
		h.foundNone.Store(key, now)
		return 0, nil
	})
}

// count asks about each input. It leaves out those whose broker cannot tell, rather than calling them empty.
func (h *handler) count(what string, of func(context.Context, *core.BindingStatus) (int64, error)) map[string]int64 {
	return ask(h, what, func(ctx context.Context) map[string]int64 {
		var (
			mu    sync.Mutex
			group sync.WaitGroup
		)
		all := map[string]int64{}
		// Each binder has its own turns, so that a silent broker does not use up the others' time.
		turns := map[string]chan struct{}{}
		for _, b := range h.bindings() {
			if !b.Input || b.Binder == "" {
				continue
			}
			if turns[b.Binder] == nil {
				turns[b.Binder] = make(chan struct{}, parallelCounts)
			}
			turn := turns[b.Binder]
			group.Go(func() {
				turn <- struct{}{}
				defer func() { <-turn }()
				if count, err := of(ctx, &b); err == nil {
					mu.Lock()
					defer mu.Unlock()
					all[b.Name] = count
				}
			})
		}
		group.Wait()
		return all
	})
}
