package rig

import (
	"reflect"

	"github.com/streamhost/streamhost/sdk"
)

// Need is a condition under which an optional case runs.
type Need struct {
	Name string
	Met  func(*Rig) bool
	// Lacking is the reason for skipping.
	Lacking string
	// disruptive is set for outages, and says whether they reach beyond the case.
	disruptive func(*Rig) bool
}

// What cases need.
var (
	Durable        = Capability("Durable")
	Shared         = Capability("Shared")
	Retains        = Capability("Retains")
	Rebalances     = Capability("Rebalances")
	Delays         = Capability("Delay")
	Expires        = Capability("Expiry")
	FairPartitions = Capability("FairPartitions")
	Watches        = Capability("Watches")
	CountsFetched  = Capability("CountsFetched")
	Transactions   = Capability("Transactions")
	HeaderModes    = Capability("HeaderModes")

	Killable = Need{
		Name: "a program", Met: func(r *Rig) bool { return r.Killable },
		Lacking: "the binder is linked in process, so there is no program to kill",
	}
	Restartable = Need{
		Name: "a restart command", Met: func(r *Rig) bool { return r.RestartBroker != nil },
		Lacking: "no command to restart the broker was given", disruptive: func(*Rig) bool { return true },
	}
	Cuttable = Need{
		Name: "the proxy or a cut command", Met: func(r *Rig) bool { return r.CutConnections != nil || r.Proxied },
		Lacking:    "no command to cut the broker's connections was given, and no option for the proxy",
		disruptive: func(r *Rig) bool { return r.CutConnections != nil || r.SharedProxy != nil },
	}
	Proxied = Need{
		Name: "the proxy", Met: func(r *Rig) bool { return r.Proxied },
		Lacking: "no option for the proxy was given", disruptive: func(r *Rig) bool { return r.SharedProxy != nil },
	}

	Ordered      = Unwaived("Unordered")
	NoDuplicates = Unwaived("Duplicates")
	Partitions   = Unwaived("NoPartitions")
	KeepsPlace   = Need{
		Name: "no ReleaseLosesPlace", Lacking: "the binder declares ReleaseLosesPlace or Unordered",
		Met: func(r *Rig) bool { return !r.Spec.Capabilities.ReleaseLosesPlace && !r.Spec.Capabilities.Unordered },
	}
)

// Capability needs the field of [sdk.Capabilities] with that name.
func Capability(name string) Need {
	return Need{
		Name: name, Lacking: "the binder does not declare " + name,
		Met: func(r *Rig) bool { return reflect.ValueOf(r.Spec.Capabilities).FieldByName(name).Bool() },
	}
}

// Implementing needs an optional interface. Only a call shows whether a program
// has one, so the case itself skips.
func Implementing(name string) []Need {
	return []Need{{Name: name, Met: func(*Rig) bool { return true }}}
}

// CapabilityNames lists those that are declared.
func CapabilityNames(capabilities sdk.Capabilities) []string {
	names := []string{}
	for field, value := range reflect.ValueOf(capabilities).Fields() {
		if value.Bool() {
			names = append(names, field.Name)
		}
	}
	return names
}

// Unwaived needs the binder not to declare the field of [sdk.Capabilities] with that name.
func Unwaived(name string) Need {
	return Need{Name: "no " + name, Lacking: "the binder declares " + name, Met: func(r *Rig) bool { return !Capability(name).Met(r) }}
}

// Limit needs the field of [sdk.Limits] with that name.
func Limit(name string) []Need {
	return []Need{{
		Name: "a limit on " + name, Lacking: "the binder declares no limit on " + name,
		Met: func(r *Rig) bool { return reflect.ValueOf(r.Spec.Limits).FieldByName(name).Int() > 0 },
	}}
}

// Outage reports whether the need is for an outage.
func (n Need) Outage() bool { return n.disruptive != nil }

// Disrupts reports whether the need is for an outage that reaches beyond its case.
func (n Need) Disrupts(r *Rig) bool { return n.disruptive != nil && n.disruptive(r) }
