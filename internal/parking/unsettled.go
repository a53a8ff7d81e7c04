package parking

import (
	"errors"
	"sync"

	"github.com/streamhost/streamhost/internal/tokens"
	"github.com/streamhost/streamhost/sdk"
)

// unsettled finds a consumer's messages by token.
type unsettled struct {
	mu   sync.Mutex
	held tokens.Table[sdk.Message]
}

// detach keeps a message that is held for long from keeping its neighbours alive.
func detach(m *sdk.Message) { *m = m.Clone() }

func (u *unsettled) add(deliveries []sdk.Delivery) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.held.Straggler = detach
	for i := range deliveries {
		*u.held.Add(uint64(deliveries[i].Token)) = deliveries[i].Message
	}
}

func (u *unsettled) find(token sdk.Token) *sdk.Message {
	u.mu.Lock()
	defer u.mu.Unlock()
	if message := u.held.Find(uint64(token)); message != nil {
		return new(*message)
	}
	return nil
}

// remove forgets the settled deliveries, except those that can be settled again.
func (u *unsettled) remove(settlements []sdk.Settlement, failures []sdk.Failure) {
	var again map[sdk.Token]bool
	if len(failures) > 0 {
		again = map[sdk.Token]bool{}
		for _, failure := range failures {
			again[failure.Token] = !errors.Is(failure.Err, sdk.ErrStale)
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for i := range settlements {
		if token := settlements[i].Token; again == nil || !again[token] {
			u.held.Remove(uint64(token))
		}
	}
}
