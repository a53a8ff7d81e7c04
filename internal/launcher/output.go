package launcher

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
)

const (
	// maxRecordBytes bounds a line of output, and a stack trace.
	maxRecordBytes = 64 << 10
	maxLastWords   = 300
	maxGroupDepth  = 8
)

// output turns what a plugin prints into records of the host's log.
type output struct {
	log      *slog.Logger
	readers  sync.WaitGroup
	writers  []io.Closer
	draining sync.Once

	mu      sync.Mutex
	last    string
	crashed bool
}

// follow logs a stream until it ends.
func (o *output) follow(stream io.Reader) { o.readers.Go(func() { o.read(stream) }) }

// writer returns a writer whose lines are logged.
func (o *output) writer() io.Writer {
	reader, writer := io.Pipe()
	o.writers = append(o.writers, writer)
	o.follow(reader)
	return writer
}

// drain waits briefly for the rest of a dead plugin's output.
func (o *output) drain() {
	o.draining.Do(func() {
		for _, writer := range o.writers {
			_ = writer.Close()
		}
		ctx, cancel := context.WithTimeout(context.Background(), outputTimeout)
		go func() {
			o.readers.Wait()
			cancel()
		}()
		<-ctx.Done()
	})
}

// lastWords returns the head of a Go crash report, or else the last line if it was plain text.
func (o *output) lastWords() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.last
}

func (o *output) remember(line string, crashed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.crashed || crashed {
		o.last, o.crashed = line[:min(len(line), maxLastWords)], crashed
	}
}

func (o *output) read(stream io.Reader) {
	// A Go crash report makes one record. It ends with the stream.
	var crash strings.Builder
	endCrash := func() {
		if crash.Len() > 0 {
			o.log.Error("the binder program crashed", "stack", crash.String())
			crash.Reset()
		}
	}
	defer endCrash()
	lines := bufio.NewReaderSize(stream, maxRecordBytes)
	for {
		raw, err := lines.ReadSlice('\n')
		line := strings.TrimRight(string(raw), "\r\n")
		switch {
		case o.logRecord(raw):
			o.remember("", false)
		case crash.Len() > 0:
			crash.WriteString(line + "\n")
			if crash.Len() > maxRecordBytes {
				endCrash()
			}
		case strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: "):
			o.remember(line, true)
			crash.WriteString(line + "\n")
		case line != "":
			o.remember(line, false)
			o.log.Warn("the binder program printed a line", "line", line)
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

// logRecord logs a line, if it is a JSON object with a msg.
func (o *output) logRecord(line []byte) bool {
	var message *string
	level, levelled := slog.LevelInfo, false
	var attrs []slog.Attr
	for _, attr := range decodeAttrs(line, 0) {
		switch text := attr.Value.String(); {
		case attr.Key == slog.MessageKey && message == nil:
			message = &text
		case attr.Key == slog.LevelKey && !levelled && level.UnmarshalText([]byte(text)) == nil:
			levelled = true
		case attr.Key == slog.TimeKey && message == nil:
		default:
			attrs = append(attrs, attr)
		}
	}
	if message != nil {
		o.log.LogAttrs(context.Background(), level, *message, attrs...)
	}
	return message != nil
}

// decodeAttrs reads a JSON object in order, and returns nil for anything else.
func decodeAttrs(object []byte, depth int) (attrs []slog.Attr) {
	if !bytes.HasPrefix(object, []byte("{")) || depth > maxGroupDepth || !json.Valid(object) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token()
	for decoder.More() {
		var raw json.RawMessage
		key, _ := decoder.Token()
		name, _ := key.(string)
		if decoder.Decode(&raw) != nil {
			return nil
		}
		attrs = append(attrs, slog.Attr{Key: name, Value: decodeValue(raw, depth)})
	}
	return attrs
}

func decodeValue(raw json.RawMessage, depth int) slog.Value {
	if group := decodeAttrs(raw, depth+1); group != nil {
		return slog.GroupValue(group...)
	}
	if number, err := json.Number(raw).Int64(); err == nil {
		return slog.Int64Value(number)
	}
	var value any
	_ = json.Unmarshal(raw, &value)
	return slog.AnyValue(value)
}
