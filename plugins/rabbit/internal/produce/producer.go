// Package produce publishes: an output's producer, and the channel with confirms
// that it and a consumer's copies go over.
package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// writeMessages and writeBytes end a write, so that the first of many
	// waiting messages are resolved while the last are written.
	writeMessages = 128
	writeBytes    = 1 << 20
	// safeSize is a body that any broker is expected to take.
	safeSize = 1 << 20
	// tripStep is the round trip that the default of max-unconfirmed covers, at more than a channel's top rate.
	tripStep = 10 * time.Millisecond
)

// producer publishes from a goroutine of its own, because a write to a broker
// that blocks publishers cannot be cancelled.
type producer struct {
	client   *client.Client
	options  *config.Producer
	required []topology.Subscription
	replies  bool
	queue    chan *pending
	// room is what max-unconfirmed leaves.
	room   *semaphore.Weighted
	checks singleflight.Group

	// life ends, with the cause, when the producer breaks or closes, and open only when it closes.
	life, open context.Context
	end        context.CancelCauseFunc
	closed     context.CancelFunc

	mu         sync.Mutex
	unresolved map[*pending]struct{}
	idle       wake.Broadcast

	// The rest belongs to sendLoop.
	encoder   *codec.Encoder
	publisher *Publisher
	ladder    *topology.Ladder
	// provenSize is the largest body that the broker is known to take.
	provenSize int
	// staged is the next write, and sources has the messages that each of its members carries.
	staged      []codec.Outgoing
	sources     [][]source
	stagedBytes int
}

// pending is a batch, and how many of its messages have no outcome yet.
type pending struct {
	*sdk.Batch
	left atomic.Int64
}

type source struct {
	batch *pending
	index int
}

func (s source) message() *sdk.Message { return &s.batch.Messages[s.index] }

// Bind declares the exchange and the required groups, and returns their producer.
func Bind(ctx context.Context, c *client.Client, spec sdk.ProducerSpec) (sdk.Producer, error) {
	if spec.ReturnTo != "" {
		return bindReturns(ctx, c, spec)
	}
	if spec.Replies {
		// Replies go through the default exchange, in a form that any asker reads.
		spec.Destination, spec.Options, spec.AllowUnroutable = amqp.DefaultExchange, nil, true
	}
	options, err := config.DecodeProducer(spec.Options)
	if err != nil {
		return nil, err
	}
	if !spec.Replies {
		err = topology.Administer(ctx, c, func(a *topology.Admin) error { return a.DeclareProducer(options, &spec, c.Log) })
	}
	if err != nil {
		return nil, err
	}
	return start(ctx, c, options, spec, nil)
}

// bindReturns returns the producer of a group's retries. It declares their last delay queue at once, which
// shows whether the user may, and the others on first need.
func bindReturns(ctx context.Context, c *client.Client, spec sdk.ProducerSpec) (sdk.Producer, error) {
	input, err := config.DecodeConsumer(spec.Options)
	if err != nil {
		return nil, err
	}
	options, err := config.DecodeProducer(nil)
	if err != nil {
		return nil, err
	}
	return start(ctx, c, options, spec, new(topology.Subscribed(input, &sdk.ConsumerSpec{Destination: spec.Destination, Group: spec.ReturnTo})))
}

// start takes the group whose retries the messages are, or nil.
func start(ctx context.Context, c *client.Client, options *config.Producer, spec sdk.ProducerSpec, group *topology.Subscription) (_ sdk.Producer, err error) {
	p := &producer{
		client: c, options: options, required: topology.Required(options, &spec), provenSize: safeSize, replies: spec.Replies,
		queue: make(chan *pending, 256), unresolved: map[*pending]struct{}{},
		ladder: topology.NewLadder(options.Prefix+spec.Destination, spec.AllowUnroutable),
	}
	if p.encoder, err = codec.NewEncoder(options, &spec, c.Options.CompressionLevel); err != nil {
		return nil, config.Invalid("compression-level: %w", err)
	}
	if group != nil {
		p.ladder = topology.NewRetryLadder(group)
		p.encoder.ReturnTo(group)
		if _, err := p.ladder.Route(ctx, c, amqp.Table{}, time.Millisecond, group.Base, false); err != nil {
			return nil, err
		}
	}
	if p.publisher, err = NewPublisher(ctx, c, options.Transacted); err != nil {
		return nil, err
	}
	if _, set := spec.Options["max-unconfirmed"]; !set || group != nil {
		options.MaxUnconfirmed += options.MaxUnconfirmed * int(p.publisher.trip/tripStep)
	}
	p.room = semaphore.NewWeighted(int64(options.MaxUnconfirmed))
	p.life, p.end = context.WithCancelCause(context.Background())
	p.open, p.closed = context.WithCancel(context.Background())
	if spec.Stalled != nil {
		go p.publisher.Conn.WatchAlarms(p.life, spec.Stalled)
	}
	go p.sendLoop()
	return p, nil
}

func (p *producer) Send(ctx context.Context, messages *sdk.Batch) error {
	if p.life.Err() != nil {
		return context.Cause(p.life)
	}
	batch := &pending{Batch: messages}
	batch.left.Store(int64(len(batch.Messages)))
	p.mu.Lock()
	p.unresolved[batch] = struct{}{}
	p.mu.Unlock()
	select {
	case p.queue <- batch:
	case <-p.life.Done():
	case <-ctx.Done():
		// A later batch must not overtake this one.
		p.end(ctx.Err())
	}
	if p.life.Err() != nil {
		p.forget(batch)
		return context.Cause(p.life)
	}
	return nil
}

func (p *producer) resolve(sources []source, outcome error) {
	if p.replies && errors.Is(outcome, sdk.ErrFull) {
		outcome = nil // One asker's queue is full or going, and must not hold up the replies to others.
	}
	for _, each := range sources {
		each.batch.Resolve(each.index, outcome)
		left := each.batch.left.Add(-1)
		if left == 0 {
			p.forget(each.batch)
		}
	}
}

func (p *producer) forget(batch *pending) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.unresolved, batch)
	if len(p.unresolved) == 0 {
		p.idle.Raise()
	}
}

func (p *producer) Close(ctx context.Context) error {
	p.idle.Until(ctx, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.unresolved) == 0
	})
	p.end(errors.New("the output closed before RabbitMQ confirmed the message"))
	p.abandon()
	p.closed()
	return nil
}

// abandon resolves what remains as unknown. The producer's life must have ended.
func (p *producer) abandon() {
	p.mu.Lock()
	batches := slices.Collect(maps.Keys(p.unresolved))
	p.mu.Unlock()
	for _, batch := range batches {
		batch.ResolveRest(context.Cause(p.life))
		p.forget(batch)
	}
}

func (p *producer) sendLoop() {
	for p.life.Err() == nil {
		select {
		case batch := <-p.queue:
			p.publish(p.gather(batch))
		case <-p.publisher.life.Done():
			p.end(p.publisher.Err())
		case <-p.life.Done():
		}
	}
	// What has been published gets its true outcome first.
	_ = p.awaitConfirms(p.open)
	p.abandon()
	<-p.open.Done()
	p.publisher.Close()
}

func (p *producer) awaitConfirms(ctx context.Context) error {
	all := int64(p.options.MaxUnconfirmed)
	if err := p.room.Acquire(ctx, all); err != nil {
		return context.Cause(ctx)
	}
	p.room.Release(all)
	return nil
}

// gather lists the messages of a batch, and of whatever else is waiting.
func (p *producer) gather(batch *pending) []source {
	sources := make([]source, 0, len(batch.Messages))
	for {
		for i := range batch.Messages {
			sources = append(sources, source{batch, i})
		}
		if len(p.queue) == 0 || len(sources) >= max(writeMessages, p.options.BatchSize) {
			return sources
		}
		batch = <-p.queue
	}
}

func (p *producer) publish(rest []source) {
	for now := time.Now(); len(rest) > 0 && p.life.Err() == nil; {
		count, parts := p.nextRun(rest)
		if err := p.stage(rest[:count], parts, now); err != nil {
			p.resolve(rest[:count], err)
			if !errors.Is(err, sdk.ErrRefused) && !errors.Is(err, sdk.ErrFull) {
				p.end(err)
			}
		}
		rest = rest[count:]
		if len(p.staged) >= min(writeMessages, p.options.MaxUnconfirmed) || p.stagedBytes >= writeBytes {
			p.flush()
		}
	}
	p.flush()
}

// nextRun counts the leading messages that travel as one, and with batching-enabled returns them.
func (p *producer) nextRun(sources []source) (count int, parts []*sdk.Message) {
	if !p.options.Batching {
		return 1, nil
	}
	room := min(int64(p.options.BatchBytes), int64(p.client.MaxBytes), p.client.SizeLimit.Load())
	idRoom := p.publisher.Conn.FrameSize() / 4
	for i, each := range sources {
		idRoom -= codec.IDSize(each.message())
		room -= int64(codec.PartPrefix + len(each.message().Payload))
		if i > 0 && (i >= p.options.BatchSize || room < 0 || idRoom < 0 || !p.encoder.Alike(sources[0].message(), each.message())) {
			break
		}
		parts = append(parts, each.message())
	}
	return len(parts), parts
}

// stage adds one AMQP message, made of these sources, to the next write.
func (p *producer) stage(sources []source, parts []*sdk.Message, now time.Time) error {
	var out codec.Outgoing
	if len(p.staged) < cap(p.staged) {
		out.Headers = p.staged[:len(p.staged)+1][len(p.staged)].Headers
	}
	first := sources[0].message()
	delay, err := p.encoder.Encode(&out, first, parts, now)
	if err != nil {
		return refused("%w", err)
	}
	if delay > 0 && p.replies {
		return refused("a reply cannot be delayed")
	}
	if delay > 0 {
		out.Exchange, err = p.ladder.Route(p.life, p.client, out.Headers, delay, out.Key, first.Route != "")
		if errors.Is(err, sdk.ErrInvalid) {
			return refused("cannot delay: %w", err)
		}
	}
	if err := cmp.Or(err, out.CheckFrame(p.publisher.Conn.FrameSize()), p.publisher.checkSize(len(out.Body))); err != nil {
		return err
	}
	if len(out.Body) > p.provenSize || out.UserId != "" && out.UserId != p.publisher.Conn.Username {
		return p.sendAlone(out, sources)
	}
	p.staged, p.sources = append(p.staged, out), append(p.sources, sources)
	p.stagedBytes += len(out.Body)
	return nil
}

// flush sends what is staged. What finds the producer broken is left to abandon.
func (p *producer) flush() {
	sources := p.sources
	if len(sources) == 0 {
		return
	}
	if err := p.room.Acquire(p.life, int64(len(sources))); err == nil {
		finish := func(i int, outcome error) {
			p.resolve(sources[i], outcome)
			p.room.Release(1)
		}
		p.publisher.send(p.staged, func(i int, outcome error) {
			if len(p.required) > 0 && errors.Is(outcome, sdk.ErrFull) {
				go func() { finish(i, p.explainNack()) }()
			} else {
				finish(i, outcome)
			}
		})
	}
	for i := range p.staged {
		p.staged[i].Body = nil
	}
	p.staged, p.sources, p.stagedBytes = p.staged[:0], make([][]source, 0, len(sources)), 0
	if errors.Is(p.publisher.Err(), sdk.ErrFull) {
		p.reopen()
	}
}

// explainNack looks for a queue that is unavailable, which nacks just as a full one does. A nack
// does not name its queue, so only those of the required groups can be asked.
func (p *producer) explainNack() error {
	_, err, _ := p.checks.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeoutCause(p.life, topology.AnswerTime, errUnavailable)
		defer cancel()
		return nil, topology.Administer(ctx, p.client, func(a *topology.Admin) error {
			for _, s := range p.required {
				_, err := a.Inspect(s.Queue)
				if code, _ := client.ReplyOf(err); code == amqp.NotFound {
					return fmt.Errorf("%w: %w", errUnavailable, err)
				}
			}
			return nil
		})
	})
	if err == nil {
		return errFull
	}
	p.end(err)
	return err
}

// sendAlone publishes a message that the broker may answer by closing the
// channel. With nothing else in flight, that refusal touches no other message.
func (p *producer) sendAlone(out codec.Outgoing, sources []source) error {
	p.flush()
	if err := cmp.Or(p.awaitConfirms(p.life), p.publisher.Err()); err != nil {
		return err
	}
	err := p.publisher.SendAndWait(p.life, []codec.Outgoing{out})[0]
	switch {
	case err == nil:
		p.provenSize = max(p.provenSize, len(out.Body))
		p.resolve(sources, nil)
	case p.publisher.Err() != nil && (errors.Is(err, sdk.ErrRefused) || errors.Is(err, sdk.ErrFull)):
		p.reopen()
	}
	return err
}

// reopen replaces a channel that the broker has closed over messages whose outcomes are known.
func (p *producer) reopen() {
	next, err := NewPublisher(p.life, p.client, p.options.Transacted)
	if err != nil {
		p.end(err)
		return
	}
	p.publisher.Close()
	p.publisher = next
}
