package main

import "slices"

// kind sorts contestants for the targets.
type kind int

const (
	ours kind = 1 << iota
	goDefault
	goTuned
	springDefault
	springTuned
	springBatching
	rawClient
	// undisturbed is streamhost without what the scenario is about.
	undisturbed

	tuned    = goTuned | springTuned
	defaults = goDefault | springDefault
)

type contestant struct {
	name string
	kind kind
	job  job
	// emulates is true if it pipelines by having many callers.
	emulates bool
}

// with returns a variant under another name.
func (c contestant) with(name string, change func(*job)) contestant {
	c.name, c.job.Set = name, slices.Clone(c.job.Set)
	change(&c.job)
	return c
}

func (c contestant) as(k kind) contestant {
	c.kind = k
	return c
}

// set is a change that adds settings.
func set(pairs ...string) func(*job) {
	return func(j *job) { j.Set = append(j.Set, pairs...) }
}

// metric is a figure of a run, turned so that more is better.
type metric func(figures) float64

var (
	speed      metric = figures.rate
	leanness   metric = func(f figures) float64 { return 1 / f.Memory }
	allocation metric = func(f figures) float64 { return 1 / max(f.Allocations, 0.01) }
)

// target is a ratio that one of our contestants should reach against the best of some others, or against a fixed figure.
type target struct {
	detail   string // tells it from the scenario's other targets
	ours     string
	baseline string
	against  kind
	fixed    float64
	metric   metric
	ratio    float64
}

type scenario struct {
	name        string
	paced       bool // also measures latency
	contestants []contestant
	targets     []target
	// mostRounds bounds the default, unless it is zero.
	mostRounds int
}

// everyRound is false for a contestant that is only there to be seen.
func (s scenario) everyRound(c contestant) bool {
	return c.kind == ours || slices.ContainsFunc(s.targets, func(t target) bool { return t.against&c.kind != 0 })
}

const (
	plain   = "streamhost"
	linked  = "streamhost, linked"
	batched = "streamhost, batching"

	// lingering lets sarama gather a batch for up to a millisecond.
	lingering = "lingering"

	// pipelined stands for as many messages under way as suits each contestant.
	pipelined = 0
)

// field makes the contestants of one scenario.
type field struct {
	broker  string
	mode    mode
	callers int
}

func (f field) entry(name string, k kind, client string) contestant {
	return contestant{name: name, kind: k, job: job{
		Client: client, Broker: f.broker, Mode: f.mode, Callers: f.callers, Tuned: k&tuned != 0, Size: 256, Headers: 2,
	}}
}

func (f field) streamhost() contestant { return f.entry(plain, ours, "streamhost") }
func (f field) raw() contestant        { return f.entry("Raw client", rawClient, "raw") }

func (f field) linked() contestant {
	return f.streamhost().with(linked, func(j *job) { j.Linked = true })
}

// peer makes a contestant whose sends all wait, and which therefore pipelines with many callers.
func (f field) peer(name string, k kind, client string, callers int) contestant {
	c := f.entry(name, k, client)
	if c.job.sends() && f.callers == pipelined {
		c.job.Callers, c.emulates = callers, true
	}
	return c
}

func (f field) spring() contestant {
	c := f.entry("Spring, tuned", springTuned, "spring")
	// Its callers share one run of numbers, and on RabbitMQ each unconfirmed send has a channel of its own.
	c.job.Unordered = c.job.sends() && (f.callers > 1 || f.callers == pipelined && f.broker == rabbit)
	return c
}

// all is streamhost, the Go peers and any more.
func (f field) all(more ...contestant) []contestant {
	millCallers := 1024
	if f.broker == rabbit {
		millCallers = 256 // each has a channel
	}
	return append([]contestant{
		f.streamhost(),
		f.peer("Watermill", goDefault, "watermill", 64),
		f.peer("Watermill, tuned", goTuned, "watermill", millCallers),
		f.peer("Go CDK", goDefault, "cdk", 64),
		f.peer("Go CDK, tuned", goTuned, "cdk", 1024),
	}, more...)
}

func faster(ratio float64, baseline string, against kind) target {
	return target{ours: plain, baseline: baseline, against: against, metric: speed, ratio: ratio}
}

func (t target) by(ours, detail string) target {
	t.ours, t.detail = ours, detail
	return t
}

var brokerNames = map[string]string{rabbit: "RabbitMQ", kafka: "Kafka", memory: "Memory", nats: "NATS", redis: "Redis"}

func scenarios() []scenario {
	const (
		bestTuned   = "best tuned peer"
		bestTunedGo = "best tuned Go peer"
		bestPeer    = "best peer"
		sameFile    = "Spring, same configuration"
	)
	var all []scenario
	add := func(f field, name string, contestants []contestant, targets ...target) {
		paced := f.mode == endToEnd && f.callers == pipelined
		all = append(all, scenario{name: brokerNames[f.broker] + " " + name, paced: paced, contestants: contestants, targets: targets})
	}
	nearRaw := []target{faster(0.9, "raw client", rawClient), faster(1, bestTuned, tuned)}
	pastSpring := []target{
		faster(2, sameFile, springTuned),
		{detail: "memory", ours: plain, baseline: sameFile, against: springTuned, metric: leanness, ratio: 4},
	}

	for _, broker := range []string{rabbit, kafka} {
		f := field{broker, process, 0}
		add(f, "ordered processor", f.all(f.spring(), f.raw()), faster(5, bestTuned, tuned))
	}

	all = append(all, transactionScenario())

	f := field{kafka, consume, 0}
	add(f, "consume", f.all(f.raw()), faster(2.5, bestTunedGo, goTuned))
	f = field{kafka, publish, pipelined}
	publishers := f.all()
	for _, c := range publishers {
		if c.kind == goTuned {
			publishers = append(publishers, c.with(c.name+", "+lingering, func(j *job) { j.Feature = lingering }))
		}
	}
	add(f, "publish", append(publishers, f.raw()), faster(2, bestTunedGo, goTuned))
	f = field{kafka, endToEnd, pipelined}
	add(f, "end to end", f.all(f.spring(), f.raw()), pastSpring...)

	for _, m := range []mode{publish, consume} {
		f = field{rabbit, m, pipelined}
		add(f, string(m), f.all(f.spring(), f.raw()), nearRaw...)
	}
	f = field{rabbit, endToEnd, pipelined}
	const batching = "rabbit.default.producer.batching-enabled=true"
	add(f, "end to end",
		f.all(f.spring(), f.raw(), f.streamhost().with(batched, set(batching)),
			f.spring().with("Spring, batching, no confirms", func(j *job) {
				j.Feature = unconfirmed
				set(batching, "rabbit.default.producer.batch-timeout=5", "rabbit.default.producer.use-confirm-header=false")(j)
			}).as(springBatching)),
		slices.Concat(nearRaw, pastSpring, []target{
			faster(5, bestTunedGo, goTuned).by(batched, "batching"),
			faster(2, "Spring with batching", springBatching).by(batched, "batching"),
		})...)
	f = field{rabbit, endToEnd, 64}
	add(f, "end to end, 64 waiting senders",
		f.all(f.spring(), f.spring().with("Spring", func(j *job) { j.Tuned = false }).as(springDefault)),
		faster(1.5, bestTuned, tuned), faster(2, "best peer on its defaults", defaults))

	for _, broker := range []string{nats, redis} {
		for _, m := range []mode{publish, consume, endToEnd} {
			f = field{broker, m, pipelined}
			add(f, string(m), []contestant{f.streamhost(), f.raw()}, nearRaw[0])
		}
	}

	f = field{memory, endToEnd, pipelined}
	channel := f.peer("GoChannel, in order", goTuned, "watermill", 1)
	anyOrder := channel.with("GoChannel, any order, tuned", func(j *job) { j.Unordered = true })
	const goChannel = "Watermill's GoChannel"
	add(f, "send to handler",
		[]contestant{f.streamhost(), f.linked(), channel, anyOrder,
			anyOrder.with("GoChannel, any order", func(j *job) { j.Tuned = false }).as(goDefault)},
		faster(3, goChannel, goTuned|goDefault), faster(8, goChannel, goTuned|goDefault).by(linked, "linked"),
		target{detail: "allocations", ours: plain, baseline: "3 a message", fixed: 1.0 / 3, metric: allocation, ratio: 1})

	whenLinked := faster(0.95, bestPeer, tuned|defaults).by(linked, "linked")
	f = field{rabbit, publish, 1}
	add(f, "one waiting sender", f.all(f.spring(), f.raw(), f.linked()), faster(0.75, bestPeer, tuned|defaults), whenLinked)
	f = field{kafka, publish, 1}
	add(f, "one waiting sender", f.all(f.spring(), f.raw(), f.linked()), whenLinked)

	all = append(all, retryScenarios()...)

	for _, broker := range []string{rabbit, kafka} {
		f = field{broker, endToEnd, 1}
		pair := []contestant{f.streamhost(), f.spring()}
		pair[0].job.Cold, pair[1].job.Cold = true, true
		add(f, "start to first message", pair, faster(10, sameFile, springTuned))
	}
	return append(all, outboxScenarios()...)
}
