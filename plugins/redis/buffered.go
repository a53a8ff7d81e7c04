package redis

import (
	"bufio"
	"context"
	"net"
	"sync"
)

const bufferSize = 64 << 10

// buffered holds back what is written until the next read. The client's own buffers have 4 KiB,
// which costs both sides a system call for every few messages.
type buffered struct {
	net.Conn
	in  *bufio.Reader
	mu  sync.Mutex // guards out, to which TLS also writes when it is closed
	out *bufio.Writer
}

func dialBuffered(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: replyWait}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &buffered{Conn: conn, in: bufio.NewReaderSize(conn, bufferSize), out: bufio.NewWriterSize(conn, bufferSize)}, nil
}

func (b *buffered) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.out.Write(data)
}

func (b *buffered) Read(data []byte) (int, error) {
	b.mu.Lock()
	err := b.out.Flush()
	b.mu.Unlock()
	if err != nil {
		return 0, err
	}
	return b.in.Read(data)
}
