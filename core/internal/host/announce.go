package host

import "fmt"

// announce logs what each binding has come to mean, since much of that is defaults.
func (h *Host) announce() {
	for _, in := range h.inputs {
		b, partitions := in.Binding, "all"
		switch c := b.Consumer; {
		case b.Group != "" && in.Binder().Spec.Capabilities.Rebalances, c.PartitionCount > 0:
			partitions = "shared by the group"
		case c.Partitioned:
			partitions = fmt.Sprint(c.InstanceIndexes, " of ", c.InstanceCount)
		}
		in.Observer.Log.Info("input", "destination", b.Destination, "group", b.Group, "binder", in.Binder().Config.Name, "partitions", partitions)
		if !b.Declared && b.Group == "" && h.Binders.StandIn == nil {
			in.Observer.Log.Warn("the input is not configured, so it has no group, and misses what is sent while it is away",
				"hint", fmt.Sprintf("set streamhost.bindings.%s.group", b.Name))
		}
	}
	for _, out := range h.Outputs.Bindings() {
		if b := out.Binding; out.Binder() != nil { // else it was made meanwhile
			out.Observer.Log.Info("output", "destination", b.Destination, "binder", out.Binder().Config.Name, "partitions", out.Partitions())
		}
	}
}
