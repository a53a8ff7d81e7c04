package dial

import (
	"bufio"
	"context"
	"net"
	"sync"
	"time"
)

const bufferSize = 64 << 10

type buffered struct {
	net.Conn
	in  *bufio.Reader
	mu  sync.Mutex // guards out, to which TLS also writes when it is closed
	out *bufio.Writer
}

// Buffered returns a dial function whose connections hold back what is written until the next read. It is
// for a client that sends and then reads, and whose small buffers cost a system call for every few messages.
func Buffered(timeout time.Duration) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &buffered{Conn: conn, in: bufio.NewReaderSize(conn, bufferSize), out: bufio.NewWriterSize(conn, bufferSize)}, nil
	}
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
