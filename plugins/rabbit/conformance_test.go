package rabbit_test

import (
	"flag"
	"os"
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

var linked = flag.Bool("linked", false, "run the conformance suite on the linked binder instead of its program")

func TestConformance(t *testing.T) {
	target := conformance.Target{Options: sdk.Options{"addresses": testbroker.Rabbit(t)}, Proxy: "addresses"}
	if os.Getenv("STREAMHOST_SOAK") == "1" {
		broker := testbroker.PrivateRabbit(t, testbroker.Options{})
		target.Options["addresses"], target.RestartBroker = broker.Addr(), broker.Restart
	}
	if *linked {
		target.Plugin = &rabbit.Plugin
	} else {
		target.Command = conformance.Build(t, "./cmd/streamhost-rabbit")
	}
	conformance.Test(t, target)
	t.Run("quorum", func(t *testing.T) {
		target.ProducerOptions = sdk.Options{"quorum.enabled": "true", "dlq-quorum.enabled": "true"}
		// Rule 6.3 allows any number of releases, and under the broker's default limit a message is parked after 17.
		target.ProducerOptions["quorum.delivery-limit"] = "1000000"
		target.ConsumerOptions = target.ProducerOptions
		conformance.Test(t, target)
	})
}
