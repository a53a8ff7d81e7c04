// Package roster counts and ranks the members of a group, and inspects its partitions' queues.
//
// Each member consumes from one empty queue, whose consumers are so the count. Its
// rank is the number of a lock that it holds. Both end with its connection.
package roster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// channelsEach is what a partition takes: one for its consumer, one for its lock, and one to look at its queue.
	channelsEach = 3
	// missingTime spaces the looks at a queue that was missing, since the broker logs each as an error.
	missingTime = time.Minute
)

type roster struct {
	sdk.NoDeliveries
	conn *client.Conn
	base string
	// known is how many partitions are looked for even after a missing one.
	known int
	// shadows is set if another destination of the input has the same queues, and does the reading.
	shadows bool
	// missing has when each queue was last found missing.
	missing sync.Map

	// mu is held over calls to the broker, which outlast a caller that gives up.
	mu           sync.Mutex
	joined, held *topology.Held
	rank         int
	closed       bool
}

// Bind returns a group's roster. reads tells whether the destination is the one whose consumers read the queues.
func Bind(ctx context.Context, c *client.Client, spec sdk.ConsumerSpec, reads func(binding string, s *topology.Subscription) bool) (sdk.Consumer, error) {
	options, err := config.DecodeConsumer(spec.Options)
	if err != nil {
		return nil, err
	}
	if spec.PartitionCount > 0 && !options.Durable {
		return nil, config.Invalid("with durable-subscription=false a partition's queue would go at each handover, with its messages; remove that, or consumer.partition-count")
	}
	conn, err := c.Consuming(ctx)
	if err != nil {
		return nil, err
	}
	if most := int(conn.Config.ChannelMax) / channelsEach; spec.PartitionCount > most {
		return nil, config.Invalid("consumer.partition-count is %d, and the connection's channel_max of %d allows %d", spec.PartitionCount, conn.Config.ChannelMax, most)
	}
	s := topology.Subscribed(options, &spec)
	r := &roster{conn: conn, base: s.Base, known: max(spec.InstanceCount, 2), shadows: !reads(spec.Binding, &s), rank: sdk.NoRank}
	err = r.administer(ctx, func(a *topology.Admin) error {
		for spec.InstanceIndex = range spec.PartitionCount {
			if err := a.DeclareConsumer(options, new(topology.Subscribed(options, &spec))); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *roster) administer(ctx context.Context, work func(*topology.Admin) error) error {
	return client.Await(ctx, func() error { return topology.AdministerOn(r.conn, work) })
}

func (r *roster) Rank(ctx context.Context) (rank, members int, _ error) {
	if r.shadows {
		return 0, 1, nil
	}
	found, err := client.Acquire(ctx, func() ([2]int, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		members, err := r.count(ctx)
		if err == nil && (r.rank == sdk.NoRank || r.rank >= members) {
			err = r.moveDown(ctx, members)
		}
		if r.rank >= members {
			return [2]int{sdk.NoRank, members}, err
		}
		return [2]int{r.rank, members}, err
	}, func([2]int) {})
	return found[0], found[1], err
}

func (r *roster) count(ctx context.Context) (members int, err error) {
	if r.closed {
		return 0, client.ErrClosed
	}
	if r.joined == nil {
		if r.joined, err = topology.Join(ctx, r.conn, r.base+".members"); err != nil {
			return 0, err
		}
	}
	if r.joined.Ended() || r.held != nil && r.held.Ended() {
		return 0, r.conn.Lost(errors.New("a queue that ranks the members of " + r.base + " has gone"))
	}
	return r.joined.Holders()
}

// moveDown takes the lowest free rank, if any is below the count. So when a member goes, only the last one's rank changes.
func (r *roster) moveDown(ctx context.Context, members int) error {
	for rank := range members {
		held, err := topology.TryLock(ctx, r.conn, r.base+".member-"+strconv.Itoa(rank))
		if errors.Is(err, topology.ErrTaken) {
			continue
		} else if err != nil {
			return err
		}
		if r.held != nil {
			_ = r.held.Close()
		}
		r.held, r.rank = held, rank
		break
	}
	return nil
}

func (r *roster) Partitions(ctx context.Context) ([]sdk.PartitionState, error) {
	if r.shadows {
		return nil, nil
	}
	var partitions []sdk.PartitionState
	err := r.administer(ctx, func(a *topology.Admin) error {
		for i, gap := 0, 0; i < r.known || gap == 0; i++ {
			state, exists, err := r.inspect(a, topology.WithPartition(r.base, i))
			if err != nil {
				return err
			}
			if exists {
				partitions, gap = append(append(partitions, make([]sdk.PartitionState, gap)...), state), 0
			} else {
				gap++
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return partitions, nil
}

func (r *roster) inspect(a *topology.Admin, queue string) (_ sdk.PartitionState, exists bool, _ error) {
	if since, was := r.missing.Load(queue); was && time.Since(since.(time.Time)) < missingTime {
		return sdk.PartitionState{}, false, nil
	}
	state, err := a.Inspect(queue)
	code, _ := client.ReplyOf(err)
	switch {
	case client.IsMissing(err), client.IsForbidden(err), errors.Is(err, sdk.ErrInvalid): // The last is a name that is too long.
		r.missing.Store(queue, time.Now())
		return sdk.PartitionState{}, false, nil
	case err != nil && code != amqp.NotFound: // Otherwise its node is down, and its owner says so.
		return sdk.PartitionState{}, false, fmt.Errorf("inspect queue %q: %w", queue, err)
	}
	return sdk.PartitionState{Messages: state.Messages, Consumers: state.Consumers}, true, nil
}

// Close frees the rank first, so that it is free when the others see the count fall.
func (r *roster) Close(ctx context.Context) error {
	left := make(chan struct{})
	go func() {
		defer close(left)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.closed = true
		for _, held := range []*topology.Held{r.held, r.joined} {
			if held != nil {
				_ = held.Close() // It fails only if it has ended.
			}
		}
	}()
	select {
	case <-left:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
