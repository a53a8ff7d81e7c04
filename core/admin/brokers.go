package admin

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// brokerTimeout keeps a silent broker from holding up a probe or a scrape.
	brokerTimeout    = 3 * time.Second
	parallelBacklogs = 16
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

// problems lists what keeps the host from being ready.
func (h *handler) problems() []string {
	return ask(h, "ready", func(ctx context.Context) (all []string) {
		err := h.host.Ready(ctx)
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			for _, part := range joined.Unwrap() {
				all = append(all, describe(part))
			}
		} else if err != nil {
			all = append(all, describe(err))
		}
		return all
	})
}

// backlogs leaves out the inputs whose broker cannot tell, rather than calling them empty.
func (h *handler) backlogs() map[string]int64 {
	return ask(h, "backlogs", func(ctx context.Context) map[string]int64 {
		var (
			mu    sync.Mutex
			group errgroup.Group
		)
		group.SetLimit(parallelBacklogs)
		all := map[string]int64{}
		for _, b := range h.bindings() {
			if !b.Input {
				continue
			}
			group.Go(func() error {
				if count, err := h.host.Backlog(ctx, b.Name); err == nil {
					mu.Lock()
					defer mu.Unlock()
					all[b.Name] = count
				}
				return nil
			})
		}
		_ = group.Wait() // none fails
		return all
	})
}
