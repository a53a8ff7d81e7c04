package client

import (
	"bufio"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const socketBuffer = 64 << 10

// socket lies under the AMQP client, which would otherwise make a system call
// for every publish and ack.
//
// It also watches for silence itself. The client does that from the goroutine
// that writes heartbeats, so it would give up on a broker that is only blocking
// publishers, and would wait for a stuck write before closing a dead connection.
type socket struct {
	tcp     net.Conn
	reader  *frameReader
	silence atomic.Int64
	// readErr is why reading ended, which the client does not report in a handshake.
	readErr atomic.Pointer[error]

	mu     sync.Mutex
	writer *bufio.Writer
	corks  int
	tuned  bool
}

// newSocket wraps stream, which is tcp itself or TLS over it.
func newSocket(tcp, stream net.Conn) *socket {
	s := &socket{tcp: tcp, writer: bufio.NewWriterSize(stream, socketBuffer)}
	s.reader = &frameReader{source: bufio.NewReaderSize(watchedReader{s, stream}, socketBuffer)}
	return s
}

type watchedReader struct {
	socket *socket
	stream net.Conn
}

func (w watchedReader) Read(p []byte) (int, error) {
	w.socket.extendDeadline()
	n, err := w.stream.Read(p)
	if err != nil {
		cause := err
		w.socket.readErr.CompareAndSwap(nil, &cause)
		_ = w.socket.Close()
	}
	return n, err
}

// allowSilence ends the connection once nothing has arrived for this long.
func (s *socket) allowSilence(limit time.Duration) {
	s.silence.Store(int64(limit))
	s.extendDeadline()
}

func (s *socket) extendDeadline() {
	if limit := s.silence.Load(); limit > 0 {
		_ = s.tcp.SetReadDeadline(time.Now().Add(time.Duration(limit)))
	}
}

func (s *socket) Read(p []byte) (int, error) { return s.reader.Read(p) }

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.tuned && isMethod(p, tuneOK) {
		s.tuned, p = true, slices.Clone(p)
		binary.BigEndian.PutUint32(p[frameMaxAt:], s.reader.frameMax.Load())
	}
	n, err := s.writer.Write(p)
	if err != nil || s.corks == 0 {
		err = s.flush()
	}
	return n, err
}

// cork holds writes back until uncork. Nothing may wait for the broker in between.
func (s *socket) cork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks++
}

func (s *socket) uncork() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks--
	return s.flush()
}

func (s *socket) flush() error {
	err := s.writer.Flush()
	if err != nil {
		_ = s.Close()
	}
	return err
}

func (s *socket) Close() error { return s.tcp.Close() }
