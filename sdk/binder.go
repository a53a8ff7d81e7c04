package sdk

import (
	"context"
	"log/slog"
)

// Plugin is a binder's description and constructor.
type Plugin struct {
	Spec Spec
	// Open returns a binder for one configuration. It should check the options
	// and leave connecting to the Bind methods. Its context ends when it returns.
	Open func(context.Context, Config) (Binder, error)
}

// Config is what the host tells a binder when it opens it.
type Config struct {
	// Name is the binder's name in the application's configuration.
	Name string
	// Options holds the values that were set for [Spec.BinderOptions].
	Options Options
	// MaxMessageBytes is the host's limit on one message. A binder applies it
	// to what it expands, such as compressed input.
	MaxMessageBytes int
	// Logger writes to the host's log. It is never nil.
	Logger *slog.Logger
}

// Binder makes producers and consumers on one broker. Its methods may be
// called concurrently. Their contexts bound the call, not what it returns.
//
// The Bind methods connect if there is no live connection. They fail at once
// when the broker cannot be reached, and wrap [ErrInvalid] when trying again
// cannot help.
type Binder interface {
	// BindProducer returns once the destination and its required groups exist.
	BindProducer(context.Context, ProducerSpec) (Producer, error)
	// BindConsumer returns once the subscription exists, so that it gets every
	// message sent from then on.
	BindConsumer(context.Context, ConsumerSpec) (Consumer, error)
	// Close is called last, after every producer and consumer has been closed.
	Close(context.Context) error
}

// Pinger is a [Binder] that can tell whether its broker is reachable.
type Pinger interface {
	Ping(context.Context) error
}

// Deleter is a [Binder] that can remove topology. The conformance suite uses
// it to clean up.
type Deleter interface {
	// Delete removes a destination with the subscriptions and parked messages
	// of the given groups. What does not exist is not an error.
	Delete(ctx context.Context, destination string, groups []string, partitions int) error
}
