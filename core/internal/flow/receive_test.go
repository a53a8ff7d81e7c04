package flow_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/internal/testkit"
)

const (
	tick    = ms / 2
	usual   = 256
	endless = math.MaxInt / 2
)

// line delays counts by a number of ticks.
type line []int

func newLine(delay time.Duration) line { return make(line, delay/tick+1) }

func (l line) pass(now time.Duration, count int) int {
	at := int(now / tick)
	l[at%len(l)] = count
	return l[(at+1)%len(l)]
}

// member has one handler, at the end of a delayed link.
type member struct {
	window *flow.Receive
	// work is the handler's time for a message. It keeps them until it has gather, and then they take stay to settle.
	work           time.Duration
	gather         int
	down, up, stay line
	size           int

	load                          flow.Load
	unacked, queued, kept, inWork int
	spent, finished               time.Duration
}

func newMember(trip, work time.Duration) *member {
	m := &member{
		window: flow.NewReceive(flow.Bounds{Least: 2, Usual: usual, Bytes: byteWindow}), work: work, gather: 1, size: 300,
		down: newLine(trip / 2), up: newLine(trip / 2), stay: newLine(0),
	}
	m.window.Trip(trip)
	return m
}

func (m *member) step(now time.Duration, sent int) {
	l := &m.load
	arrived := m.down.pass(now, sent)
	m.queued += arrived
	left := tick
	for left > 0 && m.queued+m.inWork > 0 {
		m.queued, m.inWork = m.queued-1+m.inWork, 1
		used := min(left, m.work-m.spent)
		left, m.spent = left-used, m.spent+used
		if m.spent == m.work {
			m.inWork, m.spent, m.kept = 0, 0, m.kept+1
		}
	}
	whole := m.kept - m.kept%m.gather
	m.kept -= whole
	settled := m.stay.pass(now, whole)
	m.unacked += sent - m.up.pass(now, settled)
	if settled > 0 {
		m.finished = now
	}
	l.Now, l.Busy, l.Starved = now, l.Busy+tick-left, left > 0
	l.Settled, l.Finished, l.Bytes = l.Settled+settled, l.Finished+settled, l.Bytes+settled*m.size
	l.Unsettled += arrived - settled
	l.Active = l.Unsettled - m.queued
	m.window.Observe(*l)
}

// group is members that compete for a queue, at a broker with a top rate.
type group struct {
	members      []*member
	rate, credit float64
	backlog      int
	now          time.Duration
}

func alone(m *member, rate float64) *group {
	return &group{members: []*member{m}, rate: rate, backlog: endless}
}

// run returns the first member's rate over a time, and its largest window.
func (g *group) run(d time.Duration) (rate float64, peak int) {
	first := g.members[0]
	before := first.load.Settled
	for end := g.now + d; g.now < end; g.now += tick {
		g.credit = min(g.credit, 1) + g.rate*tick.Seconds()
		for _, m := range g.members {
			sent := max(min(m.window.Size()-m.unacked, g.backlog, int(g.credit)), 0)
			g.backlog, g.credit = g.backlog-sent, g.credit-float64(sent)
			m.step(g.now, sent)
		}
		peak = max(peak, first.window.Size())
	}
	return float64(first.load.Settled-before) / d.Seconds(), peak
}

func TestReceiveFillsALongLinkWithinAFewTrips(t *testing.T) {
	g := alone(newMember(30*ms, 5*time.Microsecond), 27_000)
	g.run(7 * 30 * ms)
	if rate, peak := g.run(time.Second); rate < 0.97*g.rate || peak > 4096 {
		t.Errorf("%.0f messages a second of %.0f, with a window of up to %d", rate, g.rate, peak)
	}
}

func TestReceiveCoversTheConfirmsOfResults(t *testing.T) {
	m := newMember(0, 8*time.Microsecond)
	m.stay = newLine(30 * ms)
	g := alone(m, 1e6)
	g.run(time.Second / 2)
	if rate, _ := g.run(time.Second); rate < 0.97*125_000 {
		t.Errorf("%.0f messages a second of 125,000, with a window of %d", rate, m.window.Size())
	}
}

func TestReceiveDoesNotGrowForWhatStaysLong(t *testing.T) {
	m := newMember(0, 8*time.Microsecond)
	m.stay = newLine(2 * time.Second)
	if _, peak := alone(m, 1e6).run(20 * time.Second); peak != usual {
		t.Errorf("the window grew to %d", peak)
	}
}

func TestReceiveShrinksWhenTheHandlerSlows(t *testing.T) {
	m := newMember(30*ms, 5*time.Microsecond)
	g := alone(m, 27_000)
	g.run(time.Second)
	m.work = 100 * ms
	g.run(5 * time.Second)
	if size := m.window.Size(); size > 3 {
		t.Errorf("the window is still %d", size)
	}
}

func TestReceiveDoesNotJudgeHandlersByTheEndOfOneMessage(t *testing.T) {
	window := flow.NewReceive(flow.Bounds{Least: 8, Usual: usual, Bytes: byteWindow})
	for _, load := range []flow.Load{
		{Unsettled: 2, Active: 2},
		{Now: 1100 * ms, Settled: 1, Finished: 1, Unsettled: 1, Active: 2, Busy: 50 * ms},
		{Now: 1101 * ms, Settled: 2, Finished: 2, Active: 1, Busy: 50*ms + ms/4},
		{Now: 3000 * ms, Settled: 2, Finished: 2, Unsettled: 1, Active: 1, Busy: 50*ms + ms/4},
	} {
		if window.Observe(load); window.Size() != 8 {
			t.Fatalf("the window became %d at %v", window.Size(), load.Now)
		}
	}
}

func TestReceiveNeverShrinksBelowWhatIsHeld(t *testing.T) {
	m := newMember(30*ms, 5*time.Microsecond)
	g := alone(m, 27_000)
	g.run(time.Second)
	m.gather = m.window.Size() - 1
	g.rate = float64(m.gather) / 2
	g.run(10 * time.Second)
	if rate, _ := g.run(20 * time.Second); rate < 0.8*g.rate || m.window.Size() < m.gather {
		t.Errorf("%.0f messages a second of %.0f, with a window of %d for %d", rate, g.rate, m.window.Size(), m.gather)
	}
}

func TestReceiveGrowsToAnyCountWithinTheUsual(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		m := newMember(time.Duration(rapid.IntRange(0, 100).Draw(t, "trip"))*ms, time.Duration(rapid.IntRange(1, 5000).Draw(t, "work"))*time.Microsecond)
		m.gather = rapid.IntRange(1, usual).Draw(t, "count")
		g := alone(m, 10_000)
		for range 3 {
			if rate, _ := g.run(3 * time.Second); rate == 0 {
				t.Fatalf("nothing was settled with a window of %d", m.window.Size())
			}
		}
	})
}

func TestSlowMembersFinishTogether(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		g := &group{rate: 20_000, backlog: rapid.IntRange(120, 300).Draw(t, "backlog")}
		trip := time.Duration(rapid.IntRange(0, 30).Draw(t, "trip")) * ms
		for range 4 {
			g.members = append(g.members, newMember(trip, 100*ms))
			g.run(time.Duration(rapid.IntRange(1, 300).Draw(t, "until the next joins")) * ms)
		}
		g.run(10 * time.Second)
		var ends []time.Duration
		for _, m := range g.members {
			ends = append(ends, m.finished)
		}
		if g.backlog > 0 || slices.Min(ends) < slices.Max(ends)*9/10 {
			t.Errorf("they finished at %v, and left %d", ends, g.backlog)
		}
	})
}

func TestReceiveCoversAnyLinkAndLittleMore(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		trip := time.Duration(rapid.IntRange(0, 100).Draw(t, "trip")) * ms
		m := newMember(trip, time.Duration(rapid.IntRange(5, 20_000).Draw(t, "work"))*time.Microsecond)
		m.size = rapid.IntRange(0, 20_000).Draw(t, "size")
		g := alone(m, float64(rapid.IntRange(100, 200_000).Draw(t, "rate")))
		most := max(usual, byteWindow/2/(m.size+512))
		limit := min(g.rate, 1/m.work.Seconds())
		g.run(15*trip + 100*ms)
		rate, peak := g.run(2 * time.Second)
		if possible := min(limit, float64(most)/(trip+2*tick).Seconds()); rate < 0.75*possible {
			t.Errorf("%.0f messages a second, of %.0f", rate, possible)
		}
		// A round of two messages may have seen the work of little more than one.
		if peak > most || float64(peak) > max(min(usual, 0.2/m.work.Seconds()+2), 3.5*limit*(trip+25*ms).Seconds()+2) {
			t.Errorf("the window was %d at %.0f messages a second, where the bytes allow %d", peak, limit, most)
		}
	})
}
