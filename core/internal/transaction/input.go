package transaction

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
)

type partitionID struct {
	source string
	number int
}

// partition has its unsettled inputs in the order of delivery. Those of
// [sdk.NoPartition] commit in any order.
type partition struct {
	partitionID
	inputs []*Input
	// picked is how many of the first inputs have been considered for the next transaction.
	picked int
	// gap is the last token that is known to follow a released message.
	gap sdk.Token
}

func (p *partition) ordered() bool { return p.number != sdk.NoPartition }

// Input is a delivery on its way into a transaction. The committer's lock guards it.
type Input struct {
	committer *Committer
	delivery  Delivery
	partition *partition
	joints    []*joint
	token     sdk.Token
	reason    string
	// received is what it counts against the window, and size against a transaction's budget.
	received, size int
	failures       atomic.Int32
	// spoiled is one more than failures was when the input last lost a result to another's failure.
	spoiled atomic.Int32
	// action is zero until it is finished.
	action sdk.Action
	// A doomed input is released however it ends, since one that must commit before or with it has been.
	doomed bool
	// delayed keeps it out of transactions for a while. If its results wait, later ones must not overtake them.
	delayed, resultsWait bool
	picked, done         bool
}

// Admit takes a session's deliveries. each must pass them to admit in their order, with their sizes.
func (c *Committer) Admit(each func(admit func(Delivery, *sdk.Delivery, int) *Input)) {
	const slabSize = 32
	c.mu.Lock()
	defer c.mu.Unlock()
	var p *partition
	each(func(d Delivery, message *sdk.Delivery, size int) *Input {
		id := partitionID{message.Source, message.Partition}
		if c.Returned {
			id.source = ""
		}
		if p == nil || p.partitionID != id {
			if c.partitions[id] == nil {
				c.partitions[id] = &partition{partitionID: id}
			}
			p = c.partitions[id]
		}
		if len(c.slab) == 0 {
			c.slab = make([]Input, slabSize)
		}
		in := &c.slab[0]
		in.committer, in.delivery, in.partition, in.token = c, d, p, message.Token
		in.received, in.size, in.doomed = size, messageOverhead, message.Token <= p.gap
		c.slab, p.inputs = c.slab[1:], append(p.inputs, in)
		return in
	})
}

// Fail voids the results that the input has so far.
func (in *Input) Fail() { in.failures.Add(1) }

// Settle finishes the input. A partition's may be released only if it is revoked. It never blocks.
func (in *Input) Settle(action sdk.Action, reason string) {
	c := in.committer
	var r retraction
	defer r.announce(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return
	}
	if action == sdk.Ack && in.Spoiled() && !in.doomed {
		r.redo(in)
		r.spread()
		return
	}
	in.action, in.reason = action, reason
	switch {
	case in.doomed:
		c.release(in)
	case action == sdk.Release:
		c.doom(in)
	case action == sdk.Park:
		in.size += in.received
	}
	c.gathered.Messages++
	c.gathered.Bytes += max(in.received, in.size)
	if c.gathered.Messages == 1 {
		c.work.Raise()
	}
	if c.gathered.Messages >= c.Window.Messages/4 || c.gathered.Bytes >= c.Window.Bytes/4 {
		c.urgent.Raise()
	}
}

func (c *Committer) release(in *Input) {
	in.action, c.releases = sdk.Release, append(c.releases, in)
	c.work.Raise()
	c.urgent.Raise()
}

var errOutOfOrder = errors.New("results stood for messages that went back to their group, and for others that stay")

// doom has an input released, with all that can commit only after or with it. It needs the lock.
func (c *Committer) doom(first *Input) {
	for todo := []*Input{first}; len(todo) > 0; {
		in := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if in.doomed {
			continue
		}
		in.doomed = true
		if in.action != 0 {
			c.release(in)
		}
		for _, j := range in.joints {
			if j.doomed || j.failed() {
				continue
			}
			j.doomed = true
			for _, a := range j.attempts {
				todo = append(todo, a.Input)
			}
		}
		p := in.partition
		if !p.ordered() {
			continue
		}
		p.gap = c.Revoked(p.number)
		if in.token > p.gap && c.ended == nil {
			// Only a new consumer gets this message again ahead of those behind it.
			c.ended = errOutOfOrder
			c.work.Raise()
		}
		at, _ := slices.BinarySearchFunc(p.inputs, in.token, func(other *Input, token sdk.Token) int { return cmp.Compare(other.token, token) })
		if at+1 < len(p.inputs) {
			todo = append(todo, p.inputs[at+1])
		}
	}
}

// pick marks the inputs of the next transaction: the finished prefix of each
// partition, within a share of the budget, less what is joined to any other
// input. It reports whether the budget has left some out. It needs the lock.
func (c *Committer) pick(budget int) (picked []*Input, more bool) {
	active := 0
	for _, p := range c.partitions {
		if len(p.inputs) > 0 {
			active++
		}
	}
	for _, p := range c.partitions {
		p.picked = 0
		for used := 0; p.picked < len(p.inputs); p.picked++ {
			in := p.inputs[p.picked]
			ready := in.action != 0 && !in.doomed && !in.delayed
			if !ready && p.ordered() || in.resultsWait {
				break
			}
			if !ready {
				continue
			}
			if used > budget/active {
				more = true
				break
			}
			in.picked, used, picked = true, used+in.size, append(picked, in)
		}
	}
	seen := map[*joint]bool{}
	for _, in := range picked {
		for _, j := range in.joints {
			if !seen[j] && slices.ContainsFunc(j.attempts, func(a attempt) bool { return !a.picked }) {
				unpick(j)
			}
			seen[j] = true
		}
	}
	leftOut := func(in *Input) bool { return !in.picked }
	if at := slices.IndexFunc(picked, leftOut); at >= 0 && (c.joined == nil || c.joined.done) {
		c.joined, c.joinedAt = picked[at], time.Now()
	}
	return slices.DeleteFunc(picked, leftOut), more
}

// Stall says why finished inputs do not commit, once one has long waited for others that
// share its results. The committer may be nil.
func (c *Committer) Stall() string {
	if c == nil {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.joined == nil || c.joined.done || time.Since(c.joinedAt) < telemetry.StallTime {
		return ""
	}
	return "finished messages cannot commit before others that share a result with them; in a transaction, windows must not always overlap"
}

// unpick takes a joint's inputs out of the next transaction, with all that can commit only after or with them.
func unpick(first *joint) {
	todo := []*joint{first}
	drop := func(in *Input) {
		in.picked = false
		todo = append(todo, in.joints...)
	}
	for seen := map[*joint]bool{}; len(todo) > 0; {
		j := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if seen[j] || j.failed() {
			continue
		}
		seen[j] = true
		for _, a := range j.attempts {
			for p := a.partition; a.picked && p.ordered(); p.picked-- {
				drop(p.inputs[p.picked-1])
			}
			if a.picked {
				drop(a.Input)
			}
		}
	}
}
