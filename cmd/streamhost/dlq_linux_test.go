package main

import (
	"io"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
)

func TestParkedMessages(t *testing.T) {
	const yaml = `
streamhost.bindings:
  out: {destination: NAME, producer.required-groups: "a,b"}
  in: {destination: NAME, group: a}
  next: {destination: NAME.next, producer.required-groups: a}
streamhost.pipes.p: {from: in, to: next, filter: "payload.id > 0"}`
	onBothBrokers(t, yaml, func(s *system, binder string) {
		listed := func(flags string, want ...string) {
			s.Helper()
			payloads := regexp.MustCompile(`(?m)^filter: .*\t`).ReplaceAllString(s.output("dlq list in "+flags), "")
			s.equal(strings.Join(strings.Fields(payloads), " "), strings.Join(want, " "))
		}
		listed("")
		s.send("out --json", `{"payload":"one"}
{"payload":"two","headers":{"tenant":7}}
{"payload":"three"}
{"payload":"four"}
{"payload":"five\u001b"}
{"payload":{"id":1}}`)
		run := s.command("run").start()
		s.expect("tail next --group a --count 1", "{\"id\":1}\n")
		run.signal(syscall.SIGTERM).says("5 parked").exits(0)
		s.output("tail out --group b --count 6")

		listed("", "one", "two", "three", "four", `five\u001b`)
		listed("--reason filter --count 2", "one", "two")
		listed("--reason timeout")
		listed("--header tenant=7", "two")
		listed("--header tenant=8")
		listed("--payload t", "two", "three")
		listed("--group b")
		if got := s.output("dlq list NAME --json --count 1"); !regexp.MustCompile(`^{"payload":"one",.*"reason":"filter: .*}\n$`).MatchString(got) {
			s.Errorf("got %s", got)
		}
		// Kafka's dead-letter headers are stored in binary.
		readable := regexp.MustCompile(`"x-original-topic":"` + regexp.QuoteMeta(s.name) + `","x-original-partition":0,"x-original-offset":1,"x-original-timestamp":\d{13},`)
		if got := s.output("dlq list in --json --payload two"); strings.Contains(got, typeBytes) || binder == "kafka" && !readable.MatchString(got) {
			s.Errorf("got %s", got)
		}

		s.expect("dlq replay in --header tenant", `replayed 1 message that the group "a" parked from "`+s.name+"\"\n")
		s.expect("tail in --group a --count 1", "two\n")
		s.send("out", "marker")
		s.expect("tail in --group a --count 1", "marker\n")
		s.expect("tail in --group b --count 1", "marker\n")

		s.command("dlq purge in").start().exits(exitUsage)
		for answer, code := range map[string]int{"\n": exitFailed, "\x03": exitInterrupted, "y\n": 0} {
			purge := s.command("dlq purge in --count 1")
			keyboard := purge.startOnTerminal()
			purge.says("Really purge 1 message")
			_, err := io.WriteString(keyboard, answer)
			testkit.Must(s, err)
			purge.exits(code)
		}
		listed("", "three", "four", `five\u001b`)
		s.command("dlq replay in --to-source --count 1").start().says("other groups may handle").exits(exitUsage)
		s.output("dlq replay in --to-source --count 1 --yes")
		s.expect("tail in --group a --count 1", "three\n")
		if binder == "kafka" {
			s.expect("tail in --group b --count 1", "three\n")
		}
		listed("", "four", `five\u001b`)
		s.output("dlq purge in --yes")
		listed("")
	})
}

func TestAReplayThatNobodyWouldReadIsRefused(t *testing.T) {
	const yaml = `
streamhost.bindings:
  in: {destination: NAME, consumer.max-attempts: 1}
  next: {destination: NAME.next, producer.required-groups: a}
streamhost.kafka.bindings.in.consumer.start-offset: earliest
streamhost.pipes.p: {from: in, to: next, filter: "payload.id > 0"}`
	onBothBrokers(t, yaml, func(s *system, binder string) {
		if binder != "kafka" {
			return
		}
		s.send("NAME", "one\n{\"id\":1}")
		run := s.command("run").start()
		s.expect("tail next --group a --count 1", "{\"id\":1}\n")
		run.signal(syscall.SIGTERM).says("1 parked").exits(0)
		s.command("dlq replay in --yes").start().says("--to-source").exits(exitFailed)
		s.expect("dlq replay in --to-source --yes", `replayed 1 message that the group "anonymous" parked from "`+s.name+"\"\n")
	})
}
