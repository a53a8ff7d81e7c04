// Package lease makes a consumer for a broker that lends its messages for a time.
package lease

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// turnWait is how soon a waiting member sees that a partition's owner has gone.
const turnWait = 250 * time.Millisecond

// Source is a broker's side of [NewConsumer]. T is what it needs to ack a message.
// Its functions may overlap each other, and must return when their context ends.
type Source[T any] struct {
	// Fetch fills the inbox, as far as [sdk.Inbox.Room] allows, until it fails or its context ends.
	Fetch func(context.Context) error
	// Ack ends messages. A released one stays leased, and is received again in its old place.
	Ack func(context.Context, []T) error
	// Renew is called with the unsettled messages, if need be none, four times in each Lease.
	Renew func(context.Context, []T) error
	Lease time.Duration
	// Ping makes one round trip to the broker, by which the host sizes the window.
	Ping func(context.Context) error
	// Unacked counts what the group has not been given, and what this member holds.
	Unacked func(context.Context) (int64, error)
	// Close is called once Fetch and Renew have returned.
	Close func(context.Context) error
}

// NewConsumer starts a consumer, which is also an [sdk.Watcher], an [sdk.Backlogger] and an [sdk.Resizer].
// Its inbox starts with [sdk.ConsumerSpec.ResizerWindow]. An error of Fetch, Ack or Renew breaks it, and so does the end of life.
func NewConsumer[T any](life context.Context, inbox *sdk.Inbox[T], source Source[T]) sdk.Consumer {
	ctx, stop := context.WithCancel(life)
	c := &consumer[T]{Inbox: inbox, source: source, stop: stop}
	context.AfterFunc(ctx, func() { c.Fail(context.Cause(ctx)) })
	c.workers.Go(func() { c.Fail(source.Fetch(ctx)) })
	c.workers.Go(func() { c.Renew(ctx, source.Lease, source.Renew) })
	return c
}

type consumer[T any] struct {
	*sdk.Inbox[T]
	source  Source[T]
	stop    context.CancelFunc
	workers sync.WaitGroup
}

func (c *consumer[T]) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	return c.SettleBatch(settlements, func(acked []T) error { return c.source.Ack(ctx, acked) })
}

func (c *consumer[T]) Resize(ctx context.Context, messages int) error {
	c.SetWindow(messages)
	return c.source.Ping(ctx)
}

func (c *consumer[T]) Backlog(ctx context.Context) (int64, error) {
	count, err := c.source.Unacked(ctx)
	return max(0, count-int64(c.Received())), err
}

func (c *consumer[T]) Close(ctx context.Context) error {
	c.stop()
	c.workers.Wait()
	return c.source.Close(ctx)
}

// AwaitTurn calls take until it fails or has made this member the owner. Meanwhile a partitioned consumer reports a stall.
func AwaitTurn(ctx context.Context, spec sdk.ConsumerSpec, take func() (owner bool, err error)) error {
	owner, err := take()
	if err == nil && !owner && spec.Partitioned && spec.Stalled != nil {
		spec.Stalled(fmt.Sprintf("another member of the group owns partition %d", spec.InstanceIndex))
		defer spec.Stalled("")
	}
	for err == nil && !owner {
		if !wake.Sleep(ctx, turnWait) {
			return ctx.Err()
		}
		owner, err = take()
	}
	return err
}
