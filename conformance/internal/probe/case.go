package probe

import (
	"cmp"
	"slices"
)

// Case is one experiment on a binder.
type Case struct {
	ID   string
	Rule string
	// Needs is empty for a mandatory case.
	Needs []Need
	Run   func(*Probe)
	// Slow cases mostly wait, so they all run beside the others from the start.
	Slow bool
	// Cause is what is usually wrong with a binder that fails the case with one
	// of the symptoms in Fits, or else by a check of the case's own.
	Cause string
	Fits  Symptom
}

// Disruptive reports whether the case would disturb any that ran beside it.
func (c Case) Disruptive(r *Rig) bool {
	return slices.ContainsFunc(c.Needs, func(n Need) bool { return n.Disrupts(r) })
}

// Outage reports whether the case is about an outage, and applies to the binder at this depth.
func (c Case) Outage(r *Rig) bool {
	return slices.ContainsFunc(c.Needs, func(n Need) bool { return n.disruptive != nil }) &&
		!slices.ContainsFunc(c.Needs, func(n Need) bool { return n.disruptive == nil && !n.Met(r) })
}

// Symptom is a kind of evidence against a binder. Zero stands for a check of the case's own.
type Symptom uint16

// The symptoms that the probe's steps and checks find.
const (
	Missing Symptom = 1 << iota
	Surplus
	Disorder
	Changed
	Misplaced
	Unconfirmed
	Unbound
	CallFailed
	OverLimit
	BadToken
	Leaked
	// Incidental failures come before or after what the case is about.
	Incidental
)

// Verdict ends a case with anything but a pass.
type Verdict struct {
	Skip    bool
	Seen    string
	Symptom Symptom
	// Rule and Cause replace the case's own, unless those fit the symptom.
	Rule, Cause string
}

func (v *Verdict) Error() string { return v.Seen }

// Explain returns the rule that is broken, and the usual cause if the evidence points to one.
func (v *Verdict) Explain(c Case) (rule, cause string) {
	if v.Symptom&c.Fits != 0 || v.Symptom == 0 && v.Rule == "" && v.Cause == "" {
		return c.Rule, c.Cause
	}
	return cmp.Or(v.Rule, c.Rule), v.Cause
}
