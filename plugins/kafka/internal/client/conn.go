package client

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
)

// conn is one connection to a broker.
type conn struct {
	*sarama.Broker
	socket net.Conn
	stream net.Conn // the socket, or TLS over it
	used   time.Time
	// renewAt is when to log in again. It is zero if the session does not end.
	renewAt time.Time
	// produceVersion is set on connections for that traffic.
	produceVersion int16
}

func (cn *conn) close() {
	_ = cn.socket.Close() // first, since the broker's Close waits for a request in flight
	_ = cn.Close()
}

// noMetrics spares each request sarama's histograms, and the process their goroutine.
type noMetrics struct{ metrics.Registry }

func (noMetrics) GetOrRegister(_ string, constructor any) any {
	switch constructor.(type) {
	case func() metrics.Meter:
		return metrics.NilMeter{}
	case func() metrics.Counter:
		return metrics.NilCounter{}
	default:
		return metrics.NilHistogram{}
	}
}

// dialed hands sarama a connection that is already open.
type dialed struct{ stream net.Conn }

func (d dialed) Dial(_, _ string) (net.Conn, error) { return d.stream, nil }

// dial connects and logs in.
func (c *Cluster) dial(ctx context.Context, address string) (*conn, error) {
	conversation, err := c.credentials(ctx, address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.DialTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	cn := &conn{Broker: sarama.NewBroker(address), socket: socket}
	return cn, cn.do(ctx, func(broker *sarama.Broker) error {
		stream := socket
		if c.certificates != nil {
			secured := tls.Client(socket, c.tlsConfig(address))
			if err := secured.HandshakeContext(ctx); err != nil {
				return err
			}
			stream = secured
		}
		cn.stream = stream
		config := *c.config
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, dialed{stream}
		if err := broker.Open(&config); err != nil {
			return err
		}
		if _, err := broker.Connected(); err != nil || conversation == nil {
			return err
		}
		return c.logIn(cn, conversation)
	})
}

// do runs a request until its context ends. After an error the connection is closed.
func (cn *conn) do(ctx context.Context, request func(*sarama.Broker) error) error {
	stop := context.AfterFunc(ctx, cn.close)
	err := request(cn.Broker)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		cn.close()
	}
	return err
}

func transmit(stream io.ReadWriter, request []byte) ([]byte, error) {
	if _, err := stream.Write(request); err != nil {
		return nil, err
	}
	return readAnswer(stream)
}

// readAnswer returns an answer from its correlation id on.
func readAnswer(stream io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(stream, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	const least, most = 8, 200 << 20 // a correlation id and a throttle time, and more than any fetch asks for
	if size < least || size > most {
		return nil, fmt.Errorf("an answer cannot have %d bytes", size)
	}
	answer := make([]byte, size)
	_, err := io.ReadFull(stream, answer)
	return answer, err
}

const (
	// maxIdleConns is how many unused connections of one pool stay open.
	maxIdleConns = 512
	// maxQuickConns is how many connections of one pool serve requests that a broker answers at once.
	// Without it, a broker that is slow for a moment would get a new one from each of hundreds of bindings.
	maxQuickConns = 64
	// quickPatience is how long all of those may stay silent before other requests stop waiting for them.
	quickPatience = time.Second
	// maxIdleTime is below the time after which load balancers forget a connection.
	maxIdleTime = 3 * time.Minute
)

// Traffic is a kind of request. A broker enforces a quota by ignoring the
// connection that broke it, so each kind has connections of its own.
type Traffic int

// The kinds of traffic.
const (
	adminTraffic Traffic = iota
	ProduceTraffic
	FetchTraffic
	groupTraffic
)

func trafficOf(request any) Traffic {
	switch request.(type) {
	case *sarama.JoinGroupRequest, *sarama.SyncGroupRequest, *sarama.HeartbeatRequest, *sarama.LeaveGroupRequest, *sarama.OffsetCommitRequest:
		return groupTraffic
	}
	return adminTraffic
}

type poolKey struct {
	address string
	traffic Traffic
}

// pool holds one broker's connections for one kind of traffic. The cluster's lock guards it.
type pool struct {
	ctx       context.Context // ends when the broker leaves its address
	cancel    context.CancelFunc
	idle      []*conn // oldest first
	throttled time.Time

	quick chan struct{} // has an item for each such request under way
	ended atomic.Int64  // counts those that are over
}

// admit waits until a quick request may have a connection, or the context ends.
func (p *pool) admit(ctx context.Context) (done func()) {
	done = func() { p.ended.Add(1); <-p.quick }
	select {
	case p.quick <- struct{}{}:
		return done
	default:
	}
	for before := int64(-1); before != p.ended.Load() && ctx.Err() == nil; {
		before = p.ended.Load()
		select {
		case p.quick <- struct{}{}:
			return done
		case <-time.After(quickPatience):
		case <-ctx.Done():
		}
	}
	return func() {}
}

func (p *pool) close() {
	p.cancel()
	for _, cn := range p.idle {
		cn.close()
	}
	p.idle = nil
}

// pool returns a pool, and how long its broker wants no requests from it.
func (c *Cluster) pool(key poolKey) (*pool, time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pools[key]
	if p == nil {
		p = &pool{quick: make(chan struct{}, maxQuickConns)}
		p.ctx, p.cancel = context.WithCancel(context.Background())
		c.pools[key] = p
	}
	return p, time.Until(p.throttled)
}

func (c *Cluster) takeIdle(p *pool) (cn *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].used) > maxIdleTime {
		p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	if last := len(p.idle) - 1; last >= 0 {
		cn, p.idle = p.idle[last], p.idle[:last]
	}
	return cn
}

func (c *Cluster) noteThrottle(p *pool, throttle time.Duration) {
	if throttle <= 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if until := time.Now().Add(throttle); until.After(p.throttled) {
		p.throttled = until
	}
}

func (c *Cluster) putIdle(p *pool, cn *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cn.used = time.Now()
	if c.closed || p.ctx.Err() != nil || len(p.idle) == maxIdleConns {
		cn.close()
	} else {
		p.idle = append(p.idle, cn)
	}
}

func (c *Cluster) closeIdle(p *pool) {
	for cn := c.takeIdle(p); cn != nil; cn = c.takeIdle(p) {
		cn.close()
	}
}

// Throttle returns how much longer a broker wants no traffic of a kind from this client.
func (c *Cluster) Throttle(address string, kind Traffic) time.Duration {
	_, pause := c.pool(poolKey{address, kind})
	return pause
}
