//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	toxiproxy "github.com/Shopify/toxiproxy/v2"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"

	"github.com/streamhost/streamhost/internal/testbroker"
)

const (
	rabbit = "rabbit"
	kafka  = "kafka"
	memory = "memory"
)

// broker is a private broker. Applications reach a single node through a proxy, and a cluster directly.
type broker struct {
	kind    string
	cluster *testbroker.Cluster
	proxy   *toxiproxy.Proxy
}

func startBroker(ctx context.Context, kind string, nodes int) (*broker, error) {
	b := &broker{kind: kind}
	start := map[string]func(context.Context, testbroker.Options) (*testbroker.Cluster, error){
		rabbit: testbroker.StartRabbit, kafka: testbroker.StartKafka,
	}[kind]
	switch {
	case kind == memory:
		return b, nil
	case start == nil:
		return nil, fmt.Errorf("unknown broker %q: use rabbit or kafka", kind)
	}
	opts := testbroker.Options{Nodes: nodes}
	if nodes == 1 {
		// Kafka must advertise the proxy, so that takes its port first.
		b.proxy = toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), kind, "127.0.0.1:0", "")
		if err := b.proxy.Start(); err != nil {
			return nil, err
		}
		if kind == kafka {
			opts.Config = []string{"advertised.listeners=PLAINTEXT://" + b.proxy.Listen}
		}
	}
	var err error
	if b.cluster, err = start(ctx, opts); err == nil && b.proxy != nil {
		err = b.proxy.Update(&toxiproxy.Proxy{Listen: b.proxy.Listen, Upstream: b.cluster.Nodes[0].HostPort, Enabled: true})
	}
	if err != nil {
		return nil, errors.Join(err, b.stop())
	}
	return b, nil
}

func (b *broker) stop() error {
	if b.proxy != nil {
		b.proxy.Stop()
	}
	if b.cluster == nil {
		return nil
	}
	return b.cluster.Stop()
}

func (b *broker) settings() []string {
	settings := []string{"streamhost.default-binder=" + b.kind, "streamhost.default.content-type=application/octet-stream"}
	if b.kind == memory {
		return settings
	}
	addresses := strings.Join(b.cluster.Addrs(), ",")
	if b.proxy != nil {
		addresses = strings.Replace(addresses, b.cluster.Nodes[0].HostPort, b.proxy.Listen, 1)
	}
	if b.kind == kafka {
		return append(settings, "streamhost.kafka.binder.brokers="+addresses)
	}
	if len(b.cluster.Nodes) > 1 {
		for _, side := range []string{"producer", "consumer"} {
			prefix := "streamhost.rabbit.default." + side
			settings = append(settings, prefix+".quorum.enabled=true", prefix+".dlq-quorum.enabled=true",
				prefix+".single-active-consumer=true") // without it, a lost node's consumers upset the order
		}
	}
	return append(settings, "spring.rabbitmq.addresses="+addresses)
}

// impair puts a toxic on both directions of every connection for a while.
func (b *broker) impair(ctx context.Context, d time.Duration, toxic, attributes string) error {
	defer b.proxy.Toxics.ResetToxics(ctx)
	for _, stream := range []string{"downstream", "upstream"} {
		text := fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": {%s}}`, toxic, stream, attributes)
		if _, err := b.proxy.Toxics.AddToxicJson(strings.NewReader(text)); err != nil {
			return err
		}
	}
	return sleep(ctx, d)
}

func queueName(destination string, partition int) string {
	return fmt.Sprintf("%s.%s-%d", destination, group, partition)
}

// deleteQueue deletes a partition's queue, or on Kafka the whole topic.
func (b *broker) deleteQueue(ctx context.Context, destination string, partition int) error {
	if b.kind == kafka {
		admin, err := sarama.NewClusterAdmin(b.cluster.Addrs(), sarama.NewConfig())
		if err != nil {
			return err
		}
		defer admin.Close()
		if err := admin.DeleteTopic(destination); err != nil {
			return err
		}
		// The controller answers before the broker has acted, and what is sent between goes with the topic.
		return sleep(ctx, time.Second)
	}
	conn, err := amqp.Dial(b.cluster.Addr())
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err == nil {
		_, err = channel.QueueDelete(queueName(destination, partition), false, false, false)
	}
	return err
}

// leader returns the node that leads a partition, once every node has a replica of it.
func (b *broker) leader(ctx context.Context, destination string, partition int) (leader *testbroker.Node, err error) {
	find := b.rabbitLeader
	if b.kind == kafka {
		find = b.kafkaLeader
	}
	err = await(ctx, "a leader with all its replicas", func() (bool, error) {
		name, replicas, err := find(ctx, destination, partition)
		i := slices.IndexFunc(b.cluster.Nodes, func(n *testbroker.Node) bool { return n.Name == name })
		if i < 0 || replicas < len(b.cluster.Nodes) {
			return false, errors.Join(err, sleep(ctx, 250*time.Millisecond))
		}
		leader = b.cluster.Nodes[i]
		return true, nil
	})
	return leader, err
}

func (b *broker) rabbitLeader(ctx context.Context, destination string, partition int) (name string, replicas int, err error) {
	table, err := b.cluster.Ctl(ctx, "list_queues", "name", "leader", "online")
	for line := range strings.Lines(table) {
		if row := strings.Split(line, "\t"); len(row) == 3 && row[0] == queueName(destination, partition) {
			return row[1], strings.Count(row[2], "@"), nil
		}
	}
	return "", 0, err
}

func (b *broker) kafkaLeader(_ context.Context, topic string, partition int) (name string, replicas int, err error) {
	client, err := sarama.NewClient(b.cluster.Addrs(), sarama.NewConfig())
	if err != nil {
		return "", 0, err
	}
	defer client.Close()
	leader, err := client.Leader(topic, int32(partition))
	if err != nil {
		return "", 0, err
	}
	inSync, err := client.InSyncReplicas(topic, int32(partition))
	return strconv.Itoa(int(leader.ID())), len(inSync), err
}
