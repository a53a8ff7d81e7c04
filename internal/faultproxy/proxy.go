// Package faultproxy forwards TCP connections to a broker, and cuts, stalls or slows them.
package faultproxy

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk/wake"
)

// Fault is what is wrong with the network. The zero value is a sound one.
type Fault struct {
	// Hold keeps back all data until the fault ends. Nothing is lost, unless a cut comes first.
	Hold bool
	// DropRequests and DropAnswers discard what the client, or the broker, sends.
	// With either, neither side learns that the other has closed.
	DropRequests, DropAnswers bool
	// Refuse closes each new connection.
	Refuse bool
	// Latency delays each direction, give or take up to Jitter.
	Latency, Jitter time.Duration
}

// Proxy listens at one address. Its methods may be called concurrently.
type Proxy struct {
	listener net.Listener
	changed  wake.Broadcast

	mu       sync.Mutex
	broker   string
	fault    Fault
	links    map[*Link]struct{}
	accepted int
	carried  int
	closed   bool
}

// Listen starts a proxy to the broker's host and port. An empty address picks a port on loopback.
func Listen(address, broker string) (*Proxy, error) {
	listener, err := net.Listen("tcp", cmp.Or(address, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, broker: broker, links: map[*Link]struct{}{}}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.connect(client)
		}
	}()
	return p, nil
}

// Addr is the host and port for clients.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Redirect leads new connections to another broker.
func (p *Proxy) Redirect(broker string) { p.update(func() { p.broker = broker }) }

// Impair sets the fault of all connections, present and future.
func (p *Proxy) Impair(fault Fault) { p.update(func() { p.fault = fault }) }

// Links lists the connections that are open on either side.
func (p *Proxy) Links() []*Link {
	return read(p, func() []*Link { return slices.Collect(maps.Keys(p.links)) })
}

// Cut breaks every connection, and lets new ones through.
func (p *Proxy) Cut() {
	for _, l := range p.Links() {
		l.Cut()
	}
}

// CutClientSide leaves every connection half open: the broker still believes in it.
func (p *Proxy) CutClientSide() {
	for _, l := range p.Links() {
		l.Impair(Fault{DropRequests: true, DropAnswers: true})
		_ = l.client.Close()
	}
}

// CutBrokerSide leaves every connection half open: the client still believes in it, and hears nothing.
func (p *Proxy) CutBrokerSide() {
	for _, l := range p.Links() {
		l.Impair(Fault{DropRequests: true, DropAnswers: true})
		_ = l.broker.Close()
	}
}

// CutHalfOpen breaks the connections that have a fault of their own, as half-open ones do.
func (p *Proxy) CutHalfOpen() {
	for _, l := range p.Links() {
		if read(p, func() bool { return l.own != Fault{} }) {
			l.Cut()
		}
	}
}

// Accepted counts the connections that have reached the broker.
func (p *Proxy) Accepted() int { return read(p, func() int { return p.accepted }) }

// OpenAmong counts those of the first n connections that are still open.
func (p *Proxy) OpenAmong(n int) int {
	return len(slices.DeleteFunc(p.Links(), func(l *Link) bool { return l.number > n }))
}

// Carried counts the bytes that clients have sent.
func (p *Proxy) Carried() int { return read(p, func() int { return p.carried }) }

// Close stops listening, and breaks every connection.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.update(func() { p.closed = true })
	p.Cut()
}

func (p *Proxy) connect(client net.Conn) {
	if read(p, func() bool { return p.fault.Refuse }) {
		_ = client.Close()
		return
	}
	broker, err := net.Dial("tcp", read(p, func() string { return p.broker }))
	if err != nil {
		_ = client.Close()
		return
	}
	l := &Link{proxy: p, client: client, broker: broker}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	defer l.Cut()
	var unwanted bool
	p.update(func() {
		p.accepted++
		l.number, p.links[l], unwanted = p.accepted, struct{}{}, p.closed || p.fault.Refuse
	})
	if unwanted {
		return
	}
	var directions sync.WaitGroup
	directions.Go(func() { l.forward(client, broker) })
	directions.Go(func() { l.forward(broker, client) })
	directions.Wait()
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Raise()
}

func read[T any](p *Proxy, look func() T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return look()
}
