package kafka_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/sdk"
)

var slow = flag.Bool("slow", false, "also run the tests that restart a broker several times or start three")

// proxy stands before a broker that advertises its address.
type proxy struct {
	net.Listener
	mu      sync.Mutex
	conns   []net.Conn
	stalled atomic.Bool // the broker's answers are dropped
}

func (p *proxy) serve(broker string) {
	for client, err := p.Accept(); err == nil; client, err = p.Accept() {
		server, err := net.Dial("tcp", broker)
		if err != nil {
			_ = client.Close()
			continue
		}
		p.mu.Lock()
		p.conns = append(p.conns, client, server)
		p.mu.Unlock()
		go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
		go func() { _, _ = io.Copy(answers{p, client}, server); _ = client.Close() }()
	}
}

type answers struct {
	proxy  *proxy
	client io.Writer
}

func (a answers) Write(data []byte) (int, error) {
	if a.proxy.stalled.Load() {
		return len(data), nil
	}
	return a.client.Write(data)
}

func (p *proxy) cut(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
	return nil
}

// sendThrough sends numbered messages, one batch after another, with a fault
// now and then, and checks that each is stored once and in order.
func (r *rig) sendThrough(producer sdk.Producer, in *input, batches int, fault func(batch int)) {
	const size = 50
	var confirmed sync.WaitGroup
	for i := range batches {
		confirmed.Add(1)
		r.ok(producer.Send(r.ctx, sdk.NewBatch(numbered(i*size, (i+1)*size), func(outcomes []error) {
			if err := errors.Join(outcomes...); err != nil {
				r.Error(err)
			}
			confirmed.Done()
		})))
		fault(i)
	}
	confirmed.Wait()
	r.send(producer, numbered(batches*size, batches*size+1)...)
	for i, delivery := range in.take(batches*size + 1) {
		if string(delivery.Payload) != strconv.Itoa(i) {
			r.Fatalf("message %d is %s", i, delivery.Payload)
		}
	}
}

func TestFaults(t *testing.T) {
	testbroker.Kafka(t)
	t.Parallel()
	p := &proxy{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { _ = p.Close() })
	address := p.Addr().String()
	broker := testbroker.PrivateKafka(t, testbroker.Options{Config: []string{"advertised.listeners=PLAINTEXT://" + address}})
	go p.serve(broker.Addr())

	t.Run("lost confirms cause no duplicate and no disorder", func(t *testing.T) {
		r := rigOn(t, address)
		r.sendThrough(r.producer(1), r.consumer(), 100, func(batch int) {
			// The broker stores the batch before the cut, but its answer never arrives.
			if p.stalled.Store(batch%20 == 9); batch%20 == 10 {
				r.ok(p.cut(r.ctx))
			}
			time.Sleep(10 * time.Millisecond)
		})
	})
	t.Run("a silent broker holds up no deadline", func(t *testing.T) {
		r := rigOn(t, address)
		producer, in := r.producer(1), r.consumer()
		p.stalled.Store(true)
		defer func() { p.stalled.Store(false); r.ok(p.cut(r.ctx)) }()
		outcome := make(chan []error, 1)
		r.ok(producer.Send(r.ctx, sdk.NewBatch(numbered(0, 1), func(outcomes []error) { outcome <- outcomes })))
		ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
		defer cancel()
		wantError(t, r.binder.(sdk.Pinger).Ping(ctx), context.DeadlineExceeded, address)
		wantError(t, producer.Close(ctx), context.DeadlineExceeded)
		if outcomes := <-outcome; outcomes == nil || errors.Is(outcomes[0], sdk.ErrRefused) {
			t.Errorf("the outcome is %v, want unknown", outcomes)
		}
		in.close = func() error { return nil }
		wantError(t, in.Close(ctx), context.DeadlineExceeded)
	})
	t.Run("conformance", func(t *testing.T) {
		target := conformance.Target{Plugin: &kafka.Plugin, Options: optionsOf("brokers=" + address), CutConnections: p.cut, Run: "^cut/"}
		if *slow {
			target.RestartBroker, target.Run = broker.Restart, "^(cut|restart)/"
		}
		conformance.Test(t, target)
	})
	t.Run("a broker that is down is reported", func(t *testing.T) {
		r := &rig{TB: t, ctx: t.Context(), address: address, topic: "down", group: "down", log: &logBuffer{}}
		r.binder = r.open()
		producer, in := r.producer(1), r.consumer()
		broker.Kill()
		outcome := r.trySend(producer, numbered(0, 1)...)[0]
		_, received := in.Receive(r.ctx, window)
		_, bound := r.binder.BindProducer(r.ctx, r.producerSpec(1))
		for _, err := range []error{outcome, received, bound, r.binder.(sdk.Pinger).Ping(r.ctx)} {
			if wantError(t, err, nil, address, "kafka.binder.brokers"); errors.Is(err, sdk.ErrRefused) || errors.Is(err, sdk.ErrInvalid) {
				t.Errorf("%v says that trying again cannot help", err)
			}
		}
	})
}

func TestKilledLeader(t *testing.T) {
	if !*slow {
		t.Skip("it starts three brokers; pass -slow")
	}
	cluster := testbroker.PrivateKafka(t, testbroker.Options{Nodes: 3})
	r := rigOn(t, cluster.Addr(), "replication-factor=3")
	producer, in := r.producer(1), r.consumer()
	leader := cluster.Nodes[must(r.client.Leader(r.topic, 0)).ID()-1]
	r.sendThrough(producer, in, 100, func(batch int) {
		if time.Sleep(5 * time.Millisecond); batch == 50 {
			leader.Kill()
		}
	})
	r.ok(leader.Restart(r.ctx))
}
