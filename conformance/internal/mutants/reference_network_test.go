package mutants

import (
	"cmp"
	"context"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/internal/faultproxy"
)

// refHeartbeat is how long the reference takes to notice that its broker has fallen silent.
const refHeartbeat = 20 * time.Second

// refNetwork plays the fault proxy for one process.
type refNetwork struct{ *refBinder }

func (b *refBinder) SimulatedNetwork() rig.Network { return refNetwork{b} }

func (n refNetwork) Impair(fault faultproxy.Fault) {
	n.broker.locked(func() {
		n.fault = fault
		for _, p := range n.producers {
			p.flush()
			p.topic.dispatch()
		}
	})
	n.mended.Raise()
}

func (n refNetwork) Cut() {
	n.broker.locked(n.cut)
	n.CutHalfOpen()
}

func (n refNetwork) CutClientSide() {
	n.broker.locked(func() {
		for _, c := range n.consumers {
			c.halfOpen = !c.broken
			c.fail()
		}
		n.cut()
	})
}

func (n refNetwork) CutHalfOpen() {
	n.broker.locked(func() {
		for _, c := range n.consumers {
			if c.halfOpen {
				c.disconnect()
				c.topic.dispatch()
			}
		}
	})
}

func (n refNetwork) CutBrokerSide() {
	n.Impair(faultproxy.Fault{Hold: true})
	time.AfterFunc(cmp.Or(n.broker.heartbeat, refHeartbeat), func() {
		n.Cut()
		n.Impair(faultproxy.Fault{})
	})
}

// Accepted counts one connection, and another after each cut.
func (n refNetwork) Accepted() (count int) {
	n.broker.locked(func() { count = n.cuts + 1 })
	return count
}

func (n refNetwork) OpenAmong(first int) int { return max(0, min(1, first-n.Accepted()+1)) }

func (n refNetwork) Carried() (count int) {
	n.broker.locked(func() { count = n.carried })
	return count
}

// reach is a round trip to the broker.
func (b *refBinder) reach(ctx context.Context) (err error) {
	if b.broker.roundTrip != nil {
		return b.broker.roundTrip(ctx, b)
	}
	return b.awaitAnswer(ctx)
}

// await is the round trip of one of the calls that are used less.
func (b *refBinder) await(ctx context.Context, method string) error {
	if b.broker.deafIn == method {
		ctx = context.WithoutCancel(ctx)
	}
	return b.awaitAnswer(ctx)
}

func (b *refBinder) awaitAnswer(ctx context.Context) error {
	var fault faultproxy.Fault
	switch answered := b.mended.Until(ctx, func() bool { b.broker.locked(func() { fault = b.fault }); return !fault.Hold }); {
	case !answered && fault.Hold:
		return ctx.Err()
	case fault.Refuse:
		return errLost
	}
	return nil
}
