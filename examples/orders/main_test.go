package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestThePipelineRunsOnTheMemoryPluginAndEnds(t *testing.T) {
	bin := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", bin, ".", "../../plugins/memory/cmd/streamhost-memory")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	example := exec.CommandContext(t.Context(), filepath.Join(bin, "orders"))
	output, err := example.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for line, want := range map[string]int{
		"audit    saw": 5, "billing  charged": 4, "mail     sent": 4, "partition 1": 1,
		"order 3 of customer-1 (partition 0, attempt 2)": 1, "because order 4 has a negative amount": 1,
	} {
		if got := strings.Count(string(output), line); got != want {
			t.Errorf("%q comes %d times, want %d, in:\n%s", line, got, want, output)
		}
	}
}
