package nats_test

import (
	"testing"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/sdk"
)

func TestConformance(t *testing.T) {
	server := testbroker.PrivateNATS(t, testbroker.Options{})
	conformance.Test(t, conformance.Target{
		Command:       conformance.Build(t, "./cmd/streamhost-nats"),
		Options:       sdk.Options{"url": server.Addr(), "ack-wait": "6s"},
		Proxy:         "url",
		RestartBroker: server.Restart,
	})
}
