package work

import (
	"strings"
	"testing"
)

func TestTally(t *testing.T) {
	const next = Customers
	order := Orders(300)
	for _, c := range []struct {
		name      string
		unordered bool
		numbers   []int
		fault     string
	}{
		{"keys overtake each other", false, []int{1, next + 1, 0, next}, ""},
		{"a loss", false, []int{0, 2 * next}, "where 8192 was due"},
		{"a duplicate", false, []int{0, 0}, "where 8192 was due"},
		{"reordered", false, []int{next, 0}, "where 0 was due"},
		{"no order promised", true, []int{next, 0}, ""},
	} {
		tally := NewTally(Job{Size: 300, Unordered: c.unordered})
		for _, n := range c.numbers {
			tally.Got(tally.Decode(order(n).JSON()), order(n).Event())
		}
		select {
		case err := <-tally.failed:
			if c.fault == "" || !strings.Contains(err.Error(), c.fault) {
				t.Errorf("%s: got %v, want %q", c.name, err, c.fault)
			}
		default:
			if c.fault != "" || tally.Count() != len(c.numbers) {
				t.Errorf("%s: counted %d with no fault", c.name, tally.Count())
			}
		}
	}
	for name, got := range map[string]func(*Tally){
		"another's header": func(tally *Tally) { tally.Got(order(0), "1") },
		"a short note":     func(tally *Tally) { tally.Got(Orders(299)(0), "0") },
	} {
		tally := NewTally(Job{Size: 300})
		got(tally)
		if len(tally.failed) == 0 {
			t.Error(name, "passed")
		}
	}
}

func TestOrdersHaveTheirSize(t *testing.T) {
	for _, size := range []int{100, 300, 100 << 10} {
		if got := len(Orders(size)(123_456).JSON()); got < size-2 || got > size+2 {
			t.Errorf("got %d bytes, want about %d", got, size)
		}
	}
}
