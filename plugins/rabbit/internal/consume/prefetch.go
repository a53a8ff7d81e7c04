package consume

import (
	"time"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
)

const (
	// defaultDeliveryLimit is that of quorum queues since RabbitMQ 4.0. Keeping a
	// margin below it lets a message survive crashes while it is being parked.
	defaultDeliveryLimit, deliveryMargin = 20, 3
	// fewReturns is what any sensible limit allows, also one that a policy sets and no client can see.
	fewReturns = 3
	// patience is how long the host may hold all that was fetched before it is taken to need more.
	patience = time.Second
)

// prefetch sizes the prefetch on a quorum queue with a delivery limit. When a consumer ends, all that
// it held counts as returned, whether or not a handler had started it. So a consumer starts with one
// message, and takes more only while those at the head of the queue can afford another return.
//
// A batch, a count window or a Hold settles nothing until it has more, and looks just like a
// stuck handler. That is given more too, but ever more slowly, and never for a message's last return.
type prefetch struct {
	size, window int
	ordered      bool
	// Below low returns the whole window is fetched, and from high on more comes only slowly. At last a message is parked.
	low, high, last int64
	timeout         timeout

	// returns is that of the latest message, and unacked counts those that use up the size.
	returns int64
	unacked int
	// moved is when a message last came or went, and pace how long the host last took for one.
	moved time.Time
	pace  time.Duration
	// prompt counts the latest messages that were settled well within the timeout.
	prompt int
	// trusted is set once the host's size is followed.
	trusted bool
}

// timeout is the broker's consumer timeout, and the host's pace when that struck. It is zero until then.
type timeout struct{ limit, pace time.Duration }

// newPrefetch returns nil if the queue is not known to have a limit.
func newPrefetch(quorum config.Quorum, hasDefault, ordered bool, window int) *prefetch {
	p := &prefetch{size: 1, window: window, ordered: ordered, last: defaultDeliveryLimit - deliveryMargin}
	limited := hasDefault
	if quorum.Enabled && quorum.DeliveryLimit != nil {
		p.last, limited = *quorum.DeliveryLimit, *quorum.DeliveryLimit >= 0
	}
	if !limited {
		return nil
	}
	p.high = min((p.last+deliveryMargin)/2, p.last-1)
	p.low = min(fewReturns, p.high)
	// The queue puts a returned message behind others that were returned before, so a small prefetch can cost the order.
	if ordered {
		p.low = p.high
	}
	p.high = max(p.high, 1)
	return p
}

// exhausted reports whether the queue would soon drop a message that went back to it.
func (p *prefetch) exhausted(e *envelope) bool { return p != nil && e.Returns() >= max(p.last, 1) }

func (p *prefetch) arrived(e *envelope) {
	p.returns, p.moved = e.Returns(), e.arrived
	p.unacked++
}

// settled notes a round of answers, of which some had used up the size, and the oldest had waited for age.
func (p *prefetch) settled(all, atSize int, age time.Duration) {
	p.unacked -= atSize
	p.pace, p.moved = time.Since(p.moved)/time.Duration(all), time.Now()
	p.prompt += all
	if age > p.timeout.limit/4 {
		p.prompt = 0
	}
}

// idle is how long the host has held all that it may, and settled nothing.
func (p *prefetch) idle() time.Duration {
	if p.unacked < p.size {
		return 0
	}
	return time.Since(p.moved)
}

// next returns the size to go on with, given how long the host has asked for more in vain.
// It changes only while the prefetch is used up, when no message is on its way.
func (p *prefetch) next(starved time.Duration) int {
	const mostDoublings = 6
	wait := max(patience<<min(max(p.returns-p.high+1, 0), mostDoublings), 4*p.timeout.pace)
	switch {
	case p.unacked < p.size || p.returns >= max(p.high, p.last-1):
		return p.size
	case p.fresh():
		return p.window
	case p.returns < p.low && p.prompt >= p.size, starved > wait:
		return min(2*p.size, p.window)
	}
	return p.size
}

// fresh reports whether the prefetch is used up, by messages that need no care.
func (p *prefetch) fresh() bool {
	return p.unacked >= p.size && p.returns < p.low && p.timeout.limit == 0
}

// mayGrow reports whether the host may have more than the window.
func (p *prefetch) mayGrow() bool { return p == nil || p.timeout.limit == 0 }

// splits reports whether a partition's consumer may hold only some of the messages that were returned
// before. If it ended so, the queue would put those behind the others.
func (p *prefetch) splits() bool { return p.ordered && p.returns > 0 }

// affordsOrder reports whether all of those can spare a return, just to stay in order.
func (p *prefetch) affordsOrder() bool { return p.returns < max(p.high, p.last-deliveryMargin) }

// affords is like affordsOrder for a queue that is no partition, whose order is worth only a few returns.
func (p *prefetch) affords(returns int64) bool { return p == nil || returns < p.low }
