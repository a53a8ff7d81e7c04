// Package work is what all contestants share: the job, its messages, their checks and the worker's loop.
package work

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"
)

// The brokers, by the names of their binders.
const (
	Rabbit = "rabbit"
	Kafka  = "kafka"
	Memory = "memory"
	NATS   = "nats"
	Redis  = "redis"
)

// Mode is what a run does with its messages.
type Mode string

// The modes.
const (
	Publish  Mode = "publish"    // send to Out
	Consume  Mode = "consume"    // handle a backlog in In
	Process  Mode = "process"    // forward a backlog in In to Out
	EndToEnd Mode = "end to end" // send to Out and handle from In, which are the same
	Idle     Mode = "idle"       // bind as for EndToEnd, and send nothing
	Relay    Mode = "relay"      // send the rows of an outbox to Out, where the raw client counts them
)

// The features that take code. All others are settings.
const (
	Avro     = "Avro"
	Tracing  = "tracing"
	Polling  = "polling"
	Asking   = "request and reply"
	SomeFail = "1% failing"
	AllFail  = "all failing"
	// LoneCommits commits one row at a time, where other relays start with all their rows waiting.
	LoneCommits = "lone commits"
)

// Job describes one run. The harness passes it to a worker as JSON.
type Job struct {
	Client, Broker string
	Mode           Mode
	Feature        string
	// Address is the broker's, or that of a link to it. With a CA file it speaks TLS.
	Address, CA string
	Database    string
	RoundTrip   time.Duration
	Compression string
	Size        int
	// Partitions is how many each destination has, and Pairs how many outputs there are, each with an input.
	Partitions, Pairs int
	// Count is the backlog, or the most to send. Zero is no limit.
	Count int
	// Callers is how many goroutines send, each waiting for its confirm. With none, one pipelines.
	Callers int
	// Window bounds the unconfirmed sends and the prefetch of a peer. streamhost ignores it.
	Window int
	// Unordered excuses a contestant that promises no order.
	Unordered bool
	// Set has the settings of streamhost or Spring, as key=value.
	Set []string

	In, Out, Group string
	Profile        string
}

// Sends is true if the worker makes the messages.
func (j Job) Sends() bool { return j.Mode == Publish || j.Mode == EndToEnd }

// Reads is true if there is an input.
func (j Job) Reads() bool { return j.Mode != Publish && j.Mode != Relay }

// Writes is true if there is an output.
func (j Job) Writes() bool { return j.Mode != Consume }

// Queue is the RabbitMQ queue of a destination.
func (j Job) Queue(destination string) string { return destination + "." + j.Group }

// Pair names the destination of the i-th output and input.
func (j Job) Pair(i int) string {
	if i == 0 {
		return j.In
	}
	return fmt.Sprintf("%s-%d", j.In, i)
}

// TLS is nil for a plain connection.
func (j Job) TLS() (*tls.Config, error) {
	if j.CA == "" {
		return nil, nil
	}
	text, err := os.ReadFile(j.CA)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, err
}
