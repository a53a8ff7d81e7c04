// Package flow sizes windows. To keep a path busy, a window must cover its rate
// times its delay. Anything past that only waits in memory, or is kept from other members.
//
// It has no goroutines, locks or clock: times are given, and count from any fixed moment.
package flow

import (
	"slices"
	"time"
)

const (
	// A window is gain times what the path holds, which allows for jitter and for a binder with one
	// request at a time. While that raises the rate by growth, it is rampGain times, to get there sooner.
	gain, rampGain, growth = 2, 3, 1.25
	// rampRounds is how long a larger window has to show in the rate.
	rampRounds = 3
	// remembered is how many rounds a rate counts for, so that one pause shrinks nothing.
	remembered = 8
	// shortestRound keeps a burst from passing for a rate.
	shortestRound = 10 * time.Millisecond
	// overhead is about what host and plugin keep for a message, beside its bytes.
	overhead = 512
)

// meter measures the rate at which messages leave a window, in rounds of at least one trip.
type meter struct {
	began           time.Duration
	messages, bytes int

	rates  [remembered]float64
	rounds int
	// mark is the rate when it last grew, and flat counts the rounds since.
	mark float64
	flat int
	// size is the mean of the last round's messages.
	size int
}

func (m *meter) add(messages, bytes int) {
	m.messages += messages
	m.bytes += bytes
}

// endRound needs a round that has lasted some time.
func (m *meter) endRound(now time.Duration) {
	rate := float64(m.messages) / (now - m.began).Seconds()
	m.rates[m.rounds%remembered] = rate
	m.rounds++
	m.flat++
	if rate > growth*m.mark {
		m.mark, m.flat = rate, 0
	}
	m.mark = min(m.mark, m.rate())
	if m.messages > 0 {
		m.size = m.bytes / m.messages
	}
	m.began, m.messages, m.bytes = now, 0, 0
}

// rate is in messages a second.
func (m *meter) rate() float64 { return slices.Max(m.rates[:]) }

// cover returns the window for a rate and a delay.
func (m *meter) cover(rate float64, delay time.Duration) float64 {
	if m.flat < rampRounds {
		return rampGain * rate * delay.Seconds()
	}
	return gain * rate * delay.Seconds()
}

// most is how far a window may grow within a limit on bytes. It takes half, since the plugin has a copy.
func (m *meter) most(bytes int) float64 { return float64(bytes / 2 / (m.size + overhead)) }
