package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/testkit"
)

func (s *system) lag(args string) (l lag) {
	s.Helper()
	testkit.Must(s, json.Unmarshal([]byte(s.output("lag --json "+args)), &l))
	return l
}

func numberLines(from, to int) string {
	var lines strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintln(&lines, i)
	}
	return lines.String()
}

func TestLagCountsEachPartitionAndTakesNothing(t *testing.T) {
	const yaml = `
streamhost.bindings.out:
  destination: NAME
  producer: {required-groups: a, partition-key-expression: payload, partition-selector-expression: "0 + #root", partition-count: 3}`
	onBothBrokers(t, yaml, func(s *system, _ string) {
		s.send("out", "0")
		s.expect("tail out --group a --count 1", "0\n")
		s.send("out", numberLines(1, 8))
		for range 2 {
			l, backlogs := s.lag("out --group a"), ""
			for _, p := range l.Partitions {
				backlogs += fmt.Sprintf(" %d:%d", *p.Partition, p.Backlog)
			}
			s.equal(fmt.Sprint(l.Total, backlogs), "7 0:2 1:3 2:2")
		}
		watch := s.command("lag out --group a --watch").start()
		testkit.Eventually(s, "it shows the trend", func() bool { return strings.Contains(watch.out.String(), "7 messages, not falling") })
		reader := s.command("tail out --group a").start()
		testkit.Eventually(s, "it has caught up", func() bool { return strings.HasSuffix(watch.out.String(), "  caught up\n") })
		if p := s.lag("out --group a").Partitions[2]; p.Consumers != 1 {
			s.Errorf("got %+v, want one consumer", p)
		}
		reader.signal(syscall.SIGINT).exits(0)
		watch.signal(syscall.SIGINT).exits(0)

		s.command("lag out --group b").start().says(`the group "b" has no`).exits(1)
		s.command("lag NAME.next --group a").start().says(s.name + ".next").exits(1)
		s.command("lag NAME.next").start().says("--group NAME").exits(2)
	})
}

func TestSeekAndTailSince(t *testing.T) {
	t.Parallel()
	s := newSystem(t, "streamhost.bindings.in: {destination: NAME, group: a}", "kafka")
	for i, at := range []time.Duration{3 * time.Hour, time.Hour, time.Minute} {
		s.send("NAME --json", fmt.Sprintf(`{"payload":%d,"headers":{"kafka_timestamp":%d}}`, i, time.Now().Add(-at).UnixMilli()))
	}
	s.expect("tail in --group a --count 3", "0\n1\n2\n")
	s.expect("tail in --since -2h --count 2", "1\n2\n")
	s.expect("tail in --since earliest --count 3", "0\n1\n2\n")
	s.expect("tail in --since -1s --idle 1s", "")
	for range 2 { // the first must not have made it
		s.command("tail NAME.next --since -2h --idle 1s").start().says("there is no topic").exits(1)
	}

	s.command("seek in --to earliest").start().says("add --yes").exits(2)
	s.command("seek in --group b --to earliest --yes").start().says("check its name").exits(1)
	member := s.command("tail in --group a").start().says("subscribed")
	s.command("seek in --to earliest --yes").start().says("has members").exits(1)
	member.signal(syscall.SIGINT).exits(0)

	// A member that joins while the question is open is noticed too.
	asking := s.command("seek in --to earliest")
	keyboard := asking.startOnTerminal()
	asking.says("handles 3 messages again and skips 0?")
	member = s.command("tail in --group a").start().says("subscribed")
	_, _ = io.WriteString(keyboard, "y\n")
	asking.says("has members").exits(1)
	s.equal(member.signal(syscall.SIGINT).exits(0), "")
	s.equal(fmt.Sprint(s.lag("in").Total), "0")

	s.output("seek in --yes --to " + time.Now().Add(-2*time.Hour).Format(time.RFC3339))
	s.expect("tail in --group a --count 1", "1\n")
	s.output("seek in --to latest --yes")
	s.send("NAME", "3")
	s.expect("tail in --group a --count 1", "3\n")
}

func TestAQueueHasNoLog(t *testing.T) {
	t.Parallel()
	s := newSystem(t, "streamhost.default.producer.required-groups: a", "rabbit")
	s.send("NAME", "0")
	s.command("seek NAME --group a --to earliest --yes").start().says("keeps no log").exits(1)
	s.command("tail NAME --since earliest").start().says("keeps no log").exits(1)
	s.equal(fmt.Sprint(s.lag("NAME --group a").Total), "1")
}

func TestATerminalGetsWhatAPersonCanRead(t *testing.T) {
	t.Parallel()
	s := newSystem(t, "", "rabbit")
	tail := s.command("tail NAME")
	tail.startOnTerminal()
	tail.says("subscribed")
	s.send("NAME", numberLines(0, 5000))
	tail.says("more in that second")
	if lines := strings.Count(tail.log.String(), "\n"); lines > 1000 {
		t.Errorf("the terminal got %d lines", lines)
	}
	tail.signal(syscall.SIGINT).exits(0)
}

func TestPlacesInALog(t *testing.T) {
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"Earliest": "1970-01-01T00:00:00Z", "-90m": "2026-03-01T10:30:00Z", "2026-03-01t08:00:00+01:00": "2026-03-01T07:00:00Z", "1960-01-01T00:00:00Z": "1970-01-01T00:00:00Z",
		"": "want earliest", "42": "no offset", "-5": "no offset", "2h": "write -2h", "2026-03-01 08:00": "needs its zone", "2026-03-02T00:00:00Z": "write latest",
		"-2d": "2026-02-27T12:00:00Z", "2d": "write -2d", "-2w": "want earliest", "-99999999d": "want earliest",
	} {
		at, err := parseWhere("--to", text, now)
		got := at.UTC().Format(time.RFC3339)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestTheTimeToCatchUp(t *testing.T) {
	now := time.Now()
	for before, want := range map[int64]string{
		1100: "1000 messages, falling by 10.0 a second; caught up in about 1m41s", 900: "1000 messages, growing by 10.0 a second",
	} {
		l := lag{Total: 1000}
		l.extrapolate(lagSample{now.Add(-10 * time.Second), before}, now)
		if got := l.trend(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
