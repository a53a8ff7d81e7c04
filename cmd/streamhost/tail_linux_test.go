package main

import (
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const oneGroup = `
streamhost.bindings:
  out: {destination: NAME, producer.required-groups: a}
  in: {destination: NAME, group: a}`

func TestTailLeavesTheGroupAloneUnlessAsked(t *testing.T) {
	onBothBrokers(t, oneGroup, func(s *system, _ string) {
		s.send("out", numbers(1, 3))
		var tails []*process
		for _, name := range []string{"in", "out", "NAME"} {
			tails = append(tails, s.command("tail --count 2 "+name).start().says("subscribed"))
		}
		s.send("NAME", numbers(4, 5000))
		for _, tail := range tails {
			s.equal(tail.exits(0), numbers(4, 5))
		}
		s.expect("tail in --group a --count 2", numbers(1, 2))
		s.expect("tail in --group a --count 2000", numbers(3, 2002))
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
	const records = `{"payload":{"id":12345678901234567890123, "a":1.50},"headers":{"n":9007199254740993},"key":"k","contentType":"application/json"}
{"payload":null,"headers":{"b":true},"key":null,"keyBase64":"/w==","contentType":"application/json"}
{"payload":"","headers":{"n":5},"headerTypes":{"n":"int64"},"key":null,"contentType":"text/plain"}
{"payload":null,"payloadBase64":"AP8K","headers":{},"key":null,"contentType":"image/png"}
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
		tailInto := func() (*process, *os.File) {
			r, w, err := os.Pipe()
			check(s, err)
			defer w.Close()
			p := s.command("tail in --group a")
			p.Stdout = w
			return p.start(), r
		}
		closed, r := tailInto()
		check(s, r.Close())
		closed.exits(exitClosedPipe)

		interrupted, r := tailInto()
		defer r.Close()
		first := make([]byte, 1)
		_, err := r.Read(first)
		check(s, err)
		interrupted.signal(syscall.SIGINT)
		rest, err := io.ReadAll(r)
		check(s, err)
		interrupted.exits(0)

		printed := string(first) + string(rest)
		s.send("out", numbers(last+1, last+1))
		left := strconv.Itoa(last + 1 - strings.Count(printed, "\n"))
		s.equal(printed+s.output("tail in --group a --count "+left), numbers(1, last+1))
		s.expect("dlq list in", "")
	})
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
	check(t, err)
	send.start()
	_, err = io.WriteString(input, "one\ntwo\nthr")
	check(t, err)
	s.equal(tail.exits(0), "one\ntwo\n")
	send.signal(syscall.SIGINT).says("2 messages confirmed; line 3 and").exits(exitInterrupted)
	s.send("out", "next")
	s.expect("tail in --group a --count 1", "next\n")
}
