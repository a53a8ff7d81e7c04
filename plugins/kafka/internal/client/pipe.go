package client

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk/wake"
)

// The versions of Produce from 3 to 8 have the same request.
const produceKey, newestProduce = 0, 8

// Pipe sends produce requests to one broker without waiting for their answers, which come in
// order. It holds a connection from the pool while any is in flight. One goroutine calls
// Send, and another calls Receive once after each Send has returned.
type Pipe struct {
	cluster *Cluster
	address string
	drained wake.Signal

	mu             sync.Mutex
	sent, received uint32 // the latest correlation ids
	lease          *lease // nil while none is in flight
}

// lease is a pipe's hold on a connection.
type lease struct {
	*conn  // nil if there was none to be had
	pool   *pool
	ctx    context.Context // its cause fails the requests in flight
	fail   context.CancelCauseFunc
	detach func() bool // reports false if the connection is closed
}

// NewPipe connects to nothing until it has a request.
func (c *Cluster) NewPipe(address string) *Pipe {
	return &Pipe{cluster: c, address: address, drained: wake.NewSignal()}
}

// ProduceHeader appends what goes before a request's body, for [Pipe.Send] to complete.
func (p *Pipe) ProduceHeader(request []byte) []byte {
	return p.cluster.appendHeader(request, produceKey, 0)
}

// Send writes a request, whose memory is then free. A failure shows in Receive. All calls must have the same context.
func (p *Pipe) Send(ctx context.Context, request []byte) {
	if pause := p.cluster.Throttle(p.address, ProduceTraffic); pause > 0 {
		wake.Sleep(ctx, pause)
	}
	l, id, inFlight := p.begin(ctx)
	if l.ctx.Err() != nil {
		return
	}
	order := binary.BigEndian
	order.PutUint32(request, uint32(len(request)-4))
	order.PutUint16(request[6:], uint16(l.produceVersion))
	order.PutUint32(request[8:], id)
	// The broker reads it only when it has answered those before it.
	_ = l.stream.SetWriteDeadline(time.Now().Add(time.Duration(inFlight) * p.cluster.RequestTimeout))
	if _, err := l.stream.Write(request); err != nil {
		l.fail(err)
	}
}

// begin counts a request as in flight.
func (p *Pipe) begin(ctx context.Context) (l *lease, id, inFlight uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A connection can be replaced, or its login renewed, only while nothing is in flight.
	for p.lease != nil && (p.lease.ctx.Err() != nil || p.lease.loginDue()) && ctx.Err() == nil {
		p.mu.Unlock()
		p.drained.Wait(ctx, nil)
		p.mu.Lock()
	}
	if p.lease == nil { // so nobody waits for the lock
		p.lease = p.connect(ctx)
	}
	p.sent++
	return p.lease, p.sent, p.sent - p.received
}

func (p *Pipe) connect(ctx context.Context) *lease {
	c, l := p.cluster, new(lease)
	l.ctx, l.fail = context.WithCancelCause(ctx)
	l.pool, _ = c.pool(poolKey{p.address, ProduceTraffic})
	if !c.isMember(p.address) {
		l.fail(errLeft(p.address))
		return l
	}
	stop := context.AfterFunc(l.pool.ctx, func() { l.fail(errLeft(p.address)) })
	cn, err := c.renewed(l.ctx, c.takeIdle(l.pool)), error(nil)
	if cn == nil {
		cn, err = c.dialProducer(l.ctx, p.address)
	}
	if err != nil {
		stop()
		l.fail(err)
		return l
	}
	keep := context.AfterFunc(l.ctx, cn.close)
	l.conn, l.detach = cn, func() bool { stop(); return keep() }
	return l
}

// dialProducer also learns the version to send, which sarama keeps to itself.
func (c *Cluster) dialProducer(ctx context.Context, address string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, c.RequestTimeout)
	defer cancel()
	cn, err := c.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return cn, cn.do(ctx, func(broker *sarama.Broker) error {
		response, err := broker.ApiVersions(&sarama.ApiVersionsRequest{})
		if err != nil {
			return err
		}
		cn.produceVersion = newestProduce
		for _, offered := range response.ApiKeys {
			if offered.ApiKey == produceKey {
				cn.produceVersion = min(newestProduce, offered.MaxVersion)
			}
		}
		return nil
	})
}

// Receive returns the body of the next answer, and its version. After an error all the requests in flight get one.
func (p *Pipe) Receive(ctx context.Context) (answer []byte, version int16, err error) {
	p.mu.Lock()
	c, l, id := p.cluster, p.lease, p.received+1
	p.mu.Unlock()
	defer p.end()
	if err = context.Cause(l.ctx); err == nil {
		answer, err = p.read(l, id)
	}
	if err != nil {
		l.fail(err)
		return nil, 0, c.failure(ctx, l.pool, p.address, context.Cause(l.ctx))
	}
	last := len(answer) - 4
	c.noteThrottle(l.pool, time.Duration(binary.BigEndian.Uint32(answer[last:]))*time.Millisecond)
	return answer[4:last], l.produceVersion, nil
}

func (p *Pipe) read(l *lease, id uint32) ([]byte, error) {
	throttle := p.cluster.Throttle(p.address, ProduceTraffic)
	_ = l.stream.SetReadDeadline(time.Now().Add(max(0, throttle) + p.cluster.RequestTimeout))
	answer, err := readAnswer(l.stream)
	if err == nil && binary.BigEndian.Uint32(answer) != id {
		err = fmt.Errorf("request %d got the answer to another", id)
	}
	return answer, err
}

// end counts a request as answered, and after the last gives the connection back.
func (p *Pipe) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.received++
	if p.received != p.sent {
		return
	}
	l := p.lease
	if l.conn != nil && l.detach() {
		_ = l.stream.SetDeadline(time.Time{})
		p.cluster.putIdle(l.pool, l.conn)
	}
	l.fail(ErrClosed)
	p.lease = nil
	p.drained.Raise()
}
