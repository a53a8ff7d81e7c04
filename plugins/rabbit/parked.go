package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// snapshot reads the messages that a dead-letter queue held when it was bound.
// They stay unacked until the consumer closes, so none comes twice.
type snapshot struct {
	queue string

	mu       sync.Mutex
	left     int
	fetching bool
	fetches  sync.WaitGroup

	// endangered are other groups' messages that the queue would drop if they went back.
	endangered []*envelope
}

func (c *consumer) takeSnapshot(*sdk.ConsumerSpec) error {
	c.parked = &snapshot{queue: c.deadLetterQueue().name}
	return c.binder.administerOn(c.link, func(a *admin) (err error) {
		if c.parked.left, err = a.countReady(c.parked.queue); isMissing(err) {
			return nil
		}
		return err
	})
}

// next starts to fetch more into the consumer's inbox, or reports that all has been delivered.
func (s *snapshot) next(c *consumer) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.fetching && s.left > 0 {
		s.fetching = true
		count := min(s.left, 64)
		s.fetches.Go(func() { s.fetch(c, count) })
	}
	return !s.fetching && c.inbox.len() == 0 && c.life.Err() == nil
}

func (s *snapshot) fetch(c *consumer, count int) {
	more := true
	for i := 0; i < count && more && !c.leaving.Load(); i++ {
		e := new(envelope)
		err := c.call(func() (err error) {
			e.Delivery, more, err = c.channel.Get(s.queue, false)
			return err
		})
		switch {
		case err != nil:
			c.end(fmt.Errorf("read queue %q: %w", s.queue, err))
		case more && c.owns(e):
			c.inbox.put(e)
		case more && c.exhausted(e):
			s.endangered = append(s.endangered, e)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left, s.fetching = s.left-count, false; !more {
		s.left = 0
	}
	signal(c.inbox.ready)
}

// keepParked leaves a delivery unacked, and forgets it unless closing has a use for it.
func (c *consumer) keepParked(h held) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := h.envelope
	if e.kept = append(e.kept, h); len(e.kept) == e.parts && !e.begun && !c.exhausted(e) {
		c.untrack(e)
	}
}

// owns tells the group's messages from those of others that share its dead-letter queue.
func (c *consumer) owns(e *envelope) bool {
	if c.DLQName == "" {
		return true
	}
	source := c.sourceOf(e)
	_, ours := c.partitionOf(source)
	return ours || source == "" || c.isAnonymousMember(source)
}

// isAnonymousMember reports whether a queue's consumer parks under the name that this one reads.
func (c *consumer) isAnonymousMember(queue string) bool {
	stem, anonymous := strings.CutSuffix(c.base, sdk.AnonymousGroup)
	return anonymous && queue != "" && strings.HasPrefix(queue, stem+c.options.AnonymousPrefix)
}

// partitionOf reports whether a queue is the group's, and for which partition.
func (c *consumer) partitionOf(queue string) (int, bool) {
	if suffix, ok := strings.CutPrefix(queue, c.base+"-"); ok {
		if partition, err := strconv.ParseUint(suffix, 10, 31); err == nil {
			return int(partition), true
		}
	}
	return sdk.NoPartition, queue == c.base
}

// lastDeath returns the entry for the broker's own dead-lettering, if that is
// how a message came to the dead-letter queue.
func lastDeath(e *envelope) (death, bool) {
	deaths := deathsOf(e)
	if len(deaths) == 0 || isRung(deaths[0].queue) {
		return death{}, false
	}
	_, republished := e.Headers[headerReason]
	return deaths[0], !republished
}

// sourceOf returns the queue that a dead letter left, or "" if it does not say.
func (c *consumer) sourceOf(e *envelope) string {
	if d, ok := lastDeath(e); ok {
		return d.queue
	}
	// Spring republishes with the queue's name as the key, unless it is given another.
	if e.Exchange != amqp.DefaultExchange && c.DeadLetterKey == nil {
		return e.RoutingKey
	}
	return textOf(e.Headers[headerQueue])
}

// homeOf returns the queue of this group that a dead letter goes back to.
func (c *consumer) homeOf(e *envelope) (queue string, partition int) {
	source := c.sourceOf(e)
	if partition, ours := c.partitionOf(source); ours || c.isAnonymousMember(source) {
		return source, partition
	}
	// A partitioned message's routing key ends in its partition.
	_, key := originOf(e)
	suffix := key[max(strings.LastIndexByte(key, '-'), 0):]
	partition, ours := c.partitionOf(c.base + suffix)
	if ours && (c.partition != sdk.NoPartition || key == c.destination+suffix) {
		return withPartition(c.base, partition), partition
	}
	return withPartition(c.base, c.partition), c.partition
}

func (c *consumer) describeParked(e *envelope) sdk.Delivery {
	queue, partition := c.homeOf(e)
	delivery := c.decoder.decode(e, queue)
	// A quorum queue raises these at each listing, and the message must read the same every time.
	delivery.Headers = delivery.Headers.Without(func(name string) bool {
		return name == headerDeliveryCount || name == "x-acquired-count"
	})
	delivery.Partition, delivery.Rounds = partition, max(delivery.Rounds-1, 0)
	delivery.Reason = explain(textOf(e.Headers[headerReason]), textOf(e.Headers[headerStackTrace]))
	_, delivery.Route = originOf(e)
	if d, ok := lastDeath(e); ok {
		delivery.Reason = "dead-lettered by RabbitMQ: " + d.reason
	}
	return delivery
}

// explain puts a Java stack trace's root cause before the message. Spring's message
// is that of a wrapper, which says only that the attempts are used up.
func explain(message, trace string) string {
	const marker = "\nCaused by: "
	at := strings.LastIndex(trace, marker)
	if at < 0 || message == "" {
		return cmp.Or(message, trace)
	}
	cause, _, _ := strings.Cut(trace[at+len(marker):], "\n")
	if cause = strings.TrimSpace(cause); strings.Contains(message, cause) {
		return message
	}
	return cause + " (" + message + ")"
}

// replay copies messages to their own queue, past the exchange that other groups are bound to.
func (c *consumer) replay(ctx context.Context, moves []*move) {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	c.copier.send(ctx, moves, func(m *move, frameSize int) outgoing {
		queue, _ := c.homeOf(m.envelope)
		out := m.copyTo(queue)
		for name := range out.Headers {
			if isDeathHeader(name) || name == headerReason || name == headerStackTrace || name == headerQueue {
				delete(out.Headers, name)
			}
		}
		if propertiesSize(&out.Publishing) < frameSize-4*maxShort {
			out.Headers[headerFromExchange], out.Headers[headerFromKey] = originOf(m.envelope)
			out.Headers[headerRetryCount] = int64(max(roundsOf(m.envelope, queue), 1))
		}
		return out
	})
	for _, m := range moves {
		if errors.Is(m.err, sdk.ErrUnroutable) {
			queue, _ := c.homeOf(m.envelope)
			m.err = fmt.Errorf("replay to queue %q, which does not exist: %w", queue, sdk.ErrUnroutable)
		}
	}
}

// renew moves dead letters to the end of their queue, which resets their delivery count.
func (c *consumer) renew(ctx context.Context, moves []*move) {
	c.copier.send(ctx, moves, func(m *move, _ int) outgoing {
		out := m.copyTo(c.parked.queue)
		out.Headers[headerQueue] = c.sourceOf(m.envelope)
		return out
	})
}
