package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// Status is how a case ended.
type Status string

// The ways in which a case ends.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	Skip Status = "skip"
)

// Result is the outcome of one case.
type Result struct {
	// ID names the case, and never changes.
	ID     string `json:"id"`
	Status Status `json:"status"`
	// Detail gives the reason for a skip. For a failure it gives the rule, what
	// was seen and any usual cause that fits it, a line each.
	Detail string `json:"detail"`
	// Rule is the number of the rule in the binder specification.
	Rule string `json:"rule"`
	// Mandatory cases apply to every binder.
	Mandatory bool `json:"mandatory"`
	// Duplicates counts deliveries of a message that its group held or had acked.
	// They fail a case only where its rule forbids them.
	Duplicates int     `json:"duplicates"`
	Seconds    float64 `json:"seconds"`
}

// String gives the result on one line, for showing progress.
func (r Result) String() string {
	line := fmt.Sprintf("%-4s  %-36s", strings.ToUpper(string(r.Status)), r.ID)
	if r.Status == Skip {
		return line + " " + r.Detail
	}
	line += fmt.Sprintf(" %5.1f s", r.Seconds)
	if r.Duplicates > 0 {
		line += fmt.Sprintf("  duplicates: %d", r.Duplicates)
	}
	return line
}

// Report is the outcome of a run.
type Report struct {
	Binder       string   `json:"binder"`
	Version      string   `json:"version"`
	Capabilities []string `json:"capabilities"`
	// SHA256 is the checksum of the program, and Suite the version of this suite.
	SHA256 string `json:"sha256,omitempty"`
	Suite  string `json:"suite"`
	Depth  Depth  `json:"depth"`
	// The options are the target's, with their secrets masked.
	Options         sdk.Options `json:"options"`
	ProducerOptions sdk.Options `json:"producerOptions"`
	ConsumerOptions sdk.Options `json:"consumerOptions"`
	// OutagesSkipped counts the outage cases that apply to the binder, and were not run or saw no outage.
	OutagesSkipped int `json:"outagesSkipped"`
	// Linked says that the binder ran in this process instead of as a program.
	Linked bool `json:"linked"`
	// Complete is false when a filter or an interrupt left cases out.
	Complete bool `json:"complete"`
	// Seed repeats the steps of the model-based cases, as [Target.Seed].
	Seed    uint64  `json:"seed"`
	Seconds float64 `json:"seconds"`
	// Cases lists every case of the suite, also those that were left out.
	Cases []Result `json:"cases"`
}

// Count returns how many cases ended with the status.
func (r *Report) Count(status Status) int {
	count := 0
	for _, result := range r.Cases {
		if result.Status == status {
			count++
		}
	}
	return count
}

// Failed reports whether any case failed.
func (r *Report) Failed() bool { return r.Count(Fail) > 0 }

// Verdict is "conforms" only if no case failed, and the run had the outages and the depth to show that.
func (r *Report) Verdict() string {
	var gaps []string
	if r.Depth == Quick {
		gaps = append(gaps, "quick run")
	}
	if !r.Complete {
		gaps = append(gaps, "incomplete run")
	} else if r.OutagesSkipped > 0 {
		gaps = append(gaps, fmt.Sprintf("outage cases skipped: %d", r.OutagesSkipped))
	}
	switch {
	case r.Failed():
		return "does not conform"
	case len(gaps) > 0:
		return "has no verdict (" + strings.Join(gaps, ", ") + ")"
	}
	return "conforms"
}

// Summary gives the verdict and the counts on one line.
func (r *Report) Summary() string {
	return fmt.Sprintf("%s %s: %d passed, %d failed, %d skipped in %.1f s, seed %d",
		strings.TrimSpace(r.Binder+" "+r.Version), r.Verdict(), r.Count(Pass), r.Count(Fail), r.Count(Skip), r.Seconds, r.Seed)
}

// tested says what the run was of, on one line.
func (r *Report) tested() string {
	text := "a linked binder"
	if r.SHA256 != "" {
		text = "the program with SHA-256 " + r.SHA256
	}
	text = fmt.Sprintf("Tested %s, by suite %s at %s depth", text, r.Suite, r.Depth)
	for i, options := range []sdk.Options{r.Options, r.ProducerOptions, r.ConsumerOptions} {
		for _, key := range slices.Sorted(maps.Keys(options)) {
			text += fmt.Sprintf(", %s%s=%q", []string{"", "producer.", "consumer."}[i], key, options[key])
		}
	}
	return text
}
