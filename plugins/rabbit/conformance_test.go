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
	// Rule 6.3 allows any number of releases, and under the broker's default limit a message is parked after 17.
	quorum := sdk.Options{"quorum.enabled": "true", "dlq-quorum.enabled": "true", "quorum.delivery-limit": "1000000"}
	for name, options := range map[string]sdk.Options{"classic": nil, "quorum": quorum} {
		t.Run(name, func(t *testing.T) {
			target := conformance.Target{
				Options: sdk.Options{"addresses": testbroker.Rabbit(t)}, ProducerOptions: options, ConsumerOptions: options, Proxy: "addresses",
			}
			if os.Getenv("STREAMHOST_SOAK") == "1" {
				t.Parallel()
				// A delayed message that falls due while the node starts may otherwise be tried again only after three minutes.
				broker := testbroker.PrivateRabbit(t, testbroker.Options{ErlangFlags: []string{"-rabbit dead_letter_worker_publisher_confirm_timeout 5000"}})
				target.Options["addresses"], target.RestartBroker = broker.Addr(), broker.Restart
			}
			if *linked {
				target.Plugin = &rabbit.Plugin
			} else {
				target.Command = conformance.Build(t, "./cmd/streamhost-rabbit")
			}
			conformance.Test(t, target)
		})
	}
}
