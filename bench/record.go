package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/prometheus/procfs"
)

// figures is what one run measured.
type figures struct {
	Messages int     `json:"messages"`
	Seconds  float64 `json:"seconds"`
	// CPU is in microseconds a message, and Memory the peak in MiB, both over the process and its children.
	CPU       float64 `json:"cpuMicros"`
	ServerCPU float64 `json:"serverCpuMicros,omitempty"`
	Memory    float64 `json:"memoryMiB"`
	// Start is from the launch until all is bound.
	Start   float64 `json:"startSeconds,omitempty"`
	Latency float64 `json:"latencyMillis,omitempty"`
	// finished is how many messages the output must hold.
	finished int
}

func (f figures) rate() float64 {
	if f.Messages == 0 || f.Latency > 0 {
		return 0
	}
	return float64(f.Messages) / f.Seconds
}

// runs has the figures of each contestant in a scenario. One that failed has an empty entry.
type runs map[string][]figures

func (r runs) failed(name string) bool {
	all, tried := r[name]
	return tried && len(all) == 0
}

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
		c, best := comparison{Scenario: s.name, Baseline: t.baseline, Target: t.ratio}, 0.0
		if t.detail != "" {
			c.Scenario += ", " + t.detail
		}
		if len(t.against) == 0 {
			best = 1
		}
		for _, rival := range t.against {
			if len(r[rival]) == 0 {
				c.Baseline += ", without " + rival // which may flatter us
			} else if value := r.median(rival, t.metric); value > best {
				best, c.best = value, rival
			}
		}
		if best == 0 || len(r[t.ours]) == 0 {
			continue
		}
		// A run too short to have a figure makes no ratio.
		if c.Ratio = r.median(t.ours, t.metric) / (best * t.factor); c.Ratio > 0 && !math.IsInf(c.Ratio, 0) {
			all = append(all, c)
		}
	}
	return all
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

// merge replaces the runs of the contestants that ran again, and keeps the others.
func (r *record) merge(scenario string, measured runs) {
	if r.Runs[scenario] == nil {
		r.Runs[scenario] = runs{}
	}
	maps.Copy(r.Runs[scenario], measured)
}

func (r *record) comparisons() []comparison {
	all := []comparison{}
	for _, s := range scenarios() {
		all = append(all, compare(s, r.Runs[s.name])...)
	}
	return all
}

func (r *record) save() error {
	return errors.Join(writeJSON(rawFile, r), writeJSON(filepath.Join(outDir, "results.json"), r.comparisons()), r.writePage())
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
