package config

import (
	"time"

	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

// These declarations, with the tags on Consumer, Producer, Poller and Pipe,
// feed decoding, the JSON Schema and the tables in the manual.

// hostKeys lie under spring.cloud.
type hostKeys struct {
	Definition        string      `option:"function.definition" alias:"stream.function.definition" doc:"The functions to bind. A semicolon separates them, and a bar or comma composes them."`
	RoutingExpression string      `option:"function.routing-expression" alias:"stream.function.routing-expression" doc:"Chooses, for each message, the function that handles it."`
	_                 sdk.Ignored `option:"function.scan" doc:"Functions are registered in code."`
	_                 sdk.Ignored `option:"function.ineligible-definitions" doc:"Only the functions that the application registers are bound."`
	_                 sdk.Ignored `option:"function.expected-content-type" doc:"Set content-type on the output binding."`
	_                 sdk.Ignored `option:"function.preferred-json-mapper" doc:"There is one JSON converter."`
	_                 sdk.Refused `option:"function.configuration" doc:"Map and copy headers in the handler or in middleware."`

	Stream streamKeys `option:"stream"`
}

type streamKeys struct {
	DefaultBinder               string            `option:"default-binder" doc:"The binder, or type of binder, for bindings that name none."`
	Registry                    []string          `option:"registry" doc:"Folders of binder manifests, searched first. A relative one starts at the file that names it."`
	InstanceCount               int               `option:"instance-count" doc:"How many instances share the partitions. Unset, it is 1, or as many as the index needs."`
	InstanceIndex               int               `option:"instance-index" doc:"Which instance this is, from 0. Unset, it is INSTANCE_INDEX, else CF_INSTANCE_INDEX, else 0."`
	InstanceIndexList           []string          `option:"instance-index-list" doc:"Several indexes for this instance, in place of instance-index."`
	DynamicDestinations         []string          `option:"dynamic-destinations" doc:"The only undeclared destinations that may be sent to. Empty allows all."`
	DynamicDestinationCacheSize int               `option:"dynamic-destination-cache-size" default:"10" doc:"How many dynamic destinations stay bound."`
	BindingRetryInterval        time.Duration     `option:"binding-retry-interval" unit:"1s" doc:"If set, a broker that is down does not stop start-up, and its bindings are tried again at least this often."`
	ShutdownGrace               time.Duration     `option:"shutdown-grace" default:"30s" doc:"How long handlers and unconfirmed sends get to finish at shutdown."`
	SendTimeout                 time.Duration     `option:"send-timeout" default:"30s" doc:"The deadline for a send whose context has none."`
	MaxMessageSize              sdk.Size          `option:"max-message-size" default:"64MB" doc:"The largest message that is sent or handled."`
	Renames                     map[string]string `option:"function.bindings" doc:"Other names for functions' bindings, as in process-in-0: orders."`
	Routing                     bool              `option:"function.routing.enabled" default:"false" doc:"The old way to write function.definition: functionRouter."`
	OverrideCloudConnectors     bool              `option:"override-cloud-connectors" default:"false" doc:"Whether a binder's own settings win over a service that the platform has bound."`

	_ sdk.Ignored `option:"function.autodetect" default:"true" doc:"Without function.definition, every function that the application registers is bound."`
	_ sdk.Ignored `option:"function.batch-mode" default:"false" doc:"Set consumer.batch-mode on the binding."`
	_ sdk.Ignored `option:"input-bindings" doc:"An input is bound when the application or a pipe reads it."`
	_ sdk.Ignored `option:"output-bindings" alias:"source" doc:"An output is bound when the application or a pipe asks for it."`
	_ sdk.Ignored `option:"pollable-source" doc:"A polled input is bound when the application asks for it."`
	_ sdk.Ignored `option:"sendto" doc:"It is a message header, not a setting."`
	_ sdk.Ignored `option:"schema" alias:"schema-registry-client" doc:"It is for Spring Cloud's own schema registry. For Confluent's, set a binding's serialization."`
	_ sdk.Ignored `option:"metrics" doc:"Metrics are not sent to a destination."`
	_ sdk.Ignored `option:"integration" doc:"There is no Spring Integration here."`
}

// bindingKeys lie under bindings.<name> and default.
type bindingKeys struct {
	Destination            string `option:"destination" doc:"The exchange, topic or the like. An input may list several with commas. Unset, it is the binding's name."`
	Group                  string `option:"group" doc:"The consumer group. Each group gets every message, and its members share them. Unset, the input is anonymous."`
	ContentType            string `option:"content-type" default:"application/json" doc:"How payloads are converted, unless a message says otherwise."`
	Binder                 string `option:"binder" doc:"The binder, or type of binder."`
	ErrorHandlerDefinition string `option:"error-handler-definition" doc:"The registered error handler that gets messages whose attempts are used up."`

	Serialization map[string]string `option:"serialization" doc:"The properties of Confluent's serializers, such as value.serializer and schema.registry.url, on any binder."`

	Consumer consumerKeys `option:"consumer"`
	Producer producerKeys `option:"producer"`
}

// sharedKeys lie under both consumer and producer.
type sharedKeys struct {
	Headers  string   `option:"header-mode" default:"headers" choices:"headers,none,embeddedHeaders,raw" doc:"How headers travel: as the broker's own, not at all (raw is the old word), or before the payload."`
	MaxBytes sdk.Size `option:"window-bytes" default:"32MB" doc:"The most bytes in flight."`
}

type consumerKeys struct {
	SinceText string `option:"since" doc:"An input without a group reads a log from this time, such as 2026-03-01T08:00:00Z. The log must exist. Unset, it gets what is sent while it runs."`
	Consumer
	Delays []string `option:"retry-delays" doc:"The waits after which a failed message comes back, as in 10s,1m,1h. Meanwhile it holds up no other. none overrides a default."`
	sharedKeys
	Index     int      `option:"instance-index" default:"-1" doc:"Overrides the global value, unless negative."`
	Count     int      `option:"instance-count" default:"-1" doc:"Overrides the global value, unless negative."`
	IndexList []string `option:"instance-index-list" doc:"Overrides the global value."`

	_ sdk.Ignored `option:"retryable-exceptions" doc:"Every error is retried. Return core.Permanent(err) for one that should not be."`
	_ sdk.Ignored `option:"default-retryable" default:"true" doc:"Every error is retried. Return core.Permanent(err) for one that should not be."`
	_ sdk.Ignored `option:"retry-template-name" doc:"Use max-attempts and the back-off settings."`
	_ sdk.Ignored `option:"multiplex" default:"false" doc:"One handler always serves all of an input's destinations."`
}

type producerKeys struct {
	Producer
	sharedKeys
	ErrorChannel bool `option:"error-channel-enabled" doc:"Accepted with either value: a failed send always reaches its caller."`
}

// binderKeys lie under binders.<name>.
type binderKeys struct {
	Type               string            `option:"type" doc:"The type of binder, as a manifest names it. Unset, it is the binder's name."`
	Environment        map[string]string `option:"environment" doc:"Settings that only this binder sees, with whole keys. They override all others."`
	InheritEnvironment bool              `option:"inherit-environment" default:"true" doc:"Whether a binder that has an environment also sees the rest of the configuration."`
	DefaultCandidate   bool              `option:"default-candidate" default:"true" doc:"Whether the binder may serve bindings that name none."`
}

var (
	hostTable    = pick.NewTable(sdk.OptionsOf[hostKeys](), func(name string) []string { return []string{"spring.cloud." + name} })
	bindingTable = pick.NewTable(sdk.OptionsOf[bindingKeys](), nil)
	pollerTable  = pick.NewTable(sdk.OptionsOf[Poller](), nil)
	binderTable  = pick.NewTable(sdk.OptionsOf[binderKeys](), nil)
	pipeTable    = pick.NewTable(sdk.OptionsOf[Pipe](), nil)

	bindingsRoot = property.StreamRoot.With("bindings")
	defaultRoot  = property.StreamRoot.With("default")
	bindersRoot  = property.StreamRoot.With("binders")
	pipesRoot    = property.StreamRoot.With("pipes")
	// pollerRoots are in rising order.
	pollerRoots = []property.Path{property.PollerRoot, property.StreamRoot.With("poller")}

	// bootTypes are the types that Spring Boot's own sections are meant for.
	bootTypes = [][]string{{"rabbit", "rabbitmq"}, {"kafka"}}
)

// Section is a group of the host's own keys, for reference pages and editors.
type Section struct {
	// Prefixes are where the options lie. A * stands for a name of the user's choice.
	Prefixes []string
	Options  []sdk.Option
}

// Sections declares all the keys that the host reads itself.
func Sections() []Section {
	return []Section{
		{[]string{"spring.cloud"}, sdk.OptionsOf[hostKeys]()},
		{[]string{bindingsRoot.With("*").String(), defaultRoot.String()}, sdk.OptionsOf[bindingKeys]()},
		{[]string{pollerRoots[1].String(), pollerRoots[0].String()}, sdk.OptionsOf[Poller]()},
		{[]string{bindersRoot.With("*").String()}, sdk.OptionsOf[binderKeys]()},
		{[]string{pipesRoot.With("*").String()}, sdk.OptionsOf[Pipe]()},
	}
}
