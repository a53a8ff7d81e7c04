package conformance

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Test checks the target with one subtest for each case, so that go test's
// -run flag selects cases too. Unless the target has a depth, that comes from the
// variable STREAMHOST_CONFORMANCE, and is [Quick] under go test -short.
func Test(t *testing.T, target Target) *Report {
	t.Helper()
	target.Depth = cmp.Or(target.Depth, Depth(os.Getenv("STREAMHOST_CONFORMANCE")))
	if target.Depth == "" && testing.Short() {
		target.Depth = Quick
	}
	report, err := run(t.Context(), target, func(id string, check func() Result) {
		t.Run(id, func(t *testing.T) {
			switch result := check(); {
			case result.Status == Fail:
				t.Error(result.Detail)
			case result.Status == Skip:
				t.Skip(result.Detail)
			case result.Detail != "":
				t.Log(result.Detail)
			}
		})
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Log(report.tested())
	t.Log(report.Summary())
	return report
}

// Build compiles a main package, such as "./cmd/streamhost-x", and returns the
// program's path for [Target.Command]. The program is removed after the test.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "binder")
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, pkg)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build %s: %v\n%s", pkg, err, output)
	}
	return program
}
