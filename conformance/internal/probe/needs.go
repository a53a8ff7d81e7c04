package probe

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
	// disruptive cases would disturb any that ran beside them.
	disruptive bool
}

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
	HeaderModes    = Capability("HeaderModes")

	Killable = Need{
		Name: "a program", Met: func(r *Rig) bool { return r.Killable },
		Lacking: "the binder is linked in process, so there is no program to kill",
	}
	Restartable = Need{
		Name: "a restart command", Met: func(r *Rig) bool { return r.RestartBroker != nil },
		Lacking: "no command to restart the broker was given", disruptive: true,
	}
	Cuttable = Need{
		Name: "a cut command", Met: func(r *Rig) bool { return r.CutConnections != nil },
		Lacking: "no command to cut the broker's connections was given", disruptive: true,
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

func CapabilityNames(capabilities sdk.Capabilities) []string {
	names := []string{}
	for field, value := range reflect.ValueOf(capabilities).Fields() {
		if value.Bool() {
			names = append(names, field.Name)
		}
	}
	return names
}
