package faultproxy

import (
	"bytes"
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"time"

	"github.com/streamhost/streamhost/sdk/wake"
)

// Link is one client's connection, and the one to the broker that it leads to.
type Link struct {
	proxy          *Proxy
	number         int
	client, broker net.Conn
	// ctx ends with a cut.
	ctx    context.Context
	cancel context.CancelFunc
	// own is guarded by the proxy's lock.
	own Fault
}

// chunk is data on its way.
type chunk struct {
	data []byte
	due  time.Time
}

// Impair gives this connection a fault in place of the proxy's.
func (l *Link) Impair(fault Fault) { l.proxy.update(func() { l.own = fault }) }

// Cut closes both sides, and discards what is on its way.
func (l *Link) Cut() {
	l.cancel()
	_, _ = l.client.Close(), l.broker.Close()
	l.proxy.update(func() { delete(l.proxy.links, l) })
}

func (l *Link) fault() Fault {
	return read(l.proxy, func() Fault { return cmp.Or(l.own, l.proxy.fault) })
}

// forward copies one direction until its sender closes, and then passes that on.
func (l *Link) forward(from, to net.Conn) {
	chunks := make(chan chunk, 64)
	go l.gather(from, chunks)
	for c := range chunks {
		wake.Sleep(l.ctx, time.Until(c.due))
		if l.flows() {
			_, _ = to.Write(c.data) // The other direction's read reports a broken connection.
		}
	}
	if fault := l.fault(); !fault.DropRequests && !fault.DropAnswers && l.flows() {
		l.Cut()
	}
}

// flows waits while data is held back, and reports false after a cut.
func (l *Link) flows() bool {
	return l.proxy.changed.Until(l.ctx, func() bool { return !l.fault().Hold }) && l.ctx.Err() == nil
}

func (l *Link) gather(from net.Conn, chunks chan<- chunk) {
	defer close(chunks)
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		fault := l.fault()
		dropped := fault.DropAnswers
		if from == l.client {
			dropped = fault.DropRequests
			l.proxy.update(func() { l.proxy.carried += n })
		}
		if !dropped {
			delay := fault.Latency - fault.Jitter + rand.N(2*fault.Jitter+1)
			chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}
}
