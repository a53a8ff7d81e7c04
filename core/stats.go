package core

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Stats counts what a binding has done since the host started.
type Stats struct {
	// These count an input's messages.
	Received, Acked, Retried, Requeued, Parked, Dropped int64
	// These count an output's messages. Failed ones were refused or not confirmed.
	Confirmed, Failed int64
	// InFlight is how many messages are unsettled or unconfirmed now.
	InFlight int64
	// Latency is the time in handlers for an input, and to the confirm for an output.
	Latency Histogram
}

// Histogram counts durations.
type Histogram struct {
	// Counts[i] counts the durations above Bounds[i-1] and up to Bounds[i]. The
	// last count has no bound.
	Counts []int64
	Bounds []time.Duration
	Sum    time.Duration
}

// Latencies are counted in buckets that grow fourfold from 1 µs to 17 s.
const latencyBuckets = 14

type stats struct {
	received, acked, retried, requeued, parked, dropped atomic.Int64
	confirmed, failed                                   atomic.Int64
	inFlight                                            atomic.Int64

	latency    [latencyBuckets]atomic.Int64
	latencySum atomic.Int64
	telemetry
}

func bucketOf(duration time.Duration) int {
	microseconds := uint64(max(duration-1, 0) / time.Microsecond)
	return min((bits.Len64(microseconds)+1)/2, latencyBuckets-1)
}

func (s *stats) observe(durations ...time.Duration) {
	var sum time.Duration
	var run int64 // of neighbours in one bucket, which share an atomic write
	for i, duration := range durations {
		sum, run = sum+duration, run+1
		if bucket := bucketOf(duration); i == len(durations)-1 || bucket != bucketOf(durations[i+1]) {
			s.latency[bucket].Add(run)
			run = 0
		}
		if s.histogram != nil {
			s.record(duration)
		}
	}
	s.latencySum.Add(int64(sum))
}

func (s *stats) snapshot() Stats {
	latency := Histogram{Sum: time.Duration(s.latencySum.Load())}
	for i := range s.latency {
		latency.Counts = append(latency.Counts, s.latency[i].Load())
		if i < latencyBuckets-1 {
			latency.Bounds = append(latency.Bounds, time.Microsecond<<(2*i))
		}
	}
	return Stats{
		Received: s.received.Load(), Acked: s.acked.Load(), Retried: s.retried.Load(), Requeued: s.requeued.Load(),
		Parked: s.parked.Load(), Dropped: s.dropped.Load(), Confirmed: s.confirmed.Load(), Failed: s.failed.Load(),
		InFlight: s.inFlight.Load(), Latency: latency,
	}
}
