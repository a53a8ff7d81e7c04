package mutants

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/conformance/internal/cases"
	"github.com/streamhost/streamhost/sdk"
)

// mutant is the reference binder with one flaw. Each function replaces or
// follows a step of the reference, mostly with the broker's lock held.
type mutant struct {
	name string
	// aimedAt lists the cases that must catch it, separated by spaces.
	aimedAt string
	// log makes the broker a log instead of a queue.
	log bool

	spec        func(*sdk.Spec)
	ping        func(*refBinder) error
	remove      func(*refBroker, string) error
	closeBinder func(*refBinder) error
	killed      func(*refBinder)
	restarted   func(*refBroker)

	producerSpec  func(*sdk.ProducerSpec)
	producerBound func(context.Context, *refProducer) error
	send, store   func(*refProducer, *sdk.Batch)
	alter         func(*refProducer, *sdk.Message)
	closeProducer func(context.Context, *refProducer)
	loseProducer  func(*refProducer)

	consumerSpec  func(*sdk.ConsumerSpec, *refBinder)
	consumerBound func(context.Context, *refConsumer) error
	eligible      func(*refConsumer, *refRecord) bool
	receive       func(context.Context, *refConsumer, sdk.Limit) ([]sdk.Delivery, error)
	deliver       func(*refConsumer, *sdk.Delivery)
	settleAll     func(context.Context, *refConsumer, []sdk.Settlement) ([]sdk.Failure, error)
	stale         func(*refConsumer, sdk.Settlement) error
	// act replaces what one action does.
	action        sdk.Action
	act           func(*refConsumer, *refRecord, sdk.Settlement)
	backlog       func(*refConsumer) int64
	watch         func(context.Context) error
	closeConsumer func(*refConsumer)
	loseConsumer  func(*refConsumer)
}

func allMutants() []mutant {
	return slices.Concat(binderMutants, sendMutants, messageMutants, groupMutants, partitionMutants,
		settleMutants, flowMutants, parkMutants, featureMutants, crashMutants)
}

// judge runs the suite on a mutant in virtual time, where waiting costs nothing.
func judge(t *testing.T, m mutant, adjust ...func(*conformance.Target)) (report *conformance.Report) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		broker := newRefBroker(m)
		target := broker.target()
		for _, each := range adjust {
			each(&target)
		}
		var err error
		if report, err = conformance.Run(t.Context(), target); err != nil {
			t.Fatal(err)
		}
	})
	return report
}

func idsWith(report *conformance.Report, status conformance.Status) (ids []string) {
	for _, result := range report.Cases {
		if result.Status == status {
			ids = append(ids, result.ID)
		}
	}
	return ids
}

// Without this, a case that always fails would seem to catch its mutants.
func TestReferencePassesEveryCase(t *testing.T) {
	var passed []string
	onlyParks := func(spec *sdk.Spec) { spec.Capabilities.ReplaysToGroup = false }
	for _, reference := range []mutant{
		{name: "queue"}, {name: "log", log: true}, returning(mutant{name: "returns"}), {name: "parks", spec: onlyParks},
		{name: "fair", log: true, spec: declareFair},
	} {
		report := judge(t, reference)
		for _, result := range report.Cases {
			if result.Status == conformance.Fail {
				t.Errorf("%s: %s\n%s", reference.name, result.ID, result.Detail)
			}
		}
		passed = append(passed, idsWith(report, conformance.Pass)...)
	}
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
	if os.Getenv("STREAMHOST_MUTANTS") != "1" {
		t.Skip("set STREAMHOST_MUTANTS=1, or run make mutants")
	}
	mutants := allMutants()
	failed := make([][]string, len(mutants))
	t.Cleanup(func() { printMatrix(mutants, failed) })
	for i, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			failed[i] = idsWith(judge(t, m), conformance.Fail)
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
