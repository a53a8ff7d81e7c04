//go:build linux

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/internal/faultproxy"
)

// fault is a fault being injected. Unless it says otherwise, it has healed when its injector
// returns, and excuses no duplicate.
type fault struct {
	*rig
	check.Fault
	random *rand.Rand
	// earlier counts the earlier faults of its kind, and turn does so from a number that the seed
	// decides, so that they take the applications in turn.
	earlier, turn int
}

func (f *fault) victim() **process {
	p := &f.pipeline[f.turn%len(f.pipeline)]
	f.Target = (*p).role
	return p
}

// upTo returns a time between half of d and d.
func (f *fault) upTo(d time.Duration) time.Duration {
	return d/2 + time.Duration(f.random.Int64N(int64(d/2)))
}

// allow excuses the duplicates that come from losing what the given applications have in flight.
// What the processor gets twice, the members get twice too.
func (f *fault) allow(processes ...*process) {
	for _, p := range processes {
		var early, late int
		switch p.role {
		case "sender":
			early = f.setup.outputWindow()
		case "processor":
			early, late = p.windows*f.setup.inputWindow(), f.setup.outputWindow()
		default:
			late = p.windows * f.setup.inputWindow()
		}
		f.Allowed[check.Processor] += early
		f.Allowed[check.Members] += early + late
	}
}

func (p *process) signalPlugin(ctx context.Context, signal syscall.Signal) (*os.Process, error) {
	pid, err := p.plugin(ctx)
	if err != nil {
		return nil, err
	}
	plugin, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	return plugin, plugin.Signal(signal)
}

func (f *fault) killPlugin(ctx context.Context) error {
	p := *f.victim()
	f.allow(p)
	_, err := p.signalPlugin(ctx, syscall.SIGKILL)
	return err
}

func (f *fault) pausePlugin(ctx context.Context) error {
	plugin, err := (*f.victim()).signalPlugin(ctx, syscall.SIGSTOP)
	if err != nil {
		return err
	}
	return errors.Join(sleep(ctx, f.upTo(time.Second)), plugin.Signal(syscall.SIGCONT))
}

// freezePlugin leaves the plugin stopped, for its host to find out.
func (f *fault) freezePlugin(ctx context.Context) error {
	p := *f.victim()
	f.allow(p)
	plugin, err := p.signalPlugin(ctx, syscall.SIGSTOP)
	if err != nil {
		return err
	}
	f.Healed = journal.Now()
	return await(ctx, "the frozen plugin to be killed", func() (bool, error) { return gone(plugin.Pid), nil })
}

func (f *fault) killHost(ctx context.Context) error {
	slot := f.victim()
	p := *slot
	f.allow(p)
	plugin, err := p.plugin(ctx)
	if err != nil {
		return err
	}
	killed := time.Now()
	f.Healed = journal.Now()
	p.kill()
	// The successor starts at once, while the old plugin may still be closing.
	if *slot, err = f.launch(p.spec); err != nil {
		return err
	}
	err = await(ctx, "the plugin and its socket to go", func() (bool, error) {
		left, err := os.ReadDir(p.sockets)
		return gone(plugin) && len(left) == 0, err
	})
	f.Orphaned = time.Since(killed)
	if err == nil {
		_, err = (*slot).answer(ctx)
	}
	return err
}

func (f *fault) stopHost(ctx context.Context) (err error) {
	slot := f.victim()
	f.Healed = journal.Now()
	if err = (*slot).stop(ctx); err == nil {
		*slot, err = f.start(ctx, (*slot).spec)
	}
	return err
}

// replace starts an application's successor before it stops the application. On RabbitMQ it does
// not wait for the start, or the two would compete for partitions.
func (f *fault) replace(ctx context.Context, slot **process, s spec) error {
	old := *slot
	successor, err := f.launch(s)
	if err != nil {
		return err
	}
	*slot = successor
	started := func() error { _, err := successor.answer(ctx); return err }
	if f.setup.binder == kafka {
		return errors.Join(started(), old.stop(ctx))
	}
	return errors.Join(old.stop(ctx), started())
}

func (f *fault) rollingRestart(ctx context.Context) error {
	for i, p := range f.pipeline {
		if err := f.replace(ctx, &f.pipeline[i], p.spec); err != nil {
			return err
		}
	}
	return nil
}

// restartLoop restarts the processor in good order again and again. It is slow meanwhile, so each
// life fetches much the same messages, and starts few of them.
func (f *fault) restartLoop(ctx context.Context) (err error) {
	slot := &f.pipeline[1]
	normal, slow := (*slot).spec, (*slot).spec
	f.Target, slow.args = normal.role, []string{"-slow", "100ms"}
	for range pastDeliveryLimit {
		if err := (*slot).stop(ctx); err != nil {
			return err
		}
		if *slot, err = f.start(ctx, slow); err != nil {
			return err
		}
		if err := (*slot).awaitVitals(ctx, "a message to be handled", func(v journal.Vitals) bool { return v.Acked > 0 }); err != nil {
			return err
		}
	}
	(*slot).spec = normal
	return (*slot).tell(ctx, "slow 0")
}

// storm has three more members join the group and leave it again, in quick succession.
func (f *fault) storm(ctx context.Context) error {
	var joiners []*process
	for range 3 {
		p, err := f.launch(f.member("3"))
		if err = errors.Join(err, sleep(ctx, f.upTo(200*time.Millisecond))); err != nil {
			return err
		}
		joiners = append(joiners, p)
	}
	for _, p := range joiners {
		_, err := p.answer(ctx)
		if err = errors.Join(err, sleep(ctx, f.upTo(200*time.Millisecond)), p.stop(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// cut swallows all traffic for a moment, so that confirms and acks are lost, and then closes every connection.
func (f *fault) cut(ctx context.Context) error {
	f.allow(f.pipeline...)
	return f.broker.impair(ctx, f.upTo(100*time.Millisecond), faultproxy.Fault{DropRequests: true, DropAnswers: true})
}

func (f *fault) stall(ctx context.Context) error {
	return f.broker.impair(ctx, f.upTo(2*time.Second), faultproxy.Fault{Hold: true})
}

func (f *fault) slow(ctx context.Context) error {
	return f.broker.impair(ctx, f.upTo(time.Second), faultproxy.Fault{Latency: 60 * time.Millisecond, Jitter: 40 * time.Millisecond})
}

// deleteQueue empties the pipeline first, since a queue's contents go with it. What is confirmed
// afterwards must arrive.
func (f *fault) deleteQueue(ctx context.Context) error {
	f.Target = []string{first, second}[f.turn%2]
	if err := f.drain(ctx); err != nil {
		return err
	}
	if err := f.broker.deleteQueue(ctx, f.Target, f.random.IntN(journal.Partitions)); err != nil {
		return err
	}
	f.Healed = journal.Now()
	return f.pipeline[0].tell(ctx, "resume")
}

func (f *fault) killBroker(ctx context.Context) error {
	f.allow(f.pipeline...)
	return f.broker.cluster.Restart(ctx)
}

func (f *fault) restartBroker(ctx context.Context) error {
	if err := f.broker.cluster.Nodes[0].Shutdown(ctx); err != nil {
		return err
	}
	return f.killBroker(ctx)
}

// killLeader starts the node again only after messages flow without it.
func (f *fault) killLeader(ctx context.Context) error {
	f.allow(f.pipeline...)
	destination, partition := []string{first, second}[f.turn%2], f.random.IntN(journal.Partitions)
	node, err := f.broker.leader(ctx, destination, partition, f.setup.nodes)
	if err != nil {
		return err
	}
	node.Kill()
	f.Healed = journal.Now()
	if err := errors.Join(f.awaitFlow(ctx, f.Healed), node.Restart(ctx)); err != nil {
		return err
	}
	_, err = f.broker.leader(ctx, destination, partition, f.setup.nodes)
	return err
}
