package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// sweepInterval is how long a confirmed message waits behind one that is not.
	sweepInterval = 100 * time.Millisecond
	// slowNack tells two causes of a nack apart. A full queue answers at once, and
	// a quorum queue without a leader only when the broker has given up on it.
	slowNack = 10 * time.Second
)

var (
	errFull        = fmt.Errorf("%w; see the queues' max-length and overflow-behavior, and whether their nodes are up", sdk.ErrFull)
	errUnavailable = errors.New("RabbitMQ did not take the message, because a queue is unavailable; " +
		"a quorum queue needs most of its nodes, and must be deleted if RabbitMQ stopped while making it")
)

// ErrForbidden refuses a message for an exchange that the user may not write to.
var ErrForbidden = errors.New("the user needs permission to write")

// sent is a message that awaits its confirm.
type sent struct {
	// confirm is nil in a transaction, or if the message could not be written. The library's stream of
	// confirms is no alternative: it reports a nack as an ack when a later multiple ack overtakes it.
	confirm             *amqp.DeferredConfirmation
	committed           bool
	mark                string
	exchange, key, user string
	size                int
	at                  time.Time
	index               int
	done                func(index int, outcome error)
}

func (s *sent) answered() bool {
	if s.confirm == nil {
		return true
	}
	select {
	case <-s.confirm.Done():
		return true
	default:
		return false
	}
}

// Publisher is a channel on which every message's outcome is reported.
type Publisher struct {
	Conn *client.Conn

	client     *client.Client
	channel    *amqp.Channel
	transacted bool
	trip       time.Duration
	returned   *returns
	written    chan []sent

	// mu keeps the frames of send and Close apart.
	mu      sync.Mutex
	closing bool

	// life ends, with the cause, when nothing more may be published.
	life context.Context
	end  context.CancelCauseFunc

	// These belong to confirmLoop.
	returns chan amqp.Return
	closed  chan *amqp.Error
	cause   error
}

// NewPublisher opens a channel on the publishing connection. It fails during an alarm.
func NewPublisher(ctx context.Context, c *client.Client, transacted bool) (*Publisher, error) {
	conn, err := c.Publishing(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := conn.WhileFlowing(ctx)
	defer cancel()
	return client.Acquire(ctx, func() (*Publisher, error) {
		channel, err := conn.Channel()
		began := time.Now()
		if err == nil && transacted {
			err = channel.Tx()
		} else if err == nil {
			err = channel.Confirm(false)
		}
		if err != nil {
			return nil, conn.Lost(err)
		}
		p := &Publisher{
			Conn: conn, client: c, channel: channel, transacted: transacted, trip: time.Since(began),
			written: make(chan []sent, 256), returned: newReturns(),
			returns: channel.NotifyReturn(make(chan amqp.Return, 8)),
			closed:  channel.NotifyClose(make(chan *amqp.Error, 1)),
		}
		p.life, p.end = context.WithCancelCause(context.Background())
		go p.confirmLoop()
		return p, nil
	}, (*Publisher).Close)
}

// Err says why nothing more may be published, or is nil.
func (p *Publisher) Err() error { return context.Cause(p.life) }

// send publishes messages, and later calls done, which must not block, with the outcome
// of each. It does not keep the slice. It blocks while the broker does.
func (p *Publisher) send(messages []codec.Outgoing, done func(index int, outcome error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closing {
		for i := range messages {
			done(i, client.ErrClosed)
		}
		return
	}
	batch, now := make([]sent, len(messages)), time.Now()
	err := p.Conn.Coalesce(func() (err error) {
		for i := range messages {
			out, s := &messages[i], &batch[i]
			*s = sent{exchange: out.Exchange, key: out.Key, user: out.UserId, size: len(out.Body), at: now, index: i, done: done}
			s.mark = p.returned.mark(out, p.Conn.FrameSize())
			if err == nil && p.life.Err() == nil {
				s.confirm, err = p.channel.PublishWithDeferredConfirm(out.Exchange, out.Key, out.Mandatory, false, out.Publishing)
			}
		}
		return cmp.Or(err, p.life.Err())
	})
	if err == nil && p.transacted {
		err = p.channel.TxCommit()
		for i := range batch {
			batch[i].committed = err == nil
		}
		if _, reason := client.ReplyOf(err); strings.Contains(reason, partialCommit) {
			p.end(errFull)
		}
	}
	p.written <- batch
}

// partialCommit is how the broker closes a transaction's channel in place of a nack.
const partialCommit = "partial tx completion"

// confirmLoop never stops reading returns: the library drops those that wait.
func (p *Publisher) confirmLoop() {
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	var pending []*sent
	for written := p.written; written != nil || len(pending) > 0; {
		var first <-chan struct{}
		var tick <-chan time.Time
		if len(pending) > 0 {
			first, tick = pending[0].confirm.Done(), sweep.C
		}
		select {
		case back, open := <-p.returns:
			p.noteReturn(&back, open)
		case batch, open := <-written:
			if !open {
				written = nil
			}
			for i := range batch {
				pending = append(pending, &batch[i])
			}
		case <-first:
		case <-tick:
			pending = slices.DeleteFunc(pending, p.resolve)
		}
		for len(pending) > 0 && p.resolve(pending[0]) {
			pending[0], pending = nil, pending[1:]
		}
	}
}

func (p *Publisher) noteReturn(back *amqp.Return, open bool) {
	if open {
		p.returned.note(back)
		return
	}
	p.returns = nil
	_ = p.closeCause()
}

// resolve reports a message's outcome, if the broker has answered.
func (p *Publisher) resolve(s *sent) bool {
	if !s.answered() {
		return false
	}
	// A return precedes its confirm.
	for len(p.returns) > 0 {
		back := <-p.returns
		p.noteReturn(&back, true)
	}
	s.done(s.index, p.outcome(s))
	return true
}

func (p *Publisher) outcome(s *sent) error {
	switch state := p.returned.take(s.mark); {
	case state.returned:
		if state.shared { // they cannot be told apart, so one return counts for all
			p.end(errors.New("RabbitMQ returned a message that had no room for a number"))
		}
		return fmt.Errorf("exchange %q, routing key %q: %w", s.exchange, s.key, sdk.ErrUnroutable)
	case s.committed, s.confirm != nil && s.confirm.Acked():
		return nil
	case p.channel.IsClosed():
		return p.blame(s, p.closeCause())
	case s.confirm == nil:
		p.end(p.Conn.Lost(errors.New("could not write")))
		return p.Err()
	case time.Since(s.at) < slowNack:
		return errFull
	}
	// Publishing more would store later messages ahead of this one.
	p.end(errUnavailable)
	return errUnavailable
}

// closeCause ends the publisher, whose channel has closed, and says why.
func (p *Publisher) closeCause() error {
	if p.cause == nil {
		p.cause = p.Conn.Lost(client.CloseReason(p.closed))
		if _, reason := client.ReplyOf(p.cause); strings.Contains(reason, partialCommit) {
			p.cause = errFull
		}
		p.end(p.cause)
	}
	return p.cause
}

var sizeLimitPattern = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// blame refuses a message if it is of the kind that made the broker close the
// channel. The fate of any other is unknown.
func (p *Publisher) blame(s *sent, cause error) error {
	code, reason := client.ReplyOf(cause)
	if match := sizeLimitPattern.FindStringSubmatch(reason); match != nil {
		limit, _ := strconv.ParseInt(match[1], 10, 64)
		p.client.SizeLimit.Store(limit)
		return cmp.Or(p.checkSize(s.size), cause)
	}
	names := func(kind, name string) bool { return strings.Contains(reason, kind+" '"+name+"'") }
	switch {
	case s.user != "" && names("user_id property set to", s.user):
		return refused("header amqp_userId must name the user who is logged in: %s", reason)
	case code == amqp.AccessRefused && names("exchange", cmp.Or(s.exchange, "amq.default")) &&
		(!strings.Contains(reason, "to topic '") || names("topic", s.key)):
		return refused("%w: %s", ErrForbidden, reason)
	}
	return cause
}

func (p *Publisher) checkSize(size int) error {
	if limit := p.client.SizeLimit.Load(); int64(size) > limit {
		return fmt.Errorf("%w: %d bytes, and the broker's max_message_size is %d", sdk.ErrTooLarge, size, limit)
	}
	return nil
}

func refused(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrRefused, fmt.Errorf(format, args...))
}

// Close returns at once, since the broker does not answer during an alarm.
func (p *Publisher) Close() {
	p.end(client.ErrClosed)
	go func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.closing {
			p.closing = true
			_ = p.channel.Close()
			close(p.written)
		}
	}()
}

// SendAndWait returns an outcome for each message. It keeps the slice if it gives up.
func (p *Publisher) SendAndWait(ctx context.Context, messages []codec.Outgoing) []error {
	return sdk.SendAndWait(ctx, make([]sdk.Message, len(messages)), func(ctx context.Context, batch *sdk.Batch) error {
		return client.Await(ctx, func() error {
			p.send(messages, batch.Resolve)
			return nil
		})
	})
}
