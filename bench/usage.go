package main

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// family is a process and its children: an application and its plugins.
type family []procfs.Proc

func familyOf(pid int) (family, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("the benchmarks need Linux's /proc: %w", err)
	}
	var members family
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && (p.PID == pid || stat.PPID == pid) {
			members = append(members, p)
		}
	}
	return members, nil
}

// usage adds up the CPU time so far, that of ended children included, and the peak resident memory in MiB.
func (f family) usage() (cpu time.Duration, memory float64) {
	const tick = 10 * time.Millisecond
	for _, p := range f {
		if stat, err := p.Stat(); err == nil {
			cpu += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
		}
		if status, err := p.NewStatus(); err == nil {
			memory += float64(status.VmHWM) / (1 << 20)
		}
	}
	return cpu, memory
}

func micros(total time.Duration, messages int) float64 {
	return total.Seconds() * 1e6 / float64(messages)
}
