package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/streamhost/streamhost/bench/internal/peer"
	"github.com/streamhost/streamhost/bench/internal/work"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

// closers undo things, the last first.
type closers []func() error

func (c *closers) add(end func() error) { *c = append(*c, end) }

func (c *closers) close() (err error) {
	for _, end := range slices.Backward(*c) {
		err = errors.Join(err, end())
	}
	return err
}

// place is what one run has to itself: destinations, a schema, a server or a link.
type place struct {
	closers
	// stored counts the messages in the output, where the broker is shared.
	stored func() (int, error)
	server int          // a process id
	delay  atomic.Int64 // of the link, each way
}

// variable reads the address of a shared server. Without one, a client would try a default.
func variable(name string) (string, error) {
	if value := os.Getenv(name); value != "" {
		return value, nil
	}
	return "", fmt.Errorf("%s is not set: use make bench, or make brokers-up and source .brokers/env", name)
}

// provide gives a contestant fresh destinations, the same for all.
func (p *place) provide(ctx context.Context, c *contestant) (err error) {
	c.Group = testbroker.FreshName("bench")
	c.In, c.Out = c.Group, c.Group
	if c.Mode == work.Process {
		c.Out += "-out"
	}
	switch {
	case c.Feature == work.Avro:
		var registry string
		registry, err = p.start(ctx, testbroker.StartApicurio)
		c.set("default.serialization.schema.registry.url=" + registry)
	case c.Mode == work.Relay:
		err = p.provideSchema(ctx, c)
	case c.Broker == work.NATS:
		c.Address, err = p.start(ctx, testbroker.StartNATS)
	case c.Broker == work.Redis:
		c.Address, err = p.start(ctx, testbroker.StartValkey)
	}
	if err != nil || c.Broker != work.Kafka && c.Broker != work.Rabbit {
		return err
	}
	if c.Address, err = variable(testbroker.Variable(c.Broker)); err != nil {
		return err
	}
	if c.Broker == work.Kafka {
		err = p.provideTopics(context.WithoutCancel(ctx), c.Job)
	} else {
		err = p.provideQueues(context.WithoutCancel(ctx), c.Job)
	}
	if err == nil && c.tls {
		c.CA = os.Getenv(testbroker.EnvCA)
		c.Address, err = variable(map[string]string{work.Kafka: testbroker.EnvKafkaSSL, work.Rabbit: testbroker.EnvRabbitTLS}[c.Broker])
	}
	return err
}

func (p *place) start(ctx context.Context, start func(context.Context, testbroker.Options) (*testbroker.Cluster, error)) (string, error) {
	server, err := start(ctx, testbroker.Options{})
	if err != nil {
		return "", err
	}
	p.add(server.Stop)
	p.server = server.Nodes[0].PID()
	return server.Addr(), nil
}

func (p *place) provideSchema(ctx context.Context, c *contestant) error {
	address, err := variable(testbroker.EnvPostgres)
	if err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, address)
	if err != nil {
		return err
	}
	schema := c.Group
	p.add(func() error {
		_, err := conn.Exec(context.WithoutCancel(ctx), "DROP SCHEMA "+schema+" CASCADE")
		return errors.Join(err, conn.Close(ctx))
	})
	c.Database = address + "&search_path=" + schema
	_, err = conn.Exec(ctx, "CREATE SCHEMA "+schema)
	return err
}

func (p *place) provideQueues(ctx context.Context, j work.Job) error {
	conn, err := peer.DialRabbit(j)
	if err != nil {
		return err
	}
	p.add(conn.Close)
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	// Only the binder knows all that it adds for parking and retries.
	binder, err := rabbit.Plugin.Open(ctx, sdk.Config{Options: sdk.Options{"addresses": j.Address}, MaxMessageBytes: j.Size, Logger: slog.Default()})
	if err != nil {
		return err
	}
	p.add(func() error { return binder.Close(ctx) })
	p.stored = func() (int, error) {
		queue, err := ch.QueueDeclarePassive(j.Queue(j.Out), true, false, false, false, nil)
		return queue.Messages, err
	}
	for _, name := range slices.Compact([]string{j.In, j.Out}) {
		p.add(func() error { return binder.(sdk.Deleter).Delete(ctx, name, []string{j.Group}, 0) })
		_, err := ch.QueueDeclare(j.Queue(name), true, false, false, false, nil)
		err = errors.Join(err, ch.ExchangeDeclare(name, "topic", true, false, false, false, nil), ch.QueueBind(j.Queue(name), "#", name, false, nil))
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *place) provideTopics(ctx context.Context, j work.Job) error {
	admin, err := peer.KafkaAdmin(j)
	if err != nil {
		return err
	}
	p.stored = func() (int, error) { return peer.Records(ctx, admin, j.Out) }
	p.add(func() error {
		defer admin.Close()
		// Topics for parking, retries and replies have the run's name in theirs.
		foreign := func(name string) bool { return !strings.Contains(name, j.Group) }
		topics, err := admin.ListTopics(ctx)
		if names := slices.DeleteFunc(topics.Names(), foreign); len(names) > 0 {
			_, err = admin.DeleteTopics(ctx, names...)
		}
		return err
	})
	if !j.Writes() {
		return nil // it reads the shared backlog
	}
	names := []string{j.Out}
	for i := 1; i < j.Pairs; i++ {
		names = append(names, j.Pair(i))
	}
	created, err := admin.CreateTopics(ctx, int32(j.Partitions), 1, nil, names...)
	if err = errors.Join(err, created.Error()); err != nil {
		return err
	}
	// A contestant that met a partition with no leader yet would back off for long.
	for deadline := time.Now().Add(startPatience); ; time.Sleep(20 * time.Millisecond) {
		if _, err := peer.Records(ctx, admin, names...); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
