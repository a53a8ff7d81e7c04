package transaction

import (
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// blame puts an aborted transaction back, and keeps what caused that out of the
// next one. stuck is why it has delayed some inputs.
func (c *Committer) blame(t attempted, aborted *sdk.AbortError) (stuck, _ error) {
	type verdict struct {
		result
		refusal, failure error
	}
	var verdicts []verdict
	named := map[Output]bool{}
	for _, f := range aborted.Messages {
		if f.Output < 0 || f.Output >= len(t.results) || f.Index < 0 || f.Index >= len(t.results[f.Output]) {
			continue
		}
		if r := t.results[f.Output][f.Index]; !named[r.output] {
			named[r.output], verdicts = true, append(verdicts, verdict{r, f.Err, r.output.Refuse(f.Err)})
		}
	}
	failures := map[sdk.Token]error{}
	for _, f := range aborted.Settlements {
		failures[f.Token] = f.Err
	}

	reopened, refused, blamed := map[*Input]error{}, map[Output]bool{}, len(verdicts) > 0
	c.mu.Lock()
	for _, v := range verdicts {
		if v.failure == nil {
			c.delay(v.origin.Input)
			v.origin.resultsWait = true
			stuck = fmt.Errorf("results wait: %w", v.refusal)
			continue
		}
		refused[v.output], c.resultBytes = true, c.resultBytes-v.size
		for _, a := range v.attempts() {
			if !a.failed() {
				reopened[a.Input] = v.failure
			}
		}
	}
	var r retraction
	for in := range reopened {
		in.action = 0
	}
	for in := range reopened {
		r.withdraw(in)
		in.Fail()
	}
	r.spread()
	for _, in := range t.inputs {
		in.picked = false
		err := failures[in.token]
		blamed = blamed || err != nil
		if errors.Is(err, sdk.ErrStale) {
			c.doom(in)
		} else if err != nil {
			c.delay(in)
			stuck = fmt.Errorf("cannot park or settle a message: %w", err)
		}
	}
	c.results = slices.DeleteFunc(slices.Concat(append(t.results, c.results)...), func(r result) bool { return refused[r.output] })
	c.mu.Unlock()

	r.announce(c)
	for in, err := range reopened {
		in.delivery.Reopen(err)
	}
	if !blamed {
		return nil, fmt.Errorf("the binder blames no part of a transaction: %s", aborted.Error())
	}
	return stuck, nil
}

func (r *result) attempts() []attempt {
	if r.joint != nil {
		return r.joint.attempts
	}
	return []attempt{r.origin}
}

// delay needs the lock.
func (c *Committer) delay(in *Input) {
	if !in.delayed {
		in.delayed, c.delayed = true, append(c.delayed, in)
	}
}
