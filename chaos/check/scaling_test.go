package check

import (
	"testing"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
)

func TestJudgeScaling(t *testing.T) {
	const second = int64(time.Second)
	for name, spoil := range map[string]func(*Scaling){
		"":                    func(*Scaling) {},
		"a loss":              func(s *Scaling) { s.Confirmed = append(s.Confirmed, 9) },
		"a swap":              func(s *Scaling) { s.Handled[0].ID, s.Handled[1].ID = 2, 1 },
		"a clean duplicate":   func(s *Scaling) { s.Handled[0].ID, s.Confirmed = 2, s.Confirmed[1:] },
		"a slow handover":     func(s *Scaling) { s.Handled[0].At = -2 * second },
		"a slow takeover":     func(s *Scaling) { s.Handled[3].At, s.Handled[4].At, s.Handled[5].At = 9*second, 9*second, 9*second },
		"repeats out of turn": func(s *Scaling) { s.Handled[3].ID, s.Handled[4].ID = 3, 2 },
	} {
		// The second instance is killed, and the third repeats its two messages.
		run := Scaling{Confirmed: []journal.ID{1, 2, 3, 4}, Killed: map[int]int64{2: 2*second + 1}}
		for i, step := range [][2]int{{1, 1}, {2, 2}, {3, 2}, {2, 3}, {3, 3}, {4, 3}} {
			run.Handled = append(run.Handled, Handling{journal.Entry{ID: journal.ID(step[0]), At: int64(i) * second}, step[1]})
		}
		spoil(&run)
		if report := JudgeScaling(run); report.OK() != (name == "") {
			t.Errorf("with %q, OK is %t:\n%v", name, report.OK(), report)
		}
	}
}
