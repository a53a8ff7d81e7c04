package everybinder

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

const (
	sharedPartitions = 6
	partitionedOut   = "bindings.out: {destination: NAME, producer: {partition-key-expression: payload, partition-count: 6, required-groups: NAME-a}}\n"
	following        = "bindings.in: {destination: NAME, group: NAME-a, consumer: {partitioned: true, partition-count: 6, concurrency: 2}}\n"
)

// lastingBinder outlives the hosts that share it.
type lastingBinder struct{ sdk.Binder }

func (lastingBinder) Close(context.Context) error { return nil }

// instances starts hosts on one broker, which the memory binder's otherwise lack.
type instances struct {
	*broker
	options []core.Option
}

func onSharedBrokers(t *testing.T, names []string, test func(*testing.T, *instances)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			binder, variant, _ := strings.Cut(name, "-")
			g := &instances{broker: newBroker(t, binder)}
			switch g.binder {
			case "memory":
				binder, err := memory.Plugin.Open(t.Context(), sdk.Config{Logger: slog.Default()})
				testkit.Must(t, err)
				open := func(context.Context, sdk.Config) (sdk.Binder, error) { return lastingBinder{binder}, nil }
				g.options = []core.Option{core.WithBinder(sdk.Plugin{Spec: memory.Plugin.Spec, Open: open})}
			case "rabbit":
				testbroker.DeleteAfter(t, rabbit.Plugin, g.name, sharedPartitions, g.name+"-a")
			}
			switch variant {
			case "transactions":
				g.settings = append(g.settings, "streamhost.memory.binder.transactions=true")
			case "quorum":
				g.settings = append(g.settings, "streamhost.rabbit.default.consumer.quorum.enabled=true", "streamhost.rabbit.default.producer.quorum.enabled=true")
			}
			test(t, g)
		})
	}
}

var withRosters = []string{"memory", "rabbit", "rabbit-quorum"}

func (g *instances) join(yaml string, handle func(core.Message[int]) error) *core.Host {
	g.t.Helper()
	return g.start(yaml, func(h *core.Host) {
		core.Consume(h, "in", func(_ context.Context, m core.Message[int]) error { return handle(m) })
	}, g.options...)
}

func (g *instances) sender() *core.Sender[int] {
	return core.Output[int](g.start(partitionedOut, func(*core.Host) {}, g.options...), "out")
}

// ledger checks that each partition's messages are handled once, in order, and one at a time.
type ledger struct {
	t       *testing.T
	mu      sync.Mutex
	busy    [sharedPartitions]bool
	handled [sharedPartitions]int
	owner   [sharedPartitions]int
	total   int
}

func (l *ledger) handler(instance int) func(core.Message[int]) error {
	return func(m core.Message[int]) error {
		p := m.Partition
		l.mu.Lock()
		if want := p + l.handled[p]*sharedPartitions; l.busy[p] || m.Payload != want {
			l.t.Errorf("instance %d got message %d, and %d is next; another is being handled: %t", instance, m.Payload, want, l.busy[p])
		}
		l.busy[p] = true
		l.mu.Unlock()
		time.Sleep(time.Millisecond)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.busy[p], l.handled[p], l.owner[p] = false, m.Payload/sharedPartitions+1, instance
		l.total++
		return nil
	}
}

func (l *ledger) state() (shares map[int]int, total int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	shares = map[int]int{}
	for _, instance := range l.owner {
		shares[instance]++
	}
	return shares, l.total
}

func TestPartitionsFollowTheInstances(t *testing.T) {
	onSharedBrokers(t, append([]string{"kafka", "memory-transactions"}, withRosters...), func(t *testing.T, g *instances) {
		l, out, sent, hosts := &ledger{t: t}, g.sender(), 0, map[int]*core.Host{}
		// Each look tops the backlog up, so that partitions move with messages fetched ahead.
		awaitEven := func() {
			t.Helper()
			testkit.Eventually(t, "the shares are even", func() bool {
				shares, total := l.state()
				for ; sent < total+20*sharedPartitions; sent++ {
					out.SendAsync(t.Context(), sent)
				}
				least := sharedPartitions / len(hosts)
				for instance := range hosts {
					if shares[instance] < least || shares[instance] > (sharedPartitions+len(hosts)-1)/len(hosts) {
						return false
					}
				}
				return len(shares) == len(hosts)
			})
		}
		for _, members := range [][]int{{1}, {1, 2, 3, 4}, {2, 4}} {
			for instance := 1; instance <= 4; instance++ {
				if wanted := slices.Contains(members, instance); wanted && hosts[instance] == nil {
					hosts[instance] = g.join(following, l.handler(instance))
				} else if !wanted && hosts[instance] != nil {
					testkit.Must(t, hosts[instance].Shutdown(patient(t)))
					delete(hosts, instance)
				}
			}
			awaitEven()
		}
		testkit.Must(t, out.Flush(patient(t)))
		testkit.Eventually(t, "all are handled", func() bool { _, total := l.state(); return total >= sent })
		for _, host := range hosts {
			testkit.Must(t, host.Ready(patient(t)))
		}
	})
}

func TestAPartitionStaysUntilItsHandlerReturns(t *testing.T) {
	onSharedBrokers(t, withRosters, func(t *testing.T, g *instances) {
		out, release := g.sender(), make(chan struct{})
		var stuck atomic.Bool
		var second testkit.List[int]
		g.join(following, func(m core.Message[int]) error {
			switch m.Payload {
			case 5:
				stuck.Store(true)
				<-release
			case 4:
				return errors.New("a back-off does not keep a partition")
			}
			return nil
		})
		finish := sync.OnceFunc(func() { close(release) })
		defer finish()
		for _, n := range []int{5, 11, 17} {
			testkit.Must(t, out.Send(patient(t), n))
		}
		testkit.Eventually(t, "the first instance is stuck", stuck.Load)
		testkit.Must(t, out.Send(patient(t), 4))

		// The second instance's share is partitions 3 to 5.
		g.join(following, func(m core.Message[int]) error { second.Add(m.Payload); return nil })
		await(t, &second, 1)
		testkit.Must(t, out.Send(patient(t), 10))
		if got := await(t, &second, 2); !slices.Equal(got, []int{4, 10}) {
			t.Fatalf("while the first instance is stuck, the second got %v", got)
		}
		finish()
		if got := await(t, &second, 4); !slices.Equal(got, []int{4, 10, 11, 17}) {
			t.Errorf("the second instance got %v", got)
		}
	})
}

func TestNeitherACountNorAnIndexIsAmbiguous(t *testing.T) {
	onSharedBrokers(t, withRosters[:2], func(t *testing.T, g *instances) {
		const unsure = "bindings.in: {destination: NAME, group: NAME-a, consumer.partitioned: true}\n"
		ignore := func(context.Context, core.Message[int]) error { return nil }
		alone := g.start(unsure, func(h *core.Host) { core.Consume(h, "in", ignore) }, g.options...)
		testkit.Must(t, alone.Shutdown(patient(t)))

		testkit.Must(t, g.sender().Send(patient(t), 1))
		host := g.host(unsure, g.options...)
		core.Consume(host, "in", ignore)
		testkit.WantError(t, host.Start(patient(t)), nil, "in.consumer.partition-count=6", "in.consumer.instance-index=0")
	})
}

func TestAPartitionThatNobodyReadsIsReported(t *testing.T) {
	onSharedBrokers(t, withRosters, func(t *testing.T, g *instances) {
		const fixed = "bindings.in: {destination: NAME, group: NAME-a, consumer.partitioned: true}\ninstance-index: "
		out, ignore := g.sender(), func(core.Message[int]) error { return nil }
		testkit.Must(t, out.Send(patient(t), 3))
		host := g.join(fixed+"0", ignore)
		testkit.Eventually(t, "partition 3 is reported", func() bool { return strings.Contains(status(host, "in").Stall, "partitions [3] of") })
		testkit.Must(t, host.Ready(patient(t)))
		g.join(fixed+"3", ignore)
		testkit.Eventually(t, "the report ends", func() bool { return status(host, "in").Stall == "" })
	})
}

func TestABinderWithoutRostersRefusesAPartitionCount(t *testing.T) {
	plain := memory.Plugin
	plain.Spec.Capabilities.Rosters = false
	host := newBroker(t, "memory").host(following, core.WithBinder(plain))
	core.Consume(host, "in", func(context.Context, core.Message[int]) error { return nil })
	testkit.WantError(t, host.Start(patient(t)), nil, "consumer.partition-count", "instance-index")
}

func TestADelayedRetryGoesToItsPartitionsNewOwner(t *testing.T) {
	onSharedBrokers(t, withRosters, func(t *testing.T, g *instances) {
		retrying := strings.Replace(following, "concurrency: 2", "retry-delays: [1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s, 1s]", 1)
		var failed, returned testkit.List[int]
		out := g.sender()
		first := g.join(retrying, func(m core.Message[int]) error { failed.Add(m.Payload); return errors.New("later") })
		for n := range sharedPartitions {
			testkit.Must(t, out.Send(patient(t), n))
		}
		await(t, &failed, sharedPartitions)
		g.join(retrying, func(m core.Message[int]) error { returned.Add(m.Payload); return nil })
		if got := slices.Sorted(slices.Values(await(t, &returned, 3))); !slices.Equal(got, []int{3, 4, 5}) {
			t.Errorf("beside the first instance, the second got %v", got)
		}
		testkit.Must(t, first.Shutdown(patient(t)))
		if got := slices.Sorted(slices.Values(await(t, &returned, 6))); !slices.Equal(got, []int{0, 1, 2, 3, 4, 5}) {
			t.Errorf("in the end, the second instance got %v", got)
		}
	})
}

func TestAnOpenWindowDoesNotKeepAPartition(t *testing.T) {
	onSharedBrokers(t, withRosters, func(t *testing.T, g *instances) {
		var gathered, second testkit.List[int]
		out := g.sender()
		g.start(following+"bindings.sums: {destination: NAME, producer.allow-unroutable: true}", func(h *core.Host) {
			core.Stream(h, "in", "sums", func(items iter.Seq[core.Item[int]]) iter.Seq[core.Item[[]int]] {
				return core.Window(core.Filter(items, func(n int) bool { gathered.Add(n); return true }), 100, 0)
			})
		}, g.options...)
		for _, n := range []int{5, 11, 17} {
			testkit.Must(t, out.Send(patient(t), n))
		}
		await(t, &gathered, 3)
		g.join(following, func(m core.Message[int]) error { second.Add(m.Payload); return nil })
		if got := await(t, &second, 3); !slices.Equal(got, []int{5, 11, 17}) {
			t.Errorf("the second instance got %v", got)
		}
	})
}
