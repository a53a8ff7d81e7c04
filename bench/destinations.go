package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testbroker"
)

// provide gives a job fresh destinations, the same for every contestant, and returns what deletes them.
func provide(j *job) (*closers, error) {
	j.In = testbroker.FreshName("bench")
	j.Out, j.Group = j.In, j.In
	var names []string
	for i := range max(1, j.Pairs) {
		names = append(names, j.pair(i))
	}
	if j.Mode == process {
		j.Out += "out"
		names = append(names, j.Out)
	}
	made := new(closers)
	if provided := *j; slices.Contains(j.Set, retryDelays) {
		made.add(func() error { return deleteRetries(provided) })
	}
	switch j.Broker {
	case rabbit:
		return made, provideQueues(*j, names, made)
	case nats, redis:
		return made, provideServer(j, made)
	case kafka:
		return made, provideTopics(*j, names, made)
	}
	return made, nil
}

func provideQueues(j job, names []string, made *closers) error {
	ch, err := made.rabbitChannel()
	if err != nil {
		return err
	}
	for _, name := range names {
		queues := []string{j.queue(name), j.queue(name) + ".dlq"}
		for i := range j.Partitions {
			queues = append(queues, fmt.Sprintf("%s-%d", j.queue(name), i))
		}
		made.add(func() error {
			err := ch.ExchangeDelete(name, false, false)
			for _, queue := range queues {
				_, failure := ch.QueueDelete(queue, false, false, false)
				err = errors.Join(err, failure)
			}
			return err
		})
		if j.Partitions > 0 {
			continue // the host declares a queue for each
		}
		_, err := ch.QueueDeclare(queues[0], true, false, false, false, nil)
		err = errors.Join(err, ch.ExchangeDeclare(name, "topic", true, false, false, false, nil), ch.QueueBind(queues[0], "#", name, false, nil))
		if err != nil {
			return err
		}
	}
	return nil
}

func provideTopics(j job, names []string, made *closers) error {
	cluster, err := sarama.NewClient(kafkaBrokers(), saramaConfig(sarama.NewConfig(), true))
	if err != nil {
		return err
	}
	made.add(cluster.Close)
	admin, err := sarama.NewClusterAdminFromClient(cluster)
	if err != nil {
		return err
	}
	made.add(func() error {
		for _, group := range []string{j.Group, rawGroup(j.In), rawGroup(j.Out)} {
			_ = admin.DeleteConsumerGroup(group) // most never came to be
		}
		return nil
	})
	if j.Feature == parking {
		names = append(slices.Clone(names), "error."+j.queue(j.In))
	}
	limit := strconv.Itoa(maxRecord)
	detail := sarama.TopicDetail{
		NumPartitions: int32(max(1, j.Partitions)), ReplicationFactor: 1,
		ConfigEntries: map[string]*string{"max.message.bytes": &limit},
	}
	for _, name := range names {
		if err := admin.CreateTopic(name, &detail, false); err != nil {
			return err
		}
		made.add(func() error { return admin.DeleteTopic(name) })
	}
	// A contestant that met a partition with no leader yet would back off for long.
	for _, name := range names {
		for partition := range detail.NumPartitions {
			for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
				if _, err := cluster.GetOffset(name, partition, sarama.OffsetNewest); err == nil {
					break
				} else if time.Now().After(deadline) {
					return err
				}
			}
		}
	}
	return nil
}

// fill gives the job's input its backlog.
func fill(j job) error {
	filler := j.raw(publish, j.In)
	c, err := openRaw(filler, nil)
	if err == nil {
		err = sendAll(filler, c, 0, j.total())
	}
	return errors.Join(err, c.close())
}

// readBack checks that the job's output holds each of its messages, and takes them away.
func readBack(j job) error {
	j.Warm, j.Count, j.Tail = 0, j.total(), 0
	t := newTally(j)
	c, err := openRaw(j.raw(consume, j.Out), t)
	for phase := 0; phase < 2 && err == nil; phase++ {
		_, err = t.await(patience)
	}
	if err = errors.Join(err, c.close()); err != nil {
		return fmt.Errorf("reading the output back: %w", err)
	}
	return nil
}
