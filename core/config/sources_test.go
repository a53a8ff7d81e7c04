package config_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/streamhost/streamhost/core/config"
)

const (
	groupKey = "spring.cloud.stream.bindings.in.group"
	inYAML   = groupKey + ": "
)

func group(t tester, options ...config.Option) string {
	t.Helper()
	return binding(t, load(t, options...), "in").Group
}

func search(t *testing.T, options ...config.Option) *config.Config {
	t.Helper()
	c, err := config.Load(append([]config.Option{config.Environ(nil)}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestPrecedence(t *testing.T) {
	rising := []string{
		"application.yaml", "application.yml", "application.properties", "config/application.yml",
		"application-a.yml", "config/application-a.yml", "application-b.properties", "env", "json", "set",
	}
	for i, want := range rising {
		t.Run(want, func(t *testing.T) {
			contents, variables, options := files{}, []string{}, []config.Option{config.Profiles("a", "b")}
			for _, source := range rising[:i+1] {
				switch source {
				case "env":
					variables = append(variables, "SPRING_CLOUD_STREAM_BINDINGS_IN_GROUP=env")
				case "json":
					variables = slices.Insert(variables, 0, "SPRING_APPLICATION_JSON={\t\"streamhost\":{\"bindings.in.group\":\"json\"},\"x\":\"\\ud83d\\ude00\\/\"}")
				case "set":
					options = append(options, config.Set("streamhost.bindings.in.group=set"))
				default:
					contents[source] = inYAML + source
				}
			}
			inFolder(t, contents)
			equal(t, binding(t, search(t, append(options, env(variables...))...), "in").Group, want)
		})
	}
}

func TestWhichFilesAreRead(t *testing.T) {
	inFolder(t, files{
		"application.yml": inYAML + "stray", "config": "a program", "other.yml": inYAML + "other", "empty/x": "",
		"etc/a.yml": inYAML + "a\nstreamhost.registry: [plugins]", "etc/a-p.yml": inYAML + "a-p", "dir/application.yml": inYAML + "dir",
	})
	for want, options := range map[string][]config.Option{
		"stray": {config.Files()},
		"":      {config.YAML("streamhost.default-binder: x")},
		"a":     {config.YAML(inYAML + "text"), config.Files("etc/a.yml")},
		"a-p":   {config.Files("etc/a.yml"), config.Profiles("p")},
		"other": {env("SPRING_CONFIG_NAME=other")},
		"dir":   {config.Files("etc/a.yml", "dir"), config.Profiles("p")},
	} {
		equal(t, binding(t, search(t, options...), "in").Group, want)
	}
	equal(t, binding(t, search(t, env("SPRING_CONFIG_LOCATION=file:dir/")), "in").Group, "dir")
	equal(t, binding(t, search(t, env("SPRING_CONFIG_ADDITIONALLOCATION=other.yml")), "in").Group, "other")
	equal(t, group(t), "")

	c := load(t, config.Files("etc/a.yml"))
	equal(t, c.Dirs, []string{absolute(t, "etc")})
	equal(t, c.Registry, []string{absolute(t, "etc/plugins")})
	equal(t, load(t, config.Files("etc/a.yml"), env("STREAMHOST_REGISTRY=x,y")).Registry, []string{absolute(t, "x"), absolute(t, "y")})

	_, err := tryLoad(config.Files("missing.yml"))
	fails(t, err, "cannot read", "missing.yml")
	_, err = tryLoad(config.Files("empty"))
	fails(t, err, "empty has no application.yml")
}

func TestFlags(t *testing.T) {
	inFolder(t, files{"a.yml": inYAML + "a", "a-p.yml": inYAML + "p"})
	fs := flag.NewFlagSet("app", flag.ContinueOnError)
	flags := config.Flags(fs)
	if err := fs.Parse(strings.Fields("-c a.yml --profile o,p --binder kafka --set streamhost.bindings.in.destination=a=b")); err != nil {
		t.Fatal(err)
	}
	c := load(t, flags)
	b := binding(t, c, "in")
	equal(t, []string{b.Group, b.Destination, binderFor(t, c, "in").Type}, []string{"p", "a=b", "kafka"})
}

func TestProfiles(t *testing.T) {
	for _, test := range []struct {
		condition, active string
		want              bool
	}{
		{"spring.config.activate.on-profile: a", "a", true},
		{"spring.config.activate.on-profile: a", "b", false},
		{"spring.config.activate.onProfile: [a, b]", "b", true},
		{"spring.config.activate.on-profile: a, b", "b", true},
		{"spring.config.activate.on-profile: a & (b | !c)", "a", true},
		{"spring.config.activate.on-profile: a & (b | !c)", "a,c", false},
		{"spring.config.activate.on-profile: default", "", true},
		{"spring.config.activate.on-profile: default", "a", false},
		{"spring.config.activate.on-profile: member", "team", true},
		{"spring.config.activate.on-profile: always", "a", true},
		{"spring.config.activate.on-cloud-platform: kubernetes", "", true},
		{"spring.config.activate.on-cloud-platform: heroku", "", false},
		{"spring.profiles: a", "a", true},
		{"spring.profiles: a", "b", false},
		{`spring.profiles: "!b"`, "a", true},
		{"spring.profiles: a,!b", "a,b", false},
		{"spring.profiles: included", "old", true},
	} {
		base := "spring.profiles.group.team: [member]\n---\nspring.profiles: old\nspring.profiles.include: included\n"
		if test.active != "" {
			base += "---\nspring.profiles.include: always\n"
		}
		got := group(t, config.YAML(base+"---\n"+test.condition+"\n"+inYAML+"active"), env("SPRING_PROFILES_ACTIVE="+test.active, "KUBERNETES_SERVICE_HOST=x"))
		if (got == "active") != test.want {
			t.Errorf("%s with %q active: got group %q", test.condition, test.active, got)
		}
	}
	chosen := config.YAML("spring.profiles.active: ${STAGE:dev},x")
	equal(t, load(t, chosen).Profiles, []string{"dev", "x"})
	equal(t, load(t, chosen, env("STAGE=prod")).Profiles, []string{"prod", "x"})
	equal(t, load(t, chosen, env("SPRING_PROFILES_ACTIVE=e"), config.Profiles("p")).Profiles, []string{"p"})
}

func TestImports(t *testing.T) {
	inFolder(t, files{
		"etc/app.yml":        "spring.config.import: [one.yml, 'optional:gone.yml', 'optional:configserver:http://u:hunter2@h']\n" + inYAML + "app",
		"etc/one.yml":        "spring.config.import: app.yml,classpath:/${NEXT:two}.properties\n" + inYAML + "one",
		"etc/two.properties": groupKey + "=two\n#---\nspring.config.activate.on-profile=p\n" + groupKey + "=two-p",
		"vars":               "name=hinted", "mounts/a/app/name": "${mounted}\n",
	})
	c := load(t, config.Files("etc/app.yml"))
	equal(t, binding(t, c, "in").Group, "two")
	equal(t, len(c.Warnings), 1)
	contains(t, c.Warnings[0], "app.yml:1: spring.config.import[2]: skipped a configserver import")
	equal(t, strings.Contains(c.Warnings[0], "hunter2"), false)
	equal(t, group(t, config.Files("etc/app.yml"), config.Profiles("p")), "two-p")
	equal(t, group(t, config.YAML("spring.config.import: file:vars[.properties]\n"+inYAML+"${name}")), "hinted")
	equal(t, group(t, config.YAML("spring.config.import: configtree:mounts/*/\n"+inYAML+"${app.name}")), "${mounted}")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(inYAML + "café\r\n")
	for name, text := range (files{
		"bom.yml":            "\ufeff" + inYAML + "café\r\n",
		"utf16.yml":          utf16,
		"gbk.yml":            "# \xb6\xa9\xb5\xa5\n" + inYAML + "café # \xe9\n",
		"documents.yml":      "---\n---\n" + inYAML + "x\n---\n" + inYAML + "café\n...\n",
		"maven.yml":          "info.version: @project.version@\n" + inYAML + "café",
		"empty-sections.yml": inYAML + "café\n---\nspring:\n  cloud:\n    stream:\n      bindings:\n        in:\n          consumer:\nstreamhost:\n",
		"anchors.yml":        "a: &a {group: café}\nb: &b {group: b, binder: b}\nstreamhost.bindings.in:\n  <<: [*a, *b]\n",
		"override.yml":       "a: &a {group: a}\nstreamhost.bindings.in:\n  group: café\n  <<: *a\n",
		"brackets.yml":       "streamhost.bindings:\n  [in]:\n    group: café",
		"gbk.properties":     "\ufeff# \xb6\xa9\\\r\n! x\r\n  streamhost.bindings.in.group = café \t\r\n",
		"escapes.properties": groupKey + ":ca\\\n    f\\u00e9\nempty\npath=C:\\\\x\\\\\nlast=\\",
	}) {
		t.Run(name, func(t *testing.T) {
			inFolder(t, files{name: text})
			c := load(t, config.Files(name))
			equal(t, binding(t, c, "in").Group, "café")
			equal(t, c.Warnings, nil)
		})
	}
}

func TestValuesStayAsTyped(t *testing.T) {
	for _, text := range []string{"0123", "1.10", "201", "1_0", "0x1F", "1e3", "yes", "off", "2001-01-01", "12:30", "123456789012345678901234567890"} {
		equal(t, group(t, config.YAML("streamhost.bindings.in.group: "+text)), text)
		equal(t, group(t, config.YAML(inYAML+"'"+text+"'")), text)
	}
	equal(t, group(t, env(`SPRING_APPLICATION_JSON={"streamhost.bindings.in.group": 1.10}`)), "1.10")
}

func TestPlaceholders(t *testing.T) {
	const app = "app: {myName: orders, which: my-name, empty: ''}\nrabbit-host: ${RABBIT_HOST:local}\nhost.name: file\nunused: ${nothing}\n"
	for text, want := range map[string]string{
		"${app.my-name}-${app.myName}": "orders-orders",
		"${app.${app.which}}":          "orders",
		"${no:${none:a:b}}":            "a:b",
		"${no:{a}}x${no:}":             "{a}x",
		"${app.empty:unused}x":         "x",
		"${app.myName:${nothing}}":     "orders",
		"${rabbit-host}":               "local",
		"${host.name}":                 "file",
		"${REGION}-${region}":          "eu-eu",
		"${pod.zone-id}":               "z1",
		`\${kept}$x${open`:             "${kept}$x${open",
		"${random.int[7,8]}":           "7",
	} {
		equal(t, group(t, config.YAML(app+inYAML+"'"+text+"'"), env("HOSTNAME=pod", "REGION=eu", "POD_ZONEID=z1")), want)
	}
	c := load(t, config.YAML("streamhost.default.group: ${random.uuid}"))
	equal(t, len(binding(t, c, "a").Group), 36)
	equal(t, binding(t, c, "a").Group, binding(t, c, "b").Group)
	equal(t, group(t, config.YAML(inYAML+"${nothing}"), env("STREAMHOST_BINDINGS_IN_GROUP=overridden")), "overridden")
}

func TestFaults(t *testing.T) {
	laughs, doubling, chain := "a0: &a0 [x, x]\n", "p0: xx\n", "p0: x\n"
	for i := 1; i < 100; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
		doubling += fmt.Sprintf("p%d: ${p%d}${p%[2]d}\n", i, i-1)
		chain += fmt.Sprintf("p%d: ${p%d}\n", i, i-1)
	}
	const in = "streamhost.bindings.in:\n  "
	for _, test := range []struct{ name, text, want string }{
		{"tab.yml", "spring:\n  cloud:\n\tstream: x", ":3: invalid YAML: the line is indented with a tab"},
		{"nbsp.yml", "spring:\n\u00a0\u00a0cloud: x", ":2: invalid YAML: the line is indented with a tab or a special space"},
		{"nbsp-value.yml", "a:\n  b:\u00a0c", ":2: invalid YAML: a special space follows the colon"},
		{"nbsp-line.yml", "a:\n  b:\u00a0c\n  d: e", ":2: invalid YAML: a special space follows the colon"},
		{"syntax.yml", "a: 1\nb: c: d", ":2: invalid YAML"},
		{"duplicate.yml", "spring:\n  a: 1\nspring:\n  b: 2", ":3: spring: duplicate key, first on line 1"},
		{"spellings.yml", in + "contentType: a\n  content-type: b", ":3: streamhost.bindings.in.content-type: duplicate key"},
		{"equals.yml", groupKey + "=a", ":1: want keys with values"},
		{"colon.yml", in + "group:a", ":1: streamhost.bindings.in: want keys below it"},
		{"root.yml", "streamhost:\n  default-binder:x", ":1: streamhost: want keys below it"},
		{"type.yml", in + "consumer.concurrency: 2.5", `:2: streamhost.bindings.in.consumer.concurrency: want a whole number, not "2.5"`},
		{"range.yml", in + "consumer.maxAttempts: 0", ":2: streamhost.bindings.in.consumer.maxAttempts: want at least 1"},
		{"negative.yml", in + "consumer.batch-wait: -1s", "want at least 0"},
		{"choice.yml", in + "consumer.on-failure: retry", "want one of park, requeue, drop"},
		{"list.yml", in + "group: [a]", "want one value, not a list"},
		{"gap.yml", in + "producer.required-groups[1]: a", "lacks item [0]"},
		{"both.yml", in + "producer: {partition-key-expression: a, partition-key-extractor-name: b}", "is set too"},
		{"default.yml", "streamhost.default.consumer.concurrency: 0", ":1: streamhost.default.consumer.concurrency: want at least 1"},
		{"refused.yml", "spring.cloud.stream.poller.time-unit: SECONDS", "time-unit: not supported"},
		{"pipe.yml", "streamhost.pipes.p.from: a", "the pipe p needs both from and to"},
		{"star.yml", "a: 1\nspring.rabbitmq.password: *hunter2", ":2: invalid YAML: a value that starts with *"},
		{"bang.yml", "spring.rabbitmq.password: !hunter2", "put the value in quotes"},
		{"ampersand.yml", "spring.rabbitmq.password: &hunter2", "put the value in quotes"},
		{"secret.yml", "db.password: hunter2\n" + in + "consumer.concurrency: ${db.password}", "want a whole number"},
		{"dollar.yml", "spring.rabbitmq.password: a${hunter2}", `if its ${ is text, write \${`},
		{"nameless.yml", "streamhost.bindings.|.group: a", "a binding needs a name"},
		{"url.yml", in + "consumer.concurrency: amqp://a:hunter2@h", "want a whole number"},
		{"unresolved.yml", "spring.kafka.bootstrap-servers: ${BROKERS}", ":1: spring.kafka.bootstrap-servers: nothing sets ${BROKERS}"},
		{"maven.yml", "app.name: @project.artifactId@\n" + inYAML + "${app.name}", "@project.artifactId@ is a token"},
		{"latin1.properties", "\n" + groupKey + "=caf\xe9", ":2: " + groupKey + ": the text is not UTF-8"},
		{"escape.properties", "a=1\nb=\\uZZ hunter2", ":2: want key=value"},
		{"binary.yml", "a\x00:\x00", "is not text"},
		{"import.yml", "spring.config.import: gone.yml", "write optional: before it"},
		{"server.yml", "spring.config.import: 'configserver:'", "only files can be imported"},
		{"mixed.yml", "spring.config.activate.on-profile: a & b | c", "is not a profile expression"},
		{"nested.yml", "spring.config.activate.on-profile: default\nspring.profiles.active: b", "use spring.profiles.group"},
		{"profile.yml", "spring.profiles.active: ../x", "cannot be the name of a profile"},
		{"cycle.yml", "a: ${b}\nb: ${a}\n" + inYAML + "${a}", "cycle through a"},
		{"doubling.yml", doubling + inYAML + "${p40}", "expand to more than 1 MiB"},
		{"chain.yml", chain + inYAML + "${p99}", "nested more than 64 deep"},
		{"laughs.yml", laughs, "once its aliases are expanded"},
		{"self.yml", "a: &a\n  <<: *a", "nested more than 64 deep"},
		{"deep.yml", "a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested more than 64 deep"},
		{"long.properties", strings.Repeat("a.", 600) + "=1", "longer than 1024 bytes"},
		{"large.yml", strings.Repeat("#", 4<<20+1), "larger than 4 MiB"},
	} {
		t.Run(test.name, func(t *testing.T) {
			inFolder(t, files{test.name: test.text})
			_, err := tryLoad(config.Files(test.name))
			fails(t, err, test.name, test.want)
			if strings.Contains(err.Error(), "hunter2") {
				t.Errorf("the error shows a secret: %v", err)
			}
		})
	}
	_, err := tryLoad(config.Set("a=b", "hunter2"))
	equal(t, err.Error(), "--set: want key=value in pair 2")
}

func TestTooManyFiles(t *testing.T) {
	contents := files{}
	for i := range 300 {
		contents[fmt.Sprintf("%d.yml", i)] = fmt.Sprintf("spring.config.import: %d.yml", i+1)
	}
	inFolder(t, contents)
	_, err := tryLoad(config.Files("0.yml"))
	fails(t, err, "more than 256 files")
}

func TestTheWorkOfMergingGrowsInStepWithTheDocuments(t *testing.T) {
	allocations := func(documents int) float64 {
		var text strings.Builder
		for i := range documents {
			fmt.Fprintf(&text, "---\nk%d: {a: 1, b: 2, c: 3}\nstreamhost.bindings.in.group: g%[1]d\n", i)
		}
		return testing.AllocsPerRun(1, func() {
			equal(t, binding(t, load(t, config.YAML(text.String())), "in").Group, fmt.Sprint("g", documents-1))
		})
	}
	if few, many := allocations(100), allocations(400); many > 6*few {
		t.Errorf("100 documents take %v allocations, and 400 take %v", few, many)
	}
}
