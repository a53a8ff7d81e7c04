package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const pageFile = "README.md"

// table is a row of titles and rows of cells.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (t table) markdown() string {
	var b strings.Builder
	for i, row := range t {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			b.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return b.String()
}

func (t table) text() string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range t {
		fmt.Fprintln(w, strings.ReplaceAll(strings.Join(row, "\t"), "**", ""))
	}
	_ = w.Flush() // a Builder takes everything
	return b.String()
}

// short writes a figure with two or three digits that count.
func short(value float64) string {
	if value >= 10_000 {
		return short(value/1000) + "k"
	}
	decimals := 2
	if value >= 100 {
		decimals = 0
	} else if value >= 10 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

func targetTable(all []comparison) table {
	t := table{{"Scenario", "Against", "Which was", "Ratio", "Target", "Outcome"}}
	for _, c := range all {
		outcome := "met"
		switch {
		case c.Ratio < c.Target && c.Ratio < 1:
			outcome = "**missed, and behind**"
		case c.Ratio < c.Target:
			outcome = "**missed**"
		case c.Ratio < 1:
			outcome = "met, but behind"
		}
		t.add(c.Scenario, c.Baseline, c.best, short(c.Ratio)+"×", fmt.Sprint(c.Target, "×"), outcome)
	}
	return t
}

// column is a figure that the page shows for each contestant, if any has it.
type column struct {
	title string
	of    metric
}

var columns = []column{
	{"messages/s", speed},
	{"µs of CPU", func(f figures) float64 { return f.CPU }},
	{"µs in the server", func(f figures) float64 { return f.ServerCPU }},
	{"MiB", func(f figures) float64 { return f.Memory }},
	{"s to start", func(f figures) float64 { return f.Start }},
	{"ms latency", func(f figures) float64 { return f.Latency }},
}

func scenarioTable(s scenario, r runs) table {
	shown := slices.DeleteFunc(slices.Clone(columns), func(col column) bool {
		return !slices.ContainsFunc(s.contestants, func(c contestant) bool { return len(r[c.name]) > 0 && r.median(c.name, col.of) > 0 })
	})
	t := table{{"Contestant"}}
	for _, col := range shown {
		t[0] = append(t[0], col.title)
	}
	for _, c := range s.contestants {
		if r.failed(c.name) {
			t.add(c.name + " **failed**")
		}
		if len(r[c.name]) == 0 {
			continue
		}
		row := []string{c.name}
		for i, col := range shown {
			low, median, high := r.spread(c.name, col.of)
			switch {
			case median == 0:
				row = append(row, "")
			case i == 0 && low < high:
				row = append(row, fmt.Sprintf("%s (%s to %s)", short(median), short(low), short(high)))
			default:
				row = append(row, short(median))
			}
		}
		t.add(row...)
	}
	return t
}

// page replaces what follows the marker with the record's tables.
func (r *record) page(old string) (string, error) {
	const marker = "<!-- make bench writes the rest -->\n"
	method, _, found := strings.Cut(old, marker)
	if !found {
		return "", fmt.Errorf("%s lacks the line %q", pageFile, marker)
	}
	parts := []string{method + marker, "Measured on " + r.Hardware + ".\n", targetTable(r.comparisons()).markdown()}
	for _, s := range scenarios() {
		if r.Runs[s.name] != nil {
			parts = append(parts, "### "+s.name+"\n", scenarioTable(s, r.Runs[s.name]).markdown())
		}
	}
	return strings.Join(parts, "\n"), nil
}

func (r *record) writePage() error {
	old, err := os.ReadFile(pageFile)
	if err != nil {
		return err
	}
	text, err := r.page(string(old))
	if err != nil {
		return err
	}
	return os.WriteFile(pageFile, []byte(text), 0o644)
}
