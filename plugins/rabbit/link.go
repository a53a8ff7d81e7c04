package rabbit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// closeTimeout bounds the goodbye to a broker that has stopped answering.
const closeTimeout = 2 * time.Second

// link is one connection. It is never revived, so neither are its delivery tags.
type link struct {
	conn         *amqp.Connection
	socket       *socket
	address      string
	major, minor int

	mu      sync.Mutex
	flowing context.Context
}

func newLink(conn *amqp.Connection, socket *socket, address string, log *slog.Logger) *link {
	l := &link{conn: conn, socket: socket, address: address}
	version, _ := conn.Properties["version"].(string)
	_, _ = fmt.Sscanf(version, "%d.%d", &l.major, &l.minor)
	block := l.unblock()
	notices := conn.NotifyBlocked(make(chan amqp.Blocking, 4))
	go func() {
		for notice := range notices {
			if notice.Active {
				log.Warn("RabbitMQ is blocking publishers", "address", address, "reason", notice.Reason)
				block(fmt.Errorf("RabbitMQ at %s is blocking publishers: %s", address, notice.Reason))
			} else {
				log.Info("RabbitMQ accepts messages again", "address", address)
				block = l.unblock()
			}
		}
	}()
	return l
}

func (l *link) unblock() (block context.CancelCauseFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flowing, block = context.WithCancelCause(context.Background())
	return block
}

// whileFlowing returns a context that also ends when an alarm blocks the link.
func (l *link) whileFlowing(ctx context.Context) (context.Context, context.CancelFunc) {
	l.mu.Lock()
	flowing := l.flowing
	l.mu.Unlock()
	ctx, cancel := context.WithCancelCause(ctx)
	if flowing.Err() != nil {
		cancel(context.Cause(flowing))
	}
	stop := context.AfterFunc(flowing, func() { cancel(context.Cause(flowing)) })
	return ctx, func() { stop(); cancel(nil) }
}

// lost describes the end of a channel or of the link.
func (l *link) lost(cause error) error {
	return fmt.Errorf("lost the channel to RabbitMQ at %s: %w", l.address, cause)
}

func (l *link) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	ctx, stop := l.whileFlowing(ctx)
	defer stop()
	_ = await(ctx, l.conn.Close)
	_ = l.socket.Close()
}

// anyAddress leaves a slot's first address to address-shuffle-mode.
const anyAddress = -1

// slot holds the current link for one purpose, and dials when it has none.
type slot struct {
	binder  *binder
	purpose string
	first   int

	mu      sync.Mutex
	attempt *attempt
	dials   int
}

// attempt is a dial, whose result all who wait for it share.
type attempt struct {
	done chan struct{}
	link *link
	err  error
}

func (a *attempt) spent() bool {
	select {
	case <-a.done:
		return a.err != nil || a.link.conn.IsClosed() || a.link.socket.readErr.Load() != nil
	default:
		return false
	}
}

func (s *slot) get(ctx context.Context) (*link, error) {
	s.mu.Lock()
	if s.attempt == nil || s.attempt.spent() {
		next, first := &attempt{done: make(chan struct{})}, s.nextFirst()
		s.attempt = next
		go func() {
			defer close(next.done)
			next.link, next.err = s.binder.dial(s.binder.life, s.purpose, first)
		}()
	}
	current := s.attempt
	s.mu.Unlock()
	select {
	case <-current.done:
		return current.link, current.err
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer yet from RabbitMQ at %v (check %s): %w",
			s.binder.broker.addresses, s.binder.broker.addressFrom, ctx.Err())
	}
}

func (s *slot) nextFirst() int {
	s.dials++
	switch {
	case s.first != anyAddress:
		return s.first
	case s.binder.options.Shuffle == "random":
		return rand.IntN(len(s.binder.broker.addresses))
	case s.binder.options.Shuffle == "inorder":
		return s.dials - 1
	}
	return 0
}

// close must follow the end of the binder's life, which cuts a dial short.
func (s *slot) close(ctx context.Context) {
	s.mu.Lock()
	last := s.attempt
	s.mu.Unlock()
	if last == nil {
		return
	}
	if <-last.done; last.link != nil {
		last.link.close(ctx)
	}
}

// await bounds a call to the AMQP client, which has no deadlines of its own.
// A call that is given up on ends with its connection at the latest.
func await(ctx context.Context, call func() error) error {
	_, err := acquire(ctx, func() (struct{}, error) { return struct{}{}, call() }, func(struct{}) {})
	return err
}

// acquire is await for a call whose result must be discarded if it comes too late.
func acquire[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	var value, zero T
	if ctx.Err() != nil {
		return zero, context.Cause(ctx)
	}
	result := make(chan error)
	go func() {
		var err error
		value, err = call()
		select {
		case result <- err:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	}()
	select {
	case err := <-result:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

// closeReason waits for what a channel's NotifyClose reports.
func closeReason(closed <-chan *amqp.Error) error {
	if reason := <-closed; reason != nil {
		return reason
	}
	return errClosed
}

var errClosed = errors.New("the binding is closed")
