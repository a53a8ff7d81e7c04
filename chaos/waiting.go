//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
)

// Each of these takes more than one step on every ladder.
const sendDelay = 2900 * time.Millisecond

var retryDelays = [2]time.Duration{900 * time.Millisecond, 2600 * time.Millisecond}

var waitingFaults = map[string]int{"kill-host": 3, "kill-plugin": 3, "stop-host": 1, "kill-all": 1, "kill-broker": 1}

// startWaitingPipeline starts a sender that delays every message, and two members that retry some. All three move what is due.
func (r *rig) startWaitingPipeline(ctx context.Context) error {
	source := slices.Concat(r.windowSettings(), output("source", first), binding("source", "producer.max-delay=1h"))
	member := func(partitions string) spec {
		return spec{role: "retrier", input: "sink", settings: slices.Concat(source, r.input("sink", first, partitions),
			binding("sink", fmt.Sprintf("consumer.retry-delays=%s,%s", retryDelays[0], retryDelays[1])))}
	}
	return r.startAll(ctx, []spec{
		{role: "sender", output: "source", settings: source,
			args: []string{"-rate", strconv.Itoa(r.rate), "-count", strconv.Itoa(r.rate * 3600), "-delay", sendDelay.String()}},
		member("0,2"), member("1,3"),
	})
}

// killAll leaves no host running until all that waits is overdue.
func (f *fault) killAll(ctx context.Context) error {
	for _, p := range f.pipeline {
		p.kill()
	}
	err := sleep(ctx, sendDelay+time.Second)
	for i, p := range slices.Backward(f.pipeline) {
		if err == nil {
			f.pipeline[i], err = f.start(ctx, p.spec)
		}
	}
	return err
}

// concludeWaiting gives the messages that wait their time to arrive, and then times some on the idle system.
func (r *rig) concludeWaiting(ctx context.Context, faults []check.Fault) error {
	if err := errors.Join(r.pipeline[0].tell(ctx, "pause"), r.run(faults).Save(r.dir)); err != nil {
		return err
	}
	entries, err := r.awaitHandled(ctx)
	idleSince := journal.Now()
	if err == nil {
		err = r.trickle(ctx)
	}
	if err == nil {
		entries, err = r.awaitHandled(ctx)
	}
	verdict := check.JudgeWaits(entries, sendDelay, retryDelays)
	idle := check.JudgeWaits(slices.DeleteFunc(entries, func(e journal.Entry) bool { return e.Sent < idleSince }), sendDelay, retryDelays)
	r.printf("\n%v\nOf those, when idle: %v", verdict, idle)
	if !verdict.OK() {
		err = errors.Join(err, errors.New("a guarantee did not hold"))
	}
	for _, p := range r.pipeline {
		err = errors.Join(err, p.stop(ctx))
	}
	return err
}

// trickle has the paused sender send a few messages at a time. A new one would set off a rebalance of the movers.
func (r *rig) trickle(ctx context.Context) (err error) {
	for i, sender := 0, r.pipeline[0]; i < 5 && err == nil; i++ {
		err = errors.Join(sender.tell(ctx, "resume"), r.awaitConfirmed(ctx, 1), sender.tell(ctx, "pause"), sleep(ctx, 330*time.Millisecond))
	}
	return err
}

// awaitHandled returns the journals once the paused sender has nothing under way, and all that it has sent is handled.
func (r *rig) awaitHandled(ctx context.Context) (entries []journal.Entry, _ error) {
	// RabbitMQ takes 3 minutes to try again to pass a message to a queue that did not answer.
	err := awaitFor(ctx, 3*time.Minute+patience, "every message to be handled", func() (bool, error) {
		v, err := r.pipeline[0].ask(ctx, "")
		err = errors.Join(err, sleep(ctx, 500*time.Millisecond))
		run, loadErr := check.Load(r.dir)
		entries = run.Entries
		return v.InFlight == 0 && len(check.JudgeWaits(entries, sendDelay, retryDelays).Lost) == 0, errors.Join(err, loadErr)
	})
	return entries, err
}

// maxGrowth is how much more memory ten times as many waiting messages may take.
const maxGrowth = 1.25

// warmUp is how many messages it takes for windows and heaps to reach their working sizes.
const warmUp = 40_000

// waitingMemory reports the peak memory of a member whose messages all wait for a retry, at a tenth of them and at all.
func (r *rig) waitingMemory(ctx context.Context) error {
	member, err := r.start(ctx, spec{role: "failing",
		settings: slices.Concat(r.input("sink", first, allPartitions), binding("sink", "consumer.retry-delays=1h"))})
	if err != nil {
		return err
	}
	r.printf("| Waiting | Host peak, MiB | Plugin peak, MiB |\n|---|---|---|")
	var peaks []float64
	sent := 0
	for _, total := range []int{max(r.messages/10, warmUp), max(r.messages, 2*warmUp)} {
		sender, err := r.start(ctx, spec{role: "sender", settings: output("source", first),
			args: []string{"-rate", strconv.Itoa(total), "-count", strconv.Itoa(total - sent)}})
		// In steps, since a million take minutes to reach a quorum queue.
		for step := 1; step <= 10 && err == nil; step++ {
			err = member.awaitVitals(ctx, "the messages to wait", func(v journal.Vitals) bool { return v.Retried >= int64(total*step/10) })
		}
		if err != nil {
			return err
		}
		s, err := member.sample(ctx)
		if err := errors.Join(err, sender.stop(ctx)); err != nil {
			return err
		}
		r.printf("| %d | %.0f | %.0f |", total, s.host.peak, s.plugin.peak)
		peaks, sent = append(peaks, s.host.peak+s.plugin.peak), total
	}
	if peaks[1] > maxGrowth*peaks[0] {
		err = fmt.Errorf("memory grew from %.0f MiB to %.0f", peaks[0], peaks[1])
	}
	return errors.Join(err, member.stop(ctx))
}
