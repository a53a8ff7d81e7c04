package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core/config"
)

const springIn = "spring.cloud.stream.bindings.in."

func TestEmptyNames(t *testing.T) {
	for text, want := range map[string]string{
		"destination: ${TOPIC:}":     "destination: want a name",
		"destination:":               "destination: want a name",
		"destination: ' , '":         "destination: want a name",
		"destination: a,${TOPIC:}":   "leaves one of the names empty",
		"group: ${GROUP:}":           "group: a placeholder leaves the group empty",
		"group: ${SET_BUT_EMPTY:no}": "group: a placeholder leaves the group empty",
	} {
		for _, root := range []string{springIn, "streamhost.bindings.in.", "streamhost.default."} {
			_, err := tryLoad(config.YAML(root+text), env("SET_BUT_EMPTY="))
			fails(t, err, want)
		}
	}
	equal(t, group(t, config.YAML(inYAML+`""`)), "")
}

// The readings are those of SnakeYAML 2.5, which Spring Boot uses.
func TestScalarsThatSpringReadsOtherwise(t *testing.T) {
	for text, read := range map[string]string{
		"1.10": "1.1", "0123": "83", "on": "true", "NO": "false", "True": "true", "1_0": "10", "0x1F": "31", "0b11": "3", "+1": "1", "-0": "0",
		"1e3": "1000.0", "1.": "1.0", "-.5": "-0.5", "12:30": "750", "1:30.5": "90.5", "20240501.1": "2.02405011E7", ".0001": "1.0E-4", "-.inf": "-Infinity",
	} {
		_, err := tryLoad(config.YAML(inYAML + text))
		fails(t, err, fmt.Sprintf("YAML:1: %s: Spring reads %q as %q; put it in quotes", groupKey, text, read))
	}
	for _, text := range []string{"1.1", "201", "089", "true", "y", "oN", "1.2.3", "2001-01-01", "12:60", "0o7", "123456789012345678901234567890"} {
		equal(t, group(t, config.YAML(inYAML+text)), text)
	}
}

// problems returns what loading says, and then the test binder.
func problems(t *testing.T, options ...config.Option) string {
	t.Helper()
	c, err := tryLoad(options...)
	if err != nil {
		return err.Error()
	}
	b, err := c.BinderFor(config.Binding{Binder: "test"}, testTypes)
	equal(t, err, nil)
	_, warnings, err := b.Options(testSpec)
	_, more, consumerErr := b.ConsumerOptions(testSpec, "in")
	return strings.Trim(strings.ReplaceAll(fmt.Sprint(c.Warnings, warnings, more, err, consumerErr), "<nil>", ""), "[] ")
}

func wantProblem(t *testing.T, got, want string) {
	t.Helper()
	contains(t, got, want)
	if want == "" {
		equal(t, got, "")
	}
}

func TestScalarsAreCheckedWhereverTheyName(t *testing.T) {
	const stream = "spring.cloud.stream."
	for text, want := range map[string]string{
		springIn + "producer.required-groups: [a, off]":                       `"off" as "false"`,
		springIn + "producer.partition-count: 010":                            `"010" as "8"`,
		"v: 1.10\n" + springIn + "destination: orders-${v}":                   `YAML:2: ` + springIn + `destination: YAML:1: v: Spring reads "1.10"`,
		stream + "function.bindings.f-in-0: on":                               `"on" as "true"`,
		stream + "bindings: {0123: {group: g}}":                               "Spring reads the key 0123 as 83",
		stream + "test.binder.configuration.group.id: 1.10":                   `"1.10" as "1.1"`,
		stream + "binders.test.environment.spring.test.host: yes":             `"yes" as "true"`,
		"spring.test.host: 010":                                               `"010" as "8"`,
		"spring.profiles.active: no":                                          `"no" as "false"`,
		springIn + "consumer: {auto-startup: on, back-off-multiplier: 1.50}":  "",
		stream + "test.binder.configuration: {retry: yes, password: 0123}":    "",
		"app.region: {no: a}\n" + springIn + "group: ${app.region.no}":        "Spring reads the key no as false",
		"app.region: {no: a}\nstreamhost.bindings.in.group: ${app.region.no}": "",
		"v: 1.10\nstreamhost.bindings.in.group: ${v}":                         "",
	} {
		wantProblem(t, problems(t, config.YAML(text)), want)
	}
}

func TestPropertiesThatSpringReadsOtherwise(t *testing.T) {
	for text, want := range map[string]string{
		groupKey + "=billing ":                     `Spring reads "billing" as "billing "; remove the blanks`,
		"app=billing\t\n" + groupKey + "=${app}-1": `a.properties:1: app: Spring reads "billing" as "billing\t"`,
		groupKey + "=café":                         `Spring reads "café" as "cafÃ©"; Spring reads .properties as ISO-8859-1`,
		groupKey + "=caf\xe9":                      `escapes such as \u00e9`,
		groupKey + `=caf\u00e9`:                    "",
		springIn + "consumer.concurrency=2 \n" + springIn + "content-type=text/plain \n" + springIn + "producer.required-groups=a \ntitle=café ": "",
	} {
		inFolder(t, files{"a.properties": text})
		wantProblem(t, problems(t, config.Files("a.properties")), want)
	}
}

func TestPlaceholdersRelaxOnlyWhatSpringRelaxes(t *testing.T) {
	for _, test := range []struct{ text, variable, want string }{
		{"app.my-name: a\n" + inYAML + "${app.myName:b}", "", "Spring does not take ${app.myName} for app.my-name (YAML:1)"},
		{"app.myName: a\n" + inYAML + "${app.myName}", "APP_MY_NAME=b", "Spring does not take ${app.myName} for APP_MY_NAME (environment)"},
		{inYAML + "${hostname:a}", "HOST_NAME=b", "Spring does not take ${hostname} for HOST_NAME"},
		{"app.myName: a\n" + inYAML + "${app.myName}", "APP_MYNAME=b", "group b"},
		{"app.myName: a\n" + inYAML + "${app.my-name}", "APP_MY_NAME=b", "group b"},
		{"app.my-name: ${app.myName:a}\n" + inYAML + "${app.my-name}", "", "group a"},
		{"app.list: [a, b]\n" + inYAML + "${app.list[1]}", "APP_LIST_1_=c", "group c"},
		{"app.my-name: a\nstreamhost.bindings.in.group: ${app.myName:b}", "", "group a"},
	} {
		c, err := tryLoad(config.YAML(test.text), env(test.variable))
		got := fmt.Sprint(err)
		if err == nil {
			got = "group " + binding(t, c, "in").Group
		}
		contains(t, got, test.want)
	}
}

func TestAnOptionInTheWrongSectionShowsTheRightKey(t *testing.T) {
	for text, want := range map[string]string{
		"spring.rabbitmq.host: h\n" + springIn + "consumer.prefetch: 1":                               "write spring.cloud.stream.rabbit.bindings.in.consumer.prefetch",
		"streamhost: {default-binder: kafka, default.producer.compression-type: zstd}":                "write streamhost.kafka.default.producer.compression-type",
		"streamhost: {binders.b.type: test, bindings.in: {binder: b, consumer.quorum.enabled: true}}": "streamhost.test.bindings.in.consumer.quorum.enabled",
		"streamhost.bindings.in.consumer.prefetch: 1":                                                 "write streamhost.<binder>.bindings.in.consumer.prefetch",
		"spring.cloud.stream.test.bindings.in.consumer.maxAttempts: 1":                                "write " + springIn + "consumer.maxAttempts",
		"streamhost.test.default.consumer.concurrency: 1":                                             "write streamhost.default.consumer.concurrency",
		"streamhost.test.bindings.in.consumer.group: g":                                               "write streamhost.bindings.in.group",
		"streamhost.test.bindings.in.destination: d":                                                  "write streamhost.bindings.in.destination",
	} {
		wantProblem(t, problems(t, config.YAML(text)), want)
	}
	wantProblem(t, problems(t, env("STREAMHOST_DEFAULT_BINDER=test", "STREAMHOST_BINDINGS_IN_CONSUMER_PREFETCH=1")), "STREAMHOST_TEST_BINDINGS_IN_CONSUMER_PREFETCH")
	wantProblem(t, problems(t, env("STREAMHOST_TEST_BINDINGS_IN_CONSUMER_MAX_ATTEMPTS=1")), "write STREAMHOST_BINDINGS_IN_CONSUMER_MAX_ATTEMPTS")
}

func TestOrderingByKeyWithOnlyAPartitionKey(t *testing.T) {
	const out = "out: {destination: in, producer.partition-key-expression: payload.customer}"
	for text, want := range map[string]string{
		"in.consumer.ordering: key, " + out:                                         "set consumer.ordering-key-expression, as in payload.customer",
		"in.consumer: {ordering: key, partitioned: true}":                           "has no effect on messages that have only a partition key",
		"in.consumer: {ordering: key, ordering-key-expression: payload.id}, " + out: "",
		"in.consumer.ordering: key":                                                 "",
	} {
		wantProblem(t, problems(t, config.YAML("streamhost.bindings: {"+text+"}")), want)
	}
}
