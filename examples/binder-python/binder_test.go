// The binder in this folder is written in Python. Only its test is Go.
package binderpython_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/sdk"
)

func TestConformance(t *testing.T) {
	for _, made := range []string{".venv/installed", "binder_pb2.py"} {
		if _, err := os.Stat(made); err != nil {
			t.Skipf("run make -C examples/binder-python setup first: %v", err)
		}
	}
	program, err := filepath.Abs("streamhost-sqlite")
	if err != nil {
		t.Fatal(err)
	}
	conformance.Test(t, conformance.Target{
		Command: program,
		Options: sdk.Options{"path": filepath.Join(t.TempDir(), "messages.db")},
	})
}
