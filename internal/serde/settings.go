package serde

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/internal/suggest"
	"github.com/streamhost/streamhost/sdk"
)

// Part is the key or the value, as the names of settings spell it.
type Part string

// The parts of a message.
const (
	Key   Part = "key"
	Value Part = "value"
)

// The formats.
const (
	Avro       = "avro"
	Protobuf   = "protobuf"
	JSONSchema = "json-schema"
)

// Settings are the properties of Confluent's serializers, under their names.
type Settings struct {
	Connection
	Keys   PartSettings `option:"key"`
	Values PartSettings `option:"value"`

	AutoRegister bool          `option:"auto.register.schemas" default:"true"`
	UseLatest    bool          `option:"use.latest.version" default:"false"`
	LatestTTL    time.Duration `option:"latest.cache.ttl.sec" default:"60" unit:"1s"`
	Normalize    bool          `option:"normalize.schemas" default:"false"`
	// Validate is "true", "false", or empty to check only what is sent.
	Validate string `option:"json.fail.invalid.schema" choices:"true,false"`

	_ sdk.Refused `option:"use.schema.id" default:"-1" doc:"Use use.latest.version, or give the type its schema."`
	_ sdk.Refused `option:"use.latest.with.metadata" doc:"Use use.latest.version, or give the type its schema."`
	_ sdk.Refused `option:"context.name.strategy" doc:"End schema.registry.url with /contexts/.NAME instead."`
	_ sdk.Refused `option:"rule.executors" doc:"A data contract's rules cannot run here."`
	_ sdk.Ignored `option:"specific.avro.reader" alias:"specific.avro.value.type,specific.avro.key.type,specific.protobuf.value.type,specific.protobuf.key.type,derive.type,json.value.type,json.key.type,avro.use.logical.type.converters,avro.remove.java.properties,schema.reflection,latest.compatibility.strict,id.compatibility.strict,max.schemas.per.subject"`
}

// PartSettings are those that keys and values each have.
type PartSettings struct {
	// Format is empty if the part is not in the wire format.
	Format string
	// Strategy is a class's name until [Read] has shortened it to one of the constants.
	Strategy string `option:"subject.name.strategy" default:"TopicNameStrategy"`
	Record   string `option:"record.name"`

	_ sdk.Refused `option:"schema.id.serializer" default:"io.confluent.kafka.serializers.schema.id.PrefixSchemaIdSerializer" doc:"A schema's id goes before the payload, not in a header."`
}

// The ways to name a subject.
const (
	TopicName       = "TopicNameStrategy"
	RecordName      = "RecordNameStrategy"
	TopicRecordName = "TopicRecordNameStrategy"
)

// Connection says how the registry is reached.
type Connection struct {
	URL string `option:"schema.registry.url"`

	BasicSource string `option:"basic.auth.credentials.source" choices:"URL,USER_INFO"`
	UserInfo    string `option:"basic.auth.user.info,secret" alias:"schema.registry.basic.auth.user.info"`

	BearerSource string `option:"bearer.auth.credentials.source" choices:"STATIC_TOKEN,OAUTHBEARER"`
	Token        string `option:"bearer.auth.token,secret"`
	TokenURL     string `option:"bearer.auth.issuer.endpoint.url"`
	ClientID     string `option:"bearer.auth.client.id"`
	ClientSecret string `option:"bearer.auth.client.secret,secret"`
	Scope        string `option:"bearer.auth.scope"`
	Cluster      string `option:"bearer.auth.logical.cluster"`
	IdentityPool string `option:"bearer.auth.identity.pool.id"`

	TrustLocation     string `option:"schema.registry.ssl.truststore.location"`
	TrustPassword     string `option:"schema.registry.ssl.truststore.password,secret"`
	TrustCertificates string `option:"schema.registry.ssl.truststore.certificates"`
	KeyLocation       string `option:"schema.registry.ssl.keystore.location"`
	StorePassword     string `option:"schema.registry.ssl.keystore.password,secret"`
	KeyPassword       string `option:"schema.registry.ssl.key.password,secret"`
	PrivateKey        string `option:"schema.registry.ssl.keystore.key,secret"`
	Chain             string `option:"schema.registry.ssl.keystore.certificate.chain"`
	Identification    string `option:"schema.registry.ssl.endpoint.identification.algorithm" default:"https"`

	_ sdk.Ignored `option:"schema.registry.ssl.truststore.type" alias:"schema.registry.ssl.keystore.type"`
}

// Of returns one part's settings.
func (s *Settings) Of(part Part) *PartSettings {
	if part == Key {
		return &s.Keys
	}
	return &s.Values
}

// declared has each setting's name under that and its aliases.
var declared = func() map[string]string {
	names := map[string]string{}
	for _, option := range sdk.OptionsOf[Settings]() {
		for _, name := range append(option.Aliases, option.Name) {
			names[name] = option.Name
		}
	}
	return names
}()

var classProperties = []string{"key.serializer", "key.deserializer", "value.serializer", "value.deserializer"}

// isSetting also holds for unknown names in the families that could not be ignored safely.
func isSetting(name string) bool {
	return declared[name] != "" || slices.ContainsFunc([]string{"schema.registry.", "basic.auth.", "bearer.auth."},
		func(family string) bool { return strings.HasPrefix(name, family) })
}

// formatOf returns empty text for a class that is not Confluent's.
func formatOf(class string) string {
	class = strings.TrimSpace(class)
	if class == Avro || class == Protobuf || class == JSONSchema {
		return class
	}
	name, ok := strings.CutPrefix(class, "io.confluent.kafka.serializers.")
	if !ok {
		return ""
	}
	name = strings.TrimSuffix(strings.TrimSuffix(name, "Deserializer"), "Serializer")
	return map[string]string{"KafkaAvro": Avro, "protobuf.KafkaProtobuf": Protobuf, "json.KafkaJsonSchema": JSONSchema}[name]
}

// Read checks the properties that [Binding.Properties] returns. Both formats are empty if they name none.
func Read(properties map[string]string) (s Settings, _ error) {
	options := sdk.Options{}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		switch value := properties[name]; {
		case slices.Contains(classProperties, name):
			part, _, _ := strings.Cut(name, ".")
			s.Of(Part(part)).Format = formatOf(value)
			if value != "" && formatOf(value) == "" {
				errs = append(errs, fmt.Errorf("%s: want avro, protobuf, json-schema, or Confluent's class for one of them, not %q", name, value))
			}
		case declared[name] == "":
			errs = append(errs, unknown(name))
		case value != "" || strings.HasSuffix(name, ".algorithm"):
			options[declared[name]] = value
		}
	}
	errs = append(errs, options.Decode(&s))
	for _, part := range []Part{Key, Value} {
		p := s.Of(part)
		p.Strategy = strings.TrimPrefix(strings.TrimSpace(p.Strategy), "io.confluent.kafka.serializers.subject.")
		if !slices.Contains([]string{TopicName, RecordName, TopicRecordName}, p.Strategy) {
			errs = append(errs, fmt.Errorf("%s.subject.name.strategy: want %s, %s or %s, not %q", part, TopicName, RecordName, TopicRecordName, p.Strategy))
		}
	}
	switch format := cmp.Or(s.Values.Format, s.Keys.Format); {
	case format == "":
	case Open == nil:
		errs = append(errs, fmt.Errorf("%s with a schema registry needs this line in the application: import _ %q", format, Import))
	case strings.TrimSpace(s.URL) == "":
		errs = append(errs, fmt.Errorf("%s needs schema.registry.url", format))
	}
	return s, errors.Join(errs...)
}

func unknown(name string) error {
	if nearest, ok := suggest.Nearest(name, slices.Concat(classProperties, slices.Sorted(maps.Keys(declared)))); ok {
		return fmt.Errorf("%s is not a supported setting for a schema registry; did you mean %s?", name, nearest)
	}
	return fmt.Errorf("%s is not a supported setting for a schema registry; remove it", name)
}
