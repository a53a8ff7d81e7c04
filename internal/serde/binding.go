package serde

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// Binding is the places where one side of a binding may have settings for a registry.
type Binding struct {
	Input bool
	// Native is use-native-decoding or use-native-encoding, and Own the binding's serialization.
	Native bool
	Own    map[string]string

	Spec sdk.Spec
	// BinderValues and Values are what is set of the binder's options, and of this side's.
	BinderValues, Values sdk.Options
}

// Spring's ErrorHandlingDeserializer stands for the class that one of these names.
var delegates = []string{"spring.deserializer.key.delegate.class", "spring.deserializer.value.delegate.class"}

// Properties merges them, and is nil if they name no format. Each format is under key.serializer or value.serializer.
func (b Binding) Properties() (merged map[string]string, warnings []string) {
	role, class, other, native, declared := sdk.RoleProducerProperties, ".serializer", ".deserializer", "use-native-encoding", b.Spec.ProducerOptions
	if b.Input {
		role, class, other, native, declared = sdk.RoleConsumerProperties, other, class, "use-native-decoding", b.Spec.ConsumerOptions
	}
	client := map[string]string{}
	collect := func(options []sdk.Option, values sdk.Options, wanted func(sdk.Option) bool) {
		eachProperty(options, values, func(option sdk.Option, key, name string) {
			if wanted(option) && (option.Type != sdk.TypeMap || option.Role == role || option.Role == sdk.RoleProperties) {
				client[name] = values[key]
			}
		})
	}
	prefixed := func(o sdk.Option) bool {
		return slices.ContainsFunc(b.Spec.Prefixes, func(prefix string) bool { return strings.HasPrefix(o.Name, prefix+".") })
	}
	collect(b.Spec.BinderOptions, b.BinderValues, prefixed)
	collect(b.Spec.BinderOptions, b.BinderValues, func(o sdk.Option) bool { return !prefixed(o) })
	collect(declared, b.Values, func(sdk.Option) bool { return true })

	merged = maps.Clone(client)
	maps.DeleteFunc(merged, func(name, _ string) bool { return !isSetting(name) })
	maps.Copy(merged, b.Own)
	for i, part := range []string{"key", "value"} {
		chosen := client[part+class]
		if isErrorHandling(chosen) {
			chosen = client[delegates[i]]
		}
		format, own := formatOf(chosen), cmp.Or(b.Own[part+class], b.Own[part+other])
		if format != "" && part == "value" && !b.Native && own == "" {
			format = ""
			warnings = append(warnings, fmt.Sprintf("value%s has no effect on a binding without %s, whose payloads are converted by content type", class, native))
		}
		delete(merged, part+".deserializer")
		merged[part+".serializer"] = cmp.Or(own, format)
	}
	if merged["key.serializer"] == "" && merged["value.serializer"] == "" {
		if len(b.Own) > 0 && b.Own["schema.registry.url"] == "" {
			warnings = append(warnings, "serialization has no effect without value.serializer or key.serializer")
		}
		return nil, warnings
	}
	return merged, warnings
}

func isErrorHandling(class string) bool {
	return strings.TrimSpace(class) == "org.springframework.kafka.support.serializer.ErrorHandlingDeserializer"
}

// eachProperty visits the client properties that are set, in the order of their
// options. key is that among the values, and name the property's.
func eachProperty(options []sdk.Option, values sdk.Options, visit func(option sdk.Option, key, name string)) {
	for _, option := range options {
		switch option.Role {
		case sdk.RoleProperties, sdk.RoleProducerProperties, sdk.RoleConsumerProperties:
			for key := range values {
				if name, ok := strings.CutPrefix(key, option.Name+"["); ok {
					visit(option, key, strings.TrimSuffix(name, "]"))
				}
			}
		case sdk.RoleKeySerializer, sdk.RoleValueSerializer, sdk.RoleKeyDeserializer, sdk.RoleValueDeserializer:
			if _, set := values[option.Name]; set {
				visit(option, option.Name, string(option.Role))
			}
		default:
		}
	}
}

// ForBinder returns the values without the registry's settings, which a binder
// has no use for. A class is emptied, so that it still hides one that it overrides.
func ForBinder(options []sdk.Option, values sdk.Options) sdk.Options {
	rest, delegated := maps.Clone(values), false
	eachProperty(options, values, func(_ sdk.Option, key, name string) {
		delegated = delegated || name == delegates[1] && formatOf(values[key]) != ""
	})
	eachProperty(options, values, func(_ sdk.Option, key, name string) {
		switch {
		case isSetting(name), slices.Contains(delegates, name) && formatOf(values[key]) != "":
			delete(rest, key)
		case slices.Contains(classProperties, name) && formatOf(values[key]) != "",
			name == "value.deserializer" && isErrorHandling(values[key]) && delegated:
			rest[key] = ""
		}
	})
	return rest
}
