// Package redis is the binder for the streams of Redis and Valkey.
package redis

import (
	"context"
	"crypto/tls"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
	"github.com/streamhost/streamhost/sdk/names"
)

// replyWait is how long a silent server has before its connection counts as lost.
const replyWait = 20 * time.Second

// Plugin is the Redis binder.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:          "redis",
		Version:       sdk.Version(),
		Capabilities:  sdk.Capabilities{Durable: true, Shared: true, Retains: true, Watches: true, CountsFetched: true},
		BinderOptions: append(sdk.OptionsOf[options](), keystore.BundleOptions()...),
		Prefixes:      []string{keystore.BundlePrefix},
	},
	Open: open,
}

type options struct {
	URL       string        `option:"url,secret" default:"redis://localhost:6379" doc:"The server, with any user, password and database. Use rediss:// for TLS."`
	Bundle    string        `option:"ssl.bundle" doc:"The SSL bundle with the authorities to trust, and any client certificate."`
	Lease     time.Duration `option:"lease" default:"30s" doc:"How long a member that is frozen or cut off keeps its messages. At least 1s."`
	Retention time.Duration `option:"retention" default:"1m" doc:"How long a message stays for new groups, although all present ones have acked it."`
}

var (
	//go:embed streams.lua
	scriptText string
	script     = redis.NewScript(1, scriptText)

	nameRule = names.Rule{Punctuation: "._-", Mark: '%'}
	validURL = regexp.MustCompile(`^(redis|valkey)(s?)://[^/?#]+(/\d{0,9})?$`)
	// refusals are the replies that only other settings can change.
	refusals = regexp.MustCompile(`WRONGPASS|NOAUTH|NOPERM|WRONGTYPE|^DENIED|^ERR (AUTH|DB index|ACL)`)
)

// binder has no connection of its own, and so none to lose.
type binder struct {
	options
	log    *slog.Logger
	warned sync.Once
	spare  chan redis.Conn
	tls    *keystore.Reloader
}

func open(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	b := &binder{log: config.Logger, spare: make(chan redis.Conn)}
	if err := config.Options.Decode(&b.options); err != nil {
		return nil, err
	}
	parts := validURL.FindStringSubmatch(b.URL)
	switch _, err := url.Parse(b.URL); {
	case err != nil || parts == nil: // the error would show the password
		return nil, fmt.Errorf("%w: url is not like redis://user:password@host:6379/0; percent-encode the password", sdk.ErrInvalid)
	case b.Bundle != "" && parts[2] == "":
		return nil, fmt.Errorf("%w: ssl.bundle needs a url that starts with rediss://", sdk.ErrInvalid)
	case b.Lease < time.Second || b.Retention < 0:
		return nil, fmt.Errorf("%w: lease must be at least 1s, and retention at least 0", sdk.ErrInvalid)
	}
	var err error
	b.tls, err = keystore.OpenBundle(config, b.Bundle)
	return b, err
}

func (b *binder) dial(ctx context.Context) (redis.Conn, error) {
	conn, err := redis.DialURLContext(ctx, b.URL, redis.DialContextFunc(dialBuffered),
		redis.DialTLSConfig(b.tls.Config()), redis.DialReadTimeout(replyWait), redis.DialWriteTimeout(replyWait))
	return conn, explain("connect to Redis", err)
}

// once runs one command on a connection of its own, so that the end of the context harms nothing else.
func (b *binder) once(ctx context.Context, command func(redis.Conn) (any, error)) (any, error) {
	conn, err := b.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer closeWith(ctx, conn)()
	return command(conn)
}

// closeWith makes the end of the context interrupt whatever the connection does, until stop is called.
func closeWith(ctx context.Context, conn redis.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.Close() })
}

// checkServer refuses a server that would lose messages unasked. A login need not be allowed to ask.
func (b *binder) checkServer(conn redis.Conn, key string) error {
	info, _ := redis.String(conn.Do("INFO"))
	switch {
	case strings.Contains(info, "\ncluster_enabled:1"):
		return fmt.Errorf("%w: the binder needs a single server, not Redis Cluster", sdk.ErrInvalid)
	case strings.Contains(info, "\nmaxmemory_policy:allkeys") && !strings.Contains(info, "\nmaxmemory:0\r"):
		return fmt.Errorf("%w: the server would evict streams; set its maxmemory-policy to noeviction", sdk.ErrInvalid)
	case strings.Contains(info, "\naof_enabled:0"):
		b.warn("the server loses messages when it restarts; set its appendonly to yes")
		return nil
	}
	// The server reads its append-only file as that user, and skips the transactions that it may not run.
	const advice = "give the user default ~* +@all, although it is off"
	switch verdict, err := redis.String(conn.Do("ACL", "DRYRUN", "default", "XADD", key, "*", payloadField, "")); {
	case err != nil && conn.Err() == nil:
		b.warn("cannot check that the server keeps messages over a restart; " + advice + ", and this login +info +acl|dryrun")
	case err == nil && verdict != "OK":
		return fmt.Errorf("%w: the server would lose messages when it restarts; %s", sdk.ErrInvalid, advice)
	}
	return nil
}

func (b *binder) warn(text string) {
	b.warned.Do(func() { b.log.Warn(text) })
}

func (b *binder) Ping(ctx context.Context) error {
	_, err := b.once(ctx, func(conn redis.Conn) (any, error) { return conn.Do("PING") })
	return err
}

// Delete leaves its connection to a call that follows at once, since the host deletes many names for each group.
func (b *binder) Delete(ctx context.Context, destination string, _ []string, _ int) (err error) {
	var conn redis.Conn
	select {
	case conn = <-b.spare:
	case <-time.After(time.Millisecond):
		if conn, err = b.dial(ctx); err != nil {
			return err
		}
	}
	stop := closeWith(ctx, conn)
	_, err = script.Do(conn, scopeOf(destination).args("delete")...)
	if !stop() || err != nil {
		_ = conn.Close()
		return err
	}
	go func() {
		select {
		case b.spare <- conn:
		case <-time.After(pollWait):
			_ = conn.Close()
		}
	}()
	return nil
}

func (*binder) Close(context.Context) error { return nil }

// scope is what an operation of the script applies to.
type scope struct {
	key, member, group string
	partition          int
}

func scopeOf(destination string) scope {
	return scope{key: "streamhost:destination:" + nameRule.Escape(destination), partition: sdk.NoPartition}
}

func (s scope) stream(partition int) string { return s.key + ":" + strconv.Itoa(partition) }

func (s scope) args(operation string, more ...any) redis.Args {
	return redis.Args{s.key, operation, s.member, s.group, s.partition}.Add(more...)
}

// explain says what failed, and marks what only a change of configuration can mend.
func explain(what string, err error) error {
	if err == nil {
		return nil
	}
	reply, _ := errors.AsType[redis.Error](err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || refusals.MatchString(string(reply)) {
		return fmt.Errorf("%w: %s: %w", sdk.ErrInvalid, what, err)
	}
	return fmt.Errorf("%s: %w", what, err)
}
