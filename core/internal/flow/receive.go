package flow

import "time"

const (
	// horizon is how much work a member takes ahead, which is about how far apart a group's members finish.
	horizon = 100 * time.Millisecond
	// slack covers the gathering of acks and the scheduler, with at most mostSlack messages.
	slack, mostSlack = 25 * time.Millisecond, 1024
	// headroom is the window for each message that is in use.
	headroom = 1.5
	// Handlers count as waiting for messages if they could go faster by idleness.
	idleness = 1.1
	// longestStay bounds the time in use that a window grows for. A message that takes longer is in some queue.
	longestStay = 250 * time.Millisecond
	// longestRound ends a round that a slow handler draws out. A window shrinks once it has been too large for as long.
	longestRound = time.Second
)

// Bounds are those of an input's window.
type Bounds struct {
	// Least is what its handlers need, and what it starts with.
	Least int
	// Usual is what it has when the handlers are quick, or wait for messages that it keeps out.
	// Only a delay takes it further, and then within Bytes.
	Usual, Bytes int
}

// Load is the state of a consumer and of its input's handlers.
type Load struct {
	Now time.Duration
	// Settled and Bytes are the consumer's totals.
	Settled, Bytes int
	// Unsettled is what it holds, and Active the most that handlers have had at once since the last load.
	Unsettled, Active int
	// Finished and Busy are the input's totals, of messages and of a [Busy] clock.
	Finished int
	Busy     time.Duration
	// Starved says that a handler is free, and can take none of the unsettled messages.
	Starved bool
}

// Receive sizes the window of one consumer.
type Receive struct {
	bounds Bounds
	size   int
	meter  meter
	// trip is the shortest round trip to the broker, if measured.
	trip     time.Duration
	measured bool

	// first is the load that began the round, and active and blocked are its peaks.
	first           Load
	begun           bool
	active, blocked int
	// grownAt is the rate when the window last grew.
	grownAt float64
	// enough is the most that was wanted since lowSince. It is zero unless that is far below the size.
	enough   int
	lowSince time.Duration
}

// NewReceive returns a window of the least size.
func NewReceive(bounds Bounds) *Receive { return &Receive{bounds: bounds, size: bounds.Least} }

// Size is in messages.
func (r *Receive) Size() int { return r.size }

// Trip notes a round trip to the broker.
func (r *Receive) Trip(took time.Duration) {
	if !r.measured || took < r.trip {
		r.trip, r.measured = took, true
	}
}

// Observe takes the load soon after messages have come or gone, and whenever a handler falls idle at a full window.
func (r *Receive) Observe(l Load) {
	if !r.begun {
		r.begin(l)
	}
	r.active = max(r.active, l.Active)
	if l.Starved {
		r.blocked = max(r.blocked, l.Unsettled)
	}
	// A count window, a Hold or a run of one key may never end without more.
	if l.Starved && l.Unsettled >= r.size && r.size < r.bounds.Usual {
		r.size, r.enough = min(2*r.size, r.bounds.Usual), 0
	}
	settled, took := l.Settled-r.first.Settled, l.Now-r.first.Now
	if settled == 0 || took < max(r.trip, shortestRound) || settled < r.size && took < longestRound {
		return
	}
	r.meter.add(settled, l.Bytes-r.first.Bytes)
	r.meter.endRound(l.Now)
	r.resize(l, r.wanted(l))
	r.begin(l)
}

func (r *Receive) begin(l Load) {
	r.first, r.meter.began, r.active, r.blocked = l, l.Now, 0, 0
	r.begun = r.begun || l.Unsettled+l.Settled > 0
}

func (r *Receive) wanted(l Load) int {
	usual := float64(r.bounds.Usual)
	// capacity is the rate at which the handlers would go if they never had to wait.
	capacity := float64(l.Finished-r.first.Finished) / max(l.Busy-r.first.Busy, time.Microsecond).Seconds()
	rate := min(r.meter.rate(), capacity)
	path, spare := r.meter.cover(rate, r.trip), min(r.meter.cover(rate, slack), mostSlack)

	inUse := min(headroom*float64(r.active), max(usual, rate*longestStay.Seconds()))
	if rate < growth*r.grownAt || capacity < idleness*rate { // more in use has not paid, or cannot
		inUse = min(inUse, max(usual, float64(r.size))-path)
	}
	work := capacity * horizon.Seconds()
	if l.Settled-r.first.Settled < r.size { // these few may have had most of their work in the round before
		work = min(work, float64(r.size))
	}
	ahead := min(max(work, headroom*float64(r.blocked)), usual)
	wanted := min(max(path+max(inUse, spare), ahead), max(usual, r.meter.most(r.bounds.Bytes)))
	return max(int(wanted), r.bounds.Least, min(r.size, r.active+1))
}

// resize leaves small differences alone, since a change may cost the binder a few round trips.
func (r *Receive) resize(l Load, wanted int) {
	r.grownAt = min(r.grownAt, r.meter.rate())
	switch {
	case float64(wanted) > growth*float64(r.size), wanted >= r.bounds.Usual && r.size < r.bounds.Usual:
		r.size, r.enough, r.grownAt = wanted, 0, r.meter.rate()
	case wanted > r.size/2:
		r.enough = 0
	case r.enough == 0:
		r.enough, r.lowSince = wanted, l.Now
	case l.Now-r.lowSince < longestRound:
		r.enough = max(r.enough, wanted)
	default:
		r.size, r.enough = max(r.enough, wanted), 0
	}
}

// Busy is a clock that runs as fast as the share of an input's handlers that are not waiting for messages.
type Busy struct {
	// Waiting counts those that are.
	Waiting int

	idle, at time.Duration
}

// Read must come before each change to Waiting.
func (b *Busy) Read(now time.Duration, handlers int) time.Duration {
	if b.Waiting > 0 {
		b.idle += (now - b.at) / time.Duration(handlers) * time.Duration(b.Waiting)
	}
	b.at = now
	return now - b.idle
}
