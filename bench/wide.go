package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// wideScenarios times each feature beside the plain case, which is the first contestant.
func wideScenarios() []scenario {
	var all []scenario
	for _, broker := range []string{memory, rabbit, kafka} {
		all = append(all, scenario{name: brokerNames[broker] + " end to end, library", contestants: libraryCases(broker)})
	}
	for _, broker := range []string{rabbit, kafka} {
		all = append(all, commandScenarios(broker)...)
	}
	for _, client := range []string{"config", "command"} {
		base := field{memory, load, 0}.entry("", ours, client)
		all = append(all, scenario{
			name:        map[string]string{"config": "config.Load", "command": "streamhost config check"}[client],
			contestants: over(base, "%d bindings", bindings, 2, 100, 1000),
		})
	}
	return all
}

// over makes a variant for each value.
func over(c contestant, name string, change func(*job, int), values ...int) (cases []contestant) {
	for _, value := range values {
		cases = append(cases, c.with(fmt.Sprintf(name, value), func(j *job) { change(j, value) }))
	}
	return cases
}

func features(c contestant, names ...string) (cases []contestant) {
	for _, name := range names {
		cases = append(cases, c.with(name, func(j *job) { j.Feature = name }))
	}
	return cases
}

func inBytes(j *job, n int)     { j.Size = n }
func inKiB(j *job, n int)       { j.Size = n << 10 }
func headerCount(j *job, n int) { j.Headers = n }
func bindings(j *job, n int)    { j.Pairs = n / 2 }

func partitions(j *job, n int) {
	j.Partitions = n
	j.Set = append(j.Set, fmt.Sprint("bindings.out.producer.partition-count=", n))
	if j.Broker != kafka { // there the group assigns them
		indexes := make([]string, n)
		for i := range indexes {
			indexes[i] = strconv.Itoa(i)
		}
		j.Set = append(j.Set, "bindings.in.consumer.partitioned=true", fmt.Sprint("instance-count=", n),
			"instance-index-list="+strings.Join(indexes, ","))
	}
}

func partitionExpression(j *job, n int) {
	partitions(j, n)
	j.Feature = keyExpression
	j.Set = append(j.Set, "bindings.out.producer.partition-key-expression=payload.n")
}

var compression = map[string]string{
	rabbit: "rabbit.default.producer.compress=true",
	kafka:  "kafka.default.producer.compression-type=gzip",
}

// libraryCases has the host's own features on the memory binder, where no broker hides their cost,
// and on the brokers those in which the binder has a part.
func libraryCases(broker string) []contestant {
	c := field{broker, endToEnd, pipelined}.entry("plain", ours, "streamhost")
	cases := slices.Concat(
		[]contestant{c},
		features(c, batches, manualAcks, polling, tracing, uniqueHeader),
		[]contestant{
			c.with(parking, func(j *job) {
				j.Feature = parking
				if broker == memory {
					j.Set = append(j.Set, "memory.binder.max-messages=10000000", "memory.binder.max-bytes=2GB")
				}
			}),
			c.with("key ordering, 64 keys, 8 handlers", func(j *job) {
				j.Keys = 64
				set("default.consumer.ordering=key", "default.consumer.concurrency=8")(j)
			}),
		},
		over(c, "%d B", inBytes, 16), over(c, "%d KiB", inKiB, 3, 70, 1024),
		over(c, "%d headers", headerCount, 0, 50),
		over(c, "%d partitions", partitions, 12, 256),
	)
	switch broker {
	case rabbit:
		return slices.Concat(cases, over(c, "%d bindings", bindings, 200), []contestant{
			c.with("gzip", set(compression[rabbit])),
			c.with("routing key expression", set("rabbit.default.producer.routing-key-expression=headers['type']")),
		})
	case kafka:
		return slices.Concat(cases, over(c, "%d bindings", bindings, 50), []contestant{
			c.with("gzip", set(compression[kafka])),
			c.with("lz4", set("kafka.default.producer.compression-type=lz4")),
			c.with("zstd", set("kafka.default.producer.compression-type=zstd")),
			c.with("message key expression", set("kafka.default.producer.message-key-expression=headers['type']")),
		})
	}
	return slices.Concat(cases,
		features(c, typedJSON),
		[]contestant{c.with(typedAvro, useAvro)},
		features(c, whenHeader, whenPayload, ifFunction, windows, otelMetrics),
		[]contestant{c.with("polling, window of 256", func(j *job) {
			j.Feature = polling
			set("default.consumer.window=256")(j)
		})},
		over(c, "%d headers", headerCount, 10),
		over(c, "%d partitions by expression", partitionExpression, 12),
		over(c, "%d bindings", bindings, 20, 200, 1000),
	)
}

// commandScenarios sets each command beside the library doing the same.
func commandScenarios(broker string) []scenario {
	pair := func(m mode, name string, change func(*job)) (library, command contestant) {
		library = field{broker, m, pipelined}.streamhost().with("plain, library", change)
		return library, library.with(name, func(j *job) { j.Client = "command" })
	}
	name := brokerNames[broker] + " "

	sender, send := pair(publish, "send", func(j *job) { j.Headers = 0 }) // a plain line has none
	sends := slices.Concat(
		[]contestant{sender, send, send.with("send --json", func(j *job) { j.Feature, j.Headers = asJSON, 2 })},
		over(send, "send, %d KiB", inKiB, 1024))
	if broker == kafka {
		sends = slices.Concat(sends, []contestant{send.with("send, gzip", set(compression[kafka]))},
			over(send, "send, %d partitions by expression", partitionExpression, 12))
	}

	reader, tail := pair(consume, "tail", set())
	tails := slices.Concat(
		[]contestant{reader, tail, tail.with("tail --json", func(j *job) { j.Feature = asJSON })},
		over(tail, "tail, %d KiB", inKiB, 1024))

	processor, run := pair(process, "run", func(j *job) { j.Observed = true })
	run = run.with("run", set("pipes.p.from=in", "pipes.p.to=out"))
	runs := []contestant{
		processor, run,
		run.with("run, filter on the payload", set("pipes.p.filter=payload.n > 0")),
		run.with("run, transform", set("pipes.p.transform={n: payload.n, pad: payload.pad}")),
	}
	return []scenario{
		{name: name + "publish, command", contestants: sends},
		{name: name + "consume, command", contestants: tails},
		{name: name + "processor, command", contestants: runs},
	}
}
