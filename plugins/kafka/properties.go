package kafka

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

var propertyOptions = sdk.OptionsOf[client.Properties]()

func findProperty(name string) (sdk.Option, bool) {
	for _, option := range propertyOptions {
		if option.Name == name || slices.Contains(option.Aliases, name) {
			return option, true
		}
	}
	return sdk.Option{}, false
}

// withRefusedProperties declares the refused properties below a binding's
// configuration, so that the host reports them without reaching a broker.
func withRefusedProperties(options []sdk.Option) []sdk.Option {
	for _, property := range propertyOptions {
		if property.Type == sdk.TypeRefused {
			property.Name = "configuration." + property.Name
			options = append(options, property)
		}
	}
	return options
}

// inputOptions keeps the properties of dead-letter copies from passing for the input's own.
func inputOptions() []sdk.Option {
	options := sdk.OptionsOf[consumerOptions]()
	for i, option := range options {
		if option.Name == "dlq-producer-properties.configuration" {
			options[i].Role = sdk.RoleProducerProperties
		}
	}
	return options
}

// mergeProperties merges the client properties of one side, "consumer" or
// "producer", in Spring's order, with a binding's own on top.
func (b *binder) mergeProperties(side string, binding map[string]string) sdk.Options {
	merged := sdk.Options{}
	b.addSpringProperties(merged, "")
	b.addSpringProperties(merged, side+".")
	if _, set := b.config.Options["required-acks"]; set {
		merged["acks"] = b.options.RequiredAcks
	}
	// As in Spring, brokers gives way when it is only the default spelled out.
	brokers := withPorts(b.options.Brokers, b.options.DefaultBrokerPort)
	if brokers != "" && (brokers != "localhost:9092" || merged["bootstrap.servers"] == "") {
		merged["bootstrap.servers"] = brokers
	}
	maps.Copy(merged, b.options.Configuration)
	if side == "consumer" {
		maps.Copy(merged, b.options.ConsumerProperties)
	} else {
		maps.Copy(merged, b.options.ProducerProperties)
		if b.options.Transaction.Prefix != "" {
			maps.Copy(merged, b.options.Transaction.Configuration)
		}
	}
	maps.Copy(merged, binding)
	return merged
}

func (b *binder) decodeProperties(side string, binding map[string]string) (client.Properties, error) {
	merged := b.mergeProperties(side, binding)
	client.DropUnusedSecurity(merged, b.warn)
	var p client.Properties
	if err := merged.Decode(&p); err != nil {
		return p, err
	}
	if err := b.reportUnused(merged); err != nil {
		return p, err
	}
	p.Servers = withPorts(strings.Split(cmp.Or(p.Servers, "localhost"), ","), b.options.DefaultBrokerPort)
	if strings.Contains(p.Servers, "@") {
		return p, client.Invalid("brokers must be host:port; put credentials in configuration.sasl.jaas.config")
	}
	return p, p.Validate()
}

// reportUnused warns of each property that has no effect, unless that could
// weaken security.
func (b *binder) reportUnused(merged sdk.Options) error {
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		option, known := findProperty(name)
		family, _, _ := strings.Cut(name, ".")
		switch {
		case !known && (family == "ssl" || family == "sasl" || family == "security"):
			return client.Invalid("the client property %s is not supported, and ignoring it could weaken security; remove it", name)
		case strings.HasSuffix(name, "serializer.encoding") && !strings.EqualFold(strings.ReplaceAll(merged[name], "-", ""), "UTF8"):
			return client.Invalid("the client property %s: text is always UTF-8 here; remove it, and name the charset in the content type", name)
		case !known:
			b.warn("the client property " + name + " has no meaning here")
		case option.Type == sdk.TypeIgnored:
			b.warn("the client property " + name + " has no meaning here. " + option.Doc)
		}
	}
	return nil
}

// withPorts lists addresses as host:port, without a listener's name before them.
func withPorts(addresses []string, port int) string {
	var complete []string
	for _, address := range addresses {
		if _, rest, found := strings.Cut(address, "://"); found {
			address = rest
		}
		address = strings.TrimSpace(address)
		if address == "" {
			continue
		}
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(port))
		}
		complete = append(complete, address)
	}
	return strings.Join(complete, ",")
}
