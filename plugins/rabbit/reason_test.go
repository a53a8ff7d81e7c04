package rabbit

import "testing"

func TestSpringsReasonLeadsWithTheRootCause(t *testing.T) {
	const trace = "a.Wrapper: exhausted\r\n\tat a.b\r\nCaused by: a.Middle: x\r\n\tat a.c\r\nCaused by: a.Root: no stock\r\n\t... 3 more"
	for _, c := range []struct{ message, trace, want string }{
		{"exhausted", trace, "a.Root: no stock (exhausted)"},
		{"no stock", "a.Root: no stock\n\tat a.b", "no stock"},
		{"", trace, trace},
		{trace, trace, trace}, // Our own copies have the reason in both.
	} {
		if got := explain(c.message, c.trace); got != c.want {
			t.Errorf("explain(%q, %q) = %q, want %q", c.message, c.trace, got, c.want)
		}
	}
}
