// Package transaction is the committer of a transactional input. It keeps results
// in memory until their inputs and all earlier ones of their partitions are
// finished, and then hands both to the binder in one call. So no transaction is
// open while a handler runs or waits.
package transaction

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Output is a finished message that can be part of a transaction. After Stage,
// it ends with Confirm, a final Refuse, or Discard.
type Output interface {
	work.Output
	// Stage waits while the message's binding is paused or stopped, and returns
	// what the binder is to get. Messages of one binding and destination share
	// their spec. A nil spec means that it has failed, and its unit has been told.
	Stage(*binders.Binder) (*sdk.ProducerSpec, *sdk.Message)
	// Confirm ends a run of messages with one spec, of which this is the first.
	Confirm(run []work.Output)
	// Refuse takes the broker's refusal. It returns the failure of the message's
	// inputs, or nil if the message is to be tried again.
	Refuse(error) error
}

// Delivery is a received message, as its session knows it. No method blocks.
type Delivery interface {
	work.Input
	// Transacted returns what [Committer.Admit] gave it.
	Transacted() *Input
	// Reopen fails a delivery that was acked, since one of its results was refused.
	Reopen(error)
	// Redo has a delivery that was acked handled again, at no cost to it, since it shares a result with one that has failed.
	Redo()
	// Settled says that the binder has applied the delivery's settlement.
	Settled(sdk.Action)
}

// Session is what a committer needs of the consumer that it serves.
type Session struct {
	Binder *binders.Binder
	Window sdk.Limit
	// Returned is set for a return path, where messages from several sources may share a partition.
	Returned bool
	// Revoked returns the last token of a partition that the binder has asked back, or zero.
	Revoked func(partition int) sdk.Token
	// Spoiled says that [Input.Spoiled] has become true for some inputs.
	Spoiled func()
	// Freed gives room back to the window.
	Freed func(sdk.Limit)
	// Stuck says why some deliveries cannot commit for now, and nil ends that.
	Stuck func(error)
}

// Committer is the [work.Committer] of one session.
type Committer struct {
	Session
	// work is raised by the first settlement since the last transaction, and urgent by one that must not wait for more.
	work, urgent wake.Signal
	// room is raised when results leave.
	room wake.Broadcast
	// budget bounds a transaction's bytes. Only Run uses it.
	budget int

	mu         sync.Mutex
	partitions map[partitionID]*partition
	// slab spares inputs an allocation each.
	slab []Input
	// results are in the order in which they were sent.
	results     []result
	resultBytes int
	// joints spares the results of one unit a joint each. It is emptied for each transaction.
	joints   map[*work.Unit]*joint
	releases []*Input
	// delayed are the inputs that have kept a transaction from committing.
	delayed []*Input
	// joined has been finished since joinedAt, and was then left out for an input that shares a result with it.
	joined   *Input
	joinedAt time.Time
	// gathered is what has been settled since the last transaction.
	gathered sdk.Limit
	// busy is set while transactions follow each other, and so will make room.
	busy bool
	// ended is why no more transactions can follow.
	ended error
}

// New returns a committer, which does nothing without [Committer.Run].
func New(session Session) *Committer {
	return &Committer{
		Session: session, work: wake.NewSignal(), urgent: wake.NewSignal(), budget: firstBudget,
		partitions: map[partitionID]*partition{}, joints: map[*work.Unit]*joint{},
	}
}

// result is an output that waits for a transaction.
type result struct {
	output  Output
	spec    *sdk.ProducerSpec
	message *sdk.Message
	size    int
	// origin is its only input, or else the first of its joint.
	origin attempt
	joint  *joint
}

// attempt is an input, and how often that had failed when a result was sent.
type attempt struct {
	*Input
	failures int32
}

func (a attempt) failed() bool { return a.failures != a.Input.failures.Load() }

// joint is the inputs of a batch or window that has results. They commit together.
type joint struct {
	attempts []attempt
	doomed   bool
	// retracted is set once an input has failed whose share the results hold.
	retracted bool
}

// failed reports whether the results are void. A batch's outlast the inputs that its handler names as failed.
func (j *joint) failed() bool {
	return j.retracted || !slices.ContainsFunc(j.attempts, func(a attempt) bool { return !a.failed() })
}

func (r *result) void() bool {
	if r.joint != nil {
		return r.origin.doomed || r.joint.failed()
	}
	return r.origin.doomed || r.origin.failed()
}

var (
	errVoid    = errors.New("its input has failed, or has gone back to its group")
	errLost    = failure.Mark(errVoid, failure.Requeue)
	errSpanned = failure.Mark(errors.New("a result stands for messages of several subscriptions, which cannot share a transaction; "+
		"derive it from one destination's messages"), failure.Permanent)
)

// Send implements [work.Committer]. It blocks while the results that wait outweigh the window.
func (c *Committer) Send(u *work.Unit, sent work.Output) {
	r := result{output: sent.(Output)}
	if r.spec, r.message = r.output.Stage(c.Binder); r.spec == nil {
		return
	}
	r.size = r.message.Size() + messageOverhead
	c.mu.Lock()
	for c.busy && c.resultBytes >= c.Window.Bytes {
		room := c.room.Next()
		c.mu.Unlock()
		<-room
		c.mu.Lock()
	}
	err := c.add(u, r)
	c.mu.Unlock()
	if err != nil {
		r.output.Discard(err)
	}
	u.Resolve(err)
}

// add needs the lock.
func (c *Committer) add(u *work.Unit, r result) (err error) {
	if c.ended != nil {
		return errLost
	}
	count := 0
	u.Any(func(input work.Input) bool {
		if count++; count == 1 {
			r.origin = attemptAt(input)
		}
		return count > 1
	})
	switch {
	case count > 1:
		if r.joint, err = c.jointOf(u); err != nil {
			return err
		}
		r.origin = r.joint.attempts[0]
	case count == 0 || r.origin.committer != c:
		return errLost
	}
	r.origin.size += r.size
	c.results, c.resultBytes = append(c.results, r), c.resultBytes+r.size
	return nil
}

func attemptAt(input work.Input) attempt {
	in := input.(Delivery).Transacted()
	return attempt{in, in.failures.Load()}
}

// jointOf needs the lock.
func (c *Committer) jointOf(u *work.Unit) (*joint, error) {
	if j := c.joints[u]; j != nil {
		return j, nil
	}
	j, doomed := new(joint), false
	for input := range u.Inputs() {
		a := attemptAt(input)
		switch {
		case input.Lost():
			return nil, errLost
		case a.committer != c:
			return nil, errSpanned
		}
		j.attempts, doomed = append(j.attempts, a), doomed || a.doomed
	}
	if len(j.attempts) == 0 {
		return nil, errLost
	}
	for _, a := range j.attempts {
		a.joints = append(a.joints, j)
		if doomed {
			c.doom(a.Input)
		}
	}
	c.joints[u] = j
	return j, nil
}

// Commit implements [work.Committer]. The acks come back through [Input.Settle].
func (*Committer) Commit(u *work.Unit) { u.Finish(nil) }
