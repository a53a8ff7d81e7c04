package config_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// A speller writes each setting in a form and a source of its own.
type speller struct {
	t                                 *rapid.T
	yaml, properties, variables, sets []string
	json                              map[string]string
}

var mayBeNumber = regexp.MustCompile(`^\d`)

func pick[T any](s *speller, choices ...T) T { return rapid.SampledFrom(choices).Draw(s.t, "choice") }

// write spells a key that has * for the binding's name. More than one value makes a list.
func (s *speller) write(key, name string, values ...string) {
	levels := strings.Split(pick(s, "spring.cloud.stream.", "streamhost.")+key, ".")
	for i, level := range levels {
		words := strings.Split(level, "-")
		camel := words[0]
		for _, word := range words[1:] {
			camel += strings.ToUpper(word[:1]) + word[1:]
		}
		levels[i] = pick(s, level, camel, strings.Join(words, "_"), strings.ToUpper(level))
		if level == "*" {
			levels[i] = name
		}
	}
	for i, value := range values {
		if pick(s, false, false, true) {
			values[i] = "${not.set:" + value + "}"
		}
	}
	indexed := len(values) > 1 && pick(s, false, true)
	if !indexed {
		values = []string{strings.Join(values, pick(s, ",", ", "))}
	}
	source := pick(s, "yaml", "properties", "variable", "set", "json")
	if source == "yaml" {
		s.writeYAML(levels, values, indexed)
		return
	}
	for i, value := range values {
		key := strings.Join(levels, ".")
		if indexed {
			key += fmt.Sprintf("[%d]", i)
		}
		switch source {
		case "properties":
			s.properties = append(s.properties, key+pick(s, "=", " = ", ": ", " ")+value)
		case "variable":
			key = strings.NewReplacer(".", "_", "-", pick(s, "", "_"), "[", "_", "]", pick(s, "", "_")).Replace(key)
			s.variables = append(s.variables, strings.ToUpper(key)+"="+value)
		case "set":
			s.sets = append(s.sets, key+"="+value)
		default:
			s.json[key] = value
		}
	}
}

func (s *speller) writeYAML(levels, values []string, indexed bool) {
	text, indent := levels[0], ""
	for _, level := range levels[1:] {
		if pick(s, false, true) {
			text += "." + level
		} else {
			indent += "  "
			text += ":\n" + indent + level
		}
	}
	for i, value := range values {
		if strings.ContainsAny(value, "${,") || !strings.EqualFold(levels[0], "streamhost") && mayBeNumber.MatchString(value) || pick(s, false, true) {
			values[i] = strconv.Quote(value)
		}
	}
	switch {
	case !indexed:
		text += ": " + values[0]
	case pick(s, false, true):
		text += ": [" + strings.Join(values, ", ") + "]"
	default:
		text += ":\n" + indent + "- " + strings.Join(values, "\n"+indent+"- ")
	}
	s.yaml = append(s.yaml, text)
}

func (s *speller) load(dir string) *config.Config {
	var names []string
	for name, text := range (files{"a.yml": strings.Join(s.yaml, "\n---\n"), "a.properties": strings.Join(s.properties, "\n")}) {
		names = append(names, filepath.Join(dir, name))
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			s.t.Fatal(err)
		}
	}
	slices.Sort(names)
	inline, _ := json.Marshal(s.json)
	return load(s.t, config.Files(names...), config.Set(s.sets...), env(append(s.variables, "SPRING_APPLICATION_JSON="+string(inline))...))
}

func TestEverySpellingResolvesAlike(t *testing.T) {
	dir := t.TempDir()
	word := rapid.StringMatching(`[a-z0-9][a-zA-Z0-9._]{0,2}[0-9]`)
	testkit.Property(t, func(t *rapid.T) {
		s := &speller{t: t, json: map[string]string{}}
		s.write("default-binder", "", "test")
		s.write("default.consumer.back-off-max-interval", "", pick(s, "90s", "90000", "PT1M30S", "1m30s"))
		want, wantOptions := map[string]config.Binding{}, map[string]sdk.Options{}
		names := rapid.SampledFrom([]string{"f-in-0", "f-in-01", "orders", "orders-consumer", "myOutput", "audit_log", "group"})
		for _, name := range rapid.SliceOfNDistinct(names, 1, 3, rapid.ID).Draw(t, "names") {
			b := binding(t, load(t), name)
			b.Declared, b.Destination, b.Group = true, word.Draw(t, "destination"), word.Draw(t, "group")
			b.Producer.RequiredGroups = rapid.SliceOfN(word, 1, 12).Draw(t, "groups")
			b.Consumer.MaxAttempts, b.Consumer.HeaderMode, b.Consumer.AutoStartup = rapid.IntRange(1, 99).Draw(t, "attempts"), sdk.EmbeddedHeaders, false
			b.Consumer.BackOffMaxInterval, b.Producer.WindowBytes, b.Consumer.MaxAttemptsSet = 90*time.Second, 1<<20, true
			want[name], wantOptions[name] = b, sdk.Options{"prefetch": b.Group[len(b.Group)-1:], "quorum.enabled": "true"}

			s.write("bindings.*.destination", name, b.Destination)
			s.write("bindings.*.group", name, b.Group)
			s.write("bindings.*.producer.required-groups", name, slices.Clone(b.Producer.RequiredGroups)...)
			s.write("bindings.*.producer.window-bytes", name, pick(s, "1MB", "1024KB", "1048576"))
			s.write("bindings.*.producer.dynamic-partition-updates-enabled", name, "true")
			s.write("bindings.*.consumer.max-attempts", name, strconv.Itoa(b.Consumer.MaxAttempts))
			s.write("bindings.*.consumer.header-mode", name, pick(s, "embeddedHeaders", "EMBEDDED_HEADERS", "embedded-headers"))
			s.write("bindings.*.consumer.auto-startup", name, pick(s, "false", "False", "no", "off"))
			s.write("test.bindings.*.consumer.prefetch", name, wantOptions[name]["prefetch"])
			s.write("test.bindings.*.consumer.quorum.enabled", name, pick(s, "true", "ON"))
		}
		c := s.load(dir)
		for _, name := range slices.Sorted(maps.Keys(want)) {
			equal(t, binding(t, c, name), want[name])
			equal(t, clean(t)(binderFor(t, c, name).ConsumerOptions(testSpec, name)), wantOptions[name])
		}
		equal(t, len(c.BindingNames()), len(want))
		equal(t, c.Warnings, nil)
	})
}

func FuzzPlaceholders(f *testing.F) {
	for _, seed := range []string{"plain", "${a}", "${b:${c:x}}", "${${a}}", `\${a}`, "${", "${}", "${:}", "${a}${a}}", "${random.int(0)}", "${x:{}"} {
		f.Add(seed, "b")
		f.Add("${a}", seed)
	}
	f.Fuzz(func(t *testing.T, text, a string) {
		const key = "streamhost.bindings.in.producer.partition-key-expression"
		resolve := func(text string) (string, error) {
			c, err := tryLoad(config.Set(key+"="+text, "a="+a))
			if err != nil {
				return "", err
			}
			return binding(t, c, "in").Producer.PartitionKeyExpression, nil
		}
		if got, err := resolve(text); err != nil {
			contains(t, err.Error(), key)
		} else if !strings.Contains(text, "${") {
			equal(t, got, text)
		}
		got, err := resolve(strings.ReplaceAll(text, "${", `\${`))
		if err != nil || got != text {
			t.Errorf("escaped, %q gave %q, %v", text, got, err)
		}
	})
}

func FuzzFiles(f *testing.F) {
	for _, seed := range []string{
		"streamhost.bindings.in: {group: a, consumer: {concurrency: 2}}", "a: &a {b: c}\nstreamhost:\n  <<: *a",
		"spring.cloud.stream.binders.test.environment[spring.test.host]: h", "streamhost.test.bindings.in.consumer.binding-arguments[a][0]: 1",
		"#---\nspring.profiles: a & !b\nstreamhost.pipes.p.from: \\u00e9\\\n x", "streamhost.bindings.[].[.]..: 1", "streamhost.bindings.-.group: 1",
	} {
		f.Add(seed, "STREAMHOST_BINDINGS_IN_GROUP", false)
		f.Add(seed, "STREAMHOST_TEST_BINDINGS_IN_CONSUMER_0_", true)
	}
	f.Fuzz(func(t *testing.T, text, variable string, properties bool) {
		if strings.Contains(strings.ToLower(text+variable), "config") {
			t.Skip("an import could name any file on the machine")
		}
		name := filepath.Join(t.TempDir(), map[bool]string{false: "a.yml", true: "a.properties"}[properties])
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := tryLoad(config.Files(name), env(variable+"=1"), config.DefaultBinder("test"))
		if err != nil {
			return
		}
		c.Summary(testSpec)
		for _, name := range c.BindingNames() {
			// What Load has accepted must not fail later.
			if b, err := c.BinderFor(binding(t, c, name), testTypes); err == nil {
				_, _, _ = b.Options(testSpec)
				_, _, _ = b.ConsumerOptions(testSpec, name)
			}
		}
	})
}
