package main

import (
	"time"

	"github.com/prometheus/procfs"
)

// usage is what a worker and its descendants have used so far, by Linux's /proc.
type usage struct {
	cpu    time.Duration
	server time.Duration // the CPU time of a server that the run has to itself
	memory float64       // the sum of their peak resident sizes, in MiB
}

func usageOf(worker, server int) (u usage) {
	const tick = 10 * time.Millisecond
	all, _ := procfs.AllProcs() // without them these figures stay empty
	stats := map[int]procfs.ProcStat{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			stats[p.PID] = stat
		}
	}
	for _, p := range all {
		ancestor, cpu := p.PID, time.Duration(stats[p.PID].UTime+stats[p.PID].STime)*tick
		for ancestor != worker && ancestor != 0 {
			ancestor = stats[ancestor].PPID
		}
		switch {
		case p.PID == server:
			u.server = cpu
		case ancestor == worker:
			status, _ := p.NewStatus() // it may have ended
			u.cpu, u.memory = u.cpu+cpu, u.memory+float64(status.VmHWM)/(1<<20)
		}
	}
	return u
}

func micros(total time.Duration, messages int) float64 {
	return total.Seconds() * 1e6 / float64(messages)
}
