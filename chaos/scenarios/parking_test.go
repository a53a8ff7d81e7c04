//go:build linux

package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// publish sends as another program would, with the given number of headers and none of ours.
func (f *fixture) publish(destination, body string, headers int) {
	f.Helper()
	record := &sarama.ProducerMessage{Topic: destination, Value: sarama.StringEncoder(body)}
	table := amqp.Table{}
	for i := range headers {
		name := fmt.Sprint("h", i)
		table[name], record.Headers = "v", append(record.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte("v")})
	}
	if f.binder == "kafka" {
		config := sarama.NewConfig()
		config.Producer.Return.Successes = true
		producer, err := sarama.NewSyncProducer([]string{testbroker.Kafka(f)}, config)
		f.must(err)
		defer producer.Close()
		_, _, err = producer.SendMessage(record)
		f.must(err)
		return
	}
	conn, err := amqp.Dial(testbroker.Rabbit(f))
	f.must(err)
	defer conn.Close()
	channel, err := conn.Channel()
	f.must(err)
	f.must(channel.Confirm(false))
	confirm, err := channel.PublishWithDeferredConfirm(destination, "", false, false, amqp.Publishing{Headers: table, Body: []byte(body)})
	f.must(err)
	if !confirm.Wait() {
		f.Fatal("the broker refused the message")
	}
}

func TestABadInboundMessageIsParkedWholeAndTouchesNoOther(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		destination := f.channel("a")
		var got testkit.List[int]
		h := f.start(func(h *core.Host) { core.Consume(h, "from-a", collect(&got)) }, "streamhost.max-message-size=64KB")
		bad := []struct {
			body    string
			headers int
			reason  string
		}{
			{"{not json", 0, "decode"},
			{"7" + strings.Repeat(" ", 200_000), 0, "200001 bytes"},
			{"7", 1500, "headers"},
		}
		f.publish(destination, "1", 0)
		for i, m := range bad {
			f.publish(destination, m.body, m.headers)
			f.publish(destination, fmt.Sprint(i+2), 0)
		}
		f.expectNumbers(&got, len(bad)+1)
		f.awaitParked(h, "from-a", int64(len(bad)))
		f.expectNoLostBinding()

		parked := f.parked(f.host(), "from-a") // with the default limit, to read the large one
		if len(parked) != len(bad) {
			f.Fatalf("%d messages are parked", len(parked))
		}
		for i, m := range parked {
			if string(m.Payload) != bad[i].body || m.Headers.Len() < bad[i].headers || !strings.Contains(m.Reason, bad[i].reason) {
				f.Errorf("parked message %d has %d bytes, %d headers and the reason %q", i, len(m.Payload), m.Headers.Len(), m.Reason)
			}
		}
	})
}

func (f *fixture) expectNoLostBinding() {
	f.Helper()
	if strings.Contains(strings.Join(f.log.All(), ""), "binding lost") {
		f.Error("a binding was lost")
	}
}

func TestTheLastMessageIsParkedOnceWithItsHugeErrorCut(t *testing.T) {
	on(t, binders, func(f *fixture) {
		f.channel("a")
		var calls testkit.List[int]
		register := func(h *core.Host) {
			core.Consume(h, "from-a", func(_ context.Context, m core.Message[int]) error {
				calls.Add(m.Payload)
				if m.Payload == 2 {
					return core.Permanent(errors.New("because " + strings.Repeat("é", 1<<19)))
				}
				return nil
			})
		}
		h := f.start(register)
		f.send(h, "a", 1, 2)
		testkit.Eventually(f, "the failure", func() bool { return calls.Len() == 2 })
		h = f.restart(h, "from-a", register)
		f.send(h, "a", 3, 3)
		f.expectNumbers(&calls, 3)
		f.expectNoLostBinding()
		parked := f.parked(h, "from-a")
		if len(parked) != 1 {
			f.Fatalf("%d messages are parked", len(parked))
		}
		if reason := parked[0].Reason; !strings.HasPrefix(reason, "because é") || len(reason) > 10_000 {
			f.Errorf("the reason has %d bytes: %.50s", len(reason), reason)
		}
	})
}

func TestNoSecretShows(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		const wrong = "wrong-s3cret"
		// RabbitMQ's test password is also its user's name, so there the secret is the two together.
		var secret string
		var login func(password string) []string
		var password string
		if f.binder == "rabbit" {
			address, err := url.Parse(testbroker.Rabbit(f))
			f.must(err)
			password, _ = address.User.Password()
			secret = address.User.String()
			login = func(password string) []string {
				return []string{"spring.rabbitmq.addresses=amqp://" + address.User.Username() + ":" + password + "@" + address.Host}
			}
		} else {
			var user string
			user, password = testbroker.KafkaLogin(f)
			secret = password
			login = func(password string) []string {
				const prefix = "streamhost.kafka.binder."
				return []string{
					prefix + "brokers=" + testbroker.KafkaSASLPlaintext(f),
					prefix + "configuration.security.protocol=SASL_PLAINTEXT", prefix + "configuration.sasl.mechanism=PLAIN",
					prefix + `configuration.sasl.jaas.config=PlainLoginModule required username="` + user + `" password="` + password + `";`,
				}
			}
		}
		f.channel("a")
		register := func(h *core.Host) {
			core.Consume(h, "from-a", func(context.Context, core.Message[int]) error { return core.Permanent(errors.New("no")) })
		}
		shown := map[string]string{}

		// The others are mistyped so that they may not even parse.
		for _, mistake := range []string{wrong, wrong + `"`, "%zz" + wrong, wrong + ":9 "} {
			h := f.host(login(mistake)...)
			register(h)
			err := h.Start(f.Context())
			if err == nil {
				f.Fatalf("the password %q was accepted", mistake)
			}
			shown["the error for "+mistake] = err.Error()
		}

		h := f.start(register, login(password)...)
		f.send(h, "a", 1, 1)
		f.awaitParked(h, "from-a", 1)
		shown["the parked message"] = fmt.Sprint(f.parked(h, "from-a"))
		for _, name := range []string{"cmdline", "environ"} {
			text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", binderStatus(h, f.binder).PID, name))
			f.must(err)
			shown["the plugin's "+name] = string(text)
		}
		f.killPlugin(h, f.binder)
		testkit.Eventually(f, "a restart", func() bool { return binderStatus(h, f.binder).Restarts > 0 })
		shown["the status"] = fmt.Sprint(h.Ready(f.Context()), h.Binders(), h.Bindings())
		f.must(h.Shutdown(f.Context()))
		shown["the log"] = strings.Join(f.log.All(), "")
		for where, text := range shown {
			if strings.Contains(text, secret) || strings.Contains(text, wrong) {
				f.Errorf("%s has a secret: %.500s", where, text)
			}
		}
	})
}
