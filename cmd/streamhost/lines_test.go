package main

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func readLines(from io.Reader, limit int) (lines []string, err error) {
	for r := newLineReader(from, limit); ; {
		line, err := r.next()
		if err != nil {
			return lines, err
		}
		lines = append(lines, string(line))
	}
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String("é 😀\r\n b \r\n")
		return text
	}
	for name, text := range map[string]string{
		"clean": "é 😀\n b \n", "no last newline": "é 😀\n b ", "CRLF": "é 😀\r\n b \r\n", "BOM": "\ufeffé 😀\n b \n",
		"blank lines": "\né 😀\n \t\r\n\n b \n\n", "UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
	} {
		got, err := readLines(iotest.OneByteReader(strings.NewReader(text)), 7)
		if !errors.Is(err, io.EOF) || !slices.Equal(got, []string{"é 😀", " b "}) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestLinesKeepBytesThatAreNotUTF8(t *testing.T) {
	const line = "caf\xe9 \xff\x00"
	for _, mark := range []string{"", "\ufeff"} {
		if got, _ := readLines(strings.NewReader(mark+line+"\n"), 100); !slices.Equal(got, []string{line}) {
			t.Errorf("after %q: got %q", mark, got)
		}
	}
}

func TestLongLines(t *testing.T) {
	const limit = 1 << 20
	long := strings.Repeat("x", limit)
	got, err := readLines(strings.NewReader("a\n"+long+"\r\nb\n"+long+"xyz\n"), limit)
	if !slices.Equal(got, []string{"a", long, "b"}) || !strings.Contains(err.Error(), "max-message-size") {
		t.Errorf("got %d lines, %v", len(got), err)
	}
}

func TestHalfALineIsNotALine(t *testing.T) {
	broken := errors.New("broken")
	got, err := readLines(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken)), 100)
	if !errors.Is(err, broken) || !slices.Equal(got, []string{"whole"}) {
		t.Errorf("got %q, %v", got, err)
	}
}
