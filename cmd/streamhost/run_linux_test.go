package main

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestRabbitToKafka(t *testing.T) {
	const total = 100_000
	for _, victim := range []string{"none", "rabbit", "kafka"} {
		t.Run("killing "+victim, func(t *testing.T) {
			s := newSystem(t, `
streamhost.bindings:
  in: {destination: NAME, group: a}
  out: {destination: NAME, binder: kafka}
streamhost.pipes.bridge: {from: in, to: out}`, "rabbit", "kafka")
			run := s.command("run").start().says("running 1 pipe: bridge")
			records := s.readTopic()

			// The last tenth is held back, so that the kill cannot come too late.
			killed := make(chan struct{})
			var publishing errgroup.Group
			publishing.Go(func() error { return s.publish(total, killed) })
			for next := 1; next <= total; {
				select {
				case record := <-records:
					switch n, _ := strconv.Atoi(string(record.Value)); {
					case n > next || n < 1 || n < next && victim == "none":
						t.Fatalf("got %q where %d was due:\n%s", record.Value, next, &run.log)
					case n < next:
						continue
					}
				case <-time.After(testkit.Patience):
					t.Fatalf("%d never came:\n%s", next, &run.log)
				}
				next++
				if next == total/10 {
					if victim != "none" {
						testkit.Must(t, syscall.Kill(run.child("streamhost-"+victim), syscall.SIGKILL))
					}
					close(killed)
				}
			}
			testkit.Must(t, publishing.Wait())
			run.signal(syscall.SIGTERM).exits(0)
			if log := run.log.String(); !strings.Contains(log, " 0 parked") || strings.Contains(log, "level=") != (victim != "none") {
				t.Errorf("want nothing parked, and warnings only after a kill:\n%s", log)
			}
		})
	}
}

// publish sends numbers with a plain AMQP client, and waits for resume before the last tenth.
func (s *system) publish(total int, resume <-chan struct{}) error {
	connection, err := amqp.Dial(testbroker.Rabbit(s))
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	channel, err := connection.Channel()
	for n := 1; n <= total && err == nil; n++ {
		if n == total-total/10 {
			select {
			case <-resume:
			case <-s.Context().Done():
				return nil
			}
		}
		err = channel.PublishWithContext(s.Context(), s.name, "", false, false, amqp.Publishing{Body: []byte(strconv.Itoa(n))})
	}
	if err != nil {
		return err
	}
	return channel.Close() // which, unlike closing the connection, waits for what was published
}

// readTopic reads with a plain Kafka client.
func (s *system) readTopic() <-chan *sarama.ConsumerMessage {
	consumer, err := sarama.NewConsumer([]string{testbroker.Kafka(s)}, nil)
	testkit.Must(s, err)
	partition, err := consumer.ConsumePartition(s.name, 0, sarama.OffsetOldest)
	testkit.Must(s, err)
	s.Cleanup(func() {
		_ = partition.Close()
		_ = consumer.Close()
	})
	return partition.Messages()
}

// child returns the id of the process's child that runs a program.
func (p *process) child(program string) int {
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		status, _ := os.ReadFile(folder + "/status")
		if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", p.Process.Pid)) {
			continue
		}
		if path, _ := os.Readlink(folder + "/exe"); filepath.Base(path) == program {
			pid, err := strconv.Atoi(filepath.Base(folder))
			testkit.Must(p.t, err)
			return pid
		}
	}
	p.t.Fatalf("no child runs %s", program)
	return 0
}

func TestSecondSignalEndsAtOnce(t *testing.T) {
	t.Parallel()
	// The pipe cannot drain, since its output is full and has no reader.
	s := newSystem(t, oneGroup+`
  full: {binder: memory, producer.required-groups: a}
streamhost.memory.binder.max-messages: 1
streamhost.shutdown-grace: 1h
streamhost.pipes.p: {from: in, to: full}`, "rabbit")
	s.send("out", numbers(1, 3))
	run := s.command("run").start().says("running").says("full queue")
	run.signal(syscall.SIGINT).says("second signal").signal(syscall.SIGINT).exits(exitInterrupted)
	s.send("out", "marker")
	if left := s.output("tail in --group a --count 3"); !strings.Contains(left, "2\n") || !strings.Contains(left, "3\n") {
		t.Errorf("the group has %q", left)
	}
}

func TestWrongPassword(t *testing.T) {
	const password = "not-the-password"
	onBothBrokers(t, "streamhost.pipes.p: {from: NAME, to: NAME.next}", func(s *system, binder string) {
		var flags string
		if binder == "rabbit" {
			address, err := url.Parse(testbroker.Rabbit(s))
			testkit.Must(s, err)
			address.User = url.UserPassword(address.User.Username(), password)
			flags = " --set streamhost.rabbit.binder.addresses=" + address.String()
		} else {
			user, _ := testbroker.KafkaLogin(s)
			for _, pair := range []string{
				"brokers=" + testbroker.KafkaSASLPlaintext(s), "configuration.security.protocol=SASL_PLAINTEXT",
				"configuration.sasl.mechanism=PLAIN", "jaas.options.username=" + user, "jaas.options.password=" + password,
			} {
				flags += " --set streamhost.kafka.binder." + pair
			}
		}
		for _, command := range []string{"run", "send NAME", "tail NAME", "dlq list NAME --group a"} {
			p := s.command(command + flags).start()
			p.exits(exitFailed)
			if log := p.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "password") || strings.Contains(log, password) {
				s.Errorf("%s: want one line about the password, and not the password itself:\n%s", command, log)
			}
		}
	})
}
