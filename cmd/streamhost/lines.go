package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lineReader reads the lines that are not blank. A byte order mark decides the
// encoding; without one, bytes stay as they are.
type lineReader struct {
	scanner *bufio.Scanner
	limit   int
	// number is that of the line that next last returned, or failed to.
	number int
}

func newLineReader(from io.Reader, limit int) *lineReader {
	scanner := bufio.NewScanner(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, limit+len("\r\n"))
	// By itself, a scanner searches a long line again from its start after every read.
	searched := 0
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	})
	return &lineReader{scanner: scanner, limit: limit}
}

// next returns a line that is valid until the next call, or io.EOF.
func (r *lineReader) next() ([]byte, error) {
	for {
		r.number++
		// The error comes first, since a scanner also yields the part of a line before one.
		switch found, err := r.scanner.Scan(), r.scanner.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			return nil, fmt.Errorf("longer than %d bytes; raise streamhost.max-message-size to send it", r.limit)
		case err != nil:
			return nil, err
		case !found:
			return nil, io.EOF
		case len(bytes.TrimLeft(r.scanner.Bytes(), " \t\r")) > 0:
			return r.scanner.Bytes(), nil
		}
	}
}
