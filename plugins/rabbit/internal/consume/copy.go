package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/produce"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// copyTimeout bounds how long a copy may keep later acks waiting.
	copyTimeout = 15 * time.Second
	// startTime is how long a dead-letter queue may take to start.
	startTime = 5 * time.Second
)

// move is a delivery that leaves for another queue.
type move struct {
	held
	token  sdk.Token
	reason string
	err    error
}

// builder returns a move's copy, whose properties should fit a frame.
type builder func(m *move, frameSize int) codec.Outgoing

// send publishes a copy of each move, and records the outcome in it.
func (r *reader) send(ctx context.Context, moves []*move, build builder) {
	if len(moves) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	publisher, err := r.openPublisher(ctx)
	if err != nil {
		fail(moves, err)
		return
	}
	frameSize := publisher.Conn.FrameSize()
	var copies []codec.Outgoing
	var sent []*move
	for _, m := range moves {
		out := build(m, frameSize)
		out.Fit(frameSize)
		m.err = client.CheckShort(out.Exchange, out.Key)
		if m.err == nil {
			copies, sent = append(copies, out), append(sent, m)
		}
	}
	ctx, stop := publisher.Conn.WhileFlowing(ctx)
	defer stop()
	for i, outcome := range publisher.SendAndWait(ctx, copies) {
		sent[i].err = outcome
	}
}

func (r *reader) openPublisher(ctx context.Context) (_ *produce.Publisher, err error) {
	r.copying.Lock()
	defer r.copying.Unlock()
	if r.publisher != nil && r.publisher.Err() != nil {
		r.publisher.Close()
		r.publisher = nil
	}
	if err = context.Cause(r.life); err == nil && r.publisher == nil {
		r.publisher, err = produce.NewPublisher(ctx, r.client, false)
	}
	return r.publisher, err
}

func (r *reader) closePublisher() {
	r.copying.Lock()
	defer r.copying.Unlock()
	if r.publisher != nil {
		r.publisher.Close()
	}
}

// sendVia sends through an exchange, and returns the moves for which that is missing, closed to the user or a dead end.
func (r *reader) sendVia(ctx context.Context, exchange string, moves []*move, build builder) (unrouted []*move) {
	r.send(ctx, moves, func(m *move, frameSize int) codec.Outgoing {
		out := build(m, frameSize)
		out.Exchange = exchange
		return out
	})
	for _, m := range moves {
		if errors.Is(m.err, sdk.ErrUnroutable) || errors.Is(m.err, produce.ErrForbidden) || client.IsMissing(m.err) {
			unrouted = append(unrouted, m)
		}
	}
	return unrouted
}

// sendToDLQ sends straight to the dead-letter queue, which is made if need be.
// A quorum queue that another member is making nacks like a full one, but is empty.
func (r *reader) sendToDLQ(ctx context.Context, moves []*move, build builder) {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	r.offerToDLQ(ctx, moves, build)
	for began, empty := time.Now(), true; empty && time.Since(began) < startTime; {
		moves = slices.DeleteFunc(slices.Clone(moves), func(m *move) bool { return !errors.Is(m.err, sdk.ErrFull) })
		if len(moves) == 0 || !wake.Sleep(ctx, startTime/100) {
			return
		}
		state, err := r.inspect(ctx, r.DeadLetterQueue())
		empty = err == nil && state.Messages == 0
		r.offerToDLQ(ctx, moves, build)
	}
}

func (r *reader) offerToDLQ(ctx context.Context, moves []*move, build builder) {
	var err error
	if len(r.ParkingExchange()) <= client.MaxShort {
		moves = r.sendVia(ctx, r.ParkingExchange(), moves, build)
	}
	if len(moves) > 0 {
		err = topology.Administer(ctx, r.client, func(a *topology.Admin) error { return a.DeclareParking(&r.Subscription) })
	}
	if err == nil {
		moves = r.sendVia(ctx, r.ParkingExchange(), moves, build)
	}
	// The default exchange takes other permissions. But its key is the dead-letter queue's
	// name, so dlq-ttl would send the copy to that queue again, and the broker would drop it.
	if r.DLQExchange == nil || r.DLQKey != nil {
		moves = r.sendVia(ctx, amqp.DefaultExchange, moves, func(m *move, frameSize int) codec.Outgoing {
			out := build(m, frameSize)
			out.Key = r.DeadLetterQueue()
			return out
		})
	}
	if err != nil {
		fail(moves, err)
	}
}

func fail(moves []*move, err error) {
	for _, m := range moves {
		m.err = err
	}
}

// park copies messages through the dead-letter exchange, as Spring does, or else straight to the dead-letter queue.
func (r *reader) park(ctx context.Context, moves []*move) {
	key := r.DeadLetterRoute()
	build := func(m *move, frameSize int) codec.Outgoing {
		out := m.DeadLetter(m.part(), r.Queue, m.reason, r.options, frameSize)
		out.Key = key
		return out
	}
	rest := moves
	if dlx := r.DeadLetterExchange(); dlx != amqp.DefaultExchange || r.DeadLetterKey != nil {
		rest = r.sendVia(ctx, dlx, moves, build)
	}
	if r.DLQExchange != nil && *r.DLQExchange == amqp.DefaultExchange {
		key = r.Queue
	}
	if err := client.CheckShort(r.DeadLetterQueue()); err != nil {
		fail(rest, config.Invalid("set a shorter dead-letter-queue-name: %w", err))
	} else {
		r.sendToDLQ(ctx, rest, build)
	}
	for _, m := range moves {
		if m.err != nil {
			m.err = fmt.Errorf("park in queue %q: %w", r.DeadLetterQueue(), m.err)
		}
	}
}
