package codec

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
)

// Spring's batch format is a run of parts, each after its length in four bytes.
const (
	batchFormat = "lengthHeader4"
	PartPrefix  = 4
)

func join(parts [][]byte) []byte {
	size := 0
	for _, part := range parts {
		size += PartPrefix + len(part)
	}
	batch := make([]byte, 0, size)
	for _, part := range parts {
		batch = append(binary.BigEndian.AppendUint32(batch, uint32(len(part))), part...)
	}
	return batch
}

func countParts(batch []byte) (int, error) {
	for count := 1; ; count++ {
		_, rest, ok := client.CutSized(batch)
		if !ok {
			return 0, fmt.Errorf("corrupt batch: part %d runs past the end of the message", count)
		}
		if len(rest) == 0 {
			return count, nil
		}
		batch = rest
	}
}

func compress(writer *gzip.Writer, body []byte) []byte {
	var buffer bytes.Buffer
	writer.Reset(&buffer)
	_, _ = writer.Write(body) // A bytes.Buffer cannot fail.
	_ = writer.Close()
	return buffer.Bytes()
}

// expander undoes the compression that Spring's consumers do.
type expander struct {
	limit int
	gzip  *gzip.Reader
}

// expand returns the body and the encoding that remain after the first encoding
// named, or both as they are if that is no compression.
func (e *expander) expand(body []byte, encoding string) (_ []byte, rest string, err error) {
	first := encoding
	if at := strings.IndexAny(encoding, ":,"); at >= 0 {
		first, rest = encoding[:at], strings.TrimSpace(encoding[at+1:])
	}
	var reader io.Reader
	switch strings.TrimSpace(first) {
	case "gzip":
		if e.gzip == nil {
			e.gzip = new(gzip.Reader)
		}
		reader, err = e.gzip, e.gzip.Reset(bytes.NewReader(body))
	case "deflate":
		reader, err = zlib.NewReader(bytes.NewReader(body))
	case "zip":
		reader, err = firstEntry(body)
	default:
		return body, encoding, nil
	}
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(reader, int64(e.limit)+1))
	}
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("corrupt %s body: %w", first, err)
	case len(body) > e.limit:
		return nil, "", fmt.Errorf("the %s body expands past the limit of %d bytes", first, e.limit)
	}
	return body, rest, nil
}

func firstEntry(body []byte) (io.Reader, error) {
	archive, err := zip.NewReader(bytes.NewReader(body), int64(len(body)))
	if err != nil {
		return nil, err
	}
	if len(archive.File) != 1 {
		return nil, errors.New("want exactly one entry")
	}
	return archive.File[0].Open()
}
