package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var testSpec = sdk.Spec{
	Name: "scripted", Version: "1.2.3", Prefixes: []string{"spring.scripted"},
	Capabilities: sdk.Capabilities{
		Durable: true, Shared: true, Retains: true, Rebalances: true, Delay: true,
		Expiry: true, HeaderModes: true, Parks: true, ReplaysToGroup: true,
		Returns: true, Waits: true, FairPartitions: true, Watches: true, CountsFetched: true,
		Unordered: true, Duplicates: true, ReleaseLosesPlace: true, DropsUnroutable: true, NoPartitions: true, JoinsNames: true,
	},
	Limits: sdk.Limits{MessageBytes: 1, KeyBytes: 2, HeaderBytes: 3, Headers: 4, DestinationBytes: 5, GroupBytes: 6, Partitions: 7},
	BinderOptions: []sdk.Option{{
		Name: "a", Type: sdk.TypeDuration, Default: "1", Doc: "Doc.", Choices: []string{"1"},
		Aliases: []string{"b"}, Unit: time.Second, Secret: true, Role: sdk.RoleBatchWait,
	}},
	ProducerOptions: []sdk.Option{{Name: "p"}},
	ConsumerOptions: []sdk.Option{{Name: "c"}},
	MetadataHeaders: map[string]sdk.Field{"scripted_key": sdk.FieldKey},
}

// namedErrors are what the scripted binder returns for a payload or a destination of that name.
var namedErrors = map[string]error{
	"refused": sdk.ErrRefused, "unroutable": sdk.ErrUnroutable, "large": sdk.ErrTooLarge,
	"invalid": sdk.ErrInvalid, "stale": sdk.ErrStale, "unsupported": errors.ErrUnsupported,
	"timeout": context.DeadlineExceeded, "lost": io.EOF, "full": sdk.ErrFull, "no reader": sdk.ErrNoReader,
}

func namedError(name string) error {
	if err, ok := namedErrors[name]; ok {
		return fmt.Errorf("broker \xff says: %w", err)
	}
	return nil
}

// scripted is a binder with one queue, whose behaviour tests choose through
// options and destinations, and observe through its log.
type scripted struct {
	options sdk.Options
	log     *slog.Logger
	queue   chan sdk.Message
}

// ableBinder adds the optional methods.
type ableBinder struct{ *scripted }

func openScripted(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	if err := namedError(config.Options["open"]); err != nil {
		return nil, err
	}
	config.Logger.Info("opened", "name", config.Name, "max", config.MaxMessageBytes, "env", strings.Join(os.Environ(), " "))
	b := &scripted{options: config.Options, log: config.Logger, queue: make(chan sdk.Message, 4096)}
	if config.Options["able"] != "" {
		return ableBinder{b}, nil
	}
	return b, nil
}

func (b ableBinder) Ping(context.Context) error {
	b.log.Debug("too quiet")
	b.log.With("node", 7).WithGroup("link").Warn("slow \xff", "wait", time.Second, "up", true, "load", 0.5)
	fmt.Println("on stdout")
	return nil
}

func (b ableBinder) Delete(_ context.Context, destination string, groups []string, partitions int) error {
	return fmt.Errorf("deleted %s %v %d", destination, groups, partitions)
}

// record notes a step where a test can see it even when the host is dead.
func (b *scripted) record(step string) {
	b.log.Info(step)
	if file, err := os.OpenFile(b.options["journal"], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_, _ = fmt.Fprintln(file, step)
		_ = file.Close()
	}
}

func (b *scripted) Close(ctx context.Context) error {
	flush, _ := time.ParseDuration(b.options["flush"])
	select {
	case <-time.After(flush):
	case <-ctx.Done():
		return ctx.Err()
	}
	b.record("binder closed")
	return nil
}

func (b *scripted) bind(ctx context.Context, script string, spec any) error {
	switch script {
	case "panic":
		panic("a bug in the binder")
	case "echo":
		return fmt.Errorf("%#v", spec)
	case "slow":
		b.record("binding slowly")
		<-ctx.Done()
		b.record("bind cancelled")
		return ctx.Err()
	}
	return namedError(script)
}

func (b *scripted) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	if spec.Destination == "notices" { // before the host has its answer
		spec.Stalled("no leader \xff")
		spec.PartitionsChanged(12)
		spec.Stalled("")
	}
	spec.PartitionsChanged, spec.Stalled = nil, nil
	return &scriptedProducer{scripted: b, script: spec.Destination}, b.bind(ctx, spec.Destination, spec)
}

func (b *scripted) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	c := &scriptedConsumer{scripted: b, spec: spec}
	switch spec.Destination {
	case "early recall":
		spec.Recall(0, 2)
	case "notices":
		spec.Stalled("no leader \xff")
		spec.Stalled("")
	case "resized":
		return resizedConsumer{c}, nil
	case "watched":
		return watchedConsumer{c}, nil
	}
	spec.Recall, spec.Stalled = nil, nil
	if spec.Destination == "counted" {
		return countedConsumer{c}, nil
	}
	return c, b.bind(ctx, spec.Destination, spec)
}

type scriptedProducer struct {
	*scripted
	script string
	held   []*sdk.Batch
}

func (p *scriptedProducer) PartitionCount() int { return len(p.script) }

func (p *scriptedProducer) Send(ctx context.Context, batch *sdk.Batch) error {
	switch p.script {
	case "discard":
	case "stall":
		<-ctx.Done()
		return ctx.Err()
	case "hold", "hold for ever":
		batch.Resolve(0, nil)
		p.held = append(p.held, batch)
		return nil
	default:
		for i, message := range batch.Messages {
			if len(message.Payload) < 20 {
				if string(message.Payload) == "break" {
					return sdk.ErrRefused
				}
				if err := namedError(string(message.Payload)); err != nil {
					batch.Resolve(i, err)
					continue
				}
			}
			p.queue <- message
		}
	}
	batch.ResolveRest(nil)
	return nil
}

func (p *scriptedProducer) Close(ctx context.Context) error {
	if p.script == "hold for ever" {
		<-ctx.Done()
	}
	for _, batch := range p.held {
		batch.ResolveRest(ctx.Err())
	}
	p.record("producer closed")
	return ctx.Err()
}

type scriptedConsumer struct {
	*scripted
	spec    sdk.ConsumerSpec
	fetched atomic.Int64
}

// countedConsumer reports as its backlog how many messages it has fetched.
type countedConsumer struct{ *scriptedConsumer }

func (c countedConsumer) Backlog(context.Context) (int64, error) { return c.fetched.Load(), nil }

// resizedConsumer takes only its first window.
type resizedConsumer struct{ *scriptedConsumer }

func (c resizedConsumer) Resize(_ context.Context, messages int) error {
	if messages != c.spec.FirstWindow {
		return namedError("invalid")
	}
	return nil
}

// watchedConsumer is lost when a message is sent.
type watchedConsumer struct{ *scriptedConsumer }

func (c watchedConsumer) Watch(ctx context.Context) error {
	select {
	case <-c.queue:
		return namedError("invalid")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *scriptedConsumer) Receive(ctx context.Context, limit sdk.Limit) (deliveries []sdk.Delivery, err error) {
	if c.spec.Destination == "endless" {
		deliveries = make([]sdk.Delivery, limit.Messages)
		for i := range deliveries {
			deliveries[i].Message, deliveries[i].Token = benchMessage, sdk.Token(c.fetched.Add(1))
		}
		return deliveries, nil
	}
	if c.spec.Parked && len(c.queue) == 0 {
		return nil, io.EOF
	}
	for bytes := 0; len(deliveries) == 0 || len(c.queue) > 0 && len(deliveries) < limit.Messages && bytes < limit.Bytes; {
		select {
		case message := <-c.queue:
			if message.Route == "disconnect" {
				return nil, namedError("lost")
			}
			bytes += message.Size()
			deliveries = append(deliveries, deliveryOf(message, sdk.Token(c.fetched.Add(1))))
			if message.Route == "recall" {
				c.spec.Recall(message.Partition, deliveries[len(deliveries)-1].Token)
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return deliveries, nil
}

func deliveryOf(message sdk.Message, token sdk.Token) sdk.Delivery {
	if message.Route != "full \xff" {
		return sdk.Delivery{Message: message, Token: token}
	}
	return sdk.Delivery{
		Message: message, Token: token, Source: "s\xff", Offset: -5, Time: time.Unix(1<<40, 7).UTC(),
		Redelivered: true, Rounds: 3, Reason: "r\xff", Fault: "f\xff",
	}
}

func (c *scriptedConsumer) Settle(ctx context.Context, settlements []sdk.Settlement) (failures []sdk.Failure, err error) {
	if c.spec.Destination == "stuck" {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if c.options["quiet"] == "" {
		c.log.Info(fmt.Sprint("settled ", settlements))
	}
	for _, each := range settlements {
		if int64(each.Token) > c.fetched.Load() {
			failures = append(failures, sdk.Failure{Token: each.Token, Err: sdk.ErrStale})
		}
	}
	return failures, nil
}

func (c *scriptedConsumer) Close(ctx context.Context) error {
	if ctx.Err() == nil {
		c.record("consumer closed")
	}
	return ctx.Err()
}
