package schema_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/plugins/nats"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/plugins/redis"
	"github.com/streamhost/streamhost/schema"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

const (
	schemaFile = "streamhost.schema.json"
	keysFile   = "../docs/reference/host-options.md"
	manualFile = "../docs/configuration.md"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func checkCurrent(t *testing.T, name, want string) {
	t.Helper()
	if os.Getenv("STREAMHOST_UPDATE") == "1" {
		if err := os.WriteFile(name, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if read(t, name) != want {
		t.Errorf("%s is out of date; run STREAMHOST_UPDATE=1 go test ./schema", name)
	}
}

func TestSchemaIsCurrent(t *testing.T) {
	text, err := schema.Generate(memory.Plugin.Spec, rabbit.Plugin.Spec, kafka.Plugin.Spec, nats.Plugin.Spec, redis.Plugin.Spec)
	if err != nil {
		t.Fatal(err)
	}
	checkCurrent(t, schemaFile, string(text))
}

func TestKeyTablesAreCurrent(t *testing.T) {
	const marker = "<!-- The rest of this page is generated: STREAMHOST_UPDATE=1 go test ./schema -->\n"
	page, _, _ := strings.Cut(read(t, keysFile), marker)
	page += marker
	for _, section := range config.Sections() {
		// The tables are those of a binder's manual, under a heading of our own.
		blocks := strings.SplitN(sdktest.OptionTables(sdk.Spec{BinderOptions: section.Options}), "\n\n", 3)
		prefixes := strings.ReplaceAll(strings.Join(section.Prefixes, "` and `"), "*", "<name>")
		page += "\n### Under `" + prefixes + "`\n\n" + blocks[2]
	}
	checkCurrent(t, keysFile, page)
}

func validate(t *testing.T, text string) error {
	t.Helper()
	compiled, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	var document any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatal(err)
	}
	return compiled.Validate(document)
}

func TestSchemaJudgesValues(t *testing.T) {
	for text, valid := range map[string]bool{
		"streamhost: {bindings: {in: {group: 1.10, consumer: {concurrency: '${N:2}', partitioned: yes}}}}": true,
		"{server: {port: x}, spring: {cloud: {stream: {defaultBinder: kafka, bindings: {in: }}}}}":         true,
		"streamhost: {bindings: {in: {consumer: {concurrency: many}}}}":                                    false,
		"spring.cloud.stream: {default: {consumer: {partitioned: maybe}}}":                                 false,
		"spring: {cloud.stream: {kafka: {default: {consumer: {dlq-partitions: 1.5}}}}}":                    false,
		"streamhost: {binders: {a: {environment: {streamhost: {kafka: {binder: {configuration: x}}}}}}}":   false,
	} {
		if err := validate(t, text); (err == nil) != valid {
			t.Errorf("%s: want valid = %v, got %v", text, valid, err)
		}
	}
}

func TestManualExamplesLoad(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, manualFile), -1)
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		cfg, err := config.Load(config.YAML(example[1]), config.Environ(nil))
		if err != nil || len(cfg.Warnings) > 0 {
			t.Fatalf("%s\ngave %v, %+v", example[1], err, cfg)
		}
		if err := validate(t, example[1]); err != nil {
			t.Errorf("%s\ngave %v", example[1], err)
		}
	}
}
