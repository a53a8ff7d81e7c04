package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk/wake"
)

// errNotPrinted gives a message back to its group, and never parks it.
var errNotPrinted = core.Requeue(errors.New("not printed"))

// readerPatience is how long the end waits for a reader that takes nothing from the pipe.
const readerPatience = time.Second

// gauge tells how many bytes wait in a pipe, and whether its reader has gone.
type gauge func() (waiting int, closed bool)

// printer writes whatever has gathered during its last write, and acks each line
// once it has left the pipe. The input's window bounds how much that is.
type printer struct {
	appendLine func([]byte, *core.Message[[]byte]) []byte
	count      int
	gauge      gauge
	printed    atomic.Int64
	// work is raised when next stops being empty, and by close.
	work wake.Signal

	// These belong to print. The ends of these lines count from the start of the output.
	written int64
	unread  []heldLine

	mu       sync.Mutex
	next     lineBuffer
	accepted int
	closed   bool
}

// lineBuffer is text to write, and the messages that it shows.
type lineBuffer struct {
	text  []byte
	lines []heldLine
}

type heldLine struct {
	end     int64
	receipt *core.Receipt
}

// newPrinter returns a printer that takes count messages, or all if that is zero.
// Without a gauge, what is written counts as read.
func newPrinter(appendLine func([]byte, *core.Message[[]byte]) []byte, count int, pipe gauge) *printer {
	if pipe == nil {
		pipe = func() (int, bool) { return 0, false }
	}
	return &printer{appendLine: appendLine, count: count, gauge: pipe, work: wake.NewSignal()}
}

func (p *printer) handle(ctx context.Context, m core.Message[[]byte]) error {
	m, _ = core.AsJSON(ctx, m) // the input has waited for the schemas, and bytes will do if one is gone again
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errNotPrinted
	}
	p.next.text = p.appendLine(p.next.text, &m)
	p.next.lines = append(p.next.lines, heldLine{int64(len(p.next.text)), core.Hold(ctx)})
	p.accepted++
	p.closed = p.accepted == p.count
	if len(p.next.lines) == 1 {
		p.work.Raise()
	}
	return nil
}

// close takes no more messages. Those already taken are still written.
func (p *printer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.work.Raise()
}

// print writes until the printer is closed or full, a write fails, or it has been idle so long.
func (p *printer) print(out io.Writer, idle time.Duration) (err error) {
	var current lineBuffer
	active := time.Now()
	for last := false; !last || err == nil && len(p.unread) > 0 && time.Since(active) < readerPatience; {
		p.wait(active, idle)
		p.mu.Lock()
		if idle > 0 && len(p.next.lines) == 0 && time.Since(active) >= idle {
			p.closed = true
		}
		current, p.next, last = p.next, lineBuffer{current.text[:0], current.lines[:0]}, p.closed
		p.mu.Unlock()

		for _, line := range current.lines {
			p.unread = append(p.unread, heldLine{p.written + line.end, line.receipt})
		}
		if err == nil && len(current.text) > 0 {
			var n int
			n, err = out.Write(current.text)
			p.written += int64(n)
		}
		waiting, closed := p.gauge()
		if p.ack(p.written-int64(waiting)) || len(current.lines) > 0 {
			active = time.Now()
		}
		if closed && err == nil && len(p.unread) > 0 {
			err = errClosedPipe
		}
		if err != nil && !last {
			p.close()
		}
	}
	if err == nil {
		p.ack(p.written) // the reader is still there, and may be waiting for this program to end
	}
	for _, line := range p.unread {
		_ = line.receipt.Fail(errNotPrinted) // a stale one is back with its group already
	}
	return err
}

// wait returns when there is work, when the idle time is over, or to look at the pipe again.
func (p *printer) wait(active time.Time, idle time.Duration) {
	var timeout <-chan time.Time
	if len(p.unread) > 0 {
		timeout = time.After(min(max(time.Since(active), 100*time.Microsecond), 50*time.Millisecond))
	} else if idle > 0 {
		timeout = time.After(idle - time.Since(active))
	}
	p.work.Wait(context.Background(), timeout)
}

// ack acks the lines that end within so many bytes, and reports whether there were any.
func (p *printer) ack(through int64) bool {
	count := 0
	for ; count < len(p.unread) && p.unread[count].end <= through; count++ {
		_ = p.unread[count].receipt.Ack() // a stale one will be delivered again
	}
	p.unread = slices.Delete(p.unread, 0, count)
	p.printed.Add(int64(count))
	return count > 0
}
