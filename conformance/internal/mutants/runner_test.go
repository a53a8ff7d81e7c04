package mutants

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/conformance/internal/cases"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

func only(filter string) func(*conformance.Target) {
	return func(target *conformance.Target) { target.Run = filter }
}

func mutantNamed(name string) mutant {
	mutants := allMutants()
	return mutants[slices.IndexFunc(mutants, func(m mutant) bool { return m.name == name })]
}

func resultOf(report *conformance.Report, id string) conformance.Result {
	return report.Cases[slices.IndexFunc(report.Cases, func(r conformance.Result) bool { return r.ID == id })]
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestFilterMarksTheRunIncomplete(t *testing.T) {
	var shown []string
	report := judge(t, mutant{}, only("^tokens/(unknown|increase)$"), func(target *conformance.Target) {
		target.Progress = func(r conformance.Result) { shown = append(shown, r.ID) }
	})
	slices.Sort(shown)
	if want := []string{"tokens/increase", "tokens/unknown"}; !slices.Equal(shown, want) || !slices.Equal(idsWith(report, conformance.Pass), want) {
		t.Errorf("progress showed %v, and %v passed", shown, idsWith(report, conformance.Pass))
	}
	if report.Complete || len(report.Cases) != len(cases.All()) {
		t.Errorf("complete=%t with %d cases", report.Complete, len(report.Cases))
	}
	wantAll(t, report.Summary(), "no verdict (incomplete run)")
}

func TestSkipsHaveReasonsAndAreNeverMandatory(t *testing.T) {
	plain := mutant{spec: func(s *sdk.Spec) { s.Capabilities = sdk.Capabilities{} }}
	report := judge(t, plain, func(target *conformance.Target) { target.RestartBroker, target.CutConnections = nil, nil }, atDepth(conformance.Quick))
	if !report.Complete || report.Failed() {
		t.Errorf("%s: %v", report.Summary(), idsWith(report, conformance.Fail))
	}
	for _, result := range report.Cases {
		if result.Status == conformance.Skip && (result.Mandatory || result.Detail == "") {
			t.Errorf("skipped: %+v", result)
		}
	}
	wantAll(t, resultOf(report, "delay/waits").Detail, "does not declare Delay")
	wantAll(t, resultOf(report, "restart/recovers").Detail, "no command")
	wantAll(t, report.Summary(), "has no verdict (quick run, outage cases skipped: 2)")
}

func TestSlowBindIsNotBlamedForTheSuitesDeadline(t *testing.T) {
	slow := mutant{roundTrip: func(ctx context.Context, _ *refBinder) error {
		wake.Sleep(ctx, 6*time.Second)
		return ctx.Err()
	}}
	if result := resultOf(judge(t, slow, only("bind-deadline"), atDepth(conformance.Quick)), "combined/bind-deadline"); result.Status != conformance.Pass {
		t.Error(result.Detail)
	}
}

func TestFailureGivesRuleObservationAndCause(t *testing.T) {
	result := resultOf(judge(t, mutantNamed("commits-past-a-gap"), only("acks/gap")), "acks/gap")
	wantAll(t, result.Detail, "Rule 6.2: A message that was not settled", "\nSeen: ", "got 0 of 2 deliveries", "\nUsual cause: An ack also covers")
}

func TestModelFailureGivesSeedAndHistory(t *testing.T) {
	for name, violation := range map[string]string{
		"release-discards": "loss: ", "release-rewinds": "double ownership: ", "reverses-each-batch": "wrong order: ",
	} {
		detail := resultOf(judge(t, mutantNamed(name), only("model/queue")), "model/queue").Detail
		wantAll(t, detail, violation, "History, with seed 1,", " gets #", "Shrunk from 300 steps to ")
		if lines := strings.Count(detail, "\n"); lines > 19 {
			t.Errorf("the failure has %d lines", lines)
		}
	}
}

func TestModelPassesTheReferenceWithManySeeds(t *testing.T) {
	for seed := range uint64(20) {
		report := judge(t, mutant{log: seed%2 == 0}, only("^model/"), func(target *conformance.Target) { target.Seed = seed + 2 }, atDepth(conformance.Quick))
		for _, id := range idsWith(report, conformance.Fail) {
			t.Error(resultOf(report, id).Detail)
		}
	}
}

func TestDuplicatesAreCounted(t *testing.T) {
	if result := resultOf(judge(t, mutantNamed("lease-runs-out"), only("held-stays-put")), "acks/held-stays-put"); result.Duplicates != 3 {
		t.Errorf("%d duplicates were counted, want 3", result.Duplicates)
	}
	if result := resultOf(judge(t, mutant{}, only("many-times")), "release/many-times"); result.Duplicates != 0 {
		t.Errorf("%d redeliveries after a release were counted as duplicates", result.Duplicates)
	}
}

func TestPanicOfALinkedBinderFailsTheCase(t *testing.T) {
	panics := mutant{receive: func(context.Context, *refConsumer, sdk.Limit) ([]sdk.Delivery, error) { panic("out of range") }}
	wantAll(t, resultOf(judge(t, panics, only("send/one-message")), "send/one-message").Detail, "panic: out of range")
}

// endedRun runs the suite, and returns the topics that it left on the broker.
func endedRun(t *testing.T, m mutant, interruptAfter int) (report *conformance.Report, left []string, err error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		broker := newRefBroker(m)
		target := broker.target()
		target.Depth = conformance.Quick
		target.Progress = func(conformance.Result) {
			interruptAfter--
			if interruptAfter == 0 {
				cancel()
			}
		}
		report, err = conformance.Run(ctx, target)
		broker.locked(func() { left = slices.Collect(maps.Keys(broker.topics)) })
	})
	return report, left, err
}

func TestCleansUpAfterFailures(t *testing.T) {
	report, left, err := endedRun(t, mutantNamed("acks-on-receipt"), 0)
	if err != nil || !report.Failed() || len(left) > 0 {
		t.Errorf("error %v, and %v is left", err, left)
	}
}

func TestInterruptCleansUpAndMarksTheRunIncomplete(t *testing.T) {
	report, left, err := endedRun(t, mutant{}, 30)
	if !errors.Is(err, context.Canceled) || report.Complete || report.Failed() || len(left) > 0 {
		t.Errorf("error %v, %s, and %v is left", err, report.Summary(), left)
	}
}

func TestUnreachableBrokerIsOneError(t *testing.T) {
	down := mutant{producerBound: func(context.Context, *refProducer) error { return errLost }}
	if report, _, err := endedRun(t, down, 0); report != nil || !errors.Is(err, errLost) {
		t.Errorf("report %v, error %v", report, err)
	}
}

func TestBadTargets(t *testing.T) {
	for want, target := range map[string]conformance.Target{
		"either Command or Plugin": {},
		"regular expression":       {Run: "("},
		"no case matches":          {Run: "nothing/like-it"},
		"want quick":               {Depth: "deep"},
		"one address":              {Proxy: "url", Options: sdk.Options{"url": "a:1,b:2"}},
		"negative":                 {Parallel: -1},
		"no-such-binder":           {Command: "no-such-binder"},
	} {
		if _, err := conformance.Run(t.Context(), target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestCommandsThatDoNothingEarnNoPass(t *testing.T) {
	idle := func(target *conformance.Target) {
		nothing := func(context.Context) error { return nil }
		target.RestartBroker, target.CutConnections = nothing, nothing
	}
	filter := only("^(restart/|cut/(order|recovers)|watch/reports)")
	if report := judge(t, mutant{}, idle, filter); report.Count(conformance.Fail) != 5 {
		t.Errorf("with a proxy: %s", report.Summary())
	} else {
		wantAll(t, resultOf(report, "cut/order").Detail, "left the binder's connections open", "The command is wrong")
	}
	if report := judge(t, mutant{}, idle, filter, withoutProxy); report.Count(conformance.Pass) != 0 || report.Failed() {
		t.Errorf("without a proxy: %s", report.Summary())
	}
	if report := judge(t, mutant{}, filter, withoutProxy); report.Count(conformance.Pass) != 5 {
		t.Errorf("with commands that work: %s", report.Summary())
	}
}

// withoutProxy hides the reference's simulated network.
func withoutProxy(target *conformance.Target) {
	open := target.Plugin.Open
	target.Plugin.Open = func(ctx context.Context, config sdk.Config) (sdk.Binder, error) {
		binder, err := open(ctx, config)
		return struct{ sdk.Binder }{binder}, err
	}
}

func TestCauseIsShownOnlyWhereItFits(t *testing.T) {
	down := mutant{consumerBound: func(context.Context, *refConsumer) error { return errLost }}
	for _, other := range []mutant{down, mutantNamed("drops-keys")} {
		if result := resultOf(judge(t, other, only("acks/gap")), "acks/gap"); result.Status != conformance.Fail || strings.Contains(result.Detail, "Usual cause") {
			t.Errorf("%s: %s", result.Status, result.Detail)
		}
	}
}

func TestReportNamesWhatWasTestedAndNoSecret(t *testing.T) {
	leaks := mutant{consumerBound: func(context.Context, *refConsumer) error { return errors.New("login " + refPassword) }}
	report := judge(t, leaks, only("send/one-message"), func(target *conformance.Target) { target.Options["timeout"] = "1s" })
	var text strings.Builder
	if err := errors.Join(report.WriteText(&text), report.WriteJSON(&text), report.WriteJUnit(&text), report.WriteMarkdown(&text)); err != nil {
		t.Fatal(err)
	}
	wantAll(t, text.String(), `at default depth, password="******", timeout="1s"`, "Rule 1.11", `"verdict": "does not conform"`)
	if strings.Contains(text.String(), refPassword) {
		t.Errorf("the password is in:\n%s", &text)
	}
}
