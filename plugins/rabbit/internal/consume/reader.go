package consume

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/produce"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
)

// envelope is one AMQP message, from its arrival until it is acked or given back.
type envelope struct {
	codec.Incoming
	arrived time.Time
	// spill holds the body, at offset, while it is out of memory.
	spill  *spill
	offset int64
	size   int

	// A consumer links, through older and newer, those that it has taken from its
	// buffer and not answered.
	older, newer *envelope
	answered     bool
	// copyFailed says that it could not be moved to a hold queue, or to the end of its own.
	copyFailed bool

	// A browser notes whether parts were removed, and which stay.
	reduced bool
	kept    []*sdk.Delivery
}

// held is a delivery, and the message that it is or is a part of. Parts counts down as they are settled.
type held struct {
	*envelope
	// delivery is kept only if it may be needed again, as a part's always is.
	delivery *sdk.Delivery
}

// part returns a part of a batch, or nil for a whole message.
func (h held) part() *sdk.Delivery {
	if h.Batched {
		return h.delivery
	}
	return nil
}

// reader is what a consumer and a browser share: a channel, and the way from messages to deliveries.
type reader struct {
	topology.Subscription
	options *config.Consumer
	client  *client.Client
	conn    *client.Conn
	channel *amqp.Channel
	buffer  buffer
	ledger  sdk.Ledger[held]
	// ownsQueue says that the queue goes with the reader.
	ownsQueue bool
	// calling is held over calls that may overlap, since the library would mix up their replies.
	calling sync.Mutex
	// lock holds a queue's lock, if the reader has taken one.
	lock atomic.Pointer[topology.Held]

	// life ends, with the cause, when the reader breaks or closes.
	life context.Context
	end  context.CancelCauseFunc

	// copying guards publisher, which is opened on first need.
	copying   sync.Mutex
	publisher *produce.Publisher

	// These belong to Receive.
	decoder *codec.Decoder
	taken   []sdk.Delivery // what it last returned, whose memory the next uses
	// splitting is a batch with parts left.
	splitting *envelope
	parts     codec.Batch
}

// declare makes the queue and binds it to each destination.
func (r *reader) declare(destinations []string) error {
	if err := client.CheckShort(r.Queue, r.DeadLetterRoute(), r.DeadLetterExchange()); err != nil {
		return config.Invalid("%w", err)
	}
	return topology.AdministerOn(r.conn, func(a *topology.Admin) (err error) {
		for _, destination := range destinations {
			s := r.Subscription
			s.Destination = destination
			err = cmp.Or(err, a.DeclareConsumer(r.options, &s))
		}
		if err != nil && r.ownsQueue {
			_ = a.DeleteQueue(r.Queue)
		}
		return err
	})
}

func (r *reader) administer(ctx context.Context, work func(*topology.Admin) error) error {
	return client.Await(ctx, func() error { return topology.AdministerOn(r.conn, work) })
}

func (r *reader) inspect(ctx context.Context, queue string) (amqp.Queue, error) {
	return client.Acquire(ctx, func() (state amqp.Queue, err error) {
		err = topology.AdministerOn(r.conn, func(a *topology.Admin) error {
			state, err = a.Inspect(queue)
			return err
		})
		return state, err
	}, func(amqp.Queue) {})
}

func (r *reader) call(method func() error) error {
	r.calling.Lock()
	defer r.calling.Unlock()
	return method()
}

// takeLock waits for a queue's lock, which the reader then holds until it leaves.
func (r *reader) takeLock(ctx context.Context, queue string, waiting func()) error {
	lock, err := topology.Lock(ctx, r.conn, queue, waiting)
	if err == nil {
		r.lock.Store(lock)
	}
	if r.life.Err() != nil {
		r.unlock()
	}
	return err
}

// tryLock is takeLock for work that must go on if the lock is not to be had, for want of permission or because its node is down.
func (r *reader) tryLock(ctx context.Context, queue string, waiting func()) error {
	if err := r.takeLock(ctx, queue, waiting); err != nil && ctx.Err() == nil {
		r.client.Log.Warn("reading a queue without its lock, so another reader can upset the order", "error", err)
	}
	return ctx.Err()
}

func (r *reader) unlock() {
	if lock := r.lock.Swap(nil); lock != nil {
		_ = lock.Close()
	}
}

// collect returns, within the limit, the deliveries that next gives until it has no more.
func (r *reader) collect(limit sdk.Limit, next func() (sdk.Delivery, held)) []sdk.Delivery {
	clear(r.taken)
	r.taken = r.taken[:0]
	for bytes := 0; len(r.taken) < max(limit.Messages, 1) && (limit.Bytes <= 0 || bytes < limit.Bytes); {
		delivery, h := next()
		if h.envelope == nil {
			break
		}
		delivery.Token = r.ledger.Add(h)
		r.taken = append(r.taken, delivery)
		bytes += delivery.Size()
	}
	return r.taken
}

// split returns the first part of a batch, and leaves the others to nextPart.
func (r *reader) split(e *envelope, batch sdk.Delivery) (sdk.Delivery, held) {
	r.splitting, r.parts = e, e.Split(batch)
	return r.nextPart()
}

func (r *reader) nextPart() (sdk.Delivery, held) {
	batch := r.splitting
	part, more := r.parts.Next()
	if !more {
		r.splitting, r.parts = nil, codec.Batch{}
	}
	return part, held{batch, &part}
}

// take returns the oldest message of the buffer, or nil.
func (r *reader) take() *envelope {
	e, err := r.buffer.take()
	if err != nil {
		r.end(err)
	}
	return e
}

// broken says why nothing more can be settled, or is nil.
func (r *reader) broken() error {
	if r.channel.IsClosed() {
		<-r.life.Done()
	}
	return context.Cause(r.life)
}

// close gives back what is unacked, even with no time left.
func (r *reader) close(ctx context.Context) error {
	left := make(chan error, 1)
	go func() { left <- r.leave() }()
	select {
	case err := <-left:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// leave closes the channel, which the broker answers after all earlier acks.
func (r *reader) leave() error {
	r.end(client.ErrClosed)
	r.buffer.close(func(*envelope) bool { return false })
	defer r.closePublisher()
	defer r.unlock()
	if !r.ownsQueue {
		return r.call(r.channel.Close)
	}
	return topology.AdministerOn(r.conn, func(a *topology.Admin) error {
		_ = a.Unbind(&r.Subscription) // It is a courtesy, and what it undoes may be gone already.
		err := r.call(r.channel.Close)
		// The broker does this too, but later, and not if the queue never had a consumer.
		_ = a.DeleteQueue(r.Queue)
		return err
	})
}
