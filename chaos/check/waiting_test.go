package check

import (
	"testing"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
)

func TestWaitsFailForALossOrAnEarlyStep(t *testing.T) {
	const never = -1
	events := []journal.Event{journal.Confirmed, journal.Failed, journal.FailedAgain, journal.Handled}
	for name, c := range map[string]struct {
		seconds     [4]int64
		lost, early int
	}{
		"on time":            {[4]int64{0, 5, 6, 8}, 0, 0},
		"early delay":        {[4]int64{0, 4, 6, 8}, 0, 1},
		"early first retry":  {[4]int64{0, 6, 6, 8}, 0, 1},
		"early second retry": {[4]int64{0, 5, 6, 7}, 0, 1},
		"a round left out":   {[4]int64{0, 5, never, 9}, 0, 1},
		"lost":               {[4]int64{0, 5, 6, never}, 1, 0},
	} {
		var entries []journal.Entry
		for i, at := range c.seconds {
			if at != never {
				entries = append(entries, journal.Entry{Event: events[i], ID: journal.NewID(1, 2), At: at * int64(time.Second)})
			}
		}
		got := JudgeWaits(entries, 5*time.Second, [2]time.Duration{time.Second, 2 * time.Second})
		if len(got.Lost) != c.lost || len(got.Early) != c.early || got.OK() != (c.lost+c.early == 0) {
			t.Errorf("%s: %v", name, got)
		}
	}
}
