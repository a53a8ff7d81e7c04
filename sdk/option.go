package sdk

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk/internal/normal"
)

// Option declares one setting. The declaration feeds validation, decoding,
// the hiding of secrets and the reference manual. [OptionsOf] makes them from
// a struct.
type Option struct {
	// Name is in kebab case, with dots between levels.
	Name string
	Type OptionType
	// Default is written as a user would write it.
	Default string
	// Doc is a sentence for users. For an ignored or refused option it says why,
	// and what to do instead.
	Doc string
	// Choices are the only values allowed, in any case.
	Choices []string
	// Aliases are older names with the same meaning.
	Aliases []string
	// Unit is what a duration written as a bare number counts. Zero means milliseconds.
	Unit   time.Duration
	Secret bool
	// Role asks the host to act on the option.
	Role Role
}

// Normalize checks one value as a user wrote it, by Spring's rules, and returns
// its plain form: true or false, a decimal number, a size in bytes, a duration
// such as 1500ms, or a choice as it was declared. Text is left as it is.
func (o Option) Normalize(text string) (string, error) {
	trimmed := strings.TrimSpace(text)
	plain, want := text, ""
	switch o.Type {
	case TypeRefused:
		if !strings.EqualFold(trimmed, o.Default) {
			return "", errors.New("not supported: " + o.Doc)
		}
	case TypeBool:
		plain, want = normal.Bool(trimmed), "true or false"
	case TypeInt:
		plain, want = normal.Int(trimmed), "a whole number"
	case TypeFloat:
		plain, want = normal.Float(trimmed), "a number"
	case TypeSize:
		plain, want = normal.Size(trimmed), "a size such as 1024, 16KB or 1MB"
	case TypeDuration:
		plain, want = normal.Duration(trimmed, o.Unit), "a duration such as 500ms or 5s"
	case TypeText:
		if len(o.Choices) > 0 {
			plain, want = normal.Choice(trimmed, o.Choices), "one of "+strings.Join(o.Choices, ", ")
		}
	}
	switch {
	case want == "" || plain != "":
		return plain, nil
	case o.Secret:
		return "", errors.New("want " + want)
	default:
		return "", fmt.Errorf("want %s, not %q", want, text)
	}
}

// OptionType is the kind of value that an option takes.
type OptionType string

// The types of option.
const (
	TypeText     OptionType = "text"
	TypeBool     OptionType = "bool"
	TypeInt      OptionType = "int"
	TypeFloat    OptionType = "float"
	TypeDuration OptionType = "duration"
	TypeSize     OptionType = "size"
	TypeList     OptionType = "list"
	TypeMap      OptionType = "map"
	TypeIgnored  OptionType = "ignored"
	TypeRefused  OptionType = "refused"
)

// Size is the field type for a number of bytes, written as 1024, 16KB or 1MB.
type Size int64

// Ignored is the field type for a setting that has no meaning here. Setting it,
// or any key below it, draws a warning.
type Ignored struct{}

// Refused is the field type for a setting that the binder cannot honour.
// Setting it to anything but its default, or setting any key below it, stops start-up.
type Refused struct{}

// Role is a job that the host does for a binder's option, because it concerns
// handlers or payloads, which a binder never sees.
type Role string

// Roles for producer options. Each such option is an expression that the host
// evaluates for every message.
const (
	// RoleRoute fills [Message.Route].
	RoleRoute Role = "route"
	// RoleKey fills [Message.Key].
	RoleKey Role = "key"
	// RoleDelay fills [Message.Delay], in milliseconds.
	RoleDelay Role = "delay"
)

// RoleTransactions is for a binder option. Any value but empty or false makes
// every input of the binder [ConsumerSpec.Transactional].
const RoleTransactions Role = "transactions"

// Roles for consumer options.
const (
	// RoleWindow (int) sets the count in [ConsumerSpec.Window], which the host
	// raises to fit a batch or its concurrency.
	RoleWindow Role = "window"
	// RoleBatchSize (int) is the most messages that a batch handler gets.
	RoleBatchSize Role = "batch-size"
	// RoleBatchWait (duration) is how long the host waits to fill a batch.
	RoleBatchWait Role = "batch-wait"
	// RoleMaxConcurrency (int) raises the number of handlers that may run side by side.
	RoleMaxConcurrency Role = "max-concurrency"
	// RoleRebindInterval (duration) is the longest wait between attempts to bind again.
	RoleRebindInterval Role = "rebind-interval"
	// RoleRequeue (bool) releases failed messages instead of parking them.
	RoleRequeue Role = "requeue"
)

// Roles for the options that hold the properties of a broker's Java client. The host takes
// those for a schema registry out of them. Options under [Spec.Prefixes] give way to the other
// binder options, those to a binding's, and earlier ones to later ones.
const (
	// RoleProperties (map) has properties for both sides, and the next two for one.
	RoleProperties         Role = "properties"
	RoleProducerProperties Role = "producer-properties"
	RoleConsumerProperties Role = "consumer-properties"
	// RoleKeySerializer (text) and those that follow set the one property of that name.
	RoleKeySerializer     Role = "key.serializer"
	RoleValueSerializer   Role = "value.serializer"
	RoleKeyDeserializer   Role = "key.deserializer"
	RoleValueDeserializer Role = "value.deserializer"
)

// OptionsOf declares an option for each field of the struct T that has an
// option tag. A nested struct adds a level to the name, and an embedded one
// adds its fields.
//
//	type options struct {
//		URL      string        `option:"url" default:"nats://localhost" doc:"The server."`
//		Password string        `option:"password,secret"`
//		Timeout  time.Duration `option:"timeout" default:"30" unit:"1s" alias:"wait"`
//		Storage  string        `option:"storage" default:"file" choices:"file,memory"`
//		Prefetch int           `option:"prefetch" role:"window"`
//		_        sdk.Ignored   `option:"pool-size" doc:"One connection serves all bindings."`
//	}
//
// A field is a string, bool, integer, float, [time.Duration] or [Size], or a
// pointer to one, which stays nil when the option has no value; a []string or
// map[string]string; or [Ignored] or [Refused]. OptionsOf panics on any other,
// since that is a mistake in the program.
func OptionsOf[T any]() []Option {
	var options []Option
	for _, field := range optionFields(reflect.TypeFor[T](), "", nil) {
		options = append(options, field.Option)
	}
	return options
}

type optionField struct {
	Option
	index []int
}

var knownFields sync.Map

// fieldsOf reads a struct's tags once, since a host decodes it for every binding.
func fieldsOf(structure reflect.Type) []optionField {
	fields, known := knownFields.Load(structure)
	if !known {
		fields, _ = knownFields.LoadOrStore(structure, optionFields(structure, "", nil))
	}
	return fields.([]optionField)
}

func optionFields(structure reflect.Type, prefix string, index []int) []optionField {
	var fields []optionField
	for field := range structure.Fields() {
		tag, tagged := field.Tag.Lookup("option")
		name, flag, _ := strings.Cut(tag, ",")
		at := slices.Concat(index, field.Index)
		optionType := optionTypeOf(field.Type)
		nested := optionType == "" && field.Type.Kind() == reflect.Struct
		switch {
		case nested && tagged:
			fields = append(fields, optionFields(field.Type, prefix+name+".", at)...)
		case nested && field.Anonymous:
			fields = append(fields, optionFields(field.Type, prefix, at)...)
		case !tagged:
		case optionType == "":
			panic(fmt.Sprintf("sdk: option %q cannot have type %s; see sdk.OptionsOf", prefix+name, field.Type))
		case flag != "" && flag != "secret":
			panic(fmt.Sprintf("sdk: option %q has the flag %q; the only one is secret", prefix+name, flag))
		default:
			unit, err := time.ParseDuration(cmp.Or(field.Tag.Get("unit"), "0"))
			if err != nil {
				panic(fmt.Sprintf("sdk: option %q needs a unit such as 1s: %v", prefix+name, err))
			}
			option := Option{
				Name: prefix + name, Type: optionType, Secret: flag == "secret", Unit: unit,
				Default: field.Tag.Get("default"), Doc: field.Tag.Get("doc"), Role: Role(field.Tag.Get("role")),
				Choices: normal.Split(field.Tag.Get("choices")),
			}
			for _, alias := range normal.Split(field.Tag.Get("alias")) {
				option.Aliases = append(option.Aliases, prefix+alias)
			}
			fields = append(fields, optionField{option, at})
		}
	}
	return fields
}

var optionTypes = map[reflect.Type]OptionType{
	reflect.TypeFor[time.Duration]():     TypeDuration,
	reflect.TypeFor[Size]():              TypeSize,
	reflect.TypeFor[[]string]():          TypeList,
	reflect.TypeFor[map[string]string](): TypeMap,
	reflect.TypeFor[Ignored]():           TypeIgnored,
	reflect.TypeFor[Refused]():           TypeRefused,
}

func optionTypeOf(t reflect.Type) OptionType {
	if t.Kind() == reflect.Pointer && t.Elem().Kind() != reflect.Slice && t.Elem().Kind() != reflect.Map {
		t = t.Elem()
	}
	if known, ok := optionTypes[t]; ok {
		return known
	}
	switch t.Kind() {
	case reflect.String:
		return TypeText
	case reflect.Bool:
		return TypeBool
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return TypeInt
	case reflect.Float32, reflect.Float64:
		return TypeFloat
	default:
		return ""
	}
}
