package rabbit

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// idPrefix starts the message ids that a publisher makes up.
const idPrefix = "streamhost-"

var errNacked = errors.New("RabbitMQ did not take the message: a queue is full (see max-length and overflow-behavior) or unavailable")

var errForbidden = errors.New("the user needs permission to write")

type outgoing struct {
	exchange, key string
	mandatory     bool
	amqp.Publishing
}

// flight is a run of messages that await their confirms.
type flight struct {
	first    uint64
	messages []sent
	// committed stands in for the confirms of a transaction.
	committed bool
	done      func(outcomes []error)
}

type sent struct {
	// confirm is nil if the message could not be written. The client's stream of
	// confirms is no alternative: it reports a nack as an ack when a later
	// multiple ack overtakes it.
	confirm       *amqp.DeferredConfirmation
	exchange, key string
	user          string
	size          int
}

// publisher is a channel on which every message's outcome is reported.
type publisher struct {
	binder     *binder
	link       *link
	channel    *amqp.Channel
	transacted bool
	flights    chan flight

	// mu keeps the frames of send and close apart.
	mu       sync.Mutex
	closing  bool
	id       []byte
	sequence uint64

	// life ends, with the cause, when nothing more may be published.
	life context.Context
	end  context.CancelCauseFunc

	// These belong to the goroutine that runs confirmLoop.
	returns  chan amqp.Return
	returned map[uint64]bool
	closed   chan *amqp.Error
	cause    error
}

func (b *binder) newPublisher(ctx context.Context, transacted bool) (*publisher, error) {
	l, err := b.publishing.get(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := l.whileFlowing(ctx)
	defer cancel()
	return acquire(ctx, func() (*publisher, error) {
		channel, err := l.conn.Channel()
		if err == nil && transacted {
			err = channel.Tx()
		} else if err == nil {
			err = channel.Confirm(false)
		}
		if err != nil {
			return nil, l.lost(err)
		}
		p := &publisher{
			binder: b, link: l, channel: channel, transacted: transacted,
			flights: make(chan flight, 256), id: []byte(idPrefix + rand.Text()[:12] + "-"),
			returns: channel.NotifyReturn(make(chan amqp.Return, 8)), returned: map[uint64]bool{},
			closed: channel.NotifyClose(make(chan *amqp.Error, 1)),
		}
		p.life, p.end = context.WithCancelCause(context.Background())
		go p.confirmLoop()
		return p, nil
	}, (*publisher).close)
}

// frameSize is the most that a message's properties may take.
func (p *publisher) frameSize() int { return cmp.Or(p.link.conn.Config.FrameSize, 128<<10) }

// send publishes messages, and later calls done, which must not block, with
// their outcomes, or with nil if all were confirmed. It does not keep the slice.
// It blocks while the broker does.
func (p *publisher) send(messages []outgoing, done func(outcomes []error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := flight{first: p.sequence, messages: make([]sent, len(messages)), done: done}
	p.sequence += uint64(len(messages))
	if p.closing {
		done(repeated(errClosed, len(messages)))
		return
	}
	var err error
	p.link.socket.cork()
	for i := range messages {
		out := &messages[i]
		f.messages[i] = sent{exchange: out.exchange, key: out.key, user: out.UserId, size: len(out.Body)}
		if err = cmp.Or(err, p.life.Err()); err == nil {
			f.messages[i].confirm, err = p.channel.PublishWithDeferredConfirm(
				out.exchange, out.key, out.mandatory, false, p.numbered(out, f.first+uint64(i)))
		}
	}
	if err = cmp.Or(p.link.socket.uncork(), err); err == nil && p.transacted && len(messages) > 0 {
		f.committed = p.channel.TxCommit() == nil
	}
	p.flights <- f
}

func repeated(outcome error, count int) []error {
	outcomes := make([]error, count)
	for i := range outcomes {
		outcomes[i] = outcome
	}
	return outcomes
}

// numbered marks a message so that it is known if the broker returns it: in
// its id, or in a header if it has one of its own.
func (p *publisher) numbered(out *outgoing, sequence uint64) amqp.Publishing {
	message := out.Publishing
	if message.MessageId == "" {
		var buffer [64]byte
		message.MessageId = string(strconv.AppendUint(append(buffer[:0], p.id...), sequence, 10))
	} else if out.mandatory {
		message.Headers[headerSequence] = int64(sequence)
	}
	return message
}

func (p *publisher) noteReturn(back *amqp.Return, open bool) {
	if !open {
		p.returns = nil
	} else if sequence, ok := back.Headers[headerSequence].(int64); ok {
		p.returned[uint64(sequence)] = true
	} else if sequence, err := strconv.ParseUint(strings.TrimPrefix(back.MessageId, string(p.id)), 10, 64); err == nil {
		p.returned[sequence] = true
	}
}

// confirmLoop never stops reading returns: the client drops those that wait.
func (p *publisher) confirmLoop() {
	for {
		select {
		case back, open := <-p.returns:
			if p.noteReturn(&back, open); !open {
				_ = p.closeCause()
			}
		case f, open := <-p.flights:
			if !open {
				return
			}
			p.land(f)
		}
	}
}

func (p *publisher) land(f flight) {
	for i := range f.messages {
		for confirm := f.messages[i].confirm; confirm != nil && !confirm.Acked(); {
			select {
			case back, open := <-p.returns:
				p.noteReturn(&back, open)
			case <-confirm.Done():
				confirm = nil
			}
		}
	}
	// A return precedes its confirm, so all of this flight's have arrived.
	for len(p.returns) > 0 {
		back := <-p.returns
		p.noteReturn(&back, true)
	}
	var outcomes []error
	for i := range f.messages {
		if outcome := p.outcome(&f, i); outcome != nil {
			if outcomes == nil {
				outcomes = make([]error, len(f.messages))
			}
			outcomes[i] = outcome
		}
	}
	if p.returns == nil {
		_ = p.closeCause()
	}
	f.done(outcomes)
}

func (p *publisher) outcome(f *flight, i int) error {
	message, sequence := &f.messages[i], f.first+uint64(i)
	returned := p.returned[sequence]
	delete(p.returned, sequence)
	switch {
	case returned:
		return fmt.Errorf("exchange %q, routing key %q: %w", message.exchange, message.key, sdk.ErrUnroutable)
	case f.committed, message.confirm != nil && message.confirm.Acked():
		return nil
	case p.channel.IsClosed():
		return p.blame(message, p.closeCause())
	case message.confirm != nil:
		// Publishing more would store later messages ahead of this one.
		p.end(errNacked)
		return errNacked
	}
	p.end(p.link.lost(errors.New("could not write")))
	return context.Cause(p.life)
}

// closeCause ends the publisher, whose channel has closed, and says why.
func (p *publisher) closeCause() error {
	if p.cause == nil {
		p.cause = p.link.lost(closeReason(p.closed))
		p.end(p.cause)
	}
	return p.cause
}

var sizeLimitPattern = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// blame refuses a message if it is of the kind that made the broker close the
// channel. The fate of any other is unknown.
func (p *publisher) blame(message *sent, cause error) error {
	code, reason := replyOf(cause)
	if match := sizeLimitPattern.FindStringSubmatch(reason); match != nil {
		limit, _ := strconv.ParseInt(match[1], 10, 64)
		p.binder.sizeLimit.Store(limit)
		return cmp.Or(p.binder.checkSize(message.size), cause)
	}
	names := func(kind, name string) bool { return strings.Contains(reason, kind+" '"+name+"'") }
	switch {
	case message.user != "" && names("user_id property set to", message.user):
		return refused("header amqp_userId must name the user who is logged in: %s", reason)
	case code == amqp.AccessRefused && names("exchange", cmp.Or(message.exchange, "amq.default")) &&
		(!strings.Contains(reason, "to topic '") || names("topic", message.key)):
		return refused("%w: %s", errForbidden, reason)
	}
	return cause
}

func (b *binder) checkSize(size int) error {
	if limit := b.sizeLimit.Load(); int64(size) > limit {
		return fmt.Errorf("%w: %d bytes, and the broker's max_message_size is %d", sdk.ErrTooLarge, size, limit)
	}
	return nil
}

// close returns at once, since the broker does not answer during an alarm.
func (p *publisher) close() {
	p.end(errClosed)
	go func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.closing {
			p.closing = true
			_ = p.channel.Close()
			close(p.flights)
		}
	}()
}

// sendAndWait returns an outcome for each message. It keeps the slice if it gives up.
func (p *publisher) sendAndWait(ctx context.Context, messages []outgoing) []error {
	if ctx.Err() != nil {
		return repeated(context.Cause(ctx), len(messages))
	}
	result := make(chan []error, 1)
	go p.send(messages, func(outcomes []error) { result <- outcomes })
	select {
	case outcomes := <-result:
		if outcomes == nil {
			return make([]error, len(messages))
		}
		return outcomes
	case <-ctx.Done():
		return repeated(context.Cause(ctx), len(messages))
	}
}
