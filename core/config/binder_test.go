package config_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

var testTypes = [][]string{{"test", "testmq"}, {"kafka"}, {"memory"}}

var testSpec = sdk.Spec{
	Name:     "test",
	Prefixes: []string{"spring.test"},
	BinderOptions: sdk.OptionsOf[struct {
		URL     string            `option:"url" alias:"spring.test.url"`
		Nodes   []string          `option:"nodes"`
		Client  map[string]string `option:"configuration"`
		Host    string            `option:"spring.test.host"`
		Pin     int               `option:"spring.test.pin,secret"`
		Timeout time.Duration     `option:"spring.test.heartbeat" unit:"1s"`
		_       sdk.Ignored       `option:"spring.test.listener" doc:"Use the binding."`
		_       sdk.Refused       `option:"transacted" default:"false" doc:"No transactions."`
	}](),
	ConsumerOptions: sdk.OptionsOf[struct {
		Prefetch  int               `option:"prefetch" alias:"tx-size"`
		Quorum    bool              `option:"quorum.enabled"`
		Arguments map[string]string `option:"binding-arguments"`
	}](),
	ProducerOptions: sdk.OptionsOf[struct {
		Patterns []string `option:"header-patterns" default:"*"`
	}](),
}

func binderFor(t tester, c *config.Config, name string) config.Binder {
	t.Helper()
	binder, err := c.BinderFor(binding(t, c, name), testTypes)
	if err != nil {
		t.Fatalf("BinderFor(%q): %v", name, err)
	}
	return binder
}

func TestBinderChoice(t *testing.T) {
	const two = "streamhost.binders: {one: {type: test}, two: {type: kafka}}\n"
	for text, want := range map[string]string{
		two + "streamhost: {default-binder: one, bindings.in.binder: two}": "two is kafka",
		two + "streamhost.default-binder: one":                             "one is test",
		two + "streamhost.default.binder: memory":                          "memory is memory",
		two + "streamhost.binders.one.default-candidate: false":            "two is kafka",
		two: "several binders are default candidates; set streamhost.default-binder (--binder) or the binding's binder to one of: one, two",
		two + "streamhost.bindings.in.binder: onee":      `YAML:2: streamhost.bindings.in.binder: unknown binder "onee" (did you mean "one"?)`,
		"streamhost.default-binder: TestMQ":              "test is test",
		"streamhost.binders.kafka.environment.a: b":      "kafka is kafka",
		"spring.testmq.host: h":                          "test is test",
		"spring.cloud.stream.kafka.binder.brokers: h":    "kafka is kafka",
		"spring.test.host: h\nspring.kafka.client-id: c": "keys for several types",
		"app.memory: 1": "the configuration names none; set streamhost.default-binder (--binder) or the binding's binder to one of: test, kafka, memory",
		"streamhost.binders.b.default-candidate: true":              "YAML:1: the binder b needs a type",
		"streamhost.kafak.binder.brokers: h\nspring.kafka.other: 1": `YAML:1: streamhost.kafak.binder.brokers: unknown binder type "kafak"`,
		"streamhost.binders.b.type: kafak": `YAML:1: streamhost.binders.b.type: unknown binder type "kafak" (did you mean "kafka"?); ` +
			"the known types are test, testmq, kafka, memory, and a manifest in binders.d adds one",
	} {
		c := load(t, config.YAML(text))
		binder, err := c.BinderFor(binding(t, c, "in"), testTypes)
		got := fmt.Sprint(err)
		if err == nil {
			got = binder.Name + " is " + binder.Type
		}
		contains(t, got, want)
	}
	c := load(t, config.YAML(two+"streamhost.bindings.in.group: g"), env("STREAMHOST_DEFAULT_BINDER=two"))
	equal(t, binding(t, c, "in").Binder, "")
	equal(t, binderFor(t, c, "in").Name, "two")
}

// clean returns options that came with no warning or error.
func clean(t tester) func(sdk.Options, []string, error) sdk.Options {
	return func(options sdk.Options, warnings []string, err error) sdk.Options {
		t.Helper()
		if err != nil || len(warnings) > 0 {
			t.Errorf("got the warnings %q and the error %v", warnings, err)
		}
		return options
	}
}

func TestBinderOptions(t *testing.T) {
	c := load(t, config.YAML(`
spring.test: {url: old, heartbeat: 2, pin: 007}
spring.kafka.password: not-ours
streamhost:
  default-binder: test
  bindings.myInput.group: g
  testmq.binder.url: new
  test:
    binder:
      transacted: off
      nodes: a, b
      configuration: {max.poll: {Records: 1}, "[a/b]": 2, x-match: any, servers: [c, d]}
    default:
      consumer: {prefetch: 1, binding-arguments: {a: 1, b: 1}}
      producer.header-patterns: [a, b]
    bindings:
      my-input.consumer: {txSize: 5, bindingArguments.b: 2}
      out.producer.header-patterns: []
`), env("STREAMHOST_TEST_BINDER_CONFIGURATION_X_MATCH=all", "STREAMHOST_TEST_BINDER_CONFIGURATION_SASL_MECHANISM=PLAIN", "SPRING_TEST_HOST=h",
		"STREAMHOST_TEST_BINDINGS_F_IN_0_CONSUMER_QUORUM_ENABLED=yes", "STREAMHOST_TEST_BINDINGS_OUT_PRODUCER_PRODUCER_HEADER_PATTERNS=z"))
	b := binderFor(t, c, "in")
	equal(t, clean(t)(b.Options(testSpec)), sdk.Options{
		"url": "new", "spring.test.host": "h", "spring.test.heartbeat": "2000ms", "spring.test.pin": "7", "nodes[0]": "a", "nodes[1]": "b",
		"configuration[max.poll.Records]": "1", "configuration[a/b]": "2", "configuration[x-match]": "all",
		"configuration[servers]": "c,d", "configuration[sasl.mechanism]": "PLAIN",
	})
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			equal(t, clean(t)(b.ConsumerOptions(testSpec, "myInput")), sdk.Options{"prefetch": "5", "binding-arguments[a]": "1", "binding-arguments[b]": "2"})
			equal(t, clean(t)(b.ConsumerOptions(testSpec, "f-in-0"))["quorum.enabled"], "true")
			equal(t, clean(t)(b.ProducerOptions(testSpec, "out")), sdk.Options{"header-patterns": ""})
			equal(t, clean(t)(b.ProducerOptions(testSpec, "out-producer")), sdk.Options{"header-patterns[0]": "z"})
		})
	}
	group.Wait()
}

func TestBinderEnvironments(t *testing.T) {
	c := load(t, config.YAML(`
spring.test: {host: shared, heartbeat: 1}
streamhost:
  test.default.consumer.prefetch: 1
  binders:
    plain: {type: test, inherit-environment: false}
    own:
      type: test
      environment:
        spring.test.host: ${spring.test.host}-2
        streamhost.test.default.consumer.prefetch: 2
    alone:
      type: test
      inherit-environment: false
      environment: {"[spring.test.host]": 'a\${b}'}
`), env("STREAMHOST_BINDERS_ALONE_ENVIRONMENT_SPRING_TEST_URL=u", "SPRING_TEST_HEARTBEAT=3",
		"STREAMHOST_BINDERS_FROM_ENV_TYPE=test", "STREAMHOST_BINDERS_FROM_ENV_ENVIRONMENT_SPRING_TEST_HOST=e"))
	for name, want := range map[string]sdk.Options{
		"plain":    {"spring.test.host": "shared", "spring.test.heartbeat": "3000ms", "prefetch": "1"},
		"own":      {"spring.test.host": "shared-2", "spring.test.heartbeat": "3000ms", "prefetch": "2"},
		"from-env": {"spring.test.host": "e", "spring.test.heartbeat": "3000ms", "prefetch": "1"},
		"alone":    {"spring.test.host": "a${b}", "url": "u", "prefetch": ""},
	} {
		b, err := c.BinderFor(config.Binding{Binder: name}, testTypes)
		if err != nil {
			t.Fatal(err)
		}
		got := clean(t)(b.Options(testSpec))
		got["prefetch"] = clean(t)(b.ConsumerOptions(testSpec, "in"))["prefetch"]
		equal(t, got, want)
	}
}

func TestBinderFaults(t *testing.T) {
	for text, want := range map[string]string{
		"spring.test.hots: h":                                        "warning YAML:1: spring.test.hots: unknown key; did you mean spring.test.host?",
		"spring.testmq.host: h":                                      "warning YAML:1: spring.testmq.host: unknown key; did you mean spring.test.host?",
		"spring.test.listener.simple.retry: 1":                       "warning YAML:1: spring.test.listener.simple.retry: has no effect: Use the binding.",
		"spring.cloud.stream.test.bindings.in.prefetch: 1":           "warning YAML:1: spring.cloud.stream.test.bindings.in.prefetch: unknown key; did you mean spring.cloud.stream.test.bindings.in.consumer.prefetch?",
		"spring.cloud.stream.binders.test.environment.test.host: h":  "has no effect: a test binder reads only keys under spring.cloud.stream.test and spring.test",
		"streamhost.test.binder.nods: a":                             "error YAML:1: streamhost.test.binder.nods: unknown key; did you mean streamhost.test.binder.nodes?",
		"streamhost.test.default.consumer.prefech: 1":                "error YAML:1: streamhost.test.default.consumer.prefech: unknown key; did you mean streamhost.test.default.consumer.prefetch?",
		"spring.cloud.stream.test.binder.transacted: true":           "error YAML:1: spring.cloud.stream.test.binder.transacted: not supported: No transactions.",
		"spring.cloud.stream.test.binder.configuration: a=b":         "want keys with values below it",
		"spring.cloud.stream.test.bindings.in.consumer.prefetch: x1": `error YAML:1: spring.cloud.stream.test.bindings.in.consumer.prefetch: want a whole number, not "x1"`,
		"spring.test.pin: hunter2":                                   "error YAML:1: spring.test.pin: want a whole number;",
	} {
		b := binderFor(t, load(t, config.YAML(text), config.DefaultBinder("test")), "in")
		var got strings.Builder
		note := func(_ sdk.Options, warnings []string, err error) {
			for _, warning := range warnings {
				got.WriteString("warning " + warning + ";")
			}
			if err != nil {
				got.WriteString("error " + err.Error() + ";")
			}
		}
		note(b.Options(testSpec))
		note(b.ConsumerOptions(testSpec, "in"))
		contains(t, got.String(), want)
	}
}

func TestSpringsOwnRedisKeysChooseNoBinder(t *testing.T) {
	c := load(t, config.YAML("spring.redis.host: cache\nspring.kafka.client-id: c"))
	if binder, err := c.BinderFor(binding(t, c, "in"), [][]string{{"kafka"}, {"redis"}}); err != nil || binder.Type != "kafka" {
		t.Errorf("got %s, %v", binder.Type, err)
	}
}
