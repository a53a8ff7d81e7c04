package host

import (
	"maps"
	"slices"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/request"
)

// Asker returns the one asker of the output for a name in code.
func (h *Host) Asker(name string) (*request.Asker, error) {
	out, err := h.Output(name)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.askers[out] == nil {
		h.askers[out] = request.NewAsker(h.grace, h.Outputs, out)
	}
	return h.askers[out], nil
}

func (h *Host) allAskers() []*request.Asker {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.askers))
}

// Answerer returns a new one for an input that is being built.
func (h *Host) Answerer(in *inbound.Input) *request.Answerer {
	a := request.NewAnswerer(in)
	h.answerers = append(h.answerers, a)
	return a
}

// closeAskers must follow the inputs' drain, since their last handlers may ask.
func (h *Host) closeAskers() error {
	closing, cancel := binders.Lingering(h.grace)
	defer cancel()
	return binders.StopAll(closing, h.allAskers(), (*request.Asker).Close)
}
