package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/streamhost/streamhost/sdk"
)

const (
	// flightMessages and flightBytes end a flight, so that the first of many
	// waiting messages are resolved while the last are written.
	flightMessages = 128
	flightBytes    = 1 << 20
	// safeSize is a body that any broker is expected to take.
	safeSize = 1 << 20
)

// producer publishes from a goroutine of its own, because a write to a broker
// that blocks publishers cannot be cancelled.
type producer struct {
	binder *binder
	queue  chan *sdk.Batch
	// room is what max-unconfirmed leaves.
	room *semaphore.Weighted

	// life ends, with the cause, when the producer breaks or closes.
	life context.Context
	end  context.CancelCauseFunc

	mu sync.Mutex
	// open holds the batches that may have unresolved messages.
	open map[*sdk.Batch]struct{}
	idle chan struct{}

	closed    chan struct{}
	closeOnce sync.Once

	// The rest belongs to run.
	encoder
	publisher *publisher
	ladder    *ladder
	gzip      *gzip.Writer
	// provenSize is the largest body that the broker is known to take.
	provenSize int
	// staged is the next flight, and sources has the messages that each of its members carries.
	staged      []outgoing
	sources     [][]source
	stagedBytes int
}

type source struct {
	batch *sdk.Batch
	index int
}

func (s source) message() *sdk.Message { return &s.batch.Messages[s.index] }

func resolve(sources []source, outcome error) {
	for _, each := range sources {
		each.batch.Resolve(each.index, outcome)
	}
}

// BindProducer declares the exchange and the required groups.
func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	options := new(producerOptions)
	if err := spec.Options.Decode(options); err != nil {
		return nil, err
	}
	if options.MaxUnconfirmed < 1 {
		return nil, invalid("max-unconfirmed must be at least 1")
	}
	if err := b.administer(ctx, func(a *admin) error { return options.declare(a, &spec) }); err != nil {
		return nil, err
	}
	p := &producer{
		binder: b, queue: make(chan *sdk.Batch, 256), open: map[*sdk.Batch]struct{}{}, idle: make(chan struct{}, 1),
		encoder: newEncoder(options, &spec), provenSize: safeSize, closed: make(chan struct{}),
		room:   semaphore.NewWeighted(int64(options.MaxUnconfirmed)),
		ladder: newLadder(options.Prefix+spec.Destination, spec.AllowUnroutable),
	}
	var err error
	if options.Compress {
		if p.gzip, err = gzip.NewWriterLevel(nil, b.options.CompressionLevel); err != nil {
			return nil, invalid("compression-level: %w", err)
		}
	}
	if p.publisher, err = b.newPublisher(ctx, options.Transacted); err != nil {
		return nil, err
	}
	p.life, p.end = context.WithCancelCause(context.Background())
	go p.run()
	return p, nil
}

func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	if p.life.Err() != nil {
		return context.Cause(p.life)
	}
	p.mu.Lock()
	p.open[batch] = struct{}{}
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

func (p *producer) forget(batches ...*sdk.Batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, batch := range batches {
		delete(p.open, batch)
	}
	if len(p.open) == 0 {
		signal(p.idle)
	}
}

func signal(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

func (p *producer) Close(ctx context.Context) error {
	for waiting := true; waiting; {
		p.mu.Lock()
		waiting = len(p.open) > 0
		p.mu.Unlock()
		if waiting {
			select {
			case <-p.idle:
			case <-ctx.Done():
				waiting = false
			}
		}
	}
	p.end(errors.New("the output closed before RabbitMQ confirmed the message"))
	p.abandon()
	p.closeOnce.Do(func() { close(p.closed) })
	return nil
}

// abandon resolves what remains as unknown. The producer's life must have ended.
func (p *producer) abandon() {
	p.mu.Lock()
	open := p.open
	p.open = map[*sdk.Batch]struct{}{}
	p.mu.Unlock()
	for batch := range open {
		batch.ResolveRest(context.Cause(p.life))
	}
	signal(p.idle)
}

func (p *producer) run() {
	for p.life.Err() == nil {
		select {
		case batch := <-p.queue:
			p.publish(p.gather(batch))
		case <-p.publisher.life.Done():
			p.end(context.Cause(p.publisher.life))
		case <-p.life.Done():
		}
	}
	// An empty flight lands after all others, which so get their true outcomes.
	p.publisher.send(nil, func([]error) { p.abandon() })
	<-p.closed
	p.publisher.close()
}

// gather adds whatever else is waiting to a batch.
func (p *producer) gather(first *sdk.Batch) []*sdk.Batch {
	batches := []*sdk.Batch{first}
	for count := len(first.Messages); len(p.queue) > 0 && count < max(flightMessages, p.options.BatchSize); {
		batch := <-p.queue
		batches = append(batches, batch)
		count += len(batch.Messages)
	}
	return batches
}

func (p *producer) publish(batches []*sdk.Batch) {
	count := 0
	for _, batch := range batches {
		count += len(batch.Messages)
	}
	rest := make([]source, 0, count)
	for _, batch := range batches {
		for i := range batch.Messages {
			rest = append(rest, source{batch, i})
		}
	}
	for now := time.Now(); len(rest) > 0; {
		if p.life.Err() != nil {
			p.flush(nil)
			return
		}
		if len(p.staged) >= min(flightMessages, p.options.MaxUnconfirmed) || p.stagedBytes >= flightBytes {
			p.flush(nil)
		}
		count, size := p.nextRun(rest)
		if err := p.stage(rest[:count], size, now); err != nil {
			resolve(rest[:count], err)
			if !errors.Is(err, sdk.ErrRefused) {
				p.end(err)
			}
		}
		rest = rest[count:]
	}
	p.flush(func() { p.forget(batches...) })
}

// nextRun counts the leading messages that travel as one, and their size as a batch.
func (p *producer) nextRun(sources []source) (count, size int) {
	first := sources[0].message()
	count, size = 1, partPrefix+len(first.Payload)
	for p.options.Batching && count < min(len(sources), p.options.BatchSize) {
		next := sources[count].message()
		grown := size + partPrefix + len(next.Payload)
		if int64(grown) > min(int64(p.options.BatchBytes), int64(p.binder.maxBytes), p.binder.sizeLimit.Load()) || !p.alike(first, next) {
			break
		}
		count, size = count+1, grown
	}
	return count, size
}

// stage adds one AMQP message, made of these sources, to the next flight.
func (p *producer) stage(sources []source, batchSize int, now time.Time) error {
	var out outgoing
	if len(p.staged) < cap(p.staged) {
		out.Headers = p.staged[:len(p.staged)+1][len(p.staged)].Headers
	}
	delay, err := p.encode(&out, sources[0].message(), now)
	if err != nil {
		return refused("%w", err)
	}
	if len(sources) > 1 {
		out.Body = make([]byte, 0, batchSize)
		for _, each := range sources {
			out.Body = appendPart(out.Body, each.message().Payload)
		}
		out.Headers[headerBatchFormat], out.Headers[headerBatchSize] = batchFormat, int32(len(sources))
	}
	if p.gzip != nil && len(out.Body) > 0 {
		out.Body, out.Headers[headerDecompress] = compress(p.gzip, out.Body), true
		if previous := out.ContentEncoding; previous == "" {
			out.ContentEncoding = "gzip"
		} else {
			out.ContentEncoding = "gzip, " + previous
		}
	}
	if delay > 0 {
		if err := p.delay(&out, rungsFor(delay)); err != nil {
			return err
		}
	}
	if err := p.check(&out); err != nil {
		return err
	}
	if len(out.Body) > p.provenSize || out.UserId != "" && out.UserId != p.binder.broker.username {
		return p.sendAlone(out, sources)
	}
	p.staged, p.sources = append(p.staged, out), append(p.sources, sources)
	p.stagedBytes += len(out.Body)
	return nil
}

func (p *producer) delay(out *outgoing, rungs uint32) error {
	if !p.ladder.has(rungs) {
		// A build that is given up on carries on, so it gets a copy.
		built := *p.ladder
		err := p.binder.administer(p.life, func(a *admin) error { return built.build(a, rungs) })
		if errors.Is(err, sdk.ErrInvalid) {
			return refused("cannot delay: %w", err)
		} else if err != nil {
			return err
		}
		*p.ladder = built
	}
	p.ladder.route(out, rungs)
	return nil
}

// check refuses what would make the broker end the connection or the channel.
func (p *producer) check(out *outgoing) error {
	frame := p.publisher.frameSize()
	if size := propertiesSize(&out.Publishing); size > frame-frameReserve || len(out.Headers) > maxHeaders-64 {
		return fmt.Errorf("%w: %d headers and the key take %d bytes, and must fit the broker's frame_max of %d with %d to spare",
			sdk.ErrTooLarge, len(out.Headers), size, frame, frameReserve)
	}
	if err := checkShort(out.ContentEncoding); err != nil {
		return refused("%w", err)
	}
	return p.binder.checkSize(len(out.Body))
}

// flush sends what is staged, and calls then once all sent so far is resolved.
func (p *producer) flush(then func()) {
	sources, taken := p.sources, int64(len(p.staged))
	if p.room.Acquire(p.life, taken) != nil {
		// These may be on their way through a new producer already.
		for _, each := range sources {
			resolve(each, context.Cause(p.life))
		}
		sources, taken = nil, 0
	}
	p.publisher.send(p.staged[:taken], func(outcomes []error) {
		p.room.Release(taken)
		for i, each := range sources {
			if outcomes == nil {
				resolve(each, nil)
			} else {
				resolve(each, outcomes[i])
			}
		}
		if then != nil {
			then()
		}
	})
	for i := range p.staged {
		clear(p.staged[i].Headers)
		p.staged[i] = outgoing{Publishing: amqp.Publishing{Headers: p.staged[i].Headers}}
	}
	p.staged, p.sources, p.stagedBytes = p.staged[:0], make([][]source, 0, len(sources)), 0
}

// sendAlone publishes a message that the broker may answer by closing the
// channel. With nothing else in flight, that refusal touches no other message.
func (p *producer) sendAlone(out outgoing, sources []source) error {
	out.Headers = maps.Clone(out.Headers) // flush clears the original.
	landed := make(chan struct{})
	p.flush(func() { close(landed) })
	select {
	case <-landed:
	case <-p.life.Done():
	}
	if err := cmp.Or(context.Cause(p.life), context.Cause(p.publisher.life)); err != nil {
		return err
	}
	err := p.publisher.sendAndWait(p.life, []outgoing{out})[0]
	switch {
	case err == nil:
		p.provenSize = max(p.provenSize, len(out.Body))
		resolve(sources, nil)
	case errors.Is(err, sdk.ErrRefused) && p.publisher.life.Err() != nil:
		if next, failure := p.binder.newPublisher(p.life, p.options.Transacted); failure == nil {
			p.publisher.close()
			p.publisher = next
		}
	}
	return err
}
