package kafka_test

import (
	"flag"
	"os"
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/plugins/kafka"
)

var linked = flag.Bool("linked", false, "run the conformance suite on the linked binder instead of the plugin program")

func TestConformance(t *testing.T) {
	target := conformance.Target{Options: optionsOf("brokers="+testbroker.Kafka(t), property("session.timeout.ms", "6000"))}
	t.Parallel()
	if *linked {
		target.Plugin = &kafka.Plugin
	} else {
		target.Command = conformance.Build(t, "./cmd/streamhost-kafka")
	}
	if os.Getenv("STREAMHOST_SOAK") == "1" {
		// This keeps the port until the suite's proxy takes it.
		advertised := newProxy(t, "", "")
		broker := testbroker.PrivateKafka(t, testbroker.Options{Config: []string{"advertised.listeners=PLAINTEXT://" + advertised.Addr()}})
		advertised.Close()
		target.Options["brokers"], target.Proxy, target.ProxyAt = broker.Addr(), "brokers", advertised.Addr()
		target.RestartBroker = broker.Restart
	}
	conformance.Test(t, target)
}
