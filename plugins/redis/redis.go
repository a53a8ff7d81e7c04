// Package redis is the binder for the streams of Redis and Valkey.
package redis

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/dial"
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
	validURL = regexp.MustCompile(`^(redis|valkey)s?://[^/?#]+(/\d{0,9})?$`)
	// refusals are the replies that only other settings can change.
	refusals = regexp.MustCompile(`WRONGPASS|NOAUTH|NOPERM|WRONGTYPE|^DENIED|^ERR (AUTH|DB index|ACL)`)
)

type binder struct {
	options
	log    *slog.Logger
	warned sync.Once
	// pool serves single commands. It reuses only a connection that has just worked, so the binder has none to lose.
	pool *redis.Pool
	tls  *keystore.Reloader
}

func open(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	b := &binder{log: config.Logger}
	b.pool = &redis.Pool{DialContext: b.dial, MaxIdle: 4, IdleTimeout: pollWait}
	if err := config.Options.Decode(&b.options); err != nil {
		return nil, err
	}
	u, err := dial.ParseURL("url", b.URL, "redis://user:password@host:6379/0")
	switch {
	case err != nil:
		return nil, err
	case !validURL.MatchString(b.URL):
		return nil, fmt.Errorf("%w: url must start with redis:// or rediss://, and may end with a database's number", sdk.ErrInvalid)
	case b.Bundle != "" && u.Scheme != "rediss" && u.Scheme != "valkeys":
		return nil, fmt.Errorf("%w: ssl.bundle needs a url that starts with rediss://", sdk.ErrInvalid)
	case b.Lease < time.Second || b.Retention < 0:
		return nil, fmt.Errorf("%w: lease must be at least 1s, and retention at least 0", sdk.ErrInvalid)
	}
	b.tls, err = keystore.OpenBundle(config, b.Bundle)
	return b, err
}

func (b *binder) dial(ctx context.Context) (redis.Conn, error) {
	conn, err := redis.DialURLContext(ctx, b.URL, redis.DialContextFunc(dial.Buffered(replyWait)),
		redis.DialTLSConfig(b.tls.Config()), redis.DialReadTimeout(replyWait), redis.DialWriteTimeout(replyWait))
	return conn, explain("connect to Redis", err)
}

// once runs an operation of the script on a connection that it shares with nothing, which the end of the context closes.
func (b *binder) once(ctx context.Context, args redis.Args) (any, error) {
	conn, err := b.pool.GetContext(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return script.DoContext(ctx, conn, args...)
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
	_, err := b.once(ctx, scopeOf("").args("ping"))
	return err
}

func (b *binder) Delete(ctx context.Context, destination string, _ []string, _ int) error {
	_, err := b.once(ctx, scopeOf(destination).args("delete"))
	return err
}

func (b *binder) Close(context.Context) error { return b.pool.Close() }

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

func explain(what string, err error) error {
	reply, _ := errors.AsType[redis.Error](err)
	return dial.Explain(what, err, refusals.MatchString(string(reply)))
}
