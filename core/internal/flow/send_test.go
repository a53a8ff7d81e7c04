package flow_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/internal/testkit"
)

const (
	ms         = time.Millisecond
	leastSend  = 4096
	byteWindow = 32 << 20
)

// sendLink is a sender that always has more, and a broker with a top rate at the end of a delayed link.
type sendLink struct {
	window    *flow.Send
	trip      time.Duration
	rate      float64
	size      int
	now, free time.Duration
	underWay  []flow.Batch
	used      int
}

func newSendLink(trip time.Duration, rate float64, size int) *sendLink {
	return &sendLink{window: flow.NewSend(leastSend, byteWindow), trip: trip, rate: rate, size: size}
}

// run returns the rate over a time, and the largest window.
func (l *sendLink) run(d time.Duration) (rate float64, peak int) {
	start, confirmed := l.now, 0
	for l.now < start+d {
		for l.used < l.window.Size() {
			n := min(l.window.Size()-l.used, 512)
			if l.now == 0 && l.used == 0 {
				n = 1 // the loop does not wait for a batch to fill
			}
			l.free = max(l.free, l.now+l.trip/2) + time.Duration(float64(n)/l.rate*float64(time.Second))
			l.underWay = append(l.underWay, flow.Batch{Messages: n, Bytes: n * l.size, Sent: l.now, Confirmed: l.free + l.trip/2, Alone: l.used == 0})
			l.used += n
		}
		b := l.underWay[0]
		l.underWay, l.used, l.now, confirmed = l.underWay[1:], l.used-b.Messages, b.Confirmed, confirmed+b.Messages
		l.window.Confirm(b)
		peak = max(peak, l.window.Size())
	}
	return float64(confirmed) / (l.now - start).Seconds(), peak
}

func TestSendFillsALongLinkWithinAFewTrips(t *testing.T) {
	l := newSendLink(30*ms, 400_000, 300)
	l.run(5 * l.trip)
	if rate, _ := l.run(10 * l.trip); rate < 0.97*l.rate {
		t.Errorf("%.0f messages a second of %.0f, with a window of %d", rate, l.rate, l.window.Size())
	}
}

func TestSendDoesNotGrowForASlowBroker(t *testing.T) {
	for _, l := range []*sendLink{newSendLink(30*ms, 18_000, 300), newSendLink(ms/5, 1e6, 300)} {
		if _, peak := l.run(time.Minute); peak != leastSend {
			t.Errorf("at %s and %.0f messages a second, the window grew to %d", l.trip, l.rate, peak)
		}
	}
}

func TestSendHasRoomForManyPartitionsWithinItsBytes(t *testing.T) {
	for partitions, want := range map[int]int{24: leastSend, 256: 16384, 4096: 16 << 20 / (300 + 512)} {
		l := newSendLink(ms, 100_000, 300)
		l.window.Spread(partitions)
		if _, peak := l.run(time.Second); peak != want {
			t.Errorf("with %d partitions the window is %d, want %d", partitions, peak, want)
		}
	}
}

func TestSendShrinksWhenTheBrokerSlows(t *testing.T) {
	l := newSendLink(30*ms, 300_000, 300)
	l.run(time.Second)
	l.rate = 20_000
	l.run(10 * time.Second)
	if size := l.window.Size(); size != leastSend {
		t.Errorf("the window is still %d", size)
	}
}

func TestSendLearnsOfALongerLink(t *testing.T) {
	for name, learn := range map[string]func(*sendLink){
		"after a pause":       func(l *sendLink) { l.now += time.Minute },
		"with a new producer": func(l *sendLink) { l.window.Forget() },
	} {
		l := newSendLink(ms, 300_000, 300)
		l.run(time.Second)
		l.trip, l.underWay, l.used = 30*ms, nil, 0
		learn(l)
		l.run(time.Second)
		if rate, _ := l.run(time.Second); rate < 0.97*l.rate {
			t.Errorf("%s: %.0f messages a second of %.0f", name, rate, l.rate)
		}
	}
}

func TestSendCoversAnyLinkAndLittleMore(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		trip := time.Duration(rapid.IntRange(50, 200_000).Draw(t, "trip in µs")) * time.Microsecond
		l := newSendLink(trip, float64(rapid.IntRange(1000, 1e6).Draw(t, "rate")), rapid.IntRange(0, 5000).Draw(t, "size"))
		holds, most := l.rate*trip.Seconds(), max(leastSend, byteWindow/2/(l.size+512))
		_, peak := l.run(10*trip + 100*ms)
		rate, _ := l.run(50*trip + time.Second)
		if possible := min(l.rate, float64(most-512)/(trip.Seconds()+512/l.rate)); rate < 0.9*possible {
			t.Errorf("%.0f messages a second, of %.0f", rate, possible)
		}
		if size := l.window.Size(); size < leastSend || peak > most || float64(size) > max(leastSend, 2.1*holds) {
			t.Errorf("the window is %d after a peak of %d, where the link holds %.0f and the bytes allow %d", size, peak, holds, most)
		}
	})
}
