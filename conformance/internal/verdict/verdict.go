// Package verdict describes the evidence against a binder.
package verdict

import (
	"bytes"
	"fmt"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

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

// Difference is nil if the delivery is the message that was sent.
func Difference(sent *sdk.Message, got *sdk.Delivery) *Verdict {
	changed := func(rule, format string, args ...any) *Verdict {
		return &Verdict{Rule: rule, Symptom: Changed, Seen: fmt.Sprintf(format, args...)}
	}
	differ := func(a, b []byte) bool { return !bytes.Equal(a, b) || (a == nil) != (b == nil) }
	switch {
	case got.Fault != "":
		return changed("3.1", "the binder could not read its own message: %s", got.Fault)
	case differ(sent.Payload, got.Payload):
		return changed("3.1", "the payload %s came as %s", sample.Describe(sent.Payload), sample.Describe(got.Payload))
	case differ(sent.Key, got.Key):
		return changed("3.2", "the key %s came as %s", sample.Describe(sent.Key), sample.Describe(got.Key))
	case sent.ContentType != "" && sent.ContentType != got.ContentType:
		return changed("3.3", "the content type %.80q came as %.80q", sent.ContentType, got.ContentType)
	case sent.Headers.Packed() == "" || sent.Headers == got.Headers:
		return nil
	}
	values := got.Headers.Map()
	for name, want := range sent.Headers.All() {
		value, ok := values[name]
		if name == sdk.ReplayHeader { // which the host removes
			continue
		}
		if !ok {
			return changed("3.4", "the header %.40q is missing", name)
		}
		// Their wire forms also tell NaN from a number, and zero from its negative.
		if sample.HeadersOf(map[string]any{name: value}) != sample.HeadersOf(map[string]any{name: want}) {
			return changed("3.4", "the header %.40q, %s, came as %s", name, typed(want), typed(value))
		}
	}
	return nil
}

func typed(value any) string { return fmt.Sprintf("%T %.60q", value, fmt.Sprint(value)) }
