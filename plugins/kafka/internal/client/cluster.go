// Package client reaches the brokers of a Kafka cluster: it has the client
// properties, the connections, the metadata, the meaning of error codes, and the
// requests that manage topics. The other packages send theirs through [Ask].
package client

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v5"

	"github.com/streamhost/streamhost/plugins/kafka/internal/login"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Cluster sends requests to the brokers of one Kafka cluster.
//
// A broker answers a connection's requests one by one, and sarama's requests
// take no context. So each request has a connection to itself, from a pool: a
// waiting fetch holds up nobody, and closing the socket cancels just that request.
// Only a [Pipe] has several on one.
type Cluster struct {
	Connection
	config *sarama.Config
	seeds  []string
	// certificates is nil without TLS, and login without SASL.
	certificates *keystore.Reloader
	login        *login.Login
	// described has the requests for metadata, by their topics.
	described Merger[[]string, *sarama.MetadataResponse]

	mu           sync.Mutex
	closed       bool
	pools        map[poolKey]*pool
	members      []string               // the brokers' addresses
	addresses    map[int32]string       // the same, by id
	known        []string               // where to ask for metadata, best first
	id           string                 // the cluster's own
	audited      time.Time              // when a second broker was last asked who is in the cluster
	trip         time.Duration          // the shortest round trip
	timed        time.Time              // when that was
	coordinators map[string]string      // by group
	watched      map[*[]string]struct{} // the topics of each binding
}

// NewCluster connects to nothing until a request needs it. The JAAS options count if the settings have no login module.
func NewCluster(settings Connection, jaas map[string]string, binder sdk.Config) (*Cluster, error) {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion // each request names its own version
	config.ClientID = settings.ClientID
	config.MetricRegistry = noMetrics{config.MetricRegistry}
	config.Net.ReadTimeout, config.Net.WriteTimeout = 24*time.Hour, 24*time.Hour // contexts bound the requests
	if err := config.Validate(); err != nil {
		return nil, Invalid("%w", err)
	}
	seeds := strings.Split(settings.Servers, ",")
	c := &Cluster{
		Connection: settings, config: config, seeds: seeds, known: seeds, addresses: map[int32]string{},
		pools: map[poolKey]*pool{}, coordinators: map[string]string{}, watched: map[*[]string]struct{}{},
	}
	c.described.Send, c.described.Free, c.described.Patience = c.describeAll, ownMetadataRequests, metadataPatience
	return c, c.secure(jaas, binder)
}

// Close ends the connections.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, p := range c.pools {
		p.close()
	}
}

// Target is where a request goes, and how long the broker may rightly hold it.
type Target struct {
	Address string
	Hold    time.Duration
}

// Ask sends one request to one broker; method is such as (*sarama.Broker).GetMetadata. It may be sent twice.
func Ask[Q, R any](ctx context.Context, c *Cluster, to Target, method func(*sarama.Broker, Q) (R, error), request Q) (response R, err error) {
	err = c.withConn(ctx, to, trafficOf(request), func(cn *conn) (_ time.Duration, err error) {
		began := time.Now()
		if response, err = method(cn.Broker, request); err == nil && to.Hold == 0 {
			c.noteTrip(began)
		}
		return 0, err // sarama obeys these throttle times, which are short, on the connection that got them
	})
	return response, err
}

// tripMemory is how long the shortest round trip counts, since a network can get slower.
const tripMemory = time.Minute

func (c *Cluster) noteTrip(began time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if trip := time.Since(began); trip < c.trip || began.Sub(c.timed) > tripMemory {
		c.trip, c.timed = trip, began
	}
}

// RoundTrip returns the shortest time in which a broker has lately answered.
func (c *Cluster) RoundTrip() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trip
}

// withConn runs a request on a connection from a pool. The request returns the pause that the broker asks for.
func (c *Cluster) withConn(ctx context.Context, to Target, traffic Traffic, request func(*conn) (time.Duration, error)) (err error) {
	if to.Address == "" {
		return sarama.ErrLeaderNotAvailable
	}
	if traffic == FetchTraffic && !c.isMember(to.Address) {
		return errLeft(to.Address)
	}
	p, throttle := c.pool(poolKey{to.Address, traffic})
	if to.Hold <= 0 && traffic != FetchTraffic {
		defer p.admit(ctx)()
	}
	bounded, cancel := context.WithTimeout(ctx, max(0, throttle)+c.RequestTimeout+to.Hold)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	if throttle > 0 {
		wake.Sleep(bounded, throttle)
	}
	cn := c.renewed(bounded, c.takeIdle(p))
	send := func(*sarama.Broker) (err error) {
		throttle, err = request(cn)
		return err
	}
	if cn != nil {
		err = cn.do(bounded, send)
	}
	// The broker may have closed an idle connection, which says nothing of its health.
	if cn == nil || err != nil && bounded.Err() == nil {
		if cn, err = c.dial(bounded, to.Address); err == nil {
			err = cn.do(bounded, send)
		}
	}
	if err != nil {
		return c.failure(ctx, p, to.Address, err)
	}
	c.noteThrottle(p, throttle)
	c.putIdle(p, cn)
	return nil
}

// failure explains why a request on one of a pool's connections got no answer.
func (c *Cluster) failure(ctx context.Context, p *pool, address string, err error) error {
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("waiting for Kafka at %s: %w", address, context.Cause(ctx))
	case p.ctx.Err() != nil || !c.isMember(address) && errors.Is(err, ErrNoAnswer):
		return errLeft(address)
	default:
		c.closeIdle(p) // they are likely to be as dead
		return c.explain(address, err)
	}
}

// NewBackOff spaces the attempts of one run of failures.
func NewBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, RandomizationFactor: 0.2, Multiplier: 1.3, MaxInterval: 500 * time.Millisecond}
}

// Retry repeats an attempt while its error is retriable, within the request timeout.
func (c *Cluster) Retry(ctx context.Context, attempt func() error) error {
	err := attempt()
	pauses, deadline := NewBackOff(), time.Now().Add(c.RequestTimeout)
	for Retriable(err) && time.Now().Before(deadline) && wake.Sleep(ctx, pauses.NextBackOff()) {
		err = attempt()
	}
	return err
}

// Exchange is [Ask] for a request that the caller has encoded. It returns what follows the answer's
// throttle time.
func (c *Cluster) Exchange(ctx context.Context, to Target, kind Traffic, key, version uint16, body []byte) (answer []byte, err error) {
	request := c.frame(key, version, body)
	err = c.withConn(ctx, to, kind, func(cn *conn) (time.Duration, error) {
		whole, err := transmit(cn.stream, request)
		if err != nil {
			return 0, err
		}
		answer = whole[8:]
		return time.Duration(binary.BigEndian.Uint32(whole[4:])) * time.Millisecond, nil
	})
	return answer, err
}

// frame puts the size and the header before a request's body.
func (c *Cluster) frame(key, version uint16, body []byte) []byte {
	request := append(c.appendHeader(make([]byte, 0, 256), key, version), body...)
	binary.BigEndian.PutUint32(request, uint32(len(request)-4))
	return request
}

// appendHeader leaves the size and the correlation id zero.
func (c *Cluster) appendHeader(request []byte, key, version uint16) []byte {
	order := binary.BigEndian
	request = order.AppendUint16(order.AppendUint16(order.AppendUint32(request, 0), key), version)
	return wire.AppendText(order.AppendUint32(request, 0), c.ClientID)
}

// Millis gives a duration as the protocol does.
func Millis(duration time.Duration) int32 { return int32(min(duration.Milliseconds(), math.MaxInt32)) }

// StallAfter is how long work waits before the host is told. A change of leader takes less.
const StallAfter = 3 * time.Second
