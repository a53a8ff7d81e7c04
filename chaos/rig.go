//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/internal/testbroker"
)

const (
	// The sender writes to first, and the processor from there to second.
	first, second = "first", "second"
	group         = "workers"
	// smallWindow leaves duplicates little excuse, and lets a backlog of many windows build up quickly.
	smallWindow = 256
	// shared is the RabbitMQ partition that all members are given. Each other has one owner.
	shared = journal.Partitions - 1
)

// options are what the command line chooses.
type options struct {
	setup                  setup
	version                version
	messages, faults, rate int
	seed                   uint64
	only                   []string
	gap, duration          time.Duration
	// bin has the programs, and dir gets the journals and logs.
	bin, dir string
	out      io.Writer
}

// rig is a broker and the applications on it.
type rig struct {
	options
	broker    *broker
	database  *testbroker.Cluster // only where money moves
	sockets   string
	processes []*process
	// pipeline is the sender, the processor and two members, as they run now.
	pipeline []*process

	// What the journals have shown so far, to steer by. The verdict does not rest on it.
	confirmed, rejected        int
	lastConfirmed, lastHandled [journal.Partitions]int64 // when those messages were sent
	lastHandledIn              map[int]int64             // likewise, by the partition that they came from
}

// withRig runs work on a fresh broker, and ends whatever it started.
func withRig(ctx context.Context, o options, work func(*rig, context.Context) error) (err error) {
	r := &rig{options: o, lastHandledIn: map[int]int64{}}
	r.rate, r.messages = cmp.Or(o.rate, o.setup.rate), cmp.Or(o.messages, o.setup.messages, 10_000)
	if r.sockets, err = os.MkdirTemp("", "chaos"); err != nil {
		return err
	}
	defer os.RemoveAll(r.sockets)
	if r.broker, err = startBroker(ctx, o.setup); err != nil {
		return err
	}
	defer func() {
		for _, p := range r.processes {
			p.kill()
		}
		err = errors.Join(err, r.broker.stop())
	}()
	return work(r, ctx)
}

func (r *rig) printf(format string, args ...any) { fmt.Fprintf(r.out, format+"\n", args...) }

func binding(name string, settings ...string) []string {
	lines := make([]string, len(settings))
	for i, s := range settings {
		lines[i] = "streamhost.bindings." + name + "." + s
	}
	return lines
}

func output(name, destination string) []string {
	return binding(name, "destination="+destination, "producer.required-groups="+group,
		"producer.partition-count="+strconv.Itoa(journal.Partitions))
}

const allPartitions = "0,1,2,3"

// input reads the given partitions on RabbitMQ, and whichever its group assigns on Kafka.
func (r *rig) input(name, destination, partitions string) []string {
	lines := binding(name, "destination="+destination, "group="+group, "consumer.back-off-initial-interval=10")
	if r.setup.binder == kafka {
		return append(lines, "streamhost.kafka.binder.min-partition-count="+strconv.Itoa(journal.Partitions))
	}
	return append(lines, binding(name, "consumer.partitioned=true", "consumer.instance-index-list="+partitions,
		"consumer.instance-count="+strconv.Itoa(journal.Partitions))...)
}

// windowSettings are none, unless the set-up has a window of its own.
func (r *rig) windowSettings() []string {
	if r.setup.window == 0 {
		return nil
	}
	size := strconv.Itoa(r.setup.window)
	return []string{"streamhost.default.consumer.window=" + size, "streamhost.default.producer.window=" + size}
}

// windows says how many an input can have unacked at the broker. On RabbitMQ each partition is a
// queue with a window of its own, and the Kafka binder commits up to eight windows behind.
func (r *rig) windows(partitions string) int {
	if r.setup.binder == kafka {
		return 8
	}
	return strings.Count(partitions, ",") + 1
}

func (r *rig) member(partitions string) spec {
	return spec{role: "member", input: "sink", windows: r.windows(partitions),
		settings: slices.Concat(r.windowSettings(), r.input("sink", second, partitions), binding("sink", "consumer.concurrency=2"))}
}

func (r *rig) startPipeline(ctx context.Context) error {
	if r.setup.waits {
		return r.startWaitingPipeline(ctx)
	}
	// The count only bounds a sender that nothing stops.
	most := max(10*r.messages, r.rate*3600)
	specs := []spec{
		{role: "sender", output: "source", settings: slices.Concat(r.windowSettings(), output("source", first)),
			args: []string{"-rate", strconv.Itoa(r.rate), "-count", strconv.Itoa(most)}},
		{role: "processor", input: "take", output: "forward", windows: r.windows(allPartitions),
			settings: slices.Concat(r.windowSettings(), r.input("take", first, allPartitions), output("forward", second))},
		r.member("0,2,3"),
		r.member("1,3"),
	}
	return r.startAll(ctx, specs)
}

// startAll starts a pipeline from its end.
func (r *rig) startAll(ctx context.Context, specs []spec) error {
	r.pipeline = make([]*process, len(specs))
	for i, s := range slices.Backward(specs) {
		var err error
		if r.pipeline[i], err = r.start(ctx, s); err != nil {
			return err
		}
	}
	return r.awaitFlow(ctx, journal.Now())
}

// sendAside has another sender send so many messages, and returns its incarnation.
func (r *rig) sendAside(ctx context.Context, count int, args ...string) (int, error) {
	s := r.pipeline[0].spec
	s.args = append([]string{"-count", strconv.Itoa(count)}, args...)
	sender, err := r.start(ctx, s)
	if err != nil {
		return 0, err
	}
	err = sender.awaitVitals(ctx, "the sends to end", func(v journal.Vitals) bool { return v.Confirmed+v.Failed >= int64(count) })
	return sender.incarnation, errors.Join(err, sender.stop(ctx))
}

// follow reads what is new in the journals.
func (r *rig) follow() error {
	for _, p := range r.processes {
		if p.read < 0 || p.role == "processor" {
			continue
		}
		finished := false
		select {
		case <-p.exited:
			finished = true
		default:
		}
		entries, err := journal.Read(p.files+".journal", p.read)
		if err != nil {
			return err
		}
		p.read += len(entries)
		if finished {
			p.read = -1
		}
		for _, e := range entries {
			switch i := e.ID.Partition(); e.Event {
			case journal.Confirmed:
				r.confirmed++
				r.lastConfirmed[i] = max(r.lastConfirmed[i], e.Sent)
			case journal.Handled:
				r.lastHandled[i] = max(r.lastHandled[i], e.Sent)
				r.lastHandledIn[e.Partition] = max(r.lastHandledIn[e.Partition], e.Sent)
			case journal.Rejected:
				r.rejected++
				r.lastHandled[i] = max(r.lastHandled[i], e.Sent)
			}
		}
	}
	return nil
}

// awaitFlow waits until each partition has carried a message that was sent after the given moment.
// Once such messages are confirmed it holds the sender back, or on a slow machine the backlog
// would grow from fault to fault.
func (r *rig) awaitFlow(ctx context.Context, since int64) error {
	sender, held := r.pipeline[0], false
	err := await(ctx, "messages to flow", func() (bool, error) {
		err := r.follow()
		if err == nil && !held && slices.Min(r.lastConfirmed[:]) >= since+int64(200*time.Millisecond) {
			held = true
			err = sender.tell(ctx, "pause")
		}
		return slices.Min(r.lastHandled[:]) >= since, err
	})
	if err != nil {
		return errors.Join(err, r.problems(ctx))
	}
	return sender.tell(ctx, "resume")
}

// problems returns what the applications say is wrong with their bindings.
func (r *rig) problems(ctx context.Context) (all error) {
	for _, p := range r.pipeline {
		v, _ := p.ask(ctx, "") // one that has exited has nothing to add
		if v.Problem != "" {
			all = errors.Join(all, fmt.Errorf("the %s says: %s", p.role, v.Problem))
		}
	}
	return all
}

// awaitConfirmed waits until so many more messages are confirmed.
func (r *rig) awaitConfirmed(ctx context.Context, count int) error {
	if err := r.follow(); err != nil {
		return err
	}
	count += r.confirmed
	return await(ctx, "messages to be confirmed", func() (bool, error) {
		err := r.follow()
		return r.confirmed >= count, err
	})
}

// drain pauses the sender, and waits until nothing is under way.
func (r *rig) drain(ctx context.Context) error {
	if err := r.pipeline[0].tell(ctx, "pause"); err != nil {
		return err
	}
	quiet := 0
	return await(ctx, "the pipeline to drain", func() (bool, error) {
		quiet++
		for _, p := range r.pipeline {
			v, err := p.ask(ctx, "")
			if err != nil {
				return false, err
			}
			if v.InFlight > 0 {
				quiet = 0
			}
		}
		err := r.follow()
		for i, sent := range r.lastConfirmed {
			if r.lastHandled[i] < sent {
				quiet = 0
			}
		}
		return quiet > 20, err
	})
}

// stopPipeline drains and stops the applications, and then has the parked messages listed.
func (r *rig) stopPipeline(ctx context.Context) error {
	err := r.drain(ctx)
	for _, p := range r.pipeline {
		err = errors.Join(err, p.stop(ctx))
	}
	return errors.Join(err, r.visitParked(ctx, "parked"))
}

func (r *rig) visitParked(ctx context.Context, role string) error {
	p, err := r.launch(spec{role: role, settings: slices.Concat(r.input("take", first, allPartitions), r.input("sink", second, allPartitions))})
	if err != nil {
		return err
	}
	return p.wait(ctx)
}
