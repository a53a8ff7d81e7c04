package conformance

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

// WriteText writes a line for each case, then the failures and the summary.
func (r *Report) WriteText(w io.Writer) error {
	for _, result := range r.Cases {
		if _, err := fmt.Fprintln(w, result); err != nil {
			return err
		}
	}
	return r.WriteConclusion(w)
}

// WriteConclusion writes only the failures, any notes and the summary, to
// follow the lines that [Target.Progress] has shown.
func (r *Report) WriteConclusion(w io.Writer) error {
	var text strings.Builder
	for _, result := range r.Cases {
		if result.Status != Skip && result.Detail != "" {
			fmt.Fprintf(&text, "\n%s %s\n%s\n", strings.ToUpper(string(result.Status)), result.ID, indent(result.Detail))
		}
	}
	_, err := fmt.Fprintf(w, "%s\n%s\n%s\n", &text, r.tested(), r.Summary())
	return err
}

// WriteJSON writes the report as one JSON object.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		Verdict string `json:"verdict"`
		*Report
	}{r.Verdict(), r})
}

type junitSuite struct {
	XMLName    xml.Name        `xml:"testsuite"`
	Name       string          `xml:"name,attr"`
	Tests      int             `xml:"tests,attr"`
	Failures   int             `xml:"failures,attr"`
	Errors     int             `xml:"errors,attr"`
	Skipped    int             `xml:"skipped,attr"`
	Time       float64         `xml:"time,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string       `xml:"name,attr"`
	Class   string       `xml:"classname,attr"`
	Time    float64      `xml:"time,attr"`
	Failure *junitDetail `xml:"failure"`
	Skipped *junitDetail `xml:"skipped"`
}

type junitDetail struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes the report as JUnit XML, for CI systems.
func (r *Report) WriteJUnit(w io.Writer) error {
	suite := junitSuite{
		Name: "conformance." + r.Binder, Tests: len(r.Cases), Failures: r.Count(Fail), Skipped: r.Count(Skip), Time: r.Seconds,
		Properties: []junitProperty{
			{"verdict", r.Verdict()}, {"tested", r.tested()},
			{"version", r.Version}, {"complete", strconv.FormatBool(r.Complete)}, {"seed", strconv.FormatUint(r.Seed, 10)},
		},
	}
	for _, result := range r.Cases {
		each := junitCase{Name: result.ID, Class: suite.Name, Time: result.Seconds}
		if result.Status == Fail {
			each.Failure = &junitDetail{Message: "rule " + result.Rule + " is broken", Text: result.Detail}
		}
		if result.Status == Skip {
			each.Skipped = &junitDetail{Message: result.Detail}
		}
		suite.Cases = append(suite.Cases, each)
	}
	encoded, err := xml.MarshalIndent(suite, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, encoded)
	return err
}

// WriteMarkdown writes the summary, the failures and a table of the cases.
func (r *Report) WriteMarkdown(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "# Conformance of %s\n\n%s.\n\n%s.\n\nCapabilities: %s.\n",
		markdown(r.Binder), markdown(r.Summary()), markdown(r.tested()), cmp.Or(strings.Join(r.Capabilities, ", "), "none"))
	for _, result := range r.Cases {
		if result.Status == Fail {
			fmt.Fprintf(&text, "\n## Failed: `%s`\n\n%s\n", result.ID, indent(result.Detail))
		}
	}
	text.WriteString("\n## Cases\n\n| Case | Rule | Status | Duplicates | Note |\n|---|---|---|---|---|\n")
	for _, result := range r.Cases {
		note := markdown(result.Detail)
		if result.Status == Fail {
			note = "see above"
		}
		fmt.Fprintf(&text, "| `%s` | %s | %s | %d | %s |\n", result.ID, result.Rule, result.Status, result.Duplicates, note)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

var (
	lineBreaks = regexp.MustCompile(`\r\n?|\n`)
	markup     = regexp.MustCompile("[\\\\`*_\\[\\]<>|&#~]")
)

// indent also makes a code block in Markdown.
func indent(text string) string { return "    " + lineBreaks.ReplaceAllString(text, "\n    ") }

// markdown keeps a binder's words from being read as markup.
func markdown(text string) string {
	return markup.ReplaceAllString(lineBreaks.ReplaceAllString(text, " "), `\$0`)
}
