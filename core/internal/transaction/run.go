package transaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// pause follows a transaction, unless a quarter of the window is finished
	// sooner. Each costs a broker as much as a thousand messages do.
	pause = 20 * time.Millisecond
	// retryWait spaces the tries at what a broker has turned away.
	retryWait = 500 * time.Millisecond
	// A broker limits how long a transaction may last. So the budget starts small,
	// doubles while transactions are quick, and halves when one is slow.
	firstBudget = 64 << 10
	quick, slow = 500 * time.Millisecond, 2 * time.Second
	// messageOverhead lets empty messages count.
	messageOverhead = 64
)

// Consumer is a transactional one.
type Consumer interface {
	sdk.Consumer
	sdk.Transactor
}

// Run commits whatever is finished, until drained is closed or the consumer is
// of no more use. It then discards the results that are left.
func (c *Committer) Run(ctx context.Context, consumer Consumer, drained <-chan struct{}) error {
	defer c.end()
	var paused, retry <-chan time.Time
	for last, retrying := false, false; !last; {
		select {
		case <-c.work:
		case <-retry:
			retry, retrying = nil, true
			c.resume()
		case <-drained:
			last = true
		case <-ctx.Done():
			return ctx.Err()
		}
		if paused != nil && !last {
			select {
			case <-paused:
			case <-c.urgent:
			}
		}
		stuck, err := c.flush(ctx, consumer)
		switch {
		case err != nil:
			return err
		case stuck != nil:
			c.Stuck(stuck)
			retry = cmp.Or(retry, time.After(retryWait))
		case retrying:
			c.Stuck(nil)
		}
		paused, retrying = time.After(pause), false
	}
	return nil
}

func (c *Committer) end() {
	c.mu.Lock()
	left := c.results
	c.results, c.ended, c.busy = nil, errVoid, false
	c.mu.Unlock()
	c.room.Raise()
	for _, r := range left {
		r.output.Discard(errVoid)
	}
}

// resume gives the delayed inputs another try. A rebalance does not wait for them.
func (c *Committer) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, in := range c.delayed {
		in.delayed, in.resultsWait = false, false
		if in.token <= c.Revoked(in.partition.number) {
			c.doom(in)
		}
	}
	c.delayed = nil
}

// flush makes transactions until the budget leaves nothing out. stuck is why it has delayed some inputs.
func (c *Committer) flush(ctx context.Context, consumer Consumer) (stuck, _ error) {
	defer func() {
		c.mu.Lock()
		c.busy = false
		c.mu.Unlock()
		c.room.Raise()
	}()
	for more := true; more; {
		t, err := c.next()
		if err == nil {
			err = c.giveBack(ctx, consumer, t.releases)
		}
		if err != nil || len(t.inputs) == 0 {
			return stuck, err
		}
		started := time.Now()
		err = consumer.Transact(ctx, t.Transaction)
		aborted, isAbort := errors.AsType[*sdk.AbortError](err)
		switch {
		case isAbort:
			why, err := c.blame(t, aborted)
			if err != nil {
				return nil, err
			}
			stuck = cmp.Or(stuck, why)
		case err != nil:
			return nil, err
		default:
			c.committed(t)
			c.adjustBudget(time.Since(started), t.more)
			more = t.more
		}
	}
	return stuck, nil
}

func (c *Committer) adjustBudget(took time.Duration, usedUp bool) {
	if took > slow {
		c.budget = max(c.budget/2, firstBudget)
	} else if took < quick && usedUp {
		c.budget *= 2
	}
}

// attempted is a transaction, and what it was made of.
type attempted struct {
	sdk.Transaction
	inputs []*Input
	// results line up with the outputs and their messages.
	results [][]result
	// releases go ahead of it.
	releases []*Input
	more     bool
}

// next makes the next transaction, which may be empty, and discards the results that are void.
func (c *Committer) next() (t attempted, _ error) {
	var void []Output
	defer func() {
		for _, output := range void {
			output.Discard(errVoid)
		}
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return t, c.ended
	}
	select {
	case <-c.urgent:
	default:
	}
	clear(c.joints)
	t.releases, c.releases, c.gathered, c.busy = c.releases, nil, sdk.Limit{}, true
	c.retire(t.releases)
	t.inputs, t.more = c.pick(c.budget)
	for budget := 2 * c.budget; len(t.inputs) == 0 && t.more; budget *= 2 { // a batch may be larger than the budget
		t.inputs, t.more = c.pick(budget)
	}
	t.Settlements = settlementsOf(t.inputs)

	var last *sdk.ProducerSpec
	places, at := map[*sdk.ProducerSpec]int{}, 0
	c.results = slices.DeleteFunc(c.results, func(r result) bool {
		if r.void() {
			void, c.resultBytes = append(void, r.output), c.resultBytes-r.size
			return true
		}
		if !r.origin.picked {
			return false
		}
		if r.spec != last {
			if _, known := places[r.spec]; !known {
				room := len(t.inputs) >> min(4*len(places), 16) // most transactions have one output, with a result for each input
				places[r.spec] = len(t.Outputs)
				t.Outputs = append(t.Outputs, sdk.Output{Spec: *r.spec, Messages: make([]sdk.Message, 0, room)})
				t.results = append(t.results, make([]result, 0, room))
			}
			last, at = r.spec, places[r.spec]
		}
		t.Outputs[at].Messages, t.results[at] = append(t.Outputs[at].Messages, *r.message), append(t.results[at], r)
		return true
	})
	return t, nil
}

func settlementsOf(inputs []*Input) []sdk.Settlement {
	settlements := make([]sdk.Settlement, len(inputs))
	for i, in := range inputs {
		settlements[i] = sdk.Settlement{Token: in.token, Action: in.action, Reason: in.reason}
	}
	return settlements
}

// retire takes inputs off their partitions. It needs the lock.
func (c *Committer) retire(inputs []*Input) {
	if len(inputs) == 0 {
		return
	}
	for _, in := range inputs {
		in.done, in.joints = true, nil
	}
	for _, p := range c.partitions {
		p.inputs = slices.DeleteFunc(p.inputs, func(in *Input) bool { return in.done })
	}
}

func (c *Committer) giveBack(ctx context.Context, consumer Consumer, inputs []*Input) error {
	if len(inputs) == 0 {
		return nil
	}
	failures, err := consumer.Settle(ctx, settlementsOf(inputs))
	for _, failure := range failures {
		if !errors.Is(failure.Err, sdk.ErrStale) {
			err = fmt.Errorf("releasing a message: %w", failure.Err)
		}
	}
	c.announce(inputs)
	return err
}

// announce tells the session of inputs that the binder has settled.
func (c *Committer) announce(inputs []*Input) {
	freed := sdk.Limit{Messages: len(inputs)}
	for _, in := range inputs {
		freed.Bytes += in.received
		in.delivery.Settled(in.action)
		in.delivery = nil // or each slab of inputs would keep the one before it alive
	}
	c.Freed(freed)
}

func (c *Committer) committed(t attempted) {
	bytes := 0
	for _, results := range t.results {
		run := make([]work.Output, len(results))
		for i, r := range results {
			run[i], bytes = r.output, bytes+r.size
		}
		results[0].output.Confirm(run)
	}
	c.mu.Lock()
	c.retire(t.inputs)
	c.resultBytes -= bytes
	c.mu.Unlock()
	c.room.Raise()
	c.announce(t.inputs)
}
