package kafka_test

import (
	"flag"
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/sdk"
)

var linked = flag.Bool("linked", false, "run the conformance suite on the linked binder instead of the plugin program")

func TestConformance(t *testing.T) {
	target := conformance.Target{Options: sdk.Options{"brokers": testbroker.Kafka(t)}}
	if *linked {
		target.Plugin = &kafka.Plugin
	} else {
		target.Command = conformance.Build(t, "./cmd/streamhost-kafka")
	}
	conformance.Test(t, target)
}
