package probe

import "slices"

// Case is one experiment on a binder.
type Case struct {
	ID   string
	Rule string
	// Needs is empty for a mandatory case.
	Needs []Need
	Run   func(*Probe)
	// Cause is what is usually wrong with a binder that fails the case.
	Cause string
}

func (c Case) Disruptive() bool {
	return slices.ContainsFunc(c.Needs, func(n Need) bool { return n.disruptive })
}

// Verdict ends a case with anything but a pass.
type Verdict struct {
	Skip bool
	Seen string
	// Rule and cause replace the case's own when a step on the way fails.
	Rule, Cause string
}

func (v *Verdict) Error() string { return v.Seen }
