package mutants

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/conformance/internal/cases"
	"github.com/streamhost/streamhost/sdk"
)

func allMutants() []mutant {
	return slices.Concat(binderMutants, sendMutants, messageMutants, groupMutants, partitionMutants, rosterMutants,
		settleMutants, flowMutants, parkMutants, featureMutants, crashMutants, scaleMutants, edgeMutants, outageMutants, apartMutants, transactionMutants,
		waitingMutants, combinedMutants, repeatMutants, callMutants, positionMutants, thresholdMutants, journeyMutants, replyMutants)
}

const thoroughOnly = "half-open/is-noticed"

func allMutantsWanted() bool { return os.Getenv("STREAMHOST_MUTANTS") == "1" }

func atDepth(depth conformance.Depth) func(*conformance.Target) {
	return func(target *conformance.Target) { target.Depth = depth }
}

// Without this, a case that always fails would seem to catch its mutants.
func TestReferencePassesEveryCase(t *testing.T) {
	var passed []string
	onlyParks := func(spec *sdk.Spec) { spec.Capabilities.ReplaysToGroup = false }
	for _, reference := range []mutant{
		{name: "queue"}, {name: "log", log: true}, returning(mutant{name: "returns"}), {name: "parks", spec: onlyParks},
		{name: "waits", spec: declareWaits}, {name: "fair", log: true, spec: declareFair}, {name: "leases", leases: true}, {name: "few partitions", spec: declarePartitionLimit},
	} {
		report := judge(t, reference, func(target *conformance.Target) {
			// For make mutants, each kind of broker is tried at full size.
			if !allMutantsWanted() || reference.spec != nil {
				target.Depth = conformance.Quick
			}
			if reference.log {
				target.CutConnections = nil
			}
		})
		for _, result := range report.Cases {
			if result.Status == conformance.Fail {
				t.Errorf("%s: %s\n%s", reference.name, result.ID, result.Detail)
			}
		}
		passed = append(passed, idsWith(report, conformance.Pass)...)
	}
	passed = append(passed, idsWith(judge(t, mutant{}, only(thoroughOnly), atDepth(conformance.Thorough)), conformance.Pass)...)
	for _, c := range cases.All() {
		if !slices.Contains(passed, c.ID) {
			t.Errorf("%s passed on no reference", c.ID)
		}
	}
}

// A mutant that breaks everything would fail every case, and prove nothing
// about any. So each case needs a mutant that was written for it.
func TestEveryCaseHasItsOwnMutant(t *testing.T) {
	aimedAt, names := map[string]bool{}, map[string]bool{}
	for _, m := range allMutants() {
		if m.aimedAt == "" || names[m.name] {
			t.Errorf("the mutant %q is aimed at no case, or its name is taken", m.name)
		}
		names[m.name] = true
		for id := range strings.FieldsSeq(m.aimedAt) {
			aimedAt[id] = true
		}
	}
	for _, c := range cases.All() {
		if !aimedAt[c.ID] {
			t.Errorf("no mutant is aimed at %s", c.ID)
		}
		delete(aimedAt, c.ID)
	}
	for id := range aimedAt {
		t.Errorf("a mutant is aimed at %s, which is not a case", id)
	}
}

func TestMutants(t *testing.T) {
	if !allMutantsWanted() {
		t.Skip("set STREAMHOST_MUTANTS=1, or run make mutants")
	}
	mutants := allMutants()
	failed := make([][]string, len(mutants))
	t.Cleanup(func() { printMatrix(mutants, failed) })
	for i, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			depth := conformance.Default
			if m.aimedAt == thoroughOnly {
				depth = conformance.Thorough
			}
			// Beside its own cases it meets the small ones, which cost little.
			filter := "^(" + strings.ReplaceAll(m.aimedAt, " ", "|") + ")$|^(binder|send|message|groups|partitions|acks|release|tokens|flow|park)/"
			report := judge(t, m, only(filter), atDepth(depth))
			failed[i] = idsWith(report, conformance.Fail)
			for id := range strings.FieldsSeq(m.aimedAt) {
				if !slices.Contains(failed[i], id) {
					t.Errorf("%s did not catch it; these did: %v", id, failed[i])
				}
			}
		})
	}
}

// printMatrix prints a row for each mutant, with a column for each case.
func printMatrix(mutants []mutant, failed [][]string) {
	all := cases.All()
	catches, caught := make([]int, len(all)), 0
	var tens, rows strings.Builder
	for i := 10; i <= len(all); i += 10 {
		fmt.Fprintf(&tens, "%10d", i)
	}
	for i, m := range mutants {
		row := []byte(strings.Repeat(".", len(all)))
		for j, c := range all {
			if slices.Contains(failed[i], c.ID) {
				catches[j]++
				row[j] = 'x'
				if slices.Contains(strings.Fields(m.aimedAt), c.ID) {
					row[j] = 'X'
				}
			}
		}
		caught += min(1, len(failed[i]))
		fmt.Fprintf(&rows, "%-38s %s\n", m.name, row)
	}
	fmt.Printf("X: caught by a case that it is aimed at; x: caught by another\n\n%38s %s\n%s\n", "", &tens, &rows)
	effective := 0
	for j, c := range all {
		effective += min(1, catches[j])
		fmt.Printf("%3d  %-36s catches %d\n", j+1, c.ID, catches[j])
	}
	fmt.Printf("\n%d of %d mutants were caught, and %d of %d cases caught one or more.\n", caught, len(mutants), effective, len(all))
}
