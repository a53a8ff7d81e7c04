// Package nats is the binder for NATS JetStream.
package nats

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
)

type options struct {
	URL      string        `option:"url,secret" default:"nats://localhost:4222" doc:"The servers, with commas between, and any user and password or token."`
	Replicas int           `option:"replicas" default:"1" doc:"How many servers keep each new stream."`
	MaxAge   time.Duration `option:"max-age" default:"0" doc:"How long a new stream keeps a message, consumed or not. 0 is for ever."`
	AckWait  time.Duration `option:"ack-wait" default:"30s" doc:"How long a dead member keeps its messages from the others. At least 1s, and the same for all members."`
}

// Plugin is the NATS binder.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:          "nats",
		Version:       sdk.Version(),
		Capabilities:  sdk.Capabilities{Durable: true, Shared: true, Retains: true, Watches: true, CountsFetched: true},
		BinderOptions: sdk.OptionsOf[options](),
	},
	Open: func(_ context.Context, config sdk.Config) (sdk.Binder, error) {
		b := &binder{}
		if err := config.Options.Decode(&b.options); err != nil {
			return nil, err
		}
		if b.AckWait < time.Second {
			return nil, fmt.Errorf("%w: ack-wait is %v, and must be at least 1s", sdk.ErrInvalid, b.AckWait)
		}
		return b, nil
	},
}

// binder keeps a stream for each destination, with a subject for each partition.
type binder struct {
	options
	mu sync.Mutex
	js jetstream.JetStream
}

// connect returns the live connection, or makes one. The client must not
// reconnect by itself: it would go on after messages that were lost.
func (b *binder) connect() (_ jetstream.JetStream, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.js != nil && b.js.Conn().IsConnected() {
		return b.js, nil
	}
	conn, err := nats.Connect(b.URL, nats.Name("streamhost"), nats.NoReconnect())
	if _, malformed := errors.AsType[*url.Error](err); malformed { // its text would show the password
		return nil, fmt.Errorf("%w: url is not like nats://user:password@host:4222", sdk.ErrInvalid)
	} else if err != nil {
		return nil, explain("connect to NATS", err)
	}
	b.js, err = jetstream.New(conn)
	return b.js, err
}

// stream creates a destination's stream, and leaves one that exists as it is.
func (b *binder) stream(ctx context.Context, destination string) (*nats.Conn, jetstream.Stream, error) {
	js, err := b.connect()
	if err != nil {
		return nil, nil, err
	}
	stream, err := js.Stream(ctx, escape(destination))
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name: escape(destination), Subjects: []string{subjects(destination) + "*"},
			Replicas: b.Replicas, MaxAge: b.MaxAge, AllowAtomicPublish: true,
		})
	}
	return js.Conn(), stream, explain("stream "+escape(destination), err)
}

func (b *binder) Delete(ctx context.Context, destination string, _ []string, _ int) error {
	js, err := b.connect()
	if err == nil {
		err = js.DeleteStream(ctx, escape(destination))
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

func (b *binder) Close(context.Context) error {
	if b.js != nil {
		b.js.Conn().Close()
	}
	return nil
}

// explain says what failed, and marks what only a change of configuration can mend.
func explain(what string, err error) error {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.Code == 400 || errors.Is(err, nats.ErrAuthorization) {
		return fmt.Errorf("%w: %s: %w", sdk.ErrInvalid, what, err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// escape gives each name its own among those that NATS allows.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), ".", "%2E") }

// subjects is what precedes the partition's number in a destination's subjects.
func subjects(destination string) string { return "streamhost." + escape(destination) + "." }
