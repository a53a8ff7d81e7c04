// Package nats is the binder for NATS JetStream.
package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/dial"
	"github.com/streamhost/streamhost/sdk/keystore"
	"github.com/streamhost/streamhost/sdk/names"
)

// replyWait is how long a silent server has before a binding counts as broken.
const replyWait = 20 * time.Second

// Plugin is the NATS binder.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:          "nats",
		Version:       sdk.Version(),
		Capabilities:  sdk.Capabilities{Durable: true, Shared: true, Retains: true, Watches: true, CountsFetched: true},
		BinderOptions: append(sdk.OptionsOf[options](), keystore.BundleOptions()...),
		Prefixes:      []string{keystore.BundlePrefix},
	},
	Open: open,
}

type options struct {
	URL         string        `option:"url,secret" default:"nats://localhost:4222" doc:"The servers, with commas between, and any user and password or token. Use tls:// for TLS."`
	Credentials string        `option:"credentials" doc:"The path of a .creds file, with a user's JWT and seed."`
	Bundle      string        `option:"ssl.bundle" doc:"The SSL bundle with the authorities to trust, and any client certificate. It turns on TLS."`
	Replicas    int           `option:"replicas" default:"1" doc:"How many servers keep each new stream."`
	MaxAge      time.Duration `option:"max-age" default:"0" doc:"How long a new stream keeps a message, consumed or not. 0 is for ever."`
	AckWait     time.Duration `option:"ack-wait" default:"30s" doc:"How long a member that is lost may keep its messages. At least 1s, and the same for all members."`
}

// binder keeps a stream for each destination, with a subject for each partition.
type binder struct {
	options
	tls    *keystore.Reloader
	shared *dial.Shared[*connection]
}

type connection struct {
	*nats.Conn
	js jetstream.JetStream
	// life ends when the connection closes.
	life context.Context
}

func open(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	b := &binder{}
	b.shared = dial.NewShared(b.connect, (*connection).IsConnected)
	err := config.Options.Decode(&b.options)
	if err == nil && b.AckWait < time.Second {
		err = fmt.Errorf("%w: ack-wait is %v, and must be at least 1s", sdk.ErrInvalid, b.AckWait)
	}
	for server := range strings.SplitSeq(b.URL, ",") {
		_, bad := dial.ParseURL("url", server, "nats://user:password@host:4222")
		err = cmp.Or(err, bad)
	}
	if err == nil {
		b.tls, err = keystore.OpenBundle(config, b.Bundle)
	}
	return b, err
}

// connect forbids the client to reconnect by itself: it would go on after messages that were lost.
func (b *binder) connect() (*connection, error) {
	life, end := context.WithCancelCause(context.Background())
	settings := []nats.Option{
		nats.Name("streamhost"), nats.NoReconnect(), nats.Timeout(replyWait / 4), nats.PingInterval(replyWait / 4), nats.MaxPingsOutstanding(3),
		nats.FlusherTimeout(replyWait), nats.ClosedHandler(func(*nats.Conn) { end(nats.ErrConnectionClosed) }),
	}
	if b.Bundle != "" {
		settings = append(settings, nats.Secure(b.tls.Config()))
	}
	if b.Credentials != "" {
		settings = append(settings, nats.UserCredentials(b.Credentials))
	}
	conn, err := nats.Connect(b.URL, settings...)
	if err != nil {
		end(err)
		return nil, explain("connect to NATS", err)
	}
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(replyWait))
	return &connection{conn, js, life}, err
}

// next waits for a reply that is due.
func (c *connection) next(ctx context.Context, replies <-chan *nats.Msg) (*nats.Msg, error) {
	if len(replies) > 0 {
		return <-replies, nil
	}
	select {
	case reply := <-replies:
		return reply, nil
	case <-time.After(replyWait):
		return nil, nats.ErrTimeout
	case <-c.life.Done():
		return nil, nats.ErrConnectionClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *connection) request(ctx context.Context, subject, text string, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_, err := c.RequestWithContext(ctx, subject, []byte(text))
	return err
}

// streamConfig is that of a new stream. A waiting destination has one group, and must keep a message just until that acks it.
func (b *binder) streamConfig(destination, waiting string) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: streamName(destination), Subjects: []string{subjects(destination) + "*"},
		Replicas: b.Replicas, MaxAge: b.MaxAge, Discard: jetstream.DiscardNew, AllowBatchPublish: true,
	}
	if waiting != "" {
		config.Retention, config.MaxAge = jetstream.WorkQueuePolicy, 0
	}
	return config
}

// stream creates a stream, and leaves one that exists as it is.
func (b *binder) stream(ctx context.Context, config jetstream.StreamConfig) (*connection, jetstream.Stream, error) {
	conn, err := b.shared.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	stream, err := conn.js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = conn.js.CreateStream(ctx, config)
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // a process with other settings was first
		stream, err = conn.js.Stream(ctx, config.Name)
	}
	return conn, stream, explain("stream "+config.Name, err)
}

func (b *binder) Ping(ctx context.Context) error {
	conn, err := b.shared.Get(ctx)
	if err == nil {
		_, err = conn.js.AccountInfo(ctx)
	}
	return err
}

func (b *binder) Delete(ctx context.Context, destination string, _ []string, _ int) error {
	conn, err := b.shared.Get(ctx)
	if err == nil {
		err = conn.js.DeleteStream(ctx, streamName(destination))
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

func (b *binder) Close(context.Context) error {
	b.shared.Close((*connection).Close)
	return nil
}

func explain(what string, err error) error {
	api, answered := errors.AsType[*jetstream.APIError](err)
	return dial.Explain(what, err, answered && api.Code == 400 || errors.Is(err, nats.ErrAuthorization))
}

// escape gives each name its own among those that NATS allows. It is a stored format.
func escape(name string, maxBytes int) string {
	return strings.ReplaceAll(names.Rule{Punctuation: "-_~", Mark: '%', MaxBytes: maxBytes}.Escape(name), "%20", "+")
}

func streamName(destination string) string { return escape(destination, 255) }

// groupName leaves room for a partition's number.
func groupName(group string) string { return escape(group, 245) }

// subjects is what precedes the partition's number in a destination's subjects.
func subjects(destination string) string { return "streamhost." + streamName(destination) + "." }
