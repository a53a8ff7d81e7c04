// Package testbinder drives a linked binder in its own tests, and has those that the NATS and Redis binders share.
package testbinder

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// Destination is the one that a [Client] uses.
const Destination = "d"

// Client is an open binder, which closes with its test.
type Client struct {
	sdk.Binder
	t *testing.T
}

// Open opens a binder.
func Open(t *testing.T, plugin sdk.Plugin, options sdk.Options) *Client {
	t.Helper()
	b, err := plugin.Open(t.Context(), sdk.Config{Options: options, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = b.Close(context.Background()) })
	return &Client{b, t}
}

// Try sends messages through a new producer, and returns their outcomes, or the error of the bind for each.
func (c *Client) Try(spec sdk.ProducerSpec, messages ...sdk.Message) []error {
	spec.Destination = Destination
	p, err := c.BindProducer(c.t.Context(), spec)
	if err != nil {
		return slices.Repeat([]error{err}, len(messages))
	}
	defer p.Close(c.t.Context())
	return sdk.SendAndWait(c.t.Context(), messages, p.Send)
}

// Send sends payloads, which must be confirmed.
func (c *Client) Send(spec sdk.ProducerSpec, payloads ...string) {
	c.t.Helper()
	var messages []sdk.Message
	for _, payload := range payloads {
		messages = append(messages, sdk.Message{Payload: []byte(payload), Partition: max(spec.PartitionCount-1, 0)})
	}
	testkit.Must(c.t, errors.Join(c.Try(spec, messages...)...))
}

// Member is a bound consumer.
type Member struct {
	sdk.Consumer
	t *testing.T
}

// Join binds a consumer with room for so many messages.
func (c *Client) Join(spec sdk.ConsumerSpec, window int) *Member {
	c.t.Helper()
	spec.Destination, spec.Window = Destination, sdk.Limit{Messages: window, Bytes: 1 << 20}
	consumer, err := c.BindConsumer(c.t.Context(), spec)
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { _ = consumer.Close(c.t.Context()) })
	return &Member{consumer, c.t}
}

// Next returns the next delivery.
func (m *Member) Next() sdk.Delivery {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), testkit.Patience)
	defer cancel()
	got, err := m.Receive(ctx, sdk.Limit{Messages: 1, Bytes: 1})
	testkit.Must(m.t, err)
	return got[0]
}

// Expect receives these payloads, in order.
func (m *Member) Expect(payloads ...string) (got []sdk.Delivery) {
	m.t.Helper()
	for _, want := range payloads {
		d := m.Next()
		if string(d.Payload) != want {
			m.t.Fatalf("got %.40q, want %.40q, after %d others", d.Payload, want, len(got))
		}
		got = append(got, d)
	}
	return got
}

// Ack acks deliveries, and waits until the broker knows.
func (m *Member) Ack(deliveries ...sdk.Delivery) {
	m.t.Helper()
	for _, d := range deliveries {
		if failures, err := m.Settle(m.t.Context(), []sdk.Settlement{{Token: d.Token, Action: sdk.Ack}}); err != nil || failures != nil {
			m.t.Fatal(failures, err)
		}
	}
	_, err := m.Consumer.(sdk.Backlogger).Backlog(m.t.Context())
	testkit.Must(m.t, err)
}
