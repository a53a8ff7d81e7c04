package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"
)

// unconfirmed is Spring's batching, which it leaves out for any send that asks for a confirm.
const unconfirmed = "unconfirmed"

// spring drives the application in interop/, whose README describes the commands.
type spring struct {
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	events  *json.Decoder
	input   string
	started time.Time
}

type springTally struct {
	Count, Distinct, Overtaken    int
	SpanNanos, P50Nanos, P99Nanos time.Duration
}

type springEvent struct {
	Event, Error           string
	ElapsedNanos, CPUNanos time.Duration
	Confirmed, Received    springTally
}

func startSpring(ctx context.Context, r *rig, j job, log io.Writer) (*spring, error) {
	jar, err := r.jar()
	if err != nil {
		return nil, err
	}
	function := "count"
	switch {
	case j.Mode == process && j.Broker == kafka:
		// A batch's sends are pipelined. On RabbitMQ they would go over several channels, and lose their order.
		function = "relaybatch"
		set("default.consumer.batch-mode=true")(&j)
	case j.Mode == process:
		function = "relay"
	}
	s := &spring{input: function + "-in-0"}
	if !j.sends() {
		set("default.consumer.auto-startup=false")(&j)
	}
	if !j.Tuned {
		set("rabbit.default.consumer.prefetch=1", "rabbit.default.consumer.batch-size=1")(&j)
	}
	output := "out"
	if j.Mode == process {
		output = function + "-out-0"
	}
	args := []string{"-jar", jar, "--spring.config.location=file:" + configFile}
	if j.receives() {
		args = append(args, "--spring.cloud.function.definition="+function)
	}
	for _, pair := range j.settings(s.input, output) {
		args = append(args, "--"+pair)
	}
	s.cmd = r.command(ctx, log, "java", args...)
	if s.stdin, err = s.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := s.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	s.events, s.started = json.NewDecoder(stdout), time.Now()
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	if _, err := s.answer(); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *spring) answer() (e springEvent, err error) {
	if err = s.events.Decode(&e); err == nil && e.Event == "error" {
		err = errors.New(e.Error)
	}
	return e, err
}

func (s *spring) ask(command map[string]any) (springEvent, error) {
	if err := json.NewEncoder(s.stdin).Encode(command); err != nil {
		return springEvent{}, err
	}
	return s.answer()
}

// pass sends or takes so many messages, and checks that each came.
func (s *spring) pass(j job, count, rate int) (springEvent, error) {
	typed := map[string]any{}
	for name, value := range headers(j.Headers) {
		typed[name] = map[string]string{"type": "String", "value": value}
	}
	plan := map[string]any{"op": "bench", "size": j.Size, "headers": typed, "rate": rate, "timeoutSeconds": 60}
	if j.sends() {
		plan["binding"], plan["send"], plan["callers"], plan["confirm"] = "out", count, max(1, j.Callers), j.Feature != unconfirmed
		if j.Callers == pipelined {
			plan["window"] = map[string]int{rabbit: 256, kafka: kafkaWindow}[j.Broker]
		}
	} else {
		plan["start"] = s.input
	}
	if j.receives() {
		plan["receive"] = count
	}
	e, err := s.ask(plan)
	if got := e.Received; err == nil && j.receives() && (got.Distinct != count || got.Overtaken > 0 && !j.Unordered) {
		err = fmt.Errorf("%d of %d messages came, %d of them out of order", got.Distinct, count, got.Overtaken)
	}
	if err == nil && !j.sends() {
		// Spring acks a last short run only after receive-timeout, and an earlier stop would requeue it.
		time.Sleep(250 * time.Millisecond)
		_, err = s.ask(map[string]any{"op": "stop", "binding": s.input})
	}
	return e, err
}

func (s *spring) run(j job) (figures, error) {
	e, err := s.pass(j, j.Count, 0)
	if err != nil {
		return figures{}, err
	}
	f := figures{Messages: j.Count, Seconds: e.ElapsedNanos.Seconds(), CPU: micros(e.CPUNanos, j.Count), Finished: time.Now()}
	if !j.sends() {
		f.Seconds = cmp.Or(e.Received.SpanNanos, 1).Seconds() // without the group join
	}
	jvm, err := familyOf(s.cmd.Process.Pid)
	if err != nil {
		return f, err
	}
	_, f.Memory = jvm.usage()
	if j.Paced > 0 && f.Seconds >= j.Enough {
		e, err = s.pass(j, j.Paced, pacedRate)
		f.P50, f.P99 = e.Received.P50Nanos.Seconds()*1e3, e.Received.P99Nanos.Seconds()*1e3
	}
	return f, err
}

func (s *spring) close() error { return errors.Join(s.stdin.Close(), s.cmd.Wait()) }
