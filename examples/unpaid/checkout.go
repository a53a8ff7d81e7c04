package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core"
)

type order struct {
	ID string `json:"id"`
}

type payment struct {
	Order string `json:"order"`
}

type status string

const (
	placed    status = "placed"
	paid      status = "paid"
	cancelled status = "cancelled"
)

// checkout cancels orders that are not paid in time. Any message may come
// twice, so each handler gives the same result the second time.
type checkout struct {
	timeToPay time.Duration

	mu     sync.Mutex
	orders map[string]status // a real service keeps these in its database
}

func register(host *core.Host, timeToPay time.Duration) {
	c := &checkout{timeToPay: timeToPay, orders: map[string]status{}}
	core.Function(host, "place", c.place)
	core.Consume(host, "pay", c.pay)
	core.Function(host, "expire", c.expire)
}

// advance moves an order on if it has the expected status, and returns the status that it then has.
func (c *checkout) advance(id string, from, to status) status {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.orders[id] == from {
		c.orders[id] = to
	}
	return c.orders[id]
}

func (c *checkout) place(_ context.Context, m core.Message[order]) (core.Reply, error) {
	c.advance(m.Payload.ID, "", placed)
	return core.ReplyWith(m.Payload, core.Delay(c.timeToPay)), nil
}

func (c *checkout) pay(_ context.Context, m core.Message[payment]) error {
	switch id := m.Payload.Order; c.advance(id, placed, paid) {
	case paid:
		return nil
	case cancelled:
		// Someone must refund this, so it is parked where they will find it.
		return core.Permanent(fmt.Errorf("order %s was cancelled before it was paid", id))
	default:
		// The payment may have overtaken its order, so it is worth another attempt.
		return fmt.Errorf("order %s is unknown", id)
	}
}

func (c *checkout) expire(_ context.Context, m core.Message[order]) (order, error) {
	if c.advance(m.Payload.ID, placed, cancelled) != cancelled {
		return order{}, core.ErrSkip
	}
	return m.Payload, nil
}
