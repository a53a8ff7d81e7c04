package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
)

const (
	// maxIdleLinks is how many unused connections to one broker stay open.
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

	mu           sync.Mutex
	idle         map[string][]*link
	known        []string          // where to ask for metadata, best first
	coordinators map[string]string // by group
}

// link is one connection to a broker.
type link struct {
	*sarama.Broker
	socket net.Conn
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
	return &cluster{
		connection: settings, config: config, known: strings.Split(settings.Servers, ","),
		idle: map[string][]*link{}, coordinators: map[string]string{},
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

// tapped is a connection that copies what it reads.
type tapped struct {
	net.Conn
	tap io.Writer
}

func (t tapped) Read(p []byte) (int, error) { return io.TeeReader(t.Conn, t.tap).Read(p) }

// dial connects and logs in. The broker's answers are copied to tap, unless it is nil.
func (c *cluster) dial(ctx context.Context, address string, tap io.Writer) (*link, error) {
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
		if tap != nil {
			conn = tapped{conn, tap}
		}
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

func (c *cluster) takeIdle(address string) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	for links := c.idle[address]; len(links) > 0; links = c.idle[address] {
		l := links[len(links)-1]
		c.idle[address] = links[:len(links)-1]
		if time.Since(l.used) < maxIdleTime {
			return l
		}
		l.close()
	}
	return nil
}

func (c *cluster) putIdle(address string, l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle == nil || len(c.idle[address]) == maxIdleLinks {
		l.close()
		return
	}
	l.used = time.Now()
	c.idle[address] = append(c.idle[address], l)
}

func (c *cluster) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, links := range c.idle {
		for _, l := range links {
			l.close()
		}
	}
	c.idle = nil
}

// target is where a request goes, and how long the broker may rightly hold it.
type target struct {
	address string
	hold    time.Duration
}

// ask sends one request to one broker; method is such as (*sarama.Broker).Fetch.
// The request must be safe to send twice.
func ask[Q, R any](ctx context.Context, c *cluster, to target, method func(*sarama.Broker, Q) (R, error), request Q) (response R, err error) {
	if to.address == "" {
		return response, sarama.ErrLeaderNotAvailable
	}
	bounded, cancel := context.WithTimeout(ctx, c.RequestTimeout+to.hold)
	defer cancel()
	send := func(broker *sarama.Broker) (err error) {
		response, err = method(broker, request)
		return err
	}
	l := c.takeIdle(to.address)
	if l != nil {
		err = l.do(bounded, send)
	}
	// The broker may have closed an idle connection, which says nothing of its health.
	if l == nil || err != nil && bounded.Err() == nil {
		if l, err = c.dial(bounded, to.address, nil); err == nil {
			err = l.do(bounded, send)
		}
	}
	switch {
	case err == nil:
		c.putIdle(to.address, l)
		return response, nil
	case ctx.Err() != nil:
		return response, fmt.Errorf("waiting for Kafka at %s: %w", to.address, context.Cause(ctx))
	default:
		return response, c.explain(to.address, err)
	}
}

// askAny sends a request to the first broker that answers. It keeps to that
// broker afterwards, so that what it learns never goes back in time.
func askAny[Q, R any](ctx context.Context, c *cluster, method func(*sarama.Broker, Q) (R, error), request Q) (response R, err error) {
	c.mu.Lock()
	known := c.known
	c.mu.Unlock()
	for i, address := range known {
		if response, err = ask(ctx, c, target{address: address}, method, request); errors.Is(err, errLink) {
			continue
		}
		if i > 0 && err == nil {
			c.mu.Lock()
			c.known = slices.Concat(known[i:], known[:i])
			c.mu.Unlock()
		}
		return response, err
	}
	return response, fmt.Errorf("%w at %s (%s); start it, or check kafka.binder.brokers and its security.protocol",
		errUnreachable, c.Servers, err.Error())
}

// learn adds the cluster's brokers to those that can be asked, and forgets
// those that have left it.
func (c *cluster) learn(brokers []*sarama.Broker) {
	current := strings.Split(c.Servers, ",")
	for _, broker := range brokers {
		current = append(current, broker.Addr())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var known []string
	for _, address := range slices.Concat(c.known, current) {
		if slices.Contains(current, address) && !slices.Contains(known, address) {
			known = append(known, address)
		}
	}
	c.known = known
}

// persist repeats an attempt while its error is passing, within the request timeout.
func (c *cluster) persist(ctx context.Context, attempt func() error) error {
	var wait backoff
	for {
		err := attempt()
		if !passing(err) || !wait.pause(ctx, c.RequestTimeout) {
			return err
		}
	}
}
