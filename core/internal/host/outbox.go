package host

import (
	"context"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/internal/outbound"
)

// These let core/outbox see behind core's types. Package core sets them.
var (
	// Of takes a *core.Host.
	Of func(any) *Host
	// Unwrap splits what an application sends into its payload and the options that it carries.
	Unwrap func(any) (outbound.Payload, []outbound.Option)
)

// Outbox is what an operator can do with one.
type Outbox interface {
	// Status asks no database: it is from the latest count, which is some seconds old.
	Status() OutboxStatus
	// SetAside lists the oldest rows that a broker has refused for good, up to a limit.
	SetAside(ctx context.Context, limit int) ([]SetAsideRow, error)
	// Release has a row that is set aside sent again, followed by the rest of its key.
	Release(ctx context.Context, row int64) error
	// Discard deletes the message of a row that is set aside, so that the rest of its key goes on.
	Discard(ctx context.Context, row int64) error
}

// OutboxStatus describes an outbox's table, which all instances share.
type OutboxStatus struct {
	// Table is the table's name.
	Table string
	// Backlog counts the rows, those that are set aside included. Above 10,000 it may be an estimate.
	Backlog, SetAside int64
	// Oldest is the age of the oldest row.
	Oldest time.Duration
	// Stall says why some rows make no progress.
	Stall string
	// Err says why the table could not be counted. The figures are then from before.
	Err error
}

// SetAsideRow is a message that cannot be sent.
type SetAsideRow struct {
	// Row is its number in the table, and ID the message's id.
	Row                     int64
	ID, Output, Destination string
	Key                     []byte
	Reason                  string
	Age                     time.Duration
}

// Relay is an outbox as its host runs it.
type Relay interface {
	Outbox
	// Prepare is called once the inputs are planned, and before anything is bound.
	Prepare(context.Context) error
	// Start is called when messages may flow. The relay begins no more sends once quit ends.
	Start(quit, grace context.Context)
	// AwaitSends waits until nothing is left that could be sent now.
	AwaitSends(context.Context)
	Close(context.Context) error
}

// AddRelay registers one, and any mistake for Start to report.
func (h *Host) AddRelay(mistake error, relay Relay) {
	h.register(func(r *registrations) {
		r.relays, r.errs, h.Outputs.Storing = append(r.relays, relay), append(r.errs, mistake), true
	})
}

// Relays returns those that are registered.
func (h *Host) Relays() []Relay {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.registered.relays)
}

// Calls reports whether an input calls a function of that name, and whether it does so with the results of another.
func (h *Host) Calls(in Input, name string) (calls, composed bool) {
	chains := slices.Clone(in.Planned.Chains)
	for _, routed := range in.Planned.Routed {
		chains = append(chains, routed...)
	}
	for _, chain := range chains {
		at := slices.IndexFunc(chain.Functions, func(i int) bool { return h.registered.functions[i].Name == name })
		calls, composed = calls || at >= 0, composed || at > 0
	}
	return calls, composed
}

func (h *Host) awaitSends(ctx context.Context) {
	for _, relay := range h.Relays() {
		relay.AwaitSends(ctx)
	}
	h.Outputs.AwaitSends(ctx)
}
