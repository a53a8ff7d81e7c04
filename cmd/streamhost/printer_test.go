package main

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// shortWriter fails once it has taken so many bytes.
type shortWriter struct{ room int }

func (w *shortWriter) Write(data []byte) (int, error) {
	n := min(len(data), w.room)
	w.room -= n
	if n < len(data) {
		return n, errClosedPipe
	}
	return n, nil
}

func TestOnlyWholeLinesAreAcked(t *testing.T) {
	host, p := memoryHost(t), newPrinter((&lineFormat{}).appendLine, 0, nil)
	core.Consume(host, "in", p.handle)
	testkit.Must(t, host.Start(t.Context()))
	for range 20 {
		testkit.Must(t, host.Send(t.Context(), "out", "abc"))
	}
	if err := p.print(&shortWriter{room: 5*len("abc\n") + len("abc")}, 0); !errors.Is(err, errClosedPipe) {
		t.Errorf("got %v", err)
	}
	testkit.Must(t, host.Shutdown(context.Background()))
	if stats := host.Bindings()[0].Stats; stats.Acked != 5 || stats.Parked != 0 {
		t.Errorf("%d acked and %d parked, want 5 and 0", stats.Acked, stats.Parked)
	}
}

func TestOnePayloadALine(t *testing.T) {
	for _, c := range []struct{ payload, piped, terminal string }{
		{"é\tb", "é\tb", "é\tb"},
		{"\x1b[2J\r\u009b\u202e\xff", "\x1b[2J\r\u009b\u202e\xff", `\u001b[2J\u000d\u009b\u202e\xff`},
		{"{\n  \"a\": 1.50\n}\n", `{"a":1.50}`, `{"a":1.50}`},
		{"a\nb", `a\nb`, `a\nb`},
	} {
		for terminal, want := range map[bool]string{false: c.piped, true: c.terminal} {
			format := lineFormat{terminal: terminal, console: &console{file: os.Stderr}, warned: true}
			if got := format.appendLine([]byte("x\n"), &core.Message[[]byte]{Payload: []byte(c.payload)}); string(got) != "x\n"+want+"\n" {
				t.Errorf("%q, terminal=%t: got %q", c.payload, terminal, got)
			}
		}
	}
}
