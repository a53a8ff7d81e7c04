package main

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/streamhost/streamhost/core"
)

// lineFormat shows a message on one line.
type lineFormat struct {
	asJSON, terminal bool
	console          *console
	warned           bool
	// sample, unless it is nil, leaves out what nobody could read.
	sample *sampler
}

// readableLines is how many lines a second a person can follow.
const readableLines = 20

// sampler passes the first lines of each second, and then says how many it has not.
type sampler struct {
	console *console
	lines   atomic.Int64
}

func (s *sampler) pass() bool {
	count := s.lines.Add(1)
	if count == 1 {
		time.AfterFunc(time.Second, func() {
			if hidden := s.lines.Swap(0) - readableLines; hidden > 0 {
				s.console.say("%d more in that second; to see all, add | cat", hidden)
			}
		})
	}
	return count <= readableLines
}

func (f *lineFormat) appendLine(out []byte, m *core.Message[[]byte]) []byte {
	if f.sample != nil && !f.sample.pass() {
		return out
	}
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
