package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// transactions is the feature of a processor that commits results and offsets together.
const transactions = "transactions"

// metric is a figure of a run, turned so that more is better.
type metric func(figures) float64

var (
	speed     metric = figures.rate
	leanness  metric = func(f figures) float64 { return 1 / f.Memory }
	readiness metric = func(f figures) float64 { return 1 / f.Start }
	thrift    metric = func(f figures) float64 { return 1 / (f.CPU * float64(f.Messages)) }
)

// target is a ratio that one of our contestants should reach against the best of some others, or against a fixed figure.
type target struct {
	detail   string // tells it from the scenario's other targets
	ours     string
	baseline string
	against  []string
	// factor multiplies the baseline. With nobody to be against, it is the baseline.
	factor float64
	metric metric
	ratio  float64
}

func faster(ratio float64, baseline string, against ...contestant) target {
	t := target{ours: streamhost, baseline: baseline, factor: 1, metric: speed, ratio: ratio}
	for _, c := range against {
		t.against = append(t.against, c.name)
	}
	return t
}

// within is the target of a figure that must not pass a limit.
func within(limit float64, unit, detail string, of metric) target {
	return target{detail: detail, ours: streamhost, baseline: fmt.Sprint(limit, " ", unit), factor: 1 / limit, metric: of, ratio: 1}
}

func (t target) by(c contestant) target {
	t.ours, t.detail = c.name, c.name
	return t
}

func (t target) in(detail string, of metric) target {
	t.detail, t.metric = detail, of
	return t
}

type scenario struct {
	name        string
	contestants []contestant
	targets     []target
}

var brokerNames = map[string]string{work.Rabbit: "RabbitMQ", work.Kafka: "Kafka", work.Memory: "Memory", work.NATS: "NATS", work.Redis: "Redis"}

func newScenario(name string, contestants []contestant, targets ...target) scenario {
	return scenario{brokerNames[contestants[0].Broker] + " " + name, contestants, targets}
}

func scenarios() []scenario {
	return slices.Concat(headline(), waitingSenders(), variations(), features(), growth(), retries(), once(), otherBinders(), commands())
}

const bestFramework = "best tuned framework"

// headline sets streamhost beside everyone, at each round trip.
func headline() (all []scenario) {
	for _, broker := range []string{work.Kafka, work.Rabbit} {
		for _, mode := range []work.Mode{work.Publish, work.Consume, work.Process} {
			for _, trip := range []time.Duration{0, 2, 30} {
				c := base(broker, mode)
				c.RoundTrip = trip * time.Millisecond
				client, frameworks := c.raw(), c.frameworks()
				var targets []target
				switch {
				case broker == work.Kafka:
					targets = []target{faster(2, bestFramework, frameworks...), faster(1, client.name, client)}
				case mode != work.Process:
					targets = []target{faster(1, bestFramework, frameworks...), faster(0.95, client.name, client)}
				case trip < 30:
					targets = []target{faster(10, bestFramework, frameworks...)}
				default:
					continue
				}
				if broker == work.Kafka && mode == work.Consume && trip == 0 {
					targets = append(targets, faster(2, client.name, client).in("typed", speed))
				}
				if mode == work.Process && trip == 0 {
					targets = append(targets, within(60, "MiB", "memory under load", leanness))
				}
				all = append(all, newScenario(fmt.Sprintf("%s, %d ms", mode, trip), append([]contestant{c, client}, frameworks...), targets...))
			}
		}
	}
	return all
}

// brief is the base case with shorter runs, for all but the headline.
func brief(broker string, mode work.Mode) contestant {
	c := base(broker, mode)
	c.span = 2 * time.Second
	return c
}

func waitingSenders() (all []scenario) {
	for _, broker := range []string{work.Kafka, work.Rabbit} {
		for i, trip := range []time.Duration{0, 2} {
			c := brief(broker, work.Publish)
			c.Callers, c.RoundTrip, c.warm = 1, trip*time.Millisecond, c.warm/2
			all = append(all, newScenario(fmt.Sprintf("one waiting sender, %d ms", trip), append([]contestant{c}, c.frameworks()...),
				faster([]float64{0.85, 0.97}[i], bestFramework, c.frameworks()...)))
		}
	}
	return all
}

// variations change one thing for streamhost and the raw client alike.
func variations() (all []scenario) {
	for _, broker := range []string{work.Kafka, work.Rabbit} {
		plain := brief(broker, work.EndToEnd)
		cases := []contestant{
			plain.with("100 B", func(c *contestant) { c.Size = 100 }),
			plain.with("300 B", func(*contestant) {}),
			plain.with("10 KiB", func(c *contestant) { c.Size = 10 << 10 }),
			plain.with("100 KiB", func(c *contestant) { c.Size = 100 << 10 }),
			plain.with("TLS", func(c *contestant) { c.tls = true }),
		}
		if broker == work.Kafka {
			for _, codec := range []string{"lz4", "zstd"} {
				cases = append(cases, plain.with(codec, func(c *contestant) {
					c.Compression = codec
					c.set("kafka.default.producer.compression-type=" + codec)
				}))
			}
		}
		var contestants []contestant
		for _, c := range cases {
			variation, client := ", "+c.name, c.raw()
			c.name, client.name = streamhost+variation, client.name+variation
			contestants = append(contestants, c, client)
		}
		all = append(all, newScenario("sizes and transports", contestants))
	}
	return all
}

func feature(c contestant, name string) contestant {
	return c.with(name, func(c *contestant) { c.Feature = name })
}

func partitioned(c contestant, count int) contestant {
	return c.with(fmt.Sprint(count, " partitions"), func(c *contestant) {
		c.Partitions, c.warm = count, 2*c.warm
		if c.Broker == work.Kafka { // there the group assigns them
			return
		}
		indexes := make([]string, count)
		for i := range indexes {
			indexes[i] = strconv.Itoa(i)
		}
		c.set("default.producer.partition-hash=hash-code", fmt.Sprint("bindings.out.producer.partition-count=", count),
			"bindings.in.consumer.partitioned=true", fmt.Sprint("instance-count=", count), "instance-index-list="+strings.Join(indexes, ","))
	})
}

// features set streamhost with each beside streamhost without.
func features() (all []scenario) {
	for _, broker := range []string{work.Kafka, work.Rabbit, work.Memory} {
		plain := brief(broker, work.EndToEnd)
		s := newScenario("features", []contestant{plain})
		add := func(c contestant, ratio float64) {
			s.contestants = append(s.contestants, c)
			if ratio > 0 {
				s.targets = append(s.targets, faster(ratio, "the plain rate", plain).by(c))
			}
		}
		if broker != work.Rabbit {
			add(partitioned(plain, 256), 0.7)
			add(feature(plain, work.Tracing), 0.85)
		}
		if broker != work.Kafka {
			add(feature(plain, work.Polling), 0.5)
		}
		if broker != work.Memory {
			add(plain.with(work.Asking, func(c *contestant) { c.Feature, c.Callers = work.Asking, 64 }), 0)
		}
		switch broker {
		case work.Kafka:
			add(plain.with(work.Avro, func(c *contestant) {
				c.Feature = work.Avro
				c.set("default.serialization.value.serializer=avro")
			}), 0)
		case work.Rabbit:
			add(plain.with("gzip", func(c *contestant) { c.set("rabbit.default.producer.compress=true") }), 0)
			add(plain.with("batching", func(c *contestant) { c.set("rabbit.default.producer.batching-enabled=true") }), 0)
		}
		all = append(all, s)
	}
	return all
}

// growth counts all that a process spends, from its launch.
func growth() []scenario {
	small := base(work.Kafka, work.EndToEnd)
	small.whole, small.Count = true, 100_000
	bindings := func(count int) contestant {
		return small.with(fmt.Sprint(count, " bindings"), func(c *contestant) { c.Pairs, c.Partitions, c.Unordered = count/2, 1, true })
	}
	more := small.with("ten times the messages", func(c *contestant) { c.Count *= 10 })
	wider, few, many := partitioned(small, 240), bindings(100), bindings(1000)
	linear := func(large, small contestant) target {
		t := faster(1, "ten times the CPU of a tenth", small).by(large)
		t.metric, t.factor = thrift, 0.1
		return t
	}
	started := within(3, "s to start", "", readiness).by(many)
	started.detail += ", start"

	idle := func(broker string) contestant {
		c := brief(broker, work.Idle)
		c.whole = true
		return c
	}
	java, lean := idle(work.Kafka).spring(), within(35, "MiB", "memory", leanness)
	return []scenario{
		newScenario("growth", []contestant{small, more, wider, few, many}, linear(more, small), linear(wider, small), linear(many, few), started),
		newScenario("idle", []contestant{idle(work.Kafka), java}, lean, faster(10, java.name, java).in("start", readiness)),
		newScenario("idle", []contestant{idle(work.Rabbit)}, lean),
	}
}

func retries() (all []scenario) {
	for _, broker := range []string{work.Kafka, work.Rabbit} {
		healthy := brief(broker, work.Consume)
		healthy.set("bindings.in.consumer.retry-delays=100ms")
		failing := feature(healthy, work.SomeFail)
		// The failing messages are counted too, so this leaves the healthy ones 0.9 of their rate.
		all = append(all, newScenario("delayed retry", []contestant{healthy, failing}, faster(0.91, "none failing", healthy).by(failing)))
	}
	waiting := func(name string, count int) contestant {
		return base(work.Kafka, work.Consume).with(name, func(c *contestant) {
			c.whole, c.Feature, c.Count = true, work.AllFail, count
			c.set("bindings.in.consumer.retry-delays=1h")
		})
	}
	few, many := waiting("100,000 waiting", 100_000), waiting("a million waiting", 1_000_000)
	return append(all, newScenario("waiting retries", []contestant{few, many}, faster(0.9, few.name, few).by(many).in("memory with a million", leanness)))
}

// once has the transactional processor and the outbox.
func once() []scenario {
	plain := base(work.Kafka, work.Process)
	ours := feature(plain, transactions)
	java := ours.spring().with("Spring, transactions", func(*contestant) {})
	large := java.with(java.name+", large polls", func(c *contestant) { c.set("kafka.binder.consumer-properties.max.poll.records=65536") })
	all := []scenario{newScenario("transactional processor", []contestant{plain, ours, java, large},
		faster(0.8, "the plain processor", plain).by(ours), faster(2, "Spring's best with transactions", java, large).by(ours))}

	for _, broker := range []string{work.Kafka, work.Rabbit} {
		relay := base(broker, work.Relay)
		relay.Count, relay.Window, relay.warm = map[string]int{work.Kafka: 250_000, work.Rabbit: 80_000}[broker], relay.raw().Window, relay.warm/2
		mill := relay.with("Watermill", func(c *contestant) { c.Client, c.Count, c.warm = watermill, c.Count/3, 3*c.warm })
		lone := relay.with(work.LoneCommits, func(c *contestant) { c.Feature, c.Count = work.LoneCommits, 0 })
		s := newScenario("outbox", []contestant{relay, mill, lone}, faster(2, "Watermill's tuned SQL forwarder", mill),
			within(10, "ms from commit to reader", "", func(f figures) float64 { return 1 / f.Latency }).by(lone))
		if broker == work.Kafka {
			million := relay.with("a million rows waiting", func(c *contestant) { c.Count = 1_000_000 })
			s.contestants, s.targets = append(s.contestants, million), append(s.targets, faster(1, "a quarter as many", relay).by(million))
		}
		all = append(all, s)
	}
	return all
}

func otherBinders() (all []scenario) {
	for _, broker := range []string{work.NATS, work.Redis} {
		for _, mode := range []work.Mode{work.Publish, work.Consume} {
			c := brief(broker, mode)
			all = append(all, newScenario(string(mode), []contestant{c, c.raw()}, faster(0.9, c.raw().name, c.raw())))
		}
	}
	return all
}

func commands() []scenario {
	as := func(name string, mode work.Mode, settings ...string) contestant {
		return brief(work.Kafka, mode).with(name, func(c *contestant) {
			c.Client = command
			c.set(settings...)
		})
	}
	return []scenario{newScenario("command", []contestant{
		as("send --json", work.Publish), as("tail", work.Consume), as("run", work.Process, "pipes.p.from=in", "pipes.p.to=out"),
	})}
}
