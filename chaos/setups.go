//go:build linux

package main

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
)

// The binders.
const (
	rabbit = "rabbit"
	kafka  = "kafka"
	memory = "memory"
	nats   = "nats"
	redis  = "redis"
)

// setup is a broker as someone runs it, and the faults that it meets.
type setup struct {
	name, binder string
	nodes        int
	// rate is the sender's messages a second, unless the command line chooses.
	rate int
	// window, if it is not zero, is every binding's. Otherwise the hosts size them.
	window int
	// quorum makes every queue a quorum queue, with the default delivery limit.
	quorum bool
	// consumerTimeout is RabbitMQ's, if it is not zero.
	consumerTimeout time.Duration
	// unclean gives the first topic two replicas, either of which may lead without the other.
	unclean bool
	// scales has instances come and go, in place of faults.
	scales bool
	// waits has every message delayed, and some retried.
	waits bool
	// run, if set, takes the place of the usual pipeline, and messages is then how many it handles by default.
	run      func(*rig, context.Context) error
	messages int
	// assignor is that of a transactional group.
	assignor string
	// faults has how many of each kind a default run injects. Longer runs keep the proportions.
	faults map[string]int
}

// inputWindow and outputWindow are the usual sizes, which a host leaves only to cover a long round trip.
func (s setup) inputWindow() int {
	if s.binder == kafka {
		return cmp.Or(s.window, 2048)
	}
	return cmp.Or(s.window, 256)
}

func (s setup) outputWindow() int { return cmp.Or(s.window, 4096) }

// portableFaults need nothing of a particular broker.
var portableFaults = map[string]int{
	"kill-plugin": 8, "pause-plugin": 4, "freeze-plugin": 1, "kill-host": 4, "stop-host": 4, "rolling-restart": 1,
	"rebalance-storm": 1, "cut": 6, "stall": 1, "slow": 2, "pause-input": 1, "pause-output": 2, "slow-handler": 1,
	"stuck-handler": 2, "kill-broker": 1, "restart-broker": 1,
}

var setups = []setup{
	{name: "rabbit", binder: rabbit, nodes: 1, rate: 2000, faults: map[string]int{
		"kill-plugin": 8, "pause-plugin": 4, "freeze-plugin": 1, "kill-host": 4, "stop-host": 4, "rolling-restart": 1,
		"rebalance-storm": 1, "cut": 6, "stall": 1, "slow": 2, "pause-input": 1, "pause-output": 2, "slow-handler": 1,
		"stuck-handler": 2, check.DeleteQueue: 2, "full-queue": 2, "delay-policy": 1, "memory-alarm": 1, "kill-broker": 1,
		"restart-broker": 1,
	}},
	{name: "quorum", binder: rabbit, nodes: 1, rate: 1000, quorum: true, faults: map[string]int{
		"kill-plugin": 4, "kill-host": 4, "rolling-restart": 1, "restart-loop": 1, "cut": 4, "cut-while-paused": 1,
		"pause-output": 1, "stuck-handler": 1, "list-parked": 1, "kill-broker": 1,
	}},
	{name: "quorum-timeout", binder: rabbit, nodes: 1, rate: 500, quorum: true, consumerTimeout: time.Second, faults: map[string]int{
		"pause-input": 1, "slow-handler": 1,
	}},
	{name: "rabbit-cluster", binder: rabbit, nodes: 3, rate: 500, quorum: true, faults: map[string]int{"kill-leader": 3}},
	{name: "kafka", binder: kafka, nodes: 1, rate: 2000, faults: map[string]int{
		"kill-plugin": 8, "pause-plugin": 4, "freeze-plugin": 1, "kill-host": 4, "stop-host": 4, "rolling-restart": 2,
		"rebalance-storm": 2, "cut": 6, "stall": 1, "slow": 2, "pause-input": 1, "pause-output": 2, "slow-handler": 1,
		"stuck-handler": 2, check.DeleteQueue: 2, "quota": 1, check.GrowTopic: 1, "move-broker": 1, "kill-broker": 1,
		"restart-broker": 1,
	}},
	{name: "kafka-cluster", binder: kafka, nodes: 3, rate: 500, faults: map[string]int{"kill-leader": 2}},
	{name: "kafka-unclean", binder: kafka, nodes: 3, rate: 500, unclean: true, window: smallWindow, faults: map[string]int{check.UncleanElection: 1}},
	{name: nats, binder: nats, nodes: 1, rate: 2000, faults: portableFaults},
	{name: redis, binder: redis, nodes: 1, rate: 2000, faults: portableFaults},
	{name: "scale", binder: rabbit, nodes: 1, rate: 1000, scales: true},
	{name: "scale-quorum", binder: rabbit, nodes: 1, rate: 1000, scales: true, quorum: true},
	{name: "rabbit-waits", binder: rabbit, nodes: 1, rate: 500, waits: true, faults: waitingFaults},
	{name: "kafka-waits", binder: kafka, nodes: 1, rate: 500, waits: true, faults: waitingFaults},
	{name: "transfers-rabbit", binder: rabbit, nodes: 1, run: (*rig).moveMoney, messages: 210_000, faults: transferFaults},
	{name: "transfers-kafka", binder: kafka, nodes: 1, run: (*rig).moveMoney, messages: 210_000, faults: transferFaults},
	{name: "kafka-transactions", binder: kafka, nodes: 1, run: (*rig).transactions, messages: 1_000_000, rate: 2000, assignor: "RangeAssignor",
		faults: map[string]int{"kill-plugin": 6, "kill-host": 2, "freeze-member": 2, "stop-host": 4, "cut": 4, "kill-broker": 1}},
	{name: "kafka-transactions-cooperative", binder: kafka, nodes: 1, run: (*rig).transactions, messages: 400_000, rate: 1000,
		assignor: "CooperativeStickyAssignor", faults: map[string]int{"kill-plugin": 3, "freeze-member": 2, "stop-host": 4, "cut": 2}},
	{name: memory, binder: memory},
}

// injectors has every kind of fault.
var injectors = map[string]func(*fault, context.Context) error{
	"kill-plugin":     (*fault).killPlugin,
	"pause-plugin":    (*fault).pausePlugin,
	"freeze-plugin":   (*fault).freezePlugin,
	"kill-host":       (*fault).killHost,
	"kill-all":        (*fault).killAll,
	"stop-host":       (*fault).stopHost,
	"rolling-restart": (*fault).rollingRestart,
	"restart-loop":    (*fault).restartLoop,
	"rebalance-storm": (*fault).storm,
	"upgrade":         (*fault).upgrade,

	"pause-input":      (*fault).pauseInput,
	"cut-while-paused": (*fault).cutWhilePaused,
	"pause-output":     (*fault).pauseOutput,
	"slow-handler":     (*fault).slowHandler,
	"stuck-handler":    (*fault).stuckHandler,

	"cut":             (*fault).cut,
	"stall":           (*fault).stall,
	"slow":            (*fault).slow,
	check.DeleteQueue: (*fault).deleteQueue,
	"kill-broker":     (*fault).killBroker,
	"restart-broker":  (*fault).restartBroker,
	"kill-leader":     (*fault).killLeader,

	"outlast-lease": (*fault).outlastLease,
	"kill-database": (*fault).killDatabase,

	"memory-alarm": (*fault).memoryAlarm,
	"full-queue":   (*fault).fullQueue,
	"delay-policy": (*fault).delayPolicy,
	"list-parked":  (*fault).listParked,

	"quota":               (*fault).quota,
	check.GrowTopic:       (*fault).growTopic,
	"move-broker":         (*fault).moveBroker,
	check.UncleanElection: (*fault).uncleanElection,
}

func setupNamed(name string) (setup, bool) {
	i := slices.IndexFunc(setups, func(s setup) bool { return s.name == name })
	if i < 0 {
		return setup{}, false
	}
	return setups[i], true
}

// kinds lists the set-up's kinds of fault that the command line has chosen.
func (o options) kinds() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o.setup.faults)), func(kind string) bool {
		return len(o.only) > 0 && !slices.Contains(o.only, kind)
	})
}

// plan deals the faults: one of each kind, then more by their shares, all shuffled.
func (o options) plan(random *rand.Rand) (plan []string) {
	kinds, shares, count := o.kinds(), o.setup.faults, o.faults
	if count == 0 {
		for _, kind := range kinds {
			count += shares[kind]
		}
	}
	dealt := map[string]int{}
	for len(plan) < count && len(kinds) > 0 {
		next := slices.MinFunc(kinds, func(a, b string) int { return cmp.Compare(dealt[a]*shares[b], dealt[b]*shares[a]) })
		dealt[next]++
		plan = append(plan, next)
		if next == check.GrowTopic { // keys move only the first time
			kinds = slices.DeleteFunc(kinds, func(kind string) bool { return kind == next })
		}
	}
	random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	return plan
}
