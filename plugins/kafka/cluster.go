package kafka

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v5"
	"github.com/rcrowley/go-metrics"

	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// maxIdleLinks is how many unused connections of one pool stay open.
	maxIdleLinks = 64
	// maxIdleTime is below the time after which load balancers forget a connection.
	maxIdleTime = 3 * time.Minute
)

// cluster sends requests to the brokers of one Kafka cluster.
//
// A broker answers a connection's requests one by one, and sarama's requests
// take no context. So each request has a connection to itself, from a pool: a
// waiting fetch holds up nobody, and closing the socket cancels just that request.
type cluster struct {
	connection
	config *sarama.Config
	seeds  []string

	mu           sync.Mutex
	closed       bool
	pools        map[poolKey]*pool
	members      []string          // the brokers' addresses
	known        []string          // where to ask for metadata, best first
	id           string            // the cluster's own
	audited      time.Time         // when a second broker was last asked who is in the cluster
	coordinators map[string]string // by group
}

// traffic is a kind of request. A broker enforces a quota by ignoring the
// connection that broke it, so each kind has connections of its own.
type traffic int

const (
	adminTraffic traffic = iota
	produceTraffic
	fetchTraffic
	groupTraffic
)

func trafficOf(request any) traffic {
	switch request.(type) {
	case *sarama.ProduceRequest:
		return produceTraffic
	case *sarama.JoinGroupRequest, *sarama.SyncGroupRequest, *sarama.HeartbeatRequest, *sarama.LeaveGroupRequest, *sarama.OffsetCommitRequest:
		return groupTraffic
	}
	return adminTraffic
}

type poolKey struct {
	address string
	traffic traffic
}

// pool holds one broker's connections for one kind of traffic. The cluster's lock guards it.
type pool struct {
	ctx       context.Context // ends when the broker leaves its address
	cancel    context.CancelFunc
	idle      []*link // oldest first
	throttled time.Time
}

func (p *pool) close() {
	p.cancel()
	for _, l := range p.idle {
		l.close()
	}
	p.idle = nil
}

// link is one connection to a broker.
type link struct {
	*sarama.Broker
	socket net.Conn
	conn   net.Conn // the socket, or TLS over it
	used   time.Time
}

func (l *link) close() {
	_ = l.socket.Close() // first, since the broker's Close waits for a request in flight
	_ = l.Close()
}

func newCluster(settings connection) (*cluster, error) {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion // each request names its own version
	config.ClientID = settings.ClientID
	config.MetricRegistry = noMetrics{config.MetricRegistry}
	config.Net.ReadTimeout, config.Net.WriteTimeout = 24*time.Hour, 24*time.Hour // contexts bound the requests
	settings.configureSASL(config)
	if err := config.Validate(); err != nil {
		return nil, invalid("%w", err)
	}
	seeds := strings.Split(settings.Servers, ",")
	return &cluster{
		connection: settings, config: config, seeds: seeds, known: seeds,
		pools: map[poolKey]*pool{}, coordinators: map[string]string{},
	}, nil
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
type dialed struct{ conn net.Conn }

func (d dialed) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

// dial connects and logs in.
func (c *cluster) dial(ctx context.Context, address string) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, c.DialTimeout)
	defer cancel()
	tlsConfig, err := c.tlsConfig() // anew, so that renewed certificates take effect
	if err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	l := &link{Broker: sarama.NewBroker(address), socket: socket}
	return l, l.do(ctx, func(broker *sarama.Broker) error {
		conn := socket
		if tlsConfig != nil {
			tlsConfig.ServerName, _, _ = net.SplitHostPort(address)
			secured := tls.Client(socket, tlsConfig)
			if err := secured.HandshakeContext(ctx); err != nil {
				return err
			}
			conn = secured
		}
		l.conn = conn
		config := *c.config
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, dialed{conn}
		if err := broker.Open(&config); err != nil {
			return err
		}
		_, err := broker.Connected()
		return err
	})
}

// do runs a request until its context ends. After an error the link is closed.
func (l *link) do(ctx context.Context, request func(*sarama.Broker) error) error {
	stop := context.AfterFunc(ctx, l.close)
	err := request(l.Broker)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		l.close()
	}
	return err
}

// pool returns a pool, and how long its broker wants no requests from it.
func (c *cluster) pool(key poolKey) (*pool, time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pools[key]
	if p == nil {
		p = &pool{}
		p.ctx, p.cancel = context.WithCancel(context.Background())
		c.pools[key] = p
	}
	return p, time.Until(p.throttled)
}

// throttles reports whether a broker has asked for a pause in produce requests.
func (c *cluster) throttles(address string) bool {
	_, pause := c.pool(poolKey{address, produceTraffic})
	return pause > 0
}

func (c *cluster) takeIdle(p *pool) (l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].used) > maxIdleTime {
		p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	if last := len(p.idle) - 1; last >= 0 {
		l, p.idle = p.idle[last], p.idle[:last]
	}
	return l
}

func (c *cluster) putIdle(p *pool, l *link, throttle time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.used = time.Now()
	if until := l.used.Add(throttle); until.After(p.throttled) {
		p.throttled = until
	}
	if c.closed || p.ctx.Err() != nil || len(p.idle) == maxIdleLinks {
		l.close()
	} else {
		p.idle = append(p.idle, l)
	}
}

func (c *cluster) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, p := range c.pools {
		p.close()
	}
}

// target is where a request goes, and how long the broker may rightly hold it.
type target struct {
	address string
	hold    time.Duration
}

// ask sends one request to one broker; method is such as (*sarama.Broker).Produce.
// Any request but Produce may be sent twice.
func ask[Q, R any](ctx context.Context, c *cluster, to target, method func(*sarama.Broker, Q) (R, error), request Q) (response R, err error) {
	err = c.withLink(ctx, to, trafficOf(request), func(l *link) (throttle time.Duration, err error) {
		response, err = method(l.Broker, request)
		// sarama obeys the other throttle times, which are short, on the connection that got them.
		if produced, ok := any(response).(*sarama.ProduceResponse); ok && err == nil {
			throttle = produced.ThrottleTime
		}
		return throttle, err
	})
	return response, err
}

// withLink runs a request on a connection from a pool. The request returns the pause that the broker asks for.
func (c *cluster) withLink(ctx context.Context, to target, traffic traffic, request func(*link) (time.Duration, error)) (err error) {
	if to.address == "" {
		return sarama.ErrLeaderNotAvailable
	}
	p, throttle := c.pool(poolKey{to.address, traffic})
	bounded, cancel := context.WithTimeout(ctx, max(0, throttle)+c.RequestTimeout+to.hold)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	if throttle > 0 {
		wake.Sleep(bounded, throttle)
	}
	l := c.takeIdle(p)
	send := func(*sarama.Broker) (err error) {
		throttle, err = request(l)
		return err
	}
	if l != nil {
		err = l.do(bounded, send)
	}
	// The broker may have closed an idle connection, which says nothing of its health.
	if l == nil || err != nil && bounded.Err() == nil && traffic != produceTraffic {
		if l, err = c.dial(bounded, to.address); err == nil {
			err = l.do(bounded, send)
		}
	}
	switch {
	case err == nil:
		c.putIdle(p, l, throttle)
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("waiting for Kafka at %s: %w", to.address, context.Cause(ctx))
	case p.ctx.Err() != nil:
		return fmt.Errorf("%w from %s, which is no longer in the cluster", errLink, to.address)
	default:
		c.closeIdle(p) // they are likely to be as dead
		return c.explain(to.address, err)
	}
}

func (c *cluster) closeIdle(p *pool) {
	for l := c.takeIdle(p); l != nil; l = c.takeIdle(p) {
		l.close()
	}
}

// newBackOff spaces the attempts of one run of failures.
func newBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, RandomizationFactor: 0.2, Multiplier: 1.3, MaxInterval: 500 * time.Millisecond}
}

// persist repeats an attempt while its error is passing, within the request timeout.
func (c *cluster) persist(ctx context.Context, attempt func() error) error {
	err := attempt()
	pauses, deadline := newBackOff(), time.Now().Add(c.RequestTimeout)
	for passing(err) && time.Now().Before(deadline) && wake.Sleep(ctx, pauses.NextBackOff()) {
		err = attempt()
	}
	return err
}
