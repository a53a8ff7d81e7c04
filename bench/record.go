package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/prometheus/procfs"
)

// runs has the figures of each contestant in a scenario.
type runs map[string][]figures

// spread returns the lowest, the median and the highest value of a contestant's runs.
func (r runs) spread(name string, of metric) (low, median, high float64) {
	var values []float64
	for _, f := range r[name] {
		values = append(values, of(f))
	}
	slices.Sort(values)
	n := len(values)
	return values[0], (values[(n-1)/2] + values[n/2]) / 2, values[n-1]
}

func (r runs) median(name string, of metric) float64 {
	_, median, _ := r.spread(name, of)
	return median
}

// comparison is an entry of results.json.
type comparison struct {
	Scenario string  `json:"scenario"`
	Baseline string  `json:"baseline"`
	Ratio    float64 `json:"ratio"`
	Target   float64 `json:"target"`
	best     string  // who set the baseline
}

// compare sets medians against each other, for the targets that have runs on both sides.
func compare(s scenario, r runs) (all []comparison) {
	for _, t := range s.targets {
		c, best := comparison{Scenario: s.name, Baseline: t.baseline, Target: t.ratio}, t.fixed
		if t.detail != "" {
			c.Scenario += ", " + t.detail
		}
		if t.against&goTuned != 0 {
			t.against |= goDefault // where our tuning of a peer did harm, its defaults are its best
		}
		for _, rival := range s.contestants {
			if rival.kind&t.against == 0 || len(r[rival.name]) == 0 {
				continue
			}
			if value := r.median(rival.name, t.metric); value > best {
				best, c.best = value, rival.name
			}
		}
		if best > 0 && len(r[t.ours]) > 0 {
			c.Ratio = r.median(t.ours, t.metric) / best
			all = append(all, c)
		}
	}
	return all
}

// shareOfPlain is a wide case's speed over the plain case's. A case with more to do in each
// step, such as larger messages, is measured by that work if it does better so.
func shareOfPlain(s scenario, c contestant, r runs) (float64, bool) {
	base := s.contestants[0]
	if len(r[base.name]) == 0 || len(r[c.name]) == 0 {
		return 0, false
	}
	work := float64(c.job.Size) / float64(base.job.Size)
	if c.job.Mode == load {
		work = float64(c.job.Pairs) / float64(base.job.Pairs)
	}
	return r.median(c.name, speed) / r.median(base.name, speed) * max(1, work), true
}

// record is out/raw.json: the latest runs of each scenario.
type record struct {
	Hardware string          `json:"hardware"`
	Runs     map[string]runs `json:"runs"`
}

var rawFile = filepath.Join(outDir, "raw.json")

func newRecord() *record { return &record{Hardware: hardware(), Runs: map[string]runs{}} }

// loadRecord returns the kept figures, unless they are from other hardware.
func loadRecord() (*record, error) {
	text, err := os.ReadFile(rawFile)
	if errors.Is(err, fs.ErrNotExist) {
		return newRecord(), nil
	}
	r := newRecord()
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; delete it to start afresh", rawFile, err)
	}
	if r.Hardware != hardware() {
		return newRecord(), nil
	}
	return r, nil
}

func (r *record) comparisons() []comparison {
	all := []comparison{}
	for _, s := range scenarios() {
		all = append(all, compare(s, r.Runs[s.name])...)
	}
	return all
}

func (r *record) save() error {
	return errors.Join(writeJSON(rawFile, r), writeJSON(filepath.Join(outDir, "results.json"), r.comparisons()))
}

func writeJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

func hardware() string {
	text := fmt.Sprintf("%d cores", runtime.NumCPU())
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
			text += " (" + cpus[0].ModelName + ")"
		}
		if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil {
			text += fmt.Sprintf(", %.0f GiB", float64(*memory.MemTotalBytes)/(1<<30))
		}
	}
	return fmt.Sprintf("%s, %s/%s, %s", text, runtime.GOOS, runtime.GOARCH, runtime.Version())
}
