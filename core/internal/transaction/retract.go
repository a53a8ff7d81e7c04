package transaction

import "slices"

// Retract is for an input that fails after its attempt has sent results, as when one element of an array
// fails in a stream. Its next attempt will be counted in full. So the results that it shares are
// void, and the other inputs that they stand for are handled again. It comes before [Input.Fail].
func (in *Input) Retract() {
	c := in.committer
	var r retraction
	defer r.announce(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	r.withdraw(in)
	r.spread()
}

// Spoiled reports that the input will be handled again however this attempt ends.
func (in *Input) Spoiled() bool { return in.spoiled.Load() == in.failures.Load()+1 }

// retraction is the reach of one failure. All but announce need the committer's lock.
type retraction struct {
	// losers have lost a result, and have not been dealt with.
	losers  []attempt
	again   []Delivery
	spoiled bool
}

// withdraw voids the results that an input's current attempt shares.
func (r *retraction) withdraw(in *Input) {
	current := attempt{in, in.failures.Load()}
	for _, j := range in.joints {
		if j.retracted || !slices.Contains(j.attempts, current) {
			continue
		}
		j.retracted = true
		for _, a := range j.attempts {
			if a.Input != in {
				r.losers = append(r.losers, a)
			}
		}
	}
	in.joints = slices.DeleteFunc(in.joints, func(j *joint) bool { return j.retracted })
}

func (r *retraction) redo(in *Input) {
	r.withdraw(in)
	in.Fail()
	in.action, r.again = 0, append(r.again, in.delivery)
}

// spread redoes the losers that are finished, and leaves the others to be redone when they are.
func (r *retraction) spread() {
	for ; len(r.losers) > 0; r.losers = r.losers[1:] {
		switch a := r.losers[0]; {
		case a.failed() || a.doomed:
		case a.action != 0:
			r.redo(a.Input)
		default:
			a.spoiled.Store(a.failures + 1)
			r.spoiled = true
		}
	}
}

func (r *retraction) announce(c *Committer) {
	for _, d := range r.again {
		d.Redo()
	}
	if r.spoiled {
		c.Spoiled()
	}
}
