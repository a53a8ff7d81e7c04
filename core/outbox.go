package core

import "github.com/streamhost/streamhost/core/internal/host"

type (
	// Outbox is an operator's view of one that package outbox has added to a host.
	Outbox = host.Outbox
	// OutboxStatus describes an outbox's table.
	OutboxStatus = host.OutboxStatus
	// SetAsideRow is a message in an outbox that cannot be sent.
	SetAsideRow = host.SetAsideRow
)

func init() {
	host.Of = func(h any) *host.Host { return h.(*Host).inner }
	host.Unwrap = payloadOf[any]
}

// Outboxes returns the host's outboxes, in the order in which they were added.
func (h *Host) Outboxes() []Outbox {
	var all []Outbox
	for _, relay := range h.inner.Relays() {
		all = append(all, relay)
	}
	return all
}
