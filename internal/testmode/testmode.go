// Package testmode holds the switches that streamtest sets on a host, and that
// applications cannot reach.
package testmode

import (
	"context"

	"github.com/streamhost/streamhost/sdk"
)

// Mode changes how a host runs. The zero value changes nothing.
type Mode struct {
	// Binder stands in for every configured binder.
	Binder *sdk.Plugin
	// SkipBackOff retries failed messages at once.
	SkipBackOff bool
	// AckAtOnce keeps acks from gathering, which would move a test's fake clock.
	AckAtOnce bool
	// SkipSendMiddleware is for the host that stands for other services.
	SkipSendMiddleware bool
	// AwaitSends, if not nil, is set to a function that waits until the running outputs are empty.
	AwaitSends *func(context.Context)
}

type key struct{}

// With returns a context that puts the host which is started with it into the mode.
func With(ctx context.Context, mode Mode) context.Context {
	return context.WithValue(ctx, key{}, mode)
}

// From returns the mode that With has set.
func From(ctx context.Context) Mode {
	mode, _ := ctx.Value(key{}).(Mode)
	return mode
}
