package interop

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

func (s *system) testDeadLetters(t *testing.T, java *process, variant string) {
	failing, reader := "print"+variant, "print"+variant+"Parked"
	sent := allHeaders()
	if variant == "FailingEmbedded" {
		sent = scalarHeaders()
	}
	letter := func(text string) sample { return sample{text, "text/plain", sent} }
	javaKept, javaReplayed := letter("Java parks, and it stays"), letter("Java parks, and it returns")
	goKept, goReplayed := letter("Go parks, and it stays"), letter("Go parks, and it returns")

	operator := s.startHost(t, func(*core.Host) {})
	awaitParked := func(n int, reason string, samples ...sample) {
		t.Helper()
		var parked []core.Message[[]byte]
		explained := 0
		testkit.Await(t, func() error {
			parked, explained = nil, 0
			testkit.Must(t, operator.VisitParked(bounded(t), failing, func(m core.ParkedMessage) (core.Verdict, error) {
				parked = append(parked, m.Message)
				if strings.Contains(m.Reason, reason) {
					explained++
				}
				return core.Keep, nil
			}))
			if len(parked) != n {
				return fmt.Errorf("%d messages are parked, want %d", len(parked), n)
			}
			return nil
		})
		checkIntact(t, "VisitParked", fromGo(parked), samples...)
		if explained != len(samples) {
			t.Errorf("%d messages have the reason %q, want %d", explained, reason, len(samples))
		}
	}

	java.behave(t, failing, "fail")
	sendFromGo(t, operator, failing, javaKept, javaReplayed)
	awaitParked(2, "told to fail", javaKept, javaReplayed)
	java.do(t, command{Op: "stop", Binding: failing + "-in-0"})

	member := s.startHost(t, func(h *core.Host) {
		core.Consume(h, failing, func(context.Context, core.Message[[]byte]) error { return errors.New("no stock") })
	})
	sendFromJava(t, java, failing, goKept, goReplayed)
	awaitParked(4, "no stock", goKept, goReplayed)
	testkit.Must(t, member.Shutdown(bounded(t)))

	java.behave(t, failing, "ack")
	java.do(t, command{Op: "start", Binding: failing + "-in-0"})
	testkit.Must(t, operator.VisitParked(bounded(t), failing, func(m core.ParkedMessage) (core.Verdict, error) {
		if strings.HasSuffix(string(m.Payload), "returns") {
			return core.ReplayToSource, nil
		}
		return core.Keep, nil
	}))
	checkIntact(t, "Java, after the replay,", java.awaitAcked(t, failing, 2), javaReplayed, goReplayed)
	awaitParked(2, "told to fail", javaKept)

	// Kafka's dead-letter topic keeps the replayed records too.
	stored := map[string]int{"rabbit": 2, "kafka": 4}[s.binder]
	java.do(t, command{Op: "start", Binding: reader + "-in-0"})
	letters := java.awaitAcked(t, reader, stored)
	checkIntact(t, "Java, in the dead letters,", letters, javaKept, goKept)
	headers := map[any]map[string]typed{}
	for _, m := range letters {
		headers[m.Payload.content()] = m.Headers
	}
	compareDeadLetterHeaders(t, headers[javaKept.payload], headers[goKept.payload])
}

// compareDeadLetterHeaders checks that Java finds in our dead letter what it finds in its own.
func compareDeadLetterHeaders(t *testing.T, theirs, ours map[string]typed) {
	t.Helper()
	for name, want := range theirs {
		got := ours[name]
		switch name {
		case "x-original-exchange", "x-original-routingKey", "x-original-topic", "x-original-timestamp-type", "amqp_retryCount":
			if got.String() != want.String() {
				t.Errorf("%s is %s %q from Go, and %s %q from Java", name, got.Type, got.content(), want.Type, want.content())
			}
		case "x-original-partition", "x-original-offset", "x-original-timestamp":
			if got.Type != want.Type || len(got.content()) != len(want.content()) {
				t.Errorf("%s is %v from Go, and %v from Java", name, got, want)
			}
		default:
			// Spring's stack trace is long, and so a stream of bytes on RabbitMQ.
			if strings.HasPrefix(name, "x-") && (got.Type == "" || got.Type != want.Type && name != "x-exception-stacktrace") {
				t.Errorf("%s is a %q from Go, and a %q from Java", name, got.Type, want.Type)
			}
		}
	}
	if reason := ours["x-exception-message"].content(); !strings.Contains(reason, "no stock") {
		t.Errorf("Java reads our reason as %q", reason)
	}
}
