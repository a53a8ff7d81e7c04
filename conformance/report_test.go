package conformance

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"strings"
	"testing"
)

const hostileDetail = "Rule 6.2: kept\nSeen: <b>\"a|b\"</b> & ]]>\rUsual cause: none"

var sample = &Report{Binder: "x<y>", Version: "1.0", Complete: true, Seed: 7, Seconds: 1.5, Cases: []Result{
	{ID: "send/one-message", Status: Pass, Rule: "2.1", Mandatory: true, Duplicates: 2},
	{ID: "acks/gap", Status: Fail, Rule: "6.2", Mandatory: true, Detail: hostileDetail},
	{ID: "delay/waits", Status: Skip, Rule: "9.4", Detail: "no | delay\n<here>"},
}}

func written(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var text strings.Builder
	if err := write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestTextReport(t *testing.T) {
	wantAll(t, written(t, sample.WriteText), "PASS  send/one-message", "duplicates: 2", "FAIL acks/gap\n    Rule 6.2: kept\n    Seen: ",
		"x<y> 1.0 does not conform: 1 passed, 1 failed, 1 skipped in 1.5 s, seed 7\n")
}

func TestJSONReport(t *testing.T) {
	var decoded map[string]any
	if err := json.Unmarshal([]byte(written(t, sample.WriteJSON)), &decoded); err != nil {
		t.Fatal(err)
	}
	for i, each := range decoded["cases"].([]any) {
		got, want := each.(map[string]any), sample.Cases[i]
		if got["id"] != want.ID || got["status"] != []string{"pass", "fail", "skip"}[i] || got["detail"] != want.Detail {
			t.Errorf("case %d is %v", i, got)
		}
	}
	if len(decoded["cases"].([]any)) != 3 || decoded["complete"] != true {
		t.Errorf("the report is %v", decoded)
	}
}

func TestJUnitReport(t *testing.T) {
	text := written(t, sample.WriteJUnit)
	wantAll(t, text, `tests="3" failures="1" errors="0" skipped="1"`, `<testcase name="acks/gap"`, `<failure message="rule 6.2 is broken">`, "<skipped ")
	var suite junitSuite
	if err := xml.Unmarshal([]byte(text), &suite); err != nil {
		t.Fatal(err)
	}
	if suite.Cases[0].Failure != nil || suite.Cases[1].Failure.Text != hostileDetail {
		t.Errorf("the cases are %+v", suite.Cases)
	}
}

func TestMarkdownReportKeepsTextAsText(t *testing.T) {
	wantAll(t, written(t, sample.WriteMarkdown), `# Conformance of x\<y\>`, "\n    Seen: <b>", "\n    Usual cause: none\n",
		"| `delay/waits` | 9.4 | skip | 0 | no \\| delay \\<here\\> |\n")
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
