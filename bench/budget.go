package main

import (
	"time"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// once names the slow step, if any, that a contestant shares with others, and its seconds.
func (c contestant) once() (step string, seconds float64) {
	switch {
	case c.Client == spring && !c.whole:
		return c.Broker + string(c.Mode), c.jvmWarmUp.Seconds() + c.overhead()
	case c.Broker == work.Kafka && c.hasBacklog() && !c.whole:
		return "backlog", float64(c.Count) / 250e3
	}
	return "", 0
}

// overhead is about how many seconds a run takes besides its warm-up and span.
func (c contestant) overhead() float64 {
	seconds, count := 0.6+c.RoundTrip.Seconds()*20, float64(c.Count)
	if c.Client == spring {
		seconds += 1.5
	}
	switch {
	case c.Feature == work.Avro:
		seconds += 20 // the registry's start
	case c.Feature == work.AllFail:
		seconds += count / 30e3
	case c.whole:
		seconds += count/100e3 + float64(c.Partitions+c.Pairs)/25
	case c.Mode == work.Relay:
		seconds += 1 + count/40e3
	case c.hasOwnServer():
		seconds += 4
	case c.Broker == work.Rabbit:
		seconds += count / 40e3
	default:
		seconds += float64(c.Partitions) / 50
	}
	return seconds
}

// estimate adds up the runs, and the time to build and to start and warm the brokers.
func estimate(chosen []scenario, rounds int) time.Duration {
	seconds, shared := 75.0, map[string]float64{}
	for _, s := range chosen {
		for _, c := range s.contestants {
			seconds += float64(rounds) * ((c.warm + c.span).Seconds() + c.overhead())
			step, length := c.once()
			shared[step] = length
		}
	}
	for _, length := range shared {
		seconds += length
	}
	return time.Duration(seconds * float64(time.Second))
}
