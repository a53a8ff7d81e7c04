package binders

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/sdk"
)

// Options is what a user has set for one side of a binding.
type Options struct {
	Values   sdk.Options
	Warnings []string
	// Serialization has the properties for a schema registry, or is nil. Values lacks them.
	Serialization map[string]string
	declared      []sdk.Option
}

func (o *Options) takeSerialization(b *Binder, binding config.Binding, input, native bool) {
	properties, warnings := serde.Binding{
		Input: input, Native: native, Own: binding.Serialization, Spec: b.Spec, BinderValues: b.values, Values: o.Values,
	}.Properties()
	if b.direction != nil && !native {
		// Serializers are mostly set for the whole binder, and say nothing of a side that is not used.
		switch direction := b.direction(binding); {
		case direction == config.UnknownDirection:
			if binding.Consumer.NativeDecoding || binding.Producer.NativeEncoding {
				warnings = nil // they take effect on the other side
			}
		case (direction == config.Input) != input:
			properties, warnings = nil, nil
		}
	}
	o.Serialization, o.Values, o.Warnings = properties, serde.ForBinder(o.declared, o.Values), append(o.Warnings, warnings...)
}

// ProducerOptions checks and returns an output's.
func (b *Binder) ProducerOptions(binding config.Binding) (o Options, err error) {
	o.declared = b.Spec.ProducerOptions
	if b.standIn {
		return o, nil
	}
	o.Values, o.Warnings, err = b.Config.ProducerOptions(b.Spec, binding.Name)
	o.takeSerialization(b, binding, false, binding.Producer.NativeEncoding)
	return o, errors.Join(err, b.checkHeaderMode("producer", binding.Producer.HeaderMode))
}

// ConsumerOptions checks and returns an input's.
func (b *Binder) ConsumerOptions(binding config.Binding) (o Options, err error) {
	o.declared = b.Spec.ConsumerOptions
	if b.standIn {
		return o, nil
	}
	o.Values, o.Warnings, err = b.Config.ConsumerOptions(b.Spec, binding.Name)
	o.takeSerialization(b, binding, true, binding.Consumer.NativeDecoding)
	return o, errors.Join(err, b.checkHeaderMode("consumer", binding.Consumer.HeaderMode))
}

func (b *Binder) checkHeaderMode(side string, mode sdk.HeaderMode) error {
	if mode == sdk.EmbeddedHeaders && !b.Spec.Capabilities.HeaderModes {
		return fmt.Errorf("%s.header-mode: the %s binder cannot embed headers; remove the setting", side, b.Spec.Name)
	}
	return nil
}

// DecodeRoles fills a struct whose option tags name roles instead of options.
func (o Options) DecodeRoles(into any) error {
	byRole := sdk.Options{}
	for _, option := range o.declared {
		value, set := o.Values[option.Name]
		if !set && option.Default != "" {
			value, _ = option.Normalize(option.Default)
		}
		if option.Role != "" && value != "" {
			byRole[string(option.Role)] = value
		}
	}
	return byRole.Decode(into)
}

// NameOf returns the name of the option that has a role.
func (o Options) NameOf(role sdk.Role) string {
	for _, option := range o.declared {
		if option.Role == role {
			return option.Name
		}
	}
	return ""
}

func asksForTransactions(spec sdk.Spec, set sdk.Options) bool {
	return spec.Capabilities.Transactions && slices.ContainsFunc(spec.BinderOptions, func(option sdk.Option) bool {
		value := cmp.Or(set[option.Name], option.Default)
		return option.Role == sdk.RoleTransactions && value != "" && value != "false"
	})
}
