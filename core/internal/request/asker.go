package request

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/internal/replies"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

var (
	replyWindow = sdk.Limit{Messages: 1024, Bytes: 32 << 20}
	errShutDown = errors.New("the host has shut down")
)

// Asker sends an output's requests, and reads their replies through one anonymous consumer.
type Asker struct {
	output  *outbound.Output
	outputs *outbound.Set
	// life ends when the asker closes.
	life context.Context
	end  context.CancelCauseFunc

	// starting guards what Start sets: convention, serdes, reconnector and reading.
	starting    *semaphore.Weighted
	started     atomic.Bool
	convention  convention
	serdes      *message.Serdes
	reconnector binders.Reconnector[*listener]
	reading     sync.WaitGroup

	problem binders.Problem
	current atomic.Pointer[listener]
	bound   wake.Broadcast
	// waiting has a channel for each request that awaits its reply, by correlation id.
	waiting sync.Map
}

// listener is one bound consumer of replies.
type listener struct {
	consumer sdk.Consumer
	address  string
	// reachable ends when no reply to the address can arrive any more.
	reachable context.Context
	lose      context.CancelCauseFunc
}

// NewAsker returns one that closes with the context at the latest.
func NewAsker(life context.Context, outputs *outbound.Set, output *outbound.Output) *Asker {
	a := &Asker{output: output, outputs: outputs, starting: semaphore.NewWeighted(1)}
	a.life, a.end = context.WithCancelCause(life)
	return a
}

// Start binds the consumer of replies, unless it has.
func (a *Asker) Start(ctx context.Context) error {
	return a.wrap(a.start(ctx, a.outputs.Config.BindingRetryInterval))
}

func (a *Asker) start(ctx context.Context, retryInterval time.Duration) error {
	if a.started.Load() {
		return nil
	}
	if err := a.starting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.starting.Release(1)
	if a.started.Load() || a.life.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	if err := a.prepare(ctx); err != nil {
		return err
	}
	l, bound, err := a.reconnector.First(ctx, retryInterval)
	if err == nil {
		a.reading.Go(func() { a.keepBound(l, bound) })
		a.started.Store(true)
	}
	return err
}

func (a *Asker) prepare(ctx context.Context) error {
	binding := a.output.Binding
	if binding.Producer.HeaderMode == sdk.NoHeaders {
		return errors.New("a request needs headers; remove producer.header-mode")
	}
	binder, err := a.outputs.Binders.Of(ctx, binding)
	if err != nil {
		return err
	}
	options, err := binder.ConsumerOptions(binding)
	if err == nil {
		a.serdes, err = a.outputs.Codec.OpenSerdes(options.Serialization, a.output.Observer.Stalled)
	}
	if err != nil {
		return err
	}
	a.convention = conventionOf(binder.Spec)
	spec := sdk.ConsumerSpec{
		Binding: binding.Name, Destination: cmp.Or(binding.Producer.ReplyDestination, replies.Destination(binding.Destination)),
		Replies: true, MemberID: rand.Text(), InstanceCount: 1, Concurrency: 1, Window: replyWindow,
		NativeDecoding: binding.Consumer.NativeDecoding, Options: options.Values,
		Recall: func(int, sdk.Token) {}, Stalled: func(reason string) { a.output.Observer.Stalled(a, reason) },
	}
	a.reconnector = binders.Reconnector[*listener]{
		Log: a.output.Observer.Log.With("path", "replies"), Problem: &a.problem,
		Bind: func(ctx context.Context) (*listener, error) { return a.bind(ctx, binder, spec) },
	}
	return nil
}

func (a *Asker) bind(ctx context.Context, binder sdk.Binder, spec sdk.ConsumerSpec) (*listener, error) {
	l := &listener{reachable: a.life, lose: func(error) {}}
	if a.convention.Direct {
		// The last address may belong to a connection that the broker has yet to find dead.
		spec.Destination += "." + rand.Text()
	}
	consumer, err := binder.BindConsumer(ctx, spec)
	if err != nil {
		return nil, err
	}
	if a.convention.Direct {
		l.reachable, l.lose = context.WithCancelCause(a.life)
	}
	l.consumer, l.address = consumer, spec.Destination
	return l, nil
}

func (a *Asker) keepBound(l *listener, bound bool) {
	for ; ; bound = false {
		if !bound {
			a.output.Observer.Stalled(a, "requests wait, since their replies cannot be received")
			l, bound = a.reconnector.Again(a.life)
			a.output.Observer.Stalled(a, "")
		}
		if !bound {
			return
		}
		a.current.Store(l)
		a.bound.Raise()
		err := a.receive(l.consumer)
		a.current.Store(nil)
		l.lose(err)
		closing, cancel := context.WithTimeout(context.Background(), binders.CloseTime)
		_ = l.consumer.Close(closing) // nothing waits for what it holds
		cancel()
		if a.life.Err() != nil {
			return
		}
		a.reconnector.Lost(err)
	}
}

// receive acks every reply, and passes on those that a request waits for.
func (a *Asker) receive(consumer sdk.Consumer) error {
	var acks []sdk.Settlement
	for {
		deliveries, err := consumer.Receive(a.life, replyWindow)
		if err != nil {
			return err
		}
		acks = acks[:0]
		for _, d := range deliveries {
			waiter, awaited := a.waiting.LoadAndDelete(textOf(d.Headers, a.convention.CorrelationHeader))
			if awaited {
				d.Message = d.Clone()
				waiter.(chan sdk.Delivery) <- d
			}
			acks = append(acks, sdk.Settlement{Token: d.Token, Action: sdk.Ack})
		}
		if _, err := consumer.Settle(a.life, acks); err != nil {
			return err
		}
	}
}

// Ask sends a request, and returns its reply.
func (a *Asker) Ask(ctx context.Context, payload outbound.Payload, options []outbound.Option) (message.Message, error) {
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.outputs.Config.SendTimeout)
		defer cancel()
	}
	l, err := a.await(ctx)
	if err != nil {
		return message.Message{}, a.wrap(fmt.Errorf("%w: %w", sdk.ErrRefused, err))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.reachable, func() { cancel(context.Cause(l.reachable)) })()

	id, reply, c := rand.Text(), make(chan sdk.Delivery, 1), a.convention
	a.waiting.Store(id, reply)
	defer a.waiting.Delete(id)
	// The headers of an earlier request, which a handler may copy, must not steer this one's reply.
	own := []outbound.Option{outbound.Without(c.EchoedHeaders), c.header(c.AddressHeader, l.address), c.header(c.CorrelationHeader, id)}
	err = a.output.Send(ctx, payload, slices.Concat(options, own))
	if errors.Is(err, sdk.ErrRefused) {
		return message.Message{}, err
	} else if err != nil && len(reply) == 0 {
		return message.Message{}, fmt.Errorf("%w: %w", ErrNoReply, err)
	}
	select {
	case d := <-reply:
		return a.open(ctx, &d, l.address)
	case <-ctx.Done():
		return message.Message{}, a.wrap(fmt.Errorf("%w: %w", ErrNoReply, context.Cause(ctx)))
	}
}

// await returns the listener, once there is one, so that no reply comes before it.
func (a *Asker) await(ctx context.Context) (l *listener, _ error) {
	if l = a.current.Load(); l != nil {
		return l, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	select {
	case <-a.outputs.Started:
		if err := a.start(ctx, binders.MaxRebindWait); err != nil {
			return nil, err
		}
	case <-ctx.Done():
	}
	switch {
	case a.bound.Until(ctx, func() bool { l = a.current.Load(); return l != nil }):
		return l, nil
	case a.life.Err() != nil:
		return nil, fmt.Errorf("%w: %w", outbound.ErrStopped, errShutDown)
	}
	return nil, fmt.Errorf("cannot receive replies (%w): %w", cmp.Or(a.problem.Get(), errors.New("not started")), ctx.Err())
}

func (a *Asker) open(ctx context.Context, d *sdk.Delivery, address string) (message.Message, error) {
	if text := textOf(d.Headers, replies.ErrorHeader); text != "" {
		return message.Message{}, &RemoteError{text}
	}
	err := a.outputs.Codec.CheckLimits(&d.Message)
	if d.Fault != "" {
		err = errors.New(d.Fault)
	}
	if received := time.Now(); err == nil && a.serdes != nil {
		err = a.serdes.Await(ctx, func() error {
			_, err := a.serdes.Fetch(ctx, []sdk.Delivery{*d}, received)
			return err
		})
	}
	if err != nil {
		return message.Message{}, a.wrap(fmt.Errorf("cannot read the reply: %w", err))
	}
	binding := a.output.Binding
	message.Complete(d, address, binding.ContentType)
	return message.Message{Raw: d, Identity: message.Identify(d), Codec: a.outputs.Codec, Origin: &message.Origin{Binding: binding.Name, Serdes: a.serdes}, Attempt: 1}, nil
}

// Close fails the requests that still wait.
func (a *Asker) Close(ctx context.Context) error {
	a.end(errShutDown)
	if a.starting.Acquire(ctx, 1) == nil {
		defer a.starting.Release(1)
		binders.Wait(ctx, &a.reading)
	}
	return nil
}

func (a *Asker) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("output %q: %w", a.output.Binding.Name, err)
}
