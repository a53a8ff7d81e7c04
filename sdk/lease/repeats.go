package lease

import "github.com/streamhost/streamhost/sdk"

// Repeats tells a message that comes again while the member still holds it, because its renewal was
// late. Skip it, if the first delivery's ack still counts. Only the goroutine that fetches may use it.
type Repeats[T any, ID comparable] struct {
	inbox *sdk.Inbox[T]
	id    func(T) ID
	// held is costly to make, so it lasts while fetches bring only its messages.
	held         map[ID]bool
	seen, missed bool
}

// NewRepeats takes what identifies a message in all its deliveries.
func NewRepeats[T any, ID comparable](inbox *sdk.Inbox[T], id func(T) ID) *Repeats[T, ID] {
	return &Repeats[T, ID]{inbox: inbox, id: id}
}

// Holds is called for each fetched message.
func (r *Repeats[T, ID]) Holds(id ID, redelivered bool) bool {
	if redelivered && r.held == nil {
		r.held = map[ID]bool{}
		for _, handle := range r.inbox.Unsettled() {
			r.held[r.id(handle)] = true
		}
	}
	r.seen, r.missed = true, r.missed || !r.held[id]
	return r.held[id]
}

// Fetched is called after each fetch.
func (r *Repeats[T, ID]) Fetched() {
	if r.missed || !r.seen {
		r.held = nil
	}
	r.seen, r.missed = false, false
}
