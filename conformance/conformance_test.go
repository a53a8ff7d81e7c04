package conformance_test

import (
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/plugins/memory"
)

// The binders' own tests run the whole suite. This shows that both kinds of target start.
func TestKindsOfTarget(t *testing.T) {
	for name, target := range map[string]conformance.Target{
		"linked":  {Plugin: &memory.Plugin},
		"program": {Command: conformance.Build(t, "../plugins/memory/cmd/streamhost-memory")},
	} {
		t.Run(name, func(t *testing.T) {
			target.Run, target.Depth = "^(binder|groups|model)/", conformance.Quick
			report := conformance.Test(t, target)
			if report.Binder != "memory" || report.Linked != (name == "linked") || (report.SHA256 == "") != report.Linked {
				t.Errorf("the report is of %q, linked=%t", report.Binder, report.Linked)
			}
		})
	}
}
