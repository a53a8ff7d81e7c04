package config_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

func TestBuiltInDefaults(t *testing.T) {
	c := load(t)
	equal(t, binding(t, c, "any.name"), config.Binding{
		Name: "any.name", Destination: "any.name", ContentType: "application/json",
		Consumer: config.Consumer{
			AutoStartup: true, Concurrency: 1, InstanceCount: 1, InstanceIndexes: []int{0}, IndexUnset: true, MaxAttempts: 3,
			BackOffInitialInterval: time.Second, BackOffMaxInterval: 10 * time.Second, BackOffMultiplier: 2,
			OnFailure: config.OnFailurePark, Ordering: config.OrderingPartition, WindowBytes: 32 << 20,
		},
		Producer: config.Producer{
			AutoStartup: true, PartitionHash: "hash-code", PartitionCount: 1, FollowPartitions: true, WindowBytes: 32 << 20,
			Poller: config.Poller{FixedDelay: time.Second, MaxMessagesPerPoll: 1},
		},
	})
	equal(t, []time.Duration{c.BindingRetryInterval, c.ShutdownGrace, c.SendTimeout}, []time.Duration{0, 30 * time.Second, 30 * time.Second})
	equal(t, []int{c.MaxMessageSize, c.DynamicDestinationCacheSize}, []int{64 << 20, 10})
}

func TestHostKeys(t *testing.T) {
	c := load(t, config.YAML(`
spring.cloud.function: {definition: "a|b; c,d;e;", routingExpression: "headers['t']"}
streamhost:
  bindingRetryInterval: 5
  dynamic-destinations: x, y
  function.bindings: {a|b-in-0: orders}
  bindings: {orders: {destination: "one, two,one"}, c|d-out-0: {destination: cd}}
  pipes.copy: {from: a, to: b, filter: "true"}
`), env("STREAMHOST_FUNCTION_BINDINGS_E_IN_0=fromEnv", "STREAMHOST_PIPES_MY_PIPE_FROM=c", "STREAMHOST_PIPES_MY_PIPE_TO=d"))
	equal(t, c.Functions, [][]string{{"a", "b"}, {"c", "d"}, {"e"}})
	equal(t, c.RoutingExpression, "headers['t']")
	equal(t, c.BindingRetryInterval, 5*time.Second)
	equal(t, c.DynamicDestinations, []string{"x", "y"})
	equal(t, c.Pipes, map[string]config.Pipe{"copy": {From: "a", To: "b", Filter: "true"}, "my-pipe": {From: "c", To: "d"}})
	equal(t, c.BindingNames(), []string{"cd-out-0", "orders"})
	equal(t, binding(t, c, "ab-in-0").Name, "orders")
	equal(t, binding(t, c, "ab-in-0").Destinations(), []string{"one", "two"})
	equal(t, binding(t, c, "cd-out-0").Destination, "cd")
	equal(t, binding(t, c, "e-in-0").Destination, "fromEnv")
	equal(t, c.Warnings, nil)
}

func TestOldNames(t *testing.T) {
	c := load(t, config.YAML(`
spring.cloud.stream:
  function.routing.enabled: true
  bindings.out.producer: {partitionKeyExtractorClass: com.x.Keys, headerMode: raw, errorChannelEnabled: true, useNativeEncoding: false}
`))
	b := binding(t, c, "out")
	equal(t, b.Producer.PartitionKeyExtractorName, "com.x.Keys")
	equal(t, b.Producer.HeaderMode, sdk.NoHeaders)
	equal(t, c.Functions, [][]string{{"functionRouter"}})
	equal(t, c.Warnings, nil)
	equal(t, load(t, config.Set("spring.cloud.stream.function.definition=f")).Functions, [][]string{{"f"}})
}

func TestDefaultsApplyKeyByKey(t *testing.T) {
	c := load(t, config.YAML(`
spring.integration.poller: {cron: "* * * * * *", initial-delay: 2s}
streamhost:
  poller.initial-delay: 3s
  default: {group: all, consumer: {concurrency: 4}, producer: {required-groups: [a, b, c]}}
  bindings:
    own: {group: "", consumer: {max-attempts: 9, concurrency: ""}, producer: {required-groups: z, poller.fixed-delay: 50}}
    none.producer.required-groups: []
`), config.Set("streamhost.default.consumer.max-attempts=5"))
	own, other := binding(t, c, "own"), binding(t, c, "other")
	equal(t, []any{own.Declared, own.Group, own.Consumer.Concurrency, own.Consumer.MaxAttempts}, []any{true, "", 4, 9})
	equal(t, []any{other.Declared, other.Group, other.Consumer.Concurrency, other.Consumer.MaxAttempts}, []any{false, "all", 4, 5})
	equal(t, own.Producer.RequiredGroups, []string{"z"})
	equal(t, binding(t, c, "none").Producer.RequiredGroups, nil)
	equal(t, own.Producer.Poller, config.Poller{FixedDelay: 50 * time.Millisecond, InitialDelay: 3 * time.Second, MaxMessagesPerPoll: 1})
	equal(t, other.Producer.Poller.Cron, "* * * * * *")
}

func TestListsAreReplacedWhole(t *testing.T) {
	const variable = "STREAMHOST_BINDINGS_OUT_PRODUCER_REQUIREDGROUPS"
	file := config.YAML("streamhost.bindings.out.producer.required-groups: [a, '${nothing}', c]")
	for _, override := range []config.Option{
		env(variable + "=x"), env(variable + "_0_=x"), config.Set("streamhost.bindings.out.producer.requiredGroups[0]=x"),
		config.YAML("streamhost.bindings.out.producer.required_groups: x"),
	} {
		equal(t, binding(t, load(t, file, override), "out").Producer.RequiredGroups, []string{"x"})
	}
}

func TestBindingNames(t *testing.T) {
	c := load(t, config.YAML(`
streamhost.bindings:
  order-created.destination: a
  "[order.created].destination": b
  myInput.destination: c
  orders.group: g
  my-output.destination: overridden
`), config.Set("streamhost.bindings.myOutput.destination=d"), env(
		"SPRING_CLOUD_STREAM_BINDINGS_MY_INPUT_GROUP=mine", "SPRING_CLOUD_STREAM_BINDINGS_FIN0_DESTINATION=e",
		"STREAMHOST_BINDINGS_ORDERS_CONSUMER_DESTINATION=f", "spring.cloud.stream.bindings.dotted.destination=g",
	))
	for name, want := range map[string]string{
		"order-created": "a", "order.created": "b", "order_created": "order_created", "MYINPUT": "c", "my-output": "d",
		"f-in-0": "e", "orders-consumer": "f", "orders": "orders", "dotted": "g",
	} {
		equal(t, binding(t, c, name).Destination, want)
	}
	equal(t, binding(t, c, "myInput").Group, "mine")
	equal(t, c.Warnings, nil)
}

func TestInstances(t *testing.T) {
	for _, test := range []struct{ yaml, variable, want string }{
		{"default.consumer.partitioned: false", "CF_INSTANCE_INDEX=3", "[0] of 1"},
		{"instance-count: 4", "CF_INSTANCE_INDEX=3", "[3] of 4"},
		{"instance-count: 4, instance-index: 1", "INSTANCE_INDEX=3", "[1] of 4"},
		{"instance-count: 4, instance-index-list: [2, 0, 2]", "", "[0 2] of 4"},
		{"instance-count: 4, instance-index-list: '0,1', bindings.in.consumer.instance-index: 3", "", "[3] of 4"},
		{"instance-count: 4, instance-index: 2, bindings.in.consumer: {instance-index: -1, instance-count: 3}", "", "[2] of 3"},
		{"bindings.in.consumer: {partitioned: true, instance-index: 1}", "", "[1] of 2"},
		{"instance-count: 2", "INSTANCE_INDEX=2", "environment: INSTANCE_INDEX: index 2 needs an instance-count above it"},
		{"instance-count: 2", "INSTANCE_INDEX=pod-1", "INSTANCE_INDEX: want a whole number"},
		{"instance-index-list: a", "", "want whole numbers"},
		{"instance-count: 0", "", "want at least 1"},
	} {
		c, err := tryLoad(config.YAML("streamhost: {"+test.yaml+"}"), env(test.variable))
		got := fmt.Sprint(err)
		if err == nil {
			consumer := binding(t, c, "in").Consumer
			got = fmt.Sprint(consumer.InstanceIndexes, " of ", consumer.InstanceCount)
		}
		contains(t, got, test.want)
	}
}

func TestUnknownKeys(t *testing.T) {
	for key, want := range map[string]string{
		"defaultBindr":                      "default-binder",
		"bindings.in.destiantion":           "bindings.in.destination",
		"bindings.in.concurrency":           "bindings.in.consumer.concurrency",
		"bindings.in.consumer.group":        "bindings.in.group",
		"bindings.in.consumr.maxAttempts":   "bindings.in.consumer.max-attempts",
		"default.consumer.maxAtempts":       "default.consumer.max-attempts",
		"binding.in.group":                  "bindings.in.group",
		"in.destination":                    "bindings.in.destination",
		"binders.r.defaultCandidata":        "binders.r.default-candidate",
		"binder.r.type":                     "binders.r.type",
		"rabbit.binding.in.consumer.prefix": "rabbit.bindings.in.consumer.prefix",
		"function.definitions":              "function.definition",
		"poller.fixedDelai":                 "poller.fixed-delay",
		"nothing-like-it":                   "",
	} {
		message := func(root string) string {
			if want == "" {
				return "YAML:2: " + root + key + ": unknown key"
			}
			return "YAML:2: " + root + key + ": unknown key; did you mean " + root + want + "?"
		}
		warnings := load(t, config.YAML("other.key: 1\nspring.cloud.stream."+key+": 1")).Warnings
		equal(t, len(warnings), 1)
		hint, _, _ := strings.Cut(warnings[0], " An option of the binder")
		equal(t, hint, message("spring.cloud.stream."))
		_, err := tryLoad(config.YAML("\nstreamhost." + key + ": 1"))
		fails(t, err, message("streamhost."))
	}
	_, err := tryLoad(env("STREAMHOST_BINDINGS_IN_GRUOP=x"))
	fails(t, err, "did you mean STREAMHOST_BINDINGS_IN_GROUP?")
	equal(t, load(t, env("STREAMHOST_PORT=tcp://x", "STREAMHOST=x", "STREAMHOST_TEST_RABBIT=${x}", "_=x")).Warnings, nil)
}

func TestWarnings(t *testing.T) {
	inFolder(t, files{"a.properties": groupKey + `=a
` + groupKey + `="b"
spring.cloud.stream.bindings.in.consumer.retryable-exceptions.java.io.IOException=false
spring.cloud.steam.bindings.in.destination=x`})
	c := load(t, config.Files("a.properties"), env("STREAMHOST_SEND_TIMOUT=1s"))
	equal(t, len(c.Warnings), 5)
	contains(t, strings.Join(c.Warnings, "\n"),
		"a.properties:2: "+groupKey+": duplicate key, which overrides the one at a.properties:1", "are part of the name",
		"IOException: has no effect", "core.Permanent", "did you mean spring.cloud.stream.bindings.in.destination?", "STREAMHOST_SEND_TIMEOUT?")
}

func TestSettings(t *testing.T) {
	c := load(t, config.YAML(`app.db: hidden-app-key
app.login: ${DB_PASSWORD}
spring.rabbitmq:
  username: ${app.login}
  password: hunter2
  addresses: amqp://app:hunter2@host
  host: overridden
spring.kafka.properties.sasl.jaas.config: Login required username="a" password="hunter2";
spring.test.pin: hunter2
streamhost.bindings.in.destination: orders
streamhost.binders.b.environment.spring.test.pin: hunter2
`), env("DB_PASSWORD=hunter2", "SPRING_RABBITMQ_HOST=h", "STREAMHOST_UNRELATED=hunter2"), config.Set("streamhost.test.binder.url=u"))
	equal(t, c.Settings(testSpec), []config.Setting{
		{Key: "streamhost.binders.b.environment.spring.test.pin", Value: "******", Origin: "YAML:11"},
		{Key: "streamhost.bindings.in.destination", Value: "orders", Origin: "YAML:10"},
		{Key: "streamhost.test.binder.url", Value: "u", Origin: "--set"},
		{Key: "spring.kafka.properties.sasl.jaas.config", Value: `Login required username="a" password=******;`, Origin: "YAML:8"},
		{Key: "spring.rabbitmq.addresses", Value: "amqp://app:******@host", Origin: "YAML:6"},
		{Key: "SPRING_RABBITMQ_HOST", Value: "h", Origin: "environment"},
		{Key: "spring.rabbitmq.password", Value: "******", Origin: "YAML:5"},
		{Key: "spring.rabbitmq.username", Value: "******", Origin: "YAML:4"},
		{Key: "spring.test.pin", Value: "******", Origin: "YAML:9"},
	})
	text, err := json.Marshal(c.Summary(testSpec))
	equal(t, err, nil)
	contains(t, string(text), `"bindings":{"in":{"destination":"orders","group":null,`, `"warnings":[]`)
}

// Allocations stand in for time, which depends on the machine.
func TestWorkGrowsLinearly(t *testing.T) {
	work := func(bindings int) float64 {
		var text strings.Builder
		var variables []string
		for i := range bindings {
			fmt.Fprintf(&text, "streamhost.bindings.b%d.destination: ${d:x}\nstreamhost.test.bindings.b%[1]d.consumer.prefetch: 2\n", i)
			variables = append(variables, fmt.Sprintf("STREAMHOST_BINDINGS_B%d_GROUP=g", i))
		}
		return testing.AllocsPerRun(1, func() {
			c := load(t, config.YAML(text.String()), env(variables...))
			for _, name := range c.BindingNames() {
				options, _, _ := binderFor(t, c, name).ConsumerOptions(testSpec, name)
				equal(t, options["prefetch"], "2")
			}
		})
	}
	if few, many := work(50), work(500); many > 11*few {
		t.Errorf("ten times the bindings took %.1f times the allocations", many/few)
	}
}

func TestPartitioningDefaultsDependOnTheRoot(t *testing.T) {
	const spring, short = "spring.cloud.stream.bindings.out.", "streamhost.bindings.out."
	const key = "producer.partition-key-expression=payload.id"
	for _, test := range []struct {
		pairs             []string
		ambiguous, follow bool
	}{
		{[]string{spring + key}, true, false},
		{[]string{spring + "producer.partition-key-extractor-name=byID"}, true, false},
		{[]string{spring + "producer.partition-count=4", short + key}, true, false},
		{[]string{"spring.cloud.stream.default." + key}, true, false},
		{[]string{spring + key, "streamhost.default.producer.partition-hash=hash-code"}, false, false},
		{[]string{spring + key, spring + "producer.partition-selector-name=last"}, false, false},
		{[]string{spring + key, spring + "producer.dynamic-partition-updates-enabled=true"}, true, true},
		{[]string{spring + "destination=d"}, false, false},
		{[]string{short + key}, false, true},
		{[]string{short + key, short + "producer.dynamic-partition-updates-enabled=false"}, false, false},
	} {
		p := binding(t, load(t, config.Set(test.pairs...)), "out").Producer
		equal(t, []any{test.pairs, p.AmbiguousHash != nil, p.FollowPartitions, p.PartitionHash}, []any{test.pairs, test.ambiguous, test.follow, config.HashCode})
		if test.ambiguous {
			fails(t, p.AmbiguousHash, "--set: spring.cloud.stream.", "partition-hash=hash-code", "partition-hash=murmur2")
		}
	}
}

func TestConsumerPartitionCount(t *testing.T) {
	const own, all = "streamhost.bindings.in.consumer.", "streamhost.default.consumer."
	count := func(settings ...string) int {
		return binding(t, load(t, env("INSTANCE_INDEX=7"), config.Set(settings...)), "in").Consumer.PartitionCount
	}
	equal(t, count(own+"partitioned=true", own+"partition-count=4", "streamhost.instance-count=2"), 4)
	equal(t, count(all+"partition-count=4"), 0)
	equal(t, count(all+"partition-count=4", own+"partitioned=true"), 4)
	equal(t, count(all+"partition-count=4", own+"partitioned=true", own+"instance-index=1"), 0)
	for want, settings := range map[string][]string{
		"needs consumer.partitioned": {own + "partition-count=4"},
		"remove one":                 {own + "partitioned=true", own + "partition-count=4", own + "instance-index=1"},
		"from 0 to 4096":             {own + "partitioned=true", own + "partition-count=-1"},
	} {
		_, err := tryLoad(config.Set(settings...))
		fails(t, err, "partition-count", want)
	}
}
