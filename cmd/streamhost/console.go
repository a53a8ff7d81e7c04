package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

const progressInterval = 250 * time.Millisecond

// console is standard error, where messages and logs make way for a line of progress.
type console struct {
	file *os.File

	mu    sync.Mutex
	shown int // the width of the progress line
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func (c *console) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.show("")
	return c.file.Write(text)
}

// say writes a message, which may quote what came from a broker.
func (c *console) say(format string, args ...any) {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i := range lines {
		lines[i] = visible(lines[i])
	}
	_, _ = fmt.Fprintf(c, "streamhost: %s\n", strings.Join(lines, "\n"))
}

func (c *console) show(line string) {
	if c.shown > 0 || line != "" {
		_, _ = fmt.Fprintf(c.file, "\r%*s\r%s", c.shown, "", line)
		c.shown = len(line)
	}
}

// progress keeps a line up to date on a terminal, until stop is called.
func (c *console) progress(line func() string) (stop func()) {
	if !isTerminal(c.file) {
		return func() {}
	}
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks, over := time.Tick(progressInterval), false; !over; {
			text := ""
			select {
			case <-ticks:
				text = line()
			case <-done:
				over = true
			}
			c.mu.Lock()
			c.show(text)
			c.mu.Unlock()
		}
	})
	return func() {
		close(done)
		running.Wait()
	}
}

// confirm returns nil if the user answers yes.
func (c *console) confirm(ctx context.Context, question string) error {
	_, _ = fmt.Fprintf(c, "%s [y/N] ", visible(question))
	answer, _ := bufio.NewReader(interruptible(ctx, os.Stdin)).ReadString('\n') // no answer is a no
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer == "y" || answer == "yes" {
		return nil
	}
	return errors.Join(ctx.Err(), errors.New("nothing was changed"))
}

// interruptible returns a reader that fails when the context ends, even in mid-read.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(w, from)
		w.CloseWithError(err)
	}()
	return r
}

var errClosedPipe = errors.New("standard output was closed")

// stdout is standard output, with one error for a reader that has gone.
type stdout struct{}

func (stdout) Write(data []byte) (int, error) {
	const windowsBrokenPipe, windowsNoData = syscall.Errno(109), syscall.Errno(232)
	n, err := os.Stdout.Write(data)
	if errors.Is(err, syscall.EPIPE) || runtime.GOOS == "windows" && (errors.Is(err, windowsBrokenPipe) || errors.Is(err, windowsNoData)) {
		err = errClosedPipe
	}
	return n, err
}

func visible(text string) string { return string(appendVisible(nil, []byte(text))) }

// appendVisible spells out what a terminal would act on, and bytes that are not
// UTF-8. It leaves valid JSON valid, and its meaning the same.
func appendVisible(out, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == utf8.RuneError && size == 1:
			out = fmt.Appendf(out, `\x%02x`, text[0])
		case r == '\n':
			out = append(out, `\n`...)
		case r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)):
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return out
}

func printJSON(value any) error {
	encoder := json.NewEncoder(stdout{})
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printTable aligns rows, and shows an empty cell as a dash.
func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(stdout{}, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.ReplaceAll(visible(cell), "\t", `\t`)
			if cell == "" {
				row[i] = "-"
			}
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// counted gives "1 message" or "2 messages".
func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
