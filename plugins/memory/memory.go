// Package memory is a binder with a small broker inside it, for development
// and tests. It has groups, competing members, partitions, redelivery, delay,
// expiry and backpressure, and keeps nothing once it is closed.
//
// Its rules for groups, partitions and unroutable messages are those of the
// strictest real broker.
package memory

import (
	"context"
	"fmt"

	"github.com/streamhost/streamhost/sdk"
)

// Plugin is the memory binder. Each binder opened from it is a separate broker.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:          "memory",
		Version:       sdk.Version(),
		Capabilities:  sdk.Capabilities{Delay: true, Expiry: true, Watches: true, CountsFetched: true, Transactions: true, Rosters: true},
		BinderOptions: sdk.OptionsOf[options](),
	},
	Open: open,
}

type options struct {
	MaxMessages  int      `option:"max-messages" default:"65536" doc:"The most messages that one queue holds before senders wait."`
	MaxBytes     sdk.Size `option:"max-bytes" default:"128MB" doc:"The most bytes that one queue holds before senders wait."`
	Transactions bool     `option:"transactions" default:"false" role:"transactions" doc:"Commit each input's results and acks together."`
}

func open(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	var o options
	if err := config.Options.Decode(&o); err != nil {
		return nil, err
	}
	if o.MaxMessages < 1 || o.MaxBytes < 1 {
		return nil, fmt.Errorf("%w: max-messages and max-bytes must be at least 1", sdk.ErrInvalid)
	}
	return &broker{
		capacity:     sdk.Limit{Messages: o.MaxMessages, Bytes: int(o.MaxBytes)},
		maxMessage:   config.MaxMessageBytes,
		log:          config.Logger,
		destinations: map[string]*destination{},
	}, nil
}
