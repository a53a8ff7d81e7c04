package mutants

import "github.com/streamhost/streamhost/sdk"

func declareWaits(spec *sdk.Spec) {
	can := &spec.Capabilities
	can.Waits, can.Returns, can.ReplaysToGroup, can.Delay = true, true, false, false
}

var waitingMutants = []mutant{
	{
		name: "sends a retry to every group", aimedAt: "waits/retry-to-group", spec: declareWaits,
		producerSpec: func(spec *sdk.ProducerSpec) { spec.ReturnTo = "" },
	},
	{
		name: "drops the retry header", aimedAt: "waits/retry-to-group", spec: declareWaits,
		alter: func(_ *refProducer, m *sdk.Message) {
			m.Headers = m.Headers.Without(func(name string) bool { return name == sdk.RetryHeader })
		},
	},
	{
		name: "has one waiting destination for all waits", aimedAt: "waits/kept-apart", spec: declareWaits,
		producerSpec: func(spec *sdk.ProducerSpec) { spec.Waiting = spec.Waiting[max(0, len(spec.Waiting)-1):] },
		consumerSpec: func(spec *sdk.ConsumerSpec, _ *refBinder) { spec.Waiting = spec.Waiting[max(0, len(spec.Waiting)-1):] },
	},
}
