package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/bench/internal/work"
	"github.com/streamhost/streamhost/internal/testbroker"
)

// The clients, as the workers know them.
const (
	streamhost = "streamhost"
	command    = "command"
	raw        = "raw"
	watermill  = "watermill"
	cdk        = "cdk"
	spring     = "spring"
)

// contestant is a job, and how the harness runs it.
type contestant struct {
	name string
	work.Job
	// warm is the untimed traffic before span. The end of a backlog cuts both short.
	warm, span time.Duration
	// whole times everything from the launch of a new process to its Count-th message.
	whole bool
	tls   bool
	// jvmWarmUp is the length of the untimed run before a JVM first does such work.
	jvmWarmUp time.Duration
}

const (
	// kafkaBacklog lasts the fastest consumer several seconds. One topic serves every run.
	kafkaBacklog = 3_000_000
	// rabbitBacklog and serverBacklog are filled for each run.
	rabbitBacklog, serverBacklog = 180_000, 600_000
)

// base is the case that every other changes: streamhost on loopback, with messages of 300 bytes.
func base(broker string, mode work.Mode) contestant {
	c := contestant{
		name: streamhost, warm: time.Second, span: 3 * time.Second,
		Job: work.Job{Client: streamhost, Broker: broker, Mode: mode, Size: 300, Partitions: 1},
	}
	if broker == work.Kafka {
		c.Partitions = 24
	}
	if c.hasBacklog() {
		c.Count = map[string]int{work.Kafka: kafkaBacklog, work.Rabbit: rabbitBacklog, work.NATS: serverBacklog, work.Redis: serverBacklog}[broker]
	}
	return c
}

func (c contestant) hasBacklog() bool { return c.Mode == work.Consume || c.Mode == work.Process }

// hasOwnServer is true where each run starts a server.
func (c contestant) hasOwnServer() bool { return c.Broker == work.NATS || c.Broker == work.Redis }

// with returns a variant under another name.
func (c contestant) with(name string, change func(*contestant)) contestant {
	c.name = name
	change(&c)
	return c
}

// set adds settings under spring.cloud.stream, in place of any with the same key, since Spring would join their values.
func (c *contestant) set(pairs ...string) {
	for _, pair := range pairs {
		pair = "spring.cloud.stream." + pair
		key, _, _ := strings.Cut(pair, "=")
		c.Set = append(slices.DeleteFunc(slices.Clone(c.Set), func(old string) bool { return strings.HasPrefix(old, key+"=") }), pair)
	}
}

func (c *contestant) scale(by float64) {
	for _, d := range []*time.Duration{&c.warm, &c.span, &c.jvmWarmUp} {
		*d = time.Duration(float64(*d) * by)
	}
	if c.Count > 1 {
		c.Count = max(1000, int(float64(c.Count)*by))
	}
}

// raw is the broker's fastest client doing the same work.
func (c contestant) raw() contestant {
	c.name = map[string]string{work.Kafka: "franz-go", work.Rabbit: "amqp091-go", work.NATS: "nats.go", work.Redis: "redigo"}[c.Broker]
	c.Client, c.Window = raw, 4096
	switch {
	case c.Broker == work.Kafka:
		c.Window = 50_000
	case c.Broker == work.Rabbit && c.RoundTrip == 0:
		c.Window = 1024 // which is faster than more
	}
	return c
}

// frameworks are Watermill, the Go CDK and Spring doing the same work. README.md says why they are tuned so.
func (c contestant) frameworks() []contestant {
	far, pipelines := c.RoundTrip > 0, c.Sends() && c.Callers == 0
	c = c.raw() // for its window
	if c.Broker == work.Rabbit && c.Mode == work.Process {
		c.Count /= 10 // each of their messages waits for a confirm
	}
	mill, portable, java := c, c, c.spring()
	mill.name, mill.Client = "Watermill", watermill
	portable.name, portable.Client = "Go CDK", cdk
	switch {
	case pipelines && c.Broker == work.Kafka && far:
		mill.Callers, portable.Callers = 8192, 8192
	case pipelines && c.Broker == work.Kafka:
		mill.Callers, portable.Callers, java.Window = 2048, 2048, 16384
	case pipelines && far:
		mill.Callers, portable.Callers, java.Callers = 1024, 4096, 512
		java.warm *= 2 // to open a channel for each
	case pipelines:
		mill.Callers, portable.Callers = 256, 1024
		java.Window, java.Unordered = 256, true // each unconfirmed send has a channel of its own
	}
	return []contestant{mill, portable, java}
}

// spring has the settings that give it the same guarantees, and its best speed.
func (c contestant) spring() contestant {
	c.name, c.Client, c.Window, c.jvmWarmUp = "Spring", spring, c.raw().Window, 8*time.Second
	c.warm += c.warm / 2
	c.set("default.consumer.use-native-decoding=true", "default.producer.use-native-encoding=true") // it calls Jackson itself
	if c.Broker == work.Rabbit {
		c.set("rabbit.default.producer.use-confirm-header=true", fmt.Sprint("rabbit.default.consumer.prefetch=", c.Window),
			"rabbit.default.consumer.batch-size=64", "rabbit.default.consumer.receive-timeout=50")
		c.Set = append(c.Set, "spring.rabbitmq.publisher-confirm-type=correlated", "spring.rabbitmq.publisher-returns=true", "spring.rabbitmq.cache.channel.size=1024")
		return c
	}
	linger := "5"
	if c.Callers > 0 {
		linger = "0"
	}
	for _, property := range []string{"acks=all", "batch.size=262144", "linger.ms=" + linger, "send.buffer.bytes=-1"} {
		c.set("kafka.binder.producer-properties."+property, "kafka.binder.transaction.producer.configuration."+property)
	}
	c.set("kafka.binder.required-acks=all", "default.consumer.batch-mode=true",
		"kafka.binder.consumer-properties.max.poll.records=16384", "kafka.binder.consumer-properties.receive.buffer.bytes=-1")
	return c
}

// settings adds what tells a host, or Spring, where its broker and destinations are.
func (c contestant) settings() []string {
	in := "in"
	if c.Client == spring && c.Reads() {
		function := map[string]string{work.Rabbit: "bench", work.Kafka: "benchbatch"}[c.Broker]
		c.Set, in = append(slices.Clip(c.Set), "spring.cloud.function.definition="+function), function+"-in-0"
	}
	c.set("default-binder=" + c.Broker)
	if c.Reads() {
		c.set("bindings."+in+".destination="+c.In, "bindings."+in+".group="+c.Group)
	}
	if c.Writes() {
		c.set("bindings.out.destination=" + c.Out)
	}
	for i := 1; i < c.Pairs; i++ {
		c.set(fmt.Sprintf("bindings.in%d.destination=%s", i, c.Pair(i)), fmt.Sprintf("bindings.in%d.group=%s", i, c.Pair(i)),
			fmt.Sprintf("bindings.out%d.destination=%s", i, c.Pair(i)))
	}
	if c.Feature == transactions {
		// Two live producers with one id would fence each other, so each run has its own.
		c.set("kafka.binder.transaction.transaction-id-prefix=" + c.Group + "-")
	}
	switch {
	case c.Broker == work.Rabbit && c.tls:
		c.Set = append(c.Set, "spring.rabbitmq.ssl.trust-store="+c.CA)
	case c.tls:
		c.Set = append(c.Set, "spring.kafka.security.protocol=SSL", "spring.kafka.ssl.trust-store-type=PEM", "spring.kafka.ssl.trust-store-location="+c.CA)
	}
	switch c.Broker {
	case work.Rabbit:
		return append(c.Set, "spring.rabbitmq.addresses="+c.Address)
	case work.Kafka:
		return append(c.Set, "spring.kafka.bootstrap-servers="+c.Address)
	case work.Memory:
		return c.Set
	}
	return append(c.Set, testbroker.Setting(c.Broker, c.Address))
}
