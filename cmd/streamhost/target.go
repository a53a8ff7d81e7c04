package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

const nameArgument = "the name of a binding or destination"

// target is what NAME stands for: a binding, or else a destination, for which one is made up.
type target struct {
	config.Binding
	app    *app
	cfg    *config.Config
	plugin plugin
	// pairs are the settings that the command lays over the configuration.
	pairs []string
}

// findTarget resolves a name. A destination takes on the one binding that adopt accepts, if there is just one.
func (a *app) findTarget(ctx context.Context, name string, adopt func(config.Binding) bool) (*target, error) {
	cfg, manifests, err := a.loadWithRegistry()
	if err != nil {
		return nil, err
	}
	t := &target{app: a, cfg: cfg}
	if t.Binding, err = cfg.Binding(name); err != nil {
		return nil, err
	}
	if !t.Declared {
		t.declare(adopt)
	}
	t.plugin, err = a.pluginFor(ctx, cfg, manifests, t.Binding)
	return t, err
}

// declare makes a binding for a destination, on the binder that the configuration uses for it.
func (t *target) declare(adopt func(config.Binding) bool) {
	var adopted []config.Binding
	var binders []string
	for _, other := range t.neighbours() {
		binders = append(binders, other.Binder)
		if adopt != nil && adopt(other) {
			adopted = append(adopted, other)
		}
	}
	destination := t.Destination
	binders = slices.Compact(binders)
	switch {
	case t.app.binder == "" && len(adopted) == 1:
		t.Binding = adopted[0]
		t.Destination = destination
	case strings.ContainsAny(t.Name, "[]=|"): // a key cannot hold these
		t.Name = "command-line-destination"
	}
	t.set("destination", destination)
	if t.app.binder == "" && len(binders) == 1 && binders[0] != "" {
		t.Binder = binders[0]
		t.set("binder", t.Binder)
	}
}

// set overrides one of the binding's keys.
func (t *target) set(key string, value any) {
	t.pairs = append(t.pairs, fmt.Sprintf("streamhost.bindings[%s].%s=%v", t.Name, key, value))
}

// asOutput lets the binding send, even if it was written as an input.
func (t *target) asOutput() {
	t.set("producer.auto-startup", true)
	t.mirror("producer", t.plugin.spec.ProducerOptions)
	t.mirrorSerialization(false)
}

// asInput lets the binding receive for a group, or for none, even if it was written as an output.
func (t *target) asInput(group string) {
	t.Group = group
	t.set("group", group)
	t.set("error-handler-definition", "")
	t.set("consumer.auto-startup", true)
	t.set("consumer.batch-mode", false)
	t.set("consumer.retry-delays", "none")
	t.mirror("consumer", t.plugin.spec.ConsumerOptions)
	t.mirrorSerialization(true)
	instances := t.Consumer.InstanceCount
	switch p := t.Producer; {
	case group == "":
		instances = 1
		t.set("consumer.partitioned", false)
		t.set("consumer.partition-count", 0)
		t.set("consumer.instance-count", instances)
		t.set("consumer.instance-index-list[0]", 0)
	case !t.Consumer.Partitioned && slices.Contains(p.RequiredGroups, group) && cmp.Or(p.PartitionKeyExpression, p.PartitionKeyExtractorName) != "":
		// The output keeps a subscription for each of this group's partitions.
		instances = p.PartitionCount
		t.set("consumer.partitioned", true)
		t.set("consumer.partition-count", 0)
		t.set("consumer.instance-count", instances)
		for i := range p.PartitionCount {
			t.set(fmt.Sprintf("consumer.instance-index-list[%d]", i), i)
		}
	}
	// A binder that has to create the destination sizes it by instances times
	// concurrency, and it must suit the application. One key keeps the order all the same.
	concurrency := max(1, t.partitionsWanted()/instances)
	t.set("consumer.concurrency", concurrency)
	if concurrency == 1 && !t.raisesConcurrency() {
		t.set("consumer.ordering", config.OrderingPartition)
	} else {
		t.set("consumer.ordering", config.OrderingKey)
		t.set("consumer.ordering-key-expression", "'all'")
	}
}

func (t *target) raisesConcurrency() bool {
	values, _, _ := t.plugin.ConsumerOptions(t.plugin.spec, t.Name) // the host reports any fault
	return slices.ContainsFunc(t.plugin.spec.ConsumerOptions, func(option sdk.Option) bool {
		return option.Role == sdk.RoleMaxConcurrency && cmp.Or(values[option.Name], option.Default) != ""
	})
}

// partitionsWanted is the most partitions that a binding of the destination would create.
func (t *target) partitionsWanted() (most int) {
	for _, b := range append(t.neighbours(), t.Binding) {
		if b.Binder == t.Binder {
			most = max(most, b.Producer.PartitionCount, b.Consumer.PartitionCount, b.Consumer.InstanceCount*b.Consumer.Concurrency)
		}
	}
	return most
}

// neighbours returns the declared bindings that have the target's destination.
func (t *target) neighbours() (bindings []config.Binding) {
	for _, name := range t.cfg.BindingNames() {
		if other, err := t.cfg.Binding(name); err == nil && slices.Contains(other.Destinations(), t.Destination) {
			bindings = append(bindings, other)
		}
	}
	return bindings
}

// mirror gives one side of the binding the binder's options that only the other
// side sets, such as a prefix, so that both mean the same thing at the broker.
func (t *target) mirror(side string, declared []sdk.Option) {
	// The host reports faults in the side that is used.
	own, _, _ := t.plugin.ConsumerOptions(t.plugin.spec, t.Name)
	other, _, _ := t.plugin.ProducerOptions(t.plugin.spec, t.Name)
	if side == "producer" {
		own, other = other, own
	}
	for _, option := range declared {
		_, isSet := own[option.Name]
		usable := option.Role == "" && option.Type != sdk.TypeIgnored && option.Type != sdk.TypeRefused
		if value := other[option.Name]; value != "" && !isSet && usable {
			t.pairs = append(t.pairs, fmt.Sprintf("streamhost.%s.bindings[%s].%s.%s=%s", t.plugin.spec.Name, t.Name, side, option.Name, value))
		}
	}
}

// newHost returns a host that gives up at once when the broker cannot be reached.
func (t *target) newHost() (*core.Host, error) {
	for _, name := range t.cfg.BindingNames() { // a host starts these by itself, to move what is due
		if other, err := t.cfg.Binding(name); err == nil && other.Name != t.Name && other.Producer.MaxDelay > 0 {
			t.pairs = append(t.pairs, fmt.Sprintf("streamhost.bindings[%s].producer.auto-startup=false", name))
		}
	}
	// The host prefers NAME-in-0 and NAME-out-0 to NAME, so both are made to mean it.
	cfg, err := t.app.load(config.Set(t.pairs...), config.Set(
		fmt.Sprintf("streamhost.function.bindings[%s-in-0]=%[1]s", t.Name),
		fmt.Sprintf("streamhost.function.bindings[%s-out-0]=%[1]s", t.Name)))
	if err != nil {
		return nil, err
	}
	cfg.BindingRetryInterval = 0
	return t.app.newHost(cfg)
}

// warnIfPrivate tells of a binder whose messages never leave this command.
func (t *target) warnIfPrivate() {
	if can := t.plugin.spec.Capabilities; !can.Shared && !can.Durable {
		t.app.console.say("warning: the %s binder keeps its messages inside one process, so no other program shares them with this one", t.plugin.Type)
	}
}
