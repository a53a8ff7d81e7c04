package nats

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

var window = sdk.Limit{Messages: 3, Bytes: 1 << 20}

func TestConformance(t *testing.T) {
	s := testbroker.PrivateNATS(t, testbroker.Options{})
	conformance.Test(t, conformance.Target{
		Command:       conformance.Build(t, "./cmd/streamhost-nats"),
		Options:       sdk.Options{"url": s.Addr(), "ack-wait": "4s"},
		Proxy:         "url",
		RestartBroker: s.Restart,
	})
}

func TestReadme(t *testing.T) { sdktest.CheckOptionTables(t, Plugin.Spec, "../../docs/nats.md") }

func TestWrongURLIsInvalidAndSecret(t *testing.T) {
	address := testbroker.PrivateNATS(t, testbroker.Options{}).Nodes[0].HostPort
	for _, url := range []string{"nats://test:hunter2@" + address, "nats://test:hunter2%zz@" + address} {
		_, err := open(t, sdk.Options{"url": url}).BindProducer(t.Context(), sdk.ProducerSpec{Destination: "d"})
		if !errors.Is(err, sdk.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

// The suite holds a message for less than ack-wait.
func TestLeaseIsRenewed(t *testing.T) {
	t.Parallel()
	b := open(t, sdk.Options{"url": testbroker.PrivateNATS(t, testbroker.Options{}).Addr(), "ack-wait": "3s"})
	send(t, b, "a")
	spec := sdk.ConsumerSpec{Destination: "d", Group: "g", Window: window}
	receive(t, join(t, b, spec), 1)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if got, err := join(t, b, spec).Receive(ctx, window); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("another member got %v, %v", got, err)
	}
}

func TestPartitionKeepsItsOrderWhenItsOwnerIsCutOff(t *testing.T) {
	t.Parallel()
	s := testbroker.PrivateNATS(t, testbroker.Options{})
	sent := []string{"a", "b", "c", "d", "e"}
	spec := sdk.ConsumerSpec{Destination: "d", Group: "g", Partitioned: true, InstanceCount: 1, Window: window}
	first := open(t, sdk.Options{"url": s.Addr()})
	send(t, first, sent...)
	receive(t, join(t, first, spec), window.Messages)
	if err := s.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	spec.Window.Messages = len(sent)
	if got := receive(t, join(t, open(t, sdk.Options{"url": s.Addr()}), spec), len(sent)); !slices.Equal(got, sent) {
		t.Errorf("the next owner got %v", got)
	}
}

func open(t *testing.T, options sdk.Options) sdk.Binder {
	b, err := Plugin.Open(t.Context(), sdk.Config{Options: options})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close(context.Background()) })
	return b
}

func send(t *testing.T, b sdk.Binder, payloads ...string) {
	p, err := b.BindProducer(t.Context(), sdk.ProducerSpec{Destination: "d"})
	if err != nil {
		t.Fatal(err)
	}
	for _, payload := range payloads {
		if err := p.Send(t.Context(), sdk.NewBatch([]sdk.Message{{Payload: []byte(payload)}}, func([]error) {})); err != nil {
			t.Fatal(err)
		}
	}
}

func join(t *testing.T, b sdk.Binder, spec sdk.ConsumerSpec) sdk.Consumer {
	c, err := b.BindConsumer(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

func receive(t *testing.T, c sdk.Consumer, count int) (payloads []string) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for len(payloads) < count {
		got, err := c.Receive(ctx, window)
		if err != nil {
			t.Fatalf("after %v: %v", payloads, err)
		}
		for _, d := range got {
			payloads = append(payloads, string(d.Payload))
		}
	}
	return payloads
}
