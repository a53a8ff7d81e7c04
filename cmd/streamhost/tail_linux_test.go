package main

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
)

const oneGroup = `
streamhost.bindings:
  out: {destination: NAME, producer.required-groups: a}
  in: {destination: NAME, group: a}`

// busyGroup has settings that must not cost tail its order.
const busyGroup = oneGroup + `
streamhost.default.consumer.concurrency: 4`

func TestTailLeavesTheGroupAloneUnlessAsked(t *testing.T) {
	onBothBrokers(t, busyGroup, func(s *system, _ string) {
		s.send("out", numbers(1, 3))
		var tails []*process
		for _, name := range []string{"in", "out", "NAME"} {
			tails = append(tails, s.command("tail --count 2 "+name).start().says("subscribed"))
		}
		s.send("NAME", numbers(4, 5))
		for _, tail := range tails {
			s.equal(tail.exits(0), numbers(4, 5))
		}
		s.send("out", numbers(6, 5000))
		s.expect("tail in --group a --count 2", numbers(1, 2))
		most := s.command("tail in --group a --count 2000").start()
		s.equal(most.exits(0), numbers(3, 2002))
		if log := most.log.String(); strings.Contains(log, "handler failed") {
			s.Errorf("what tail gave back is reported as a failure:\n%s", log)
		}
		s.expect("tail NAME --group a --count 2998", numbers(2003, 5000))
		s.expect("dlq list in", "")
	})
}

func TestTailOfAPartitionedOutput(t *testing.T) {
	const yaml = `
streamhost.bindings.out:
  destination: NAME
  producer: {required-groups: a, partition-key-expression: payload.id, partition-count: 3}`
	onBothBrokers(t, yaml, func(s *system, _ string) {
		tail := s.command("tail out --count 3").start().says("subscribed")
		s.send("out", "{\"id\":0}\n{\"id\":1}\n{\"id\":2}\n")
		copied, consumed := tail.exits(0), s.output("tail out --group a --count 3 --json")
		for _, id := range []string{"0", "1", "2"} {
			if !strings.Contains(copied, id) || !regexp.MustCompile(`"id":`+id+`.*"partition":`+id).MatchString(consumed) {
				s.Errorf("id %s is missing, or in another partition:\n%s%s", id, copied, consumed)
			}
		}
	})
}

func TestTailUsesTheOutputsBinderOptions(t *testing.T) {
	t.Parallel()
	s := newSystem(t, `
streamhost.bindings.out.destination: next
streamhost.rabbit.bindings.out.producer: {prefix: NAME., exchange-type: fanout}`, "rabbit")
	tail := s.command("tail out --count 1").start().says("subscribed")
	s.send("out", "hello")
	s.equal(tail.exits(0), "hello\n")
}

func TestJSONRoundTrip(t *testing.T) {
	const records = `{"payload":{"id":12345678901234567890123, "a":1.50},"headers":{"n":9007199254740993},"key":"k","id":"a","contentType":"application/json"}
{"payload":null,"headers":{"b":true},"key":null,"keyBase64":"/w==","id":"b","contentType":"application/json"}
{"payload":"","headers":{"n":5},"headerTypes":{"n":"int64"},"key":null,"id":"c","contentType":"text/plain"}
{"payload":null,"payloadBase64":"AP8K","headers":{},"key":null,"id":"d","contentType":"image/png"}
`
	onBothBrokers(t, "streamhost.default.producer.required-groups: a", func(s *system, _ string) {
		s.send("NAME --json", records)
		s.send("NAME.next --json", s.output("tail NAME --group a --count 4 --json"))
		got := s.output("tail NAME.next --group a --count 4 --json")
		s.equal(regexp.MustCompile(`,"destination".*`).ReplaceAllString(got, "}"), records)
	})
}

func TestStoppingTailLosesNothing(t *testing.T) {
	const last = 40_000 // more than a pipe holds, so tail is stopped in mid-flow
	onBothBrokers(t, oneGroup, func(s *system, _ string) {
		s.send("out", numbers(1, last))
		// What the reader leaves in the pipe goes back to the group, half a line too.
		closed := s.command("tail in --group a")
		r := closed.startIntoPipe()
		head := make([]byte, len(numbers(1, 20))+1)
		_, err := io.ReadFull(r, head)
		testkit.Must(s, errors.Join(err, r.Close()))
		closed.exits(exitClosedPipe)

		interrupted := s.command("tail in --group a")
		r = interrupted.startIntoPipe()
		first := make([]byte, 1)
		_, err = r.Read(first)
		testkit.Must(s, err)
		interrupted.signal(syscall.SIGINT)
		rest, err := io.ReadAll(r)
		testkit.Must(s, err)
		interrupted.exits(0)

		printed := string(head[:len(head)-1]) + string(first) + string(rest)
		s.send("out", numbers(last+1, last+1))
		left := strconv.Itoa(last + 1 - strings.Count(printed, "\n"))
		s.equal(printed+s.output("tail in --group a --count "+left), numbers(1, last+1))
		s.expect("dlq list in", "")
	})
}

func TestTailEndsForAReaderThatWaitsForIt(t *testing.T) {
	t.Parallel()
	s := newSystem(t, oneGroup+"\nstreamhost.rabbit.default.consumer.max-concurrency: 8", "rabbit")
	s.send("out", numbers(1, 501))
	tail := s.command("tail in --group a --count 500")
	r := tail.startIntoPipe()
	tail.exits(0)
	printed, err := io.ReadAll(r)
	testkit.Must(t, err)
	s.equal(string(printed)+s.output("tail in --group a --count 1"), numbers(1, 501))
}

func TestTerminalGetsNoControlCharacters(t *testing.T) {
	t.Parallel()
	s := newSystem(t, oneGroup, "rabbit")
	for _, flags := range []string{"", "--json"} {
		s.send("out", "\x1b[2J\u009b")
		tail := s.command("tail in --group a --count 1 " + flags)
		tail.startOnTerminal()
		tail.says(`\u001b[2J\u009b`).exits(0)
	}
}

func TestInterruptedSendSaysHowFarItCame(t *testing.T) {
	t.Parallel()
	s := newSystem(t, oneGroup, "rabbit")
	tail := s.command("tail in --group a --count 2").start().says("subscribed")
	send := s.command("send out")
	input, err := send.StdinPipe()
	testkit.Must(t, err)
	send.start()
	_, err = io.WriteString(input, "one\ntwo\nthr")
	testkit.Must(t, err)
	s.equal(tail.exits(0), "one\ntwo\n")
	send.signal(syscall.SIGINT).says("2 messages confirmed; line 3 and").exits(exitInterrupted)
	s.send("out", "next")
	s.expect("tail in --group a --count 1", "next\n")
}
