package main

import (
	"fmt"
	"os"
	"time"

	"github.com/streamhost/streamhost/internal/testbroker"
)

const (
	rabbit = "rabbit"
	kafka  = "kafka"
	memory = "memory"
	nats   = "nats"
	redis  = "redis"
)

// mode is what a run does with its messages.
type mode string

const (
	publish  mode = "publish"    // send to Out, which is read back afterwards
	consume  mode = "consume"    // handle a backlog in In
	process  mode = "process"    // forward a backlog in In to Out, which is read back afterwards
	endToEnd mode = "end to end" // send to Out and handle from In, which are the same
	load     mode = "load"       // read a configuration
)

// job describes one run. The harness passes it to a worker as JSON.
type job struct {
	Client, Broker string
	Mode           mode
	Tuned, Linked  bool
	// Callers is how many goroutines send, each waiting for its confirm. With none, one pipelines.
	Callers int
	// Unordered excuses a contestant that promises no order.
	Unordered bool
	// Observed times a processor by reading its output, since a command cannot be watched from inside.
	Observed bool
	// Committed makes the plain client read only what transactions have committed.
	Committed bool
	// Cold times the first message of a new process, and nothing else.
	Cold bool

	Size, Headers int
	// Keys is how many partition keys or ordering keys there are, and Pairs how many outputs, each with an input.
	Partitions, Keys, Pairs int
	Feature                 string
	Set                     []string // configuration, as key=value

	// URL is that of a server that the run has to itself.
	URL string

	In, Out, Group string
	// Warm messages come first, then Count timed ones, then Paced ones at pacedRate. A backlog ends
	// with a Tail instead, so that as much is read ahead when the timing ends as when it began.
	Warm, Count, Paced, Tail int
	// Enough is how many seconds a run must take to count. A shorter one leaves out the paced messages.
	Enough  float64
	Profile string
}

func (j job) sends() bool    { return j.Mode != consume && j.Mode != process }
func (j job) receives() bool { return j.Mode != publish && j.Mode != load }
func (j job) writes() bool   { return j.Mode != consume && j.Mode != load }
func (j job) total() int     { return j.Warm + j.Count + j.Paced + j.Tail }

// exits is true for `send`, which reports only by its exit, and so cannot be warmed up.
func (j job) exits() bool { return j.Client == "command" && j.Mode == publish }

// lanes is how many interleaved runs of numbers must each keep their order, or zero.
func (j job) lanes() int {
	if j.Unordered {
		return 0
	}
	return max(1, j.Callers, j.Partitions, j.Keys, j.Pairs)
}

// raw is a job for the plain client on one destination, to fill or read it.
func (j job) raw(m mode, destination string) job {
	return job{Client: "raw", Broker: j.Broker, URL: j.URL, Mode: m, Size: j.Size, Headers: j.Headers, In: destination, Out: destination, Group: j.Group, Committed: j.Committed}
}

func (j job) queue(destination string) string { return destination + "." + j.Group }

// rawGroup keeps a reader of the output from rebalancing the contestant's Kafka group.
func rawGroup(topic string) string { return topic + "-reader" }

// pair names the destination of the i-th output and input.
func (j job) pair(i int) string {
	if i == 0 {
		return j.In
	}
	return fmt.Sprintf("%s_%d", j.In, i)
}

// settings is what a host, or Spring, needs on top of application.yml. It is all under
// spring.cloud.stream but the address, which stays a placeholder to keep it out of arguments.
func (j job) settings(in, out string) []string {
	pairs := []string{"default-binder=" + j.Broker, "default.group=" + j.Group}
	if j.receives() {
		pairs = append(pairs, "bindings."+in+".destination="+j.In)
	}
	if j.writes() {
		pairs = append(pairs, "bindings."+out+".destination="+j.Out)
	}
	pairs = append(pairs, j.Set...)
	for i := range pairs {
		pairs[i] = "spring.cloud.stream." + pairs[i]
	}
	switch j.Broker {
	case rabbit:
		pairs = append(pairs, "spring.rabbitmq.addresses=${"+testbroker.EnvRabbit+"}")
	case nats, redis:
		pairs = append(pairs, testbroker.Setting(j.Broker, j.URL))
	case kafka:
		pairs = append(pairs, "spring.kafka.bootstrap-servers=${"+testbroker.EnvKafka+"}")
	}
	return pairs
}

func rabbitURL() string      { return os.Getenv(testbroker.EnvRabbit) }
func kafkaBrokers() []string { return []string{os.Getenv(testbroker.EnvKafka)} }

// figures is what one run measured.
type figures struct {
	Messages int     `json:"messages"`
	Seconds  float64 `json:"seconds"`
	// CPU is in microseconds a message, and Memory the peak in MiB, both over the process and its children.
	CPU    float64 `json:"cpuMicros"`
	Memory float64 `json:"memoryMiB"`
	// Allocations counts those of the application's process for each message.
	Allocations float64 `json:"allocations,omitempty"`
	P50         float64 `json:"p50Millis,omitempty"`
	P99         float64 `json:"p99Millis,omitempty"`
	// Finished is when the last timed message was done.
	Finished time.Time `json:"finished"`
}

func (f figures) rate() float64 { return float64(f.Messages) / f.Seconds }
