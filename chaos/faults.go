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
)

// kind is a kind of fault.
type kind struct {
	name string
	// share is how many of every 200 faults are of this kind.
	share  int
	fits   func(*broker) bool
	inject func(*fault, context.Context) error
}

func anyBroker(*broker) bool    { return true }
func oneNode(b *broker) bool    { return b.proxy != nil }
func oneRabbit(b *broker) bool  { return oneNode(b) && b.kind == rabbit }
func threeNodes(b *broker) bool { return !oneNode(b) }

var kinds = []kind{
	{"kill-plugin", 54, anyBroker, (*fault).killPlugin},
	{"pause-plugin", 16, anyBroker, (*fault).pausePlugin},
	{"freeze-plugin", 2, anyBroker, (*fault).freezePlugin},
	{"kill-host", 30, anyBroker, (*fault).killHost},
	{"stop-host", 30, anyBroker, (*fault).stopHost},
	{"rebalance-storm", 8, anyBroker, (*fault).storm},
	{"cut", 34, oneNode, (*fault).cut},
	{"stall", 6, oneNode, (*fault).stall},
	{"slow", 10, oneNode, (*fault).slow},
	{"delete-queue", 4, oneNode, (*fault).deleteQueue},
	{"memory-alarm", 3, oneRabbit, (*fault).memoryAlarm},
	{"kill-broker", 2, oneNode, (*fault).killBroker},
	{"restart-broker", 1, oneNode, (*fault).restartBroker},
	{"kill-leader", 60, threeNodes, (*fault).killLeader},
}

// fault is a fault being injected. Unless it says otherwise, it has healed when its injector
// returns, and excuses no duplicate.
type fault struct {
	*rig
	check.Fault
	random *rand.Rand
	// turn counts the earlier faults of its kind, so that they take the applications in turn.
	turn int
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
			early = window
		case "processor":
			early, late = p.windows*window, window
		default:
			late = p.windows * window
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
	if f.Orphaned = time.Since(killed); err == nil {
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

// storm has three more members join the group and leave it again, in quick succession.
func (f *fault) storm(ctx context.Context) error {
	var visitors []*process
	for range 3 {
		p, err := f.launch(f.member("3"))
		if err = errors.Join(err, sleep(ctx, f.upTo(200*time.Millisecond))); err != nil {
			return err
		}
		visitors = append(visitors, p)
	}
	for _, p := range visitors {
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
	return f.broker.impair(ctx, f.upTo(100*time.Millisecond), "timeout", `"timeout": 0`)
}

func (f *fault) stall(ctx context.Context) error {
	return f.broker.impair(ctx, f.upTo(2*time.Second), "latency", `"latency": 60000`)
}

func (f *fault) slow(ctx context.Context) error {
	return f.broker.impair(ctx, f.upTo(time.Second), "latency", `"latency": 60, "jitter": 40`)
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
	_, err := f.pipeline[0].ask(ctx, "resume")
	return err
}

func (f *fault) memoryAlarm(ctx context.Context) error {
	node := f.broker.cluster.Nodes[0]
	return errors.Join(node.MemoryAlarm(ctx, true), sleep(ctx, f.upTo(2*time.Second)), node.MemoryAlarm(ctx, false))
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
	node, err := f.broker.leader(ctx, destination, partition)
	if err != nil {
		return err
	}
	node.Kill()
	f.Healed = journal.Now()
	if err := errors.Join(f.awaitFlow(ctx, f.Healed), node.Restart(ctx)); err != nil {
		return err
	}
	_, err = f.broker.leader(ctx, destination, partition)
	return err
}
