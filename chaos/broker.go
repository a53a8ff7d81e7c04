//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
)

// broker is a private broker. Applications reach a single node through proxies, and a cluster directly.
type broker struct {
	setup
	cluster *testbroker.Cluster
	// proxies starts with the one whose address applications are given.
	proxies []*faultproxy.Proxy
	// advertised is the one that Kafka tells them to use.
	advertised *faultproxy.Proxy
}

func startBroker(ctx context.Context, s setup) (*broker, error) {
	b := &broker{setup: s}
	if s.binder == memory {
		return b, nil
	}
	if err := b.start(ctx); err != nil {
		return nil, errors.Join(err, b.stop())
	}
	return b, nil
}

func (b *broker) start(ctx context.Context) (err error) {
	start, opts := testbroker.StartKafka, testbroker.Options{Nodes: b.nodes}
	switch b.binder {
	case rabbit:
		start = testbroker.StartRabbit
	case nats:
		start = testbroker.StartNATS
	case redis:
		// Otherwise it puts off its writes, not just the sync, while the disk is busy.
		start, opts.Config = testbroker.StartValkey, []string{"appendfsync always"}
	}
	if b.consumerTimeout > 0 {
		opts.Config = []string{fmt.Sprint("consumer_timeout = ", b.consumerTimeout.Milliseconds())}
	}
	if b.nodes == 1 && b.binder == kafka {
		// Kafka must advertise a proxy, so that takes its port first.
		if b.advertised, err = b.addProxy(); err != nil {
			return err
		}
		opts.Config = []string{b.advertisement()}
	}
	if b.cluster, err = start(ctx, opts); err != nil {
		return err
	}
	if b.advertised != nil {
		b.advertised.Redirect(b.cluster.Nodes[0].HostPort)
	}
	if b.nodes == 1 {
		_, err = b.addProxy()
		slices.Reverse(b.proxies)
	}
	switch {
	case err != nil:
		return err
	case b.consumerTimeout > 0:
		return b.shortenTimeoutChecks(ctx)
	case b.unclean:
		return b.createUncleanTopic()
	}
	return nil
}

// addProxy starts a proxy, which leads to the only node if that has started.
func (b *broker) addProxy() (*faultproxy.Proxy, error) {
	var upstream string
	if b.cluster != nil {
		upstream = b.cluster.Nodes[0].HostPort
	}
	proxy, err := faultproxy.Listen("", upstream)
	if err == nil {
		b.proxies = append(b.proxies, proxy)
	}
	return proxy, err
}

func (b *broker) advertisement() string {
	return "advertised.listeners=PLAINTEXT://" + b.advertised.Addr()
}

func (b *broker) stop() error {
	for _, proxy := range b.proxies {
		proxy.Close()
	}
	if b.cluster == nil {
		return nil
	}
	return b.cluster.Stop()
}

func (b *broker) settings(role string) []string {
	settings := []string{"streamhost.default-binder=" + b.binder, "streamhost.default.content-type=application/octet-stream"}
	if b.binder == memory {
		return settings
	}
	addresses := strings.Join(b.cluster.Addrs(), ",")
	if len(b.proxies) > 0 {
		addresses = strings.Replace(addresses, b.cluster.Nodes[0].HostPort, b.proxies[0].Addr(), 1)
	}
	settings = append(settings, testbroker.Setting(b.binder, addresses))
	if b.binder == kafka {
		settings = append(settings, "streamhost.kafka.binder.configuration.client.id="+role)
	}
	if b.quorum {
		for _, side := range []string{"producer", "consumer"} {
			prefix := "streamhost.rabbit.default." + side
			settings = append(settings, prefix+".quorum.enabled=true", prefix+".dlq-quorum.enabled=true")
		}
		// Waits that grow would sit out most of a series of faults.
		settings = append(settings, "streamhost.rabbit.default.consumer.recovery-interval=100")
	}
	return settings
}

// impair gives every connection a fault for a while. Those that have lost data are then cut.
func (b *broker) impair(ctx context.Context, d time.Duration, fault faultproxy.Fault) error {
	for _, proxy := range []*faultproxy.Proxy{b.proxies[0], b.advertised} {
		if proxy == nil {
			continue
		}
		proxy.Impair(fault)
		defer proxy.Impair(faultproxy.Fault{})
		if fault.DropRequests || fault.DropAnswers {
			defer proxy.Cut()
			defer proxy.Impair(faultproxy.Fault{Hold: true}) // or a client that redials at once would lose bytes on a connection that stays
		}
	}
	return sleep(ctx, d)
}

// deleteQueue deletes a partition's queue, or on Kafka the whole topic.
func (b *broker) deleteQueue(ctx context.Context, destination string, partition int) error {
	if b.binder == kafka {
		return b.deleteTopic(ctx, destination)
	}
	return b.deleteRabbitQueue(destination, partition)
}

// leader returns the node that leads a partition, once so many replicas are up to date.
func (b *broker) leader(ctx context.Context, destination string, partition, replicas int) (leader *testbroker.Node, err error) {
	find := b.rabbitLeader
	if b.binder == kafka {
		find = b.kafkaLeader
	}
	err = await(ctx, "a leader with all its replicas", func() (bool, error) {
		name, inSync, err := find(ctx, destination, partition)
		i := slices.IndexFunc(b.cluster.Nodes, func(n *testbroker.Node) bool { return n.Name == name })
		if i < 0 || inSync < replicas {
			return false, errors.Join(err, sleep(ctx, 250*time.Millisecond))
		}
		leader = b.cluster.Nodes[i]
		return true, nil
	})
	return leader, err
}
