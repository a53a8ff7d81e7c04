package conformance_test

import (
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/plugins/memory"
)

func TestLinkedBinder(t *testing.T) {
	conformance.Test(t, conformance.Target{Plugin: &memory.Plugin})
}

func TestProgram(t *testing.T) {
	conformance.Test(t, conformance.Target{Command: conformance.Build(t, "../plugins/memory/cmd/streamhost-memory")})
}
