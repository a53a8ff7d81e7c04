package probe

import (
	"cmp"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
)

// Case is one experiment on a binder.
type Case struct {
	ID   string
	Rule string
	// Needs is empty for a mandatory case.
	Needs []rig.Need
	Run   func(*Probe)
	// Slow cases mostly wait, so they all run beside the others from the start.
	Slow bool
	// Cause is what is usually wrong with a binder that fails the case with one
	// of the symptoms in Fits, or else by a check of the case's own.
	Cause string
	Fits  verdict.Symptom
}

// Disruptive reports whether the case would disturb any that ran beside it.
func (c Case) Disruptive(r *rig.Rig) bool {
	return slices.ContainsFunc(c.Needs, func(n rig.Need) bool { return n.Disrupts(r) })
}

// Outage reports whether the case is about an outage, and applies to the binder at this depth.
func (c Case) Outage(r *rig.Rig) bool {
	return slices.ContainsFunc(c.Needs, func(n rig.Need) bool { return n.Outage() }) &&
		!slices.ContainsFunc(c.Needs, func(n rig.Need) bool { return !n.Outage() && !n.Met(r) })
}

// Explain returns the rule that is broken, and the usual cause if the evidence points to one.
func (c Case) Explain(v *verdict.Verdict) (rule, cause string) {
	if v.Symptom&c.Fits != 0 || v.Symptom == 0 && v.Rule == "" && v.Cause == "" {
		return c.Rule, c.Cause
	}
	return cmp.Or(v.Rule, c.Rule), v.Cause
}

// Size picks the count for a quick, a default or a thorough run.
func (p *Probe) Size(quick, normal, thorough int) int {
	switch {
	case p.Rig.Quick:
		return quick
	case p.Rig.Thorough:
		return thorough
	}
	return normal
}

// LongTime outlasts the usual timeouts: a minute, and in a thorough run five.
func (p *Probe) LongTime() time.Duration { return time.Duration(p.Size(2, 62, 310)) * time.Second }
