package conformance

import (
	"reflect"

	"github.com/streamhost/streamhost/sdk"
)

// need is a condition under which an optional case runs.
type need struct {
	name string
	met  func(*runner) bool
	// lacking is the reason for skipping.
	lacking string
	// disruptive cases would disturb any that ran beside them.
	disruptive bool
}

var (
	durable        = capability("Durable")
	shared         = capability("Shared")
	retains        = capability("Retains")
	rebalances     = capability("Rebalances")
	delays         = capability("Delay")
	expires        = capability("Expiry")
	fairPartitions = capability("FairPartitions")
	watches        = capability("Watches")
	countsFetched  = capability("CountsFetched")
	headerModes    = capability("HeaderModes")

	killable = need{
		name: "a program", met: func(r *runner) bool { return r.killable },
		lacking: "the binder is linked in process, so there is no program to kill",
	}
	restartable = need{
		name: "a restart command", met: func(r *runner) bool { return r.RestartBroker != nil },
		lacking: "no command to restart the broker was given", disruptive: true,
	}
	cuttable = need{
		name: "a cut command", met: func(r *runner) bool { return r.CutConnections != nil },
		lacking: "no command to cut the broker's connections was given", disruptive: true,
	}
)

// capability needs the field of [sdk.Capabilities] with that name.
func capability(name string) need {
	return need{
		name: name, lacking: "the binder does not declare " + name,
		met: func(r *runner) bool { return reflect.ValueOf(r.spec.Capabilities).FieldByName(name).Bool() },
	}
}

// implementing needs an optional interface. Only a call shows whether a program
// has one, so the case itself skips.
func implementing(name string) []need {
	return []need{{name: name, met: func(*runner) bool { return true }}}
}

func capabilityNames(capabilities sdk.Capabilities) []string {
	names := []string{}
	for field, value := range reflect.ValueOf(capabilities).Fields() {
		if value.Bool() {
			names = append(names, field.Name)
		}
	}
	return names
}
