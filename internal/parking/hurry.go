package parking

import (
	"sync"
	"time"

	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
)

type ladderName struct{ destination, group string }

// holders knows the latest holder of each rung, and when each ladder was last hurried,
// since a rung that is bound again has to carry on with that.
type holders struct {
	mu      sync.Mutex
	ladders map[ladderName]*ladder
}

type ladder struct {
	rungs   map[string]*delay.Holder
	hurried time.Time
}

// Hurry ends the wait of the retries that a binder from [Wrap] reads for a group. Later ones wait as usual.
func Hurry(wrapped sdk.Binder, destination, group string) {
	h := &wrapped.(*binder).holders
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.of(ladderName{destination, group})
	l.hurried = time.Now()
	for _, holder := range l.rungs {
		holder.Hurry(l.hurried)
	}
}

func (h *holders) add(name ladderName, rung string, holder *delay.Holder) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.of(name)
	l.rungs[rung] = holder
	holder.Hurry(l.hurried)
}

func (h *holders) of(name ladderName) *ladder {
	if h.ladders == nil {
		h.ladders = map[ladderName]*ladder{}
	}
	if h.ladders[name] == nil {
		h.ladders[name] = &ladder{rungs: map[string]*delay.Holder{}}
	}
	return h.ladders[name]
}
