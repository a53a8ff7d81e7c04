package kafka

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

const manual = "../../docs/reference/kafka-options.md"

func TestManualListsTheOptions(t *testing.T) { sdktest.CheckOptionTables(t, Plugin.Spec, manual) }

func TestManualListsTheClientProperties(t *testing.T) {
	page, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	const start, end = "<!-- properties -->\n", "<!-- /properties -->"
	before, rest, _ := strings.Cut(string(page), start)
	have, after, _ := strings.Cut(rest, end)
	want := "| Property | Default | Meaning |\n|---|---|---|\n"
	for _, option := range propertyOptions {
		doc := map[sdk.OptionType]string{sdk.TypeIgnored: "**No effect.** ", sdk.TypeRefused: "**Refused.** "}[option.Type] + option.Doc
		if option.Choices != nil {
			doc += " One of " + strings.Join(option.Choices, ", ") + "."
		}
		names := strings.Join(append([]string{option.Name}, option.Aliases...), "`, `")
		want += "| `" + names + "` | " + strings.ReplaceAll(option.Default, ",", ", ") + " | " + doc + " |\n"
	}
	if os.Getenv("STREAMHOST_UPDATE") == "1" {
		err = os.WriteFile(manual, []byte(before+start+want+end+after), 0o600)
	} else if have != want {
		t.Error("the table of client properties is out of date; run this test with STREAMHOST_UPDATE=1")
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestPropertiesRiseInSpringsOrder(t *testing.T) {
	options, binding := sdk.Options{}, map[string]string{}
	clientID := func() string {
		b, err := open(t.Context(), sdk.Config{Options: options, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		props, err := b.(*binder).decodeProperties("consumer", binding)
		if err != nil {
			t.Fatal(err)
		}
		return props.ClientID
	}
	options["producer-properties[client.id]"], options["spring.kafka.producer.client-id"] = "other side", "other side"
	for _, key := range []string{
		"spring.kafka.client-id", "spring.kafka.properties[client.id]", "spring.kafka.consumer.client-id",
		"spring.kafka.consumer.properties[client.id]", "configuration[client.id]", "consumer-properties[client.id]",
	} {
		options[key] = key
		if clientID() != key {
			t.Errorf("%s beats %s", clientID(), key)
		}
	}
	binding["client.id"] = "binding"
	if clientID() != "binding" {
		t.Errorf("%s beats the binding", clientID())
	}
}

func TestBrokersAndWarnings(t *testing.T) {
	for want, options := range map[string]sdk.Options{
		"localhost:9092":     {},
		"a:1,b:2,[::1]:2":    {"brokers": "a:1, b,::1", "default-broker-port": "2", "spring.kafka.bootstrap-servers": "c:3"},
		"c:3,d:4":            {"brokers": "localhost", "spring.kafka.bootstrap-servers[0]": "SSL://c:3", "spring.kafka.bootstrap-servers[1]": "d:4"},
		"from-the-map:12345": {"brokers": "a:1", "configuration[bootstrap.servers]": "from-the-map:12345"},
	} {
		var log strings.Builder
		options["spring.kafka.consumer.fetch-max-wait"] = "2000ms"
		options["configuration[linger.ms]"], options["configuration[schema.registry.url]"] = "5", "private"
		b, err := open(t.Context(), sdk.Config{Options: options, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		if props, err := b.(*binder).decodeProperties("consumer", nil); err != nil || props.Servers != want || props.FetchWait != 2*time.Second {
			t.Errorf("got %q and %v (%v), want %q", props.Servers, props.FetchWait, err, want)
		}
		if text := log.String(); strings.Count(text, "linger.ms") != 1 || strings.Count(text, "schema.registry.url") != 1 || strings.Contains(text, "private") {
			t.Errorf("want one warning for each unused property, without its value; got %s", text)
		}
	}
}
