//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
)

// withKafka lends a client that has fresh metadata.
func (b *broker) withKafka(use func(sarama.Client, sarama.ClusterAdmin) error) error {
	cfg := sarama.NewConfig()
	cfg.Metadata.AllowAutoTopicCreation = false
	client, err := sarama.NewClient(b.cluster.Addrs(), cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return err
	}
	return use(client, admin)
}

func (b *broker) deleteTopic(ctx context.Context, topic string) error {
	err := b.withKafka(func(_ sarama.Client, admin sarama.ClusterAdmin) error { return admin.DeleteTopic(topic) })
	// The controller answers before the broker has acted, and what is sent between goes with the topic.
	return errors.Join(err, sleep(ctx, time.Second))
}

func (b *broker) kafkaLeader(_ context.Context, topic string, partition int) (name string, replicas int, err error) {
	err = b.withKafka(func(client sarama.Client, _ sarama.ClusterAdmin) error {
		leader, err := client.Leader(topic, int32(partition))
		if err != nil {
			return err
		}
		inSync, err := client.InSyncReplicas(topic, int32(partition))
		name, replicas = strconv.Itoa(int(leader.ID())), len(inSync)
		return err
	})
	return name, replicas, err
}

// quota has one large result break the processor's quota for longer than its group waits for a
// heartbeat. It must stay a member all the same, and then work on under the quota.
func (f *fault) quota(ctx context.Context) error {
	const bytesASecond, silence = 2000, 13 * time.Second
	f.Target = "processor"
	return f.broker.withKafka(func(_ sarama.Client, admin sarama.ClusterAdmin) error {
		set := func(remove bool) error {
			client := []sarama.QuotaEntityComponent{{EntityType: sarama.QuotaEntityClientID, MatchType: sarama.QuotaMatchExact, Name: f.Target}}
			return admin.AlterClientQuotas(client, sarama.ClientQuotasOp{Key: "producer_byte_rate", Value: bytesASecond, Remove: remove}, false)
		}
		if err := errors.Join(f.drain(ctx), set(false), sleep(ctx, 500*time.Millisecond)); err != nil {
			return err
		}
		before, err := memberID(admin, f.Target)
		if err != nil || before == "" {
			return cmp.Or(err, errors.New("the processor is not in its group"))
		}
		// Kafka lets ten seconds' worth pass. Then it mutes each connection that brings a record.
		for _, size := range []int{bytesASecond * int(10+silence.Seconds()), 100, 100, 100} {
			if _, err := f.sendAside(ctx, 1, "-size", strconv.Itoa(size)); err != nil {
				return err
			}
		}
		err = sleep(ctx, silence)
		after, afterErr := memberID(admin, f.Target)
		if afterErr == nil && after != before {
			afterErr = errors.New("the processor was evicted from its group")
		}
		return errors.Join(err, afterErr, f.pipeline[0].tell(ctx, "resume"), sleep(ctx, time.Second), set(true))
	})
}

// memberID returns the id of the group's member with a client id, or nothing if it has none.
func memberID(admin sarama.ClusterAdmin, client string) (string, error) {
	groups, err := admin.DescribeConsumerGroups([]string{group})
	if err != nil {
		return "", err
	}
	for id, member := range groups[0].Members {
		if member.ClientId == client {
			return id, nil
		}
	}
	return "", nil
}

// growTopic doubles the partitions of the processor's output. It and the members must take up the
// new ones, which each may need metadata.max.age.ms to find.
func (f *fault) growTopic(ctx context.Context) error {
	f.Target = second
	err := f.broker.withKafka(func(_ sarama.Client, admin sarama.ClusterAdmin) error {
		return admin.CreatePartitions(second, 2*journal.Partitions, nil, false)
	})
	if err != nil {
		return err
	}
	return f.expectProgress(ctx, 40*time.Second, check.Progress{First: journal.Partitions, Partitions: journal.Partitions / 2})
}

// moveBroker starts the node again under another address, and gives its old one to a node of
// another cluster, as happens among containers. The address that applications were given still
// leads to the right one.
func (f *fault) moveBroker(ctx context.Context) (err error) {
	f.allow(f.pipeline...)
	b, node := f.broker, f.broker.cluster.Nodes[0]
	old := b.advertised
	other, err := testbroker.StartKafka(ctx, testbroker.Options{Config: []string{b.advertisement()}})
	if err != nil {
		return err
	}
	// The old port stays ours afterwards, so that no other program gets the traffic of a stale client.
	defer func() {
		old.Impair(faultproxy.Fault{Refuse: true})
		err = errors.Join(err, other.Stop())
	}()
	if b.advertised, err = b.addProxy(); err != nil {
		return err
	}
	node.Kill()
	old.Redirect(other.Nodes[0].HostPort)
	if err := errors.Join(node.Configure(b.advertisement()), node.Restart(ctx)); err != nil {
		return err
	}
	f.Healed = journal.Now()
	return f.expectProgress(ctx, 40*time.Second, check.Progress{Partitions: journal.Partitions})
}

// The nodes that have the first topic in the set-up for unclean elections.
const uncleanLeader, uncleanFollower = 0, 1

func (b *broker) createUncleanTopic() error {
	detail := &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: map[int32][]int32{},
		ConfigEntries: map[string]*string{"min.insync.replicas": new("1"), "unclean.leader.election.enable": new("true")}}
	for partition := range int32(journal.Partitions) {
		detail.ReplicaAssignment[partition] = []int32{uncleanLeader + 1, uncleanFollower + 1}
	}
	return b.withKafka(func(_ sarama.Client, admin sarama.ClusterAdmin) error { return admin.CreateTopic(first, detail, false) })
}

// uncleanElection lets the first topic run on one replica, and then puts the other, which is
// behind, in its place. The processor waits until the new log has grown past its position, so
// that only leader epochs can tell it that there are records before that position to read.
func (f *fault) uncleanElection(ctx context.Context) error {
	f.allow(f.pipeline...)
	f.allow(f.pipeline...)
	f.Target = first
	leader, follower := f.broker.cluster.Nodes[uncleanLeader], f.broker.cluster.Nodes[uncleanFollower]
	if err := f.awaitFlow(ctx, f.Start); err != nil {
		return err
	}
	follower.Kill()
	if err := errors.Join(f.awaitFlow(ctx, journal.Now()), f.awaitConfirmed(ctx, 4*f.setup.inputWindow()), f.awaitFlow(ctx, journal.Now())); err != nil {
		return err
	}
	sender, processor := f.pipeline[0], f.pipeline[1]
	err := whilePaused(ctx, processor.input, func() error {
		if err := errors.Join(f.awaitConfirmed(ctx, 8*f.setup.inputWindow()), sender.tell(ctx, "pause"), sleep(ctx, 100*time.Millisecond),
			sender.awaitVitals(ctx, "all confirms", func(v journal.Vitals) bool { return v.InFlight == 0 })); err != nil {
			return err
		}
		truncated, err := f.broker.awaitLog(ctx, first)
		if err != nil {
			return err
		}
		leader.Kill()
		if err := follower.Restart(ctx); err != nil {
			return err
		}
		kept, err := f.broker.awaitLog(ctx, first)
		if err != nil {
			return err
		}
		maps.DeleteFunc(truncated, func(id journal.ID, _ int64) bool { return kept[id] != 0 })
		if len(truncated) == 0 {
			return errors.New("the election truncated nothing")
		}
		return errors.Join(f.journalTruncated(truncated), sender.tell(ctx, "resume"), f.awaitConfirmed(ctx, len(truncated)+f.setup.inputWindow()))
	}, processor)
	if err != nil {
		return err
	}
	f.Healed = journal.Now()
	if err := errors.Join(f.awaitFlow(ctx, f.Healed), leader.Restart(ctx)); err != nil {
		return err
	}
	for partition := range journal.Partitions {
		_, firstErr := f.broker.leader(ctx, first, partition, 2)
		_, secondErr := f.broker.leader(ctx, second, partition, 3)
		err = errors.Join(err, firstErr, secondErr)
	}
	return err
}

func (f *fault) journalTruncated(sent map[journal.ID]int64) error {
	file, err := os.OpenFile(filepath.Join(f.dir, "broker.journal"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	for id, at := range sent {
		err = errors.Join(err, journal.Append(file, journal.Entry{Event: journal.Truncated, ID: id, Sent: at, At: journal.Now()}))
	}
	return errors.Join(err, file.Close())
}

// awaitLog returns the messages in a topic, with the times when they were sent, once it has leaders.
func (b *broker) awaitLog(ctx context.Context, topic string) (sent map[journal.ID]int64, err error) {
	var readErr error
	err = await(ctx, "the topic to be readable", func() (bool, error) {
		sent = map[journal.ID]int64{}
		readErr = b.withKafka(func(client sarama.Client, _ sarama.ClusterAdmin) error { return readLog(ctx, client, topic, sent) })
		return readErr == nil, nil
	})
	return sent, errors.Join(err, readErr)
}

func readLog(ctx context.Context, client sarama.Client, topic string, sent map[journal.ID]int64) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	consumer, err := sarama.NewConsumerFromClient(client)
	if err != nil {
		return err
	}
	for partition := range int32(journal.Partitions) {
		end, err := client.GetOffset(topic, partition, sarama.OffsetNewest)
		if err != nil {
			return err
		}
		records, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
		if err != nil {
			return err
		}
		defer records.AsyncClose()
		for next := int64(0); next < end; {
			select {
			case record, open := <-records.Messages():
				if !open {
					return errors.New("the log changed while it was read")
				}
				next = record.Offset + 1
				sent[journal.ID(binary.BigEndian.Uint64(record.Value))] = int64(binary.BigEndian.Uint64(record.Value[8:]))
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}
