package parking

import (
	"errors"
	"slices"
	"sort"
	"sync"

	"github.com/streamhost/streamhost/sdk"
)

// unsettled finds a consumer's messages by token. Every delivery passes through
// it, so it uses the order of tokens instead of a map.
type unsettled struct {
	mu   sync.Mutex
	held []held // by token
	// next is where the last removal ended, and so where the next one is likely to be.
	next    int
	settled int
}

const oldAge = 4

type held struct {
	token   sdk.Token
	settled bool
	// age counts the compactions that the message has outlasted.
	age     int32
	message sdk.Message
}

func (u *unsettled) add(deliveries []sdk.Delivery) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i := range deliveries {
		u.held = append(u.held, held{token: deliveries[i].Token, message: deliveries[i].Message})
	}
}

func (u *unsettled) index(token sdk.Token) (int, bool) {
	at := u.next
	if at >= len(u.held) || u.held[at].token != token {
		at = sort.Search(len(u.held), func(i int) bool { return u.held[i].token >= token })
	}
	return at, at < len(u.held) && u.held[at].token == token && !u.held[at].settled
}

func (u *unsettled) find(token sdk.Token) *sdk.Message {
	u.mu.Lock()
	defer u.mu.Unlock()
	at, ok := u.index(token)
	if !ok {
		return nil
	}
	message := u.held[at].message
	return &message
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
	for _, s := range settlements {
		if at, ok := u.index(s.Token); ok && !again[s.Token] {
			u.held[at] = held{token: s.Token, settled: true}
			u.next = at + 1
			u.settled++
		}
	}
	if u.settled > len(u.held)/2 {
		u.held = slices.DeleteFunc(u.held, func(h held) bool { return h.settled })
		u.next, u.settled = 0, 0
		for i := range u.held {
			if h := &u.held[i]; h.age < oldAge {
				if h.age++; h.age == oldAge {
					h.message = h.message.Clone() // so that it keeps no neighbour alive
				}
			}
		}
	}
}
