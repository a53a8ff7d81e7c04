package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const (
	pageFile  = "../docs/benchmarks.md"
	chartFile = "../docs/images/benchmarks.svg"
)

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
	decimals := 2
	if value >= 100 {
		decimals = 0
	} else if value >= 10 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

func thousands(value float64) string {
	if value < 1000 {
		return short(value)
	}
	return short(value/1000) + "k"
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
	{"p50, ms", func(f figures) float64 { return f.P50 }},
	{"p99, ms", func(f figures) float64 { return f.P99 }},
	{"CPU, µs", func(f figures) float64 { return f.CPU }},
	{"Memory, MiB", func(f figures) float64 { return f.Memory }},
	{"Allocations", func(f figures) float64 { return f.Allocations }},
}

func scenarioTable(s scenario, r runs) table {
	first, shown, format := column{"Messages/s", speed}, columns, thousands
	if s.contestants[0].job.Cold {
		first, shown, format = column{"Time, ms", func(f figures) float64 { return f.Seconds * 1e3 }}, nil, short
	} else if !s.paced {
		shown = columns[2:]
	}
	t := table{{"Contestant", first.title, "Range"}}
	for _, col := range shown {
		t[0] = append(t[0], col.title)
	}
	for _, c := range s.contestants {
		if len(r[c.name]) == 0 {
			continue
		}
		low, median, high := r.spread(c.name, first.of)
		row := []string{c.name, format(median), format(low) + " to " + format(high)}
		if len(r[c.name]) == 1 {
			row[2] = "one run"
		}
		for _, col := range shown {
			cell := ""
			if value := r.median(c.name, col.of); value > 0 {
				cell = short(value)
			}
			row = append(row, cell)
		}
		t.add(row...)
	}
	return t
}

func wideTable(s scenario, r runs) table {
	t := table{{"Case", "Each second", "MiB/s", "CPU, µs", "Share of plain"}}
	for _, c := range s.contestants {
		if share, ok := shareOfPlain(s, c, r); ok {
			rate, volume := r.median(c.name, speed), ""
			if c.job.Mode != load {
				volume = short(rate * float64(c.job.Size) / (1 << 20))
			}
			t.add(c.name, thousands(rate), volume, short(r.median(c.name, columns[2].of)), short(share))
		}
	}
	return t
}

// gapTable lists the wide cases that are furthest behind their plain case.
func (r *record) gapTable(most int) table {
	type gap struct {
		scenario, name string
		share          float64
	}
	var gaps []gap
	for _, s := range wideScenarios() {
		for _, c := range s.contestants[1:] {
			if share, ok := shareOfPlain(s, c, r.Runs[s.name]); ok {
				gaps = append(gaps, gap{s.name, c.name, share})
			}
		}
	}
	slices.SortFunc(gaps, func(a, b gap) int { return cmp.Compare(a.share, b.share) })
	t := table{{"Widest gaps", "Case", "Share of plain"}}
	for _, g := range gaps[:min(most, len(gaps))] {
		t.add(g.scenario, g.name, fmt.Sprintf("%.3f", g.share))
	}
	return t
}

func (r *record) sections(all []scenario, tabulate func(scenario, runs) table) string {
	var sections []string
	for _, s := range all {
		if r.Runs[s.name] != nil {
			sections = append(sections, "### "+s.name+"\n\n"+tabulate(s, r.Runs[s.name]).markdown())
		}
	}
	return strings.Join(sections, "\n")
}

// writePage replaces the marked parts of the page that the record has figures for.
func (r *record) writePage() error {
	text, err := os.ReadFile(pageFile)
	if err != nil {
		return err
	}
	parts := map[string]string{"hardware": "Measured on " + r.Hardware + ".\n", "wide": r.sections(wideScenarios(), wideTable)}
	if all := r.comparisons(); len(all) > 0 {
		parts["targets"] = "![Each ratio and its target](images/benchmarks.svg)\n\n" + targetTable(all).markdown()
		parts["figures"] = r.sections(scenarios(), scenarioTable)
		if err := os.MkdirAll(filepath.Dir(chartFile), 0o750); err != nil {
			return err
		}
		if err := os.WriteFile(chartFile, chart(all), 0o644); err != nil {
			return err
		}
	}
	page := string(text)
	for name, part := range parts {
		opening, closing := "<!-- "+name+" -->\n", "<!-- /"+name+" -->"
		before, rest, _ := strings.Cut(page, opening)
		_, after, found := strings.Cut(rest, closing)
		if !found {
			return errors.New(pageFile + " lacks the markers for " + name)
		}
		if part != "" {
			page = before + opening + "\n" + part + "\n" + closing + after
		}
	}
	return os.WriteFile(pageFile, []byte(page), 0o644)
}
