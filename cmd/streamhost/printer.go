package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/streamhost/streamhost/core"
)

// errNotPrinted gives a message back to its group, and never parks it.
var errNotPrinted = core.Requeue(errors.New("not printed"))

// printer writes whatever has gathered during its last write, and then acks it.
// The input's window bounds how much that is.
type printer struct {
	appendLine func([]byte, *core.Message[[]byte]) []byte
	count      int
	printed    atomic.Int64
	// work is raised when next stops being empty, and by close.
	work chan struct{}

	mu       sync.Mutex
	next     page
	accepted int
	closed   bool
}

// page is text to write, and the messages that it shows.
type page struct {
	text  []byte
	lines []heldLine
}

type heldLine struct {
	end     int
	receipt *core.Receipt
}

// newPrinter returns a printer that takes count messages, or all if that is zero.
func newPrinter(appendLine func([]byte, *core.Message[[]byte]) []byte, count int) *printer {
	return &printer{appendLine: appendLine, count: count, work: make(chan struct{}, 1)}
}

func (p *printer) handle(ctx context.Context, m core.Message[[]byte]) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errNotPrinted
	}
	p.next.text = p.appendLine(p.next.text, &m)
	p.next.lines = append(p.next.lines, heldLine{len(p.next.text), core.Hold(ctx)})
	p.accepted++
	p.closed = p.accepted == p.count
	if len(p.next.lines) == 1 {
		p.wake()
	}
	return nil
}

func (p *printer) wake() {
	select {
	case p.work <- struct{}{}:
	default:
	}
}

// close takes no more messages. Those already taken are still written.
func (p *printer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.wake()
}

// print writes until the printer is closed or full, a write fails, or it has been idle so long.
func (p *printer) print(out io.Writer, idle time.Duration) (err error) {
	var current page
	for last := false; !last; {
		var silence <-chan time.Time
		if idle > 0 {
			silence = time.After(idle)
		}
		select {
		case <-p.work:
		case <-silence:
			p.close()
		}
		p.mu.Lock()
		current, p.next, last = p.next, page{current.text[:0], current.lines[:0]}, p.closed
		p.mu.Unlock()

		written := 0
		if err == nil && len(current.text) > 0 {
			if written, err = out.Write(current.text); err != nil {
				p.close()
			}
		}
		p.settle(current.lines, written)
	}
	return err
}

// settle ignores stale receipts: their messages are back with the group already.
func (p *printer) settle(lines []heldLine, written int) {
	for _, line := range lines {
		if line.end <= written {
			p.printed.Add(1)
			_ = line.receipt.Ack()
		} else {
			_ = line.receipt.Fail(errNotPrinted)
		}
	}
}

// lineFormat shows a message on one line.
type lineFormat struct {
	asJSON, terminal bool
	console          *console
	warned           bool
}

func (f *lineFormat) appendLine(out []byte, m *core.Message[[]byte]) []byte {
	start := len(out)
	if f.asJSON {
		out = appendRecord(out, m, "")
	} else {
		out = append(out, f.oneLine(m.Payload)...)
	}
	return f.endLine(out, start)
}

// endLine finishes the line that begins at start.
func (f *lineFormat) endLine(out []byte, start int) []byte {
	if f.terminal {
		out = appendVisible(out[:start], bytes.Clone(out[start:]))
	}
	return append(out, '\n')
}

func (f *lineFormat) oneLine(payload []byte) []byte {
	if bytes.IndexByte(payload, '\n') < 0 {
		return payload
	}
	if compact := jsontext.Value(bytes.Clone(payload)); compact.Compact() == nil {
		return compact
	}
	if !f.warned && !f.terminal {
		f.warned = true
		f.console.say(`line breaks within a payload are written as \n; --json keeps every byte`)
	}
	return bytes.ReplaceAll(payload, []byte("\n"), []byte(`\n`))
}
