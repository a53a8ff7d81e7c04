package kafka

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// commonNames gives Spring Boot's names for client properties, below spring.kafka and each of its sides.
var commonNames = [][2]string{
	{"bootstrap-servers", "bootstrap.servers"}, {"client-id", "client.id"}, {"security.protocol", "security.protocol"},
	{"ssl.bundle", "ssl.bundle"}, {"ssl.protocol", "ssl.protocol"}, {"ssl.key-password", "ssl.key.password"},
	{"ssl.key-store-location", "ssl.keystore.location"}, {"ssl.key-store-password", "ssl.keystore.password"},
	{"ssl.key-store-type", "ssl.keystore.type"}, {"ssl.key-store-key", "ssl.keystore.key"},
	{"ssl.key-store-certificate-chain", "ssl.keystore.certificate.chain"},
	{"ssl.trust-store-location", "ssl.truststore.location"}, {"ssl.trust-store-password", "ssl.truststore.password"},
	{"ssl.trust-store-type", "ssl.truststore.type"}, {"ssl.trust-store-certificates", "ssl.truststore.certificates"},
}

// springNames adds those of each side.
var springNames = map[string][][2]string{
	"": commonNames,
	"consumer.": slices.Concat(commonNames, [][2]string{
		{"auto-commit-interval", "auto.commit.interval.ms"}, {"auto-offset-reset", "auto.offset.reset"},
		{"enable-auto-commit", "enable.auto.commit"}, {"fetch-max-wait", "fetch.max.wait.ms"},
		{"fetch-min-size", "fetch.min.bytes"}, {"group-id", "group.id"}, {"heartbeat-interval", "heartbeat.interval.ms"},
		{"isolation-level", "isolation.level"}, {"key-deserializer", "key.deserializer"},
		{"value-deserializer", "value.deserializer"}, {"max-poll-records", "max.poll.records"},
		{"max-poll-interval", "max.poll.interval.ms"},
	}),
	"producer.": slices.Concat(commonNames, [][2]string{
		{"acks", "acks"}, {"batch-size", "batch.size"}, {"buffer-memory", "buffer.memory"},
		{"compression-type", "compression.type"}, {"key-serializer", "key.serializer"},
		{"value-serializer", "value.serializer"}, {"retries", "retries"}, {"transaction-id-prefix", "transactional.id"},
	}),
}

var springRoles = map[string]sdk.Role{"": sdk.RoleProperties, "consumer.": sdk.RoleConsumerProperties, "producer.": sdk.RoleProducerProperties}

const springPrefix = "spring.kafka"

// springOptions declares each of springNames as the property that it stands for.
func springOptions() []sdk.Option {
	var options []sdk.Option
	for _, side := range slices.Sorted(maps.Keys(springNames)) {
		prefix := springPrefix + "." + side
		for _, names := range springNames[side] {
			option, _ := findProperty(names[1])
			option.Name, option.Aliases = prefix+names[0], nil
			if option.Type != sdk.TypeIgnored && option.Type != sdk.TypeRefused {
				option.Doc, option.Default = fmt.Sprintf("Sets %s.", names[1]), ""
			}
			if names[1] == "bootstrap.servers" {
				option.Type = sdk.TypeList
			}
			options = append(options, option)
		}
		options = append(options, sdk.Option{Name: prefix + "properties", Type: sdk.TypeMap, Secret: true, Role: springRoles[side], Doc: "Client properties."})
	}
	return options
}

func (b *binder) addSpringProperties(merged sdk.Options, side string) {
	below := sdk.Options{}
	for key, value := range b.config.Options {
		if name, ok := strings.CutPrefix(key, springPrefix+"."+side); ok {
			below[name] = value
		}
	}
	for _, names := range springNames[side] {
		if value, set := below[names[0]]; set {
			merged[names[1]] = value
		}
	}
	var collections struct {
		Servers    []string          `option:"bootstrap-servers"`
		Properties map[string]string `option:"properties"`
	}
	_ = below.Decode(&collections) // lists and maps take any text
	if len(collections.Servers) > 0 {
		merged["bootstrap.servers"] = strings.Join(collections.Servers, ",")
	}
	maps.Copy(merged, collections.Properties)
}
