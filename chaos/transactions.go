//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/internal/faultproxy"
)

const (
	transactedKeys = 256
	// transactedPoison is the application's: it parks each record whose number is a multiple.
	transactedPoison = 1999
)

// transactionFaults strike one of the identical processors.
var transactionFaults = map[string]func(*fault, context.Context) error{
	"kill-plugin": func(f *fault, ctx context.Context) error {
		return f.midTransaction(ctx, func() error { return f.killPlugin(ctx) })
	},
	"kill-host": func(f *fault, ctx context.Context) (err error) {
		slot := f.victim()
		if err := f.midTransaction(ctx, func() error { (*slot).kill(); return nil }); err != nil {
			return err
		}
		*slot, err = f.start(ctx, (*slot).spec)
		return err
	},
	"stop-host": func(f *fault, ctx context.Context) error {
		slot := f.victim()
		return f.replace(ctx, slot, (*slot).spec)
	},
	"freeze-member": (*fault).freezeMember,
	"cut":           (*fault).cut,
	"kill-broker":   (*fault).killBroker,
}

// midTransaction strikes while the link is slow, when a member is nearly always within a transaction.
func (f *fault) midTransaction(ctx context.Context, strike func() error) error {
	slowed := make(chan error, 1)
	go func() {
		slowed <- f.broker.impair(ctx, 600*time.Millisecond, faultproxy.Fault{Latency: 20 * time.Millisecond})
	}()
	return errors.Join(sleep(ctx, f.upTo(550*time.Millisecond)), strike(), <-slowed)
}

// freezeMember stops a processor and its plugin until the group has gone on without
// them. They wake in turn before and after their transaction has timed out.
func (f *fault) freezeMember(ctx context.Context) error {
	p := *f.victim()
	pid, err := p.plugin(ctx)
	if err != nil {
		return err
	}
	signal := func(s syscall.Signal) error { return errors.Join(syscall.Kill(pid, s), p.cmd.Process.Signal(s)) }
	if err := f.midTransaction(ctx, func() error { return signal(syscall.SIGSTOP) }); err != nil {
		return errors.Join(err, signal(syscall.SIGCONT))
	}
	return errors.Join(sleep(ctx, []time.Duration{7 * time.Second, 11 * time.Second}[f.earlier%2]), signal(syscall.SIGCONT))
}

// transactions has three processors with one prefix work through a backlog, slowly
// enough for it to outlast the faults. A plain client then reads what they have committed.
func (r *rig) transactions(ctx context.Context) error {
	if err := r.broker.withKafka(r.fillBacklog); err != nil {
		return err
	}
	processor := spec{role: "transactor", args: []string{"-rate", strconv.Itoa(r.rate)}, settings: slices.Concat(
		r.input("take", first, ""), binding("take", "consumer.concurrency=4", "consumer.ordering=key"), output("forward", second), []string{
			"streamhost.kafka.binder.transaction.transaction-id-prefix=tx-",
			"streamhost.kafka.binder.configuration.session.timeout.ms=6000",
			"streamhost.kafka.binder.configuration.transaction.timeout.ms=9000",
			"streamhost.kafka.binder.configuration.partition.assignment.strategy=" + r.setup.assignor,
		})}
	for range 3 {
		p, err := r.start(ctx, processor)
		if err != nil {
			return err
		}
		r.pipeline = append(r.pipeline, p)
	}
	random, earlier := rand.New(rand.NewPCG(r.seed, 1)), map[string]int{}
	for i, kind := range r.plan(random) {
		f, began := &fault{rig: r, random: random, earlier: earlier[kind], turn: i}, time.Now()
		earlier[kind]++
		if err := transactionFaults[kind](f, ctx); err != nil {
			return fmt.Errorf("fault %d, %s: %w", i+1, kind, err)
		}
		committed, err := r.awaitCommits(ctx, false)
		if err == nil && committed == r.messages {
			err = errors.New("the backlog did not outlast it; raise -messages, or lower -rate")
		}
		if err != nil {
			return fmt.Errorf("fault %d, %s: %w", i+1, kind, err)
		}
		r.printf("%s %3d %-16s %6.2fs %8d committed", time.Now().Format("15:04:05.000"), i+1, kind, time.Since(began).Seconds(), committed)
	}
	var err error
	for _, p := range r.pipeline {
		err = errors.Join(err, p.tell(ctx, "hurry"))
	}
	if err == nil {
		_, err = r.awaitCommits(ctx, true)
	}
	for _, p := range r.pipeline {
		err = errors.Join(err, p.stop(ctx))
	}
	if err != nil {
		return err
	}
	return r.judgeTransactions(ctx, r.readTopic)
}

func plainProducerConfig() *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Producer.Return.Successes, cfg.Producer.RequiredAcks, cfg.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	cfg.Producer.Partitioner, cfg.Producer.Retry.Max = sarama.NewManualPartitioner, 0
	return cfg
}

// fillBacklog writes record n, which holds that number, to partition n%4.
func (r *rig) fillBacklog(client sarama.Client, admin sarama.ClusterAdmin) error {
	if err := admin.CreateTopic(first, &sarama.TopicDetail{NumPartitions: journal.Partitions, ReplicationFactor: 1}, false); err != nil {
		return err
	}
	for partition := range int32(journal.Partitions) {
		if err := await(context.Background(), "a leader", func() (bool, error) {
			_, err := client.GetOffset(first, partition, sarama.OffsetNewest)
			return err == nil, nil
		}); err != nil {
			return err
		}
	}
	producer, err := sarama.NewSyncProducer(r.broker.cluster.Addrs(), plainProducerConfig())
	if err != nil {
		return err
	}
	defer producer.Close()
	var chunk []*sarama.ProducerMessage
	for n := 0; n < r.messages && err == nil; n++ {
		chunk = append(chunk, &sarama.ProducerMessage{
			Topic: first, Partition: int32(n % journal.Partitions), Key: sarama.StringEncoder(strconv.Itoa(n % transactedKeys)),
			Value: sarama.ByteEncoder(binary.BigEndian.AppendUint64(nil, uint64(n))),
		})
		if len(chunk) == 10_000 || n == r.messages-1 {
			chunk, err = nil, producer.SendMessages(chunk)
		}
	}
	return err
}

// awaitCommits waits until the group has moved on in every partition, or to the end of each. It returns the sum of its offsets.
func (r *rig) awaitCommits(ctx context.Context, toTheEnd bool) (sum int, _ error) {
	var before []int
	err := await(ctx, "the group to commit", func() (bool, error) {
		var now []int
		if r.broker.withKafka(func(_ sarama.Client, admin sarama.ClusterAdmin) error {
			commits, err := admin.ListConsumerGroupOffsets(group, map[string][]int32{first: {0, 1, 2, 3}})
			for partition := int32(0); err == nil && partition < journal.Partitions; partition++ {
				if block := commits.GetBlock(first, partition); block == nil || block.Err != sarama.ErrNoError {
					err = sarama.ErrIncompleteResponse
				} else {
					now = append(now, int(block.Offset))
				}
			}
			return err
		}) != nil {
			return false, nil // the broker is not back yet
		}
		if before == nil {
			before = now
		}
		moved := true
		sum = 0
		for partition, offset := range now {
			end := (r.messages - partition + journal.Partitions - 1) / journal.Partitions
			sum, moved = sum+offset, moved && (offset == end || !toTheEnd && offset > before[partition])
		}
		return moved, sleep(ctx, 100*time.Millisecond)
	})
	if err != nil {
		err = errors.Join(err, r.problems(ctx))
	}
	return sum, err
}

func (r *rig) judgeTransactions(ctx context.Context, read func(context.Context, string, sarama.IsolationLevel, func(int)) error) error {
	counts, latest := make([]int, r.messages), [transactedKeys]int{}
	var results, disordered, misplaced, written, lost, repeated int
	err := errors.Join(
		read(ctx, second, sarama.ReadCommitted, func(n int) {
			counts[n]++
			results++
			if n < latest[n%transactedKeys] {
				disordered++
			}
			if n%transactedPoison == 0 {
				misplaced++
			}
			latest[n%transactedKeys] = n
		}),
		read(ctx, "error."+first+"."+group, sarama.ReadCommitted, func(n int) {
			counts[n]++
			if n%transactedPoison != 0 {
				misplaced++
			}
		}),
		read(ctx, second, sarama.ReadUncommitted, func(int) { written++ }))
	if err != nil {
		return err
	}
	for _, count := range counts {
		lost, repeated = lost+max(0, 1-count), repeated+max(0, count-1)
	}
	r.printf("\n%d records, %d results, %d more aborted: %d lost, %d repeated, %d out of order, %d wrongly parked or passed on",
		r.messages, results, written-results, lost, repeated, disordered, misplaced)
	if lost+repeated+disordered+misplaced > 0 {
		return errors.New("a guarantee did not hold")
	}
	return nil
}

// readTopic ends each partition with an empty record, and reads up to that.
func (r *rig) readTopic(ctx context.Context, topic string, isolation sarama.IsolationLevel, visit func(n int)) error {
	cfg := plainProducerConfig()
	cfg.Consumer.IsolationLevel = isolation
	client, err := sarama.NewClient(r.broker.cluster.Addrs(), cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	producer, producerErr := sarama.NewSyncProducerFromClient(client)
	consumer, consumerErr := sarama.NewConsumerFromClient(client)
	if err := errors.Join(producerErr, consumerErr); err != nil {
		return err
	}
	defer producer.Close()
	for partition := range int32(journal.Partitions) {
		_, end, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Partition: partition})
		if err != nil {
			return err
		}
		reader, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
		if err != nil {
			return err
		}
		defer reader.Close()
		for offset, giveUp := int64(-1), time.After(patience); offset < end; {
			select {
			case record := <-reader.Messages():
				offset = record.Offset
				if len(record.Value) > 0 {
					visit(int(binary.BigEndian.Uint64(record.Value)))
				}
			case <-giveUp:
				return fmt.Errorf("a transaction stays open in partition %d of %s", partition, topic)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}
