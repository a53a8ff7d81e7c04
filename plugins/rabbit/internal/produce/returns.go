package produce

import (
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
)

// returns tells which unconfirmed messages the broker has returned. A return has
// no delivery tag, so each message needs a mark: its id or, if it has none or
// another that is unconfirmed has the same, a number.
type returns struct {
	prefix string

	mu       sync.Mutex
	sequence uint64
	marks    map[string]marked
}

type marked struct {
	unconfirmed int
	// shared is set if several messages have had the mark, for lack of room for a number.
	shared, returned bool
}

func newReturns() *returns { return &returns{prefix: codec.NewNumbering(), marks: map[string]marked{}} }

func (r *returns) mark(out *codec.Outgoing, frameSize int) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	mark := out.MessageId
	if _, taken := r.marks[mark]; (taken || mark == "") && out.PropertiesSize()+codec.NumberSize <= frameSize {
		r.sequence++
		mark = out.Number(r.prefix, r.sequence)
	}
	state, taken := r.marks[mark]
	state.unconfirmed, state.shared = state.unconfirmed+1, taken
	r.marks[mark] = state
	return mark
}

func (r *returns) note(back *amqp.Return) {
	r.mu.Lock()
	defer r.mu.Unlock()
	mark := codec.MarkOf(back, r.prefix)
	if state, known := r.marks[mark]; known {
		state.returned = true
		r.marks[mark] = state
	}
}

// take is called once for each message, when the broker has answered.
func (r *returns) take(mark string) marked {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.marks[mark]
	state.unconfirmed--
	if state.unconfirmed == 0 {
		delete(r.marks, mark)
	} else {
		r.marks[mark] = state
	}
	return state
}
