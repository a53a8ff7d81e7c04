package rabbit

import (
	"fmt"
	"math/bits"
	"regexp"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	delayStep  = 10 * time.Millisecond
	delayRungs = 32
	maxDelay   = delayStep * (1<<delayRungs - 1)
)

// ladder delays messages on a stock broker. A queue expires messages only at
// its head, so each holds one fixed delay, a power of two of steps, and a
// message waits in those that add up to its own. A long delay thus never holds
// up a short one, and any number of different delays needs few queues.
//
// Rung n is a headers exchange and a queue. The exchange routes a message that
// has the rung's header to the queue, and any other on to the rung below, where
// the queue sends its expired messages too. Below rung 0 lies the destination.
// The routing key is never touched.
type ladder struct {
	destination string
	stem        string
	// discards lets a message that is unroutable when due be dropped. Otherwise
	// it stays in its last queue, and the broker keeps trying.
	discards bool
	// height and queues are the exchanges and the queues known to exist.
	height int
	queues uint32
}

func newLadder(destination string, discards bool) *ladder {
	if discards {
		return &ladder{destination: destination, stem: destination + ".delay-or-discard.", discards: true}
	}
	return &ladder{destination: destination, stem: destination + ".delay."}
}

// rungsFor returns a bit for each rung to wait on. It rounds up.
func rungsFor(delay time.Duration) uint32 { return uint32((delay + delayStep - 1) / delayStep) }

func rungHeader(rung int) string { return headerRungPrefix + strconv.Itoa(rung) }

func (l *ladder) name(rung int) string {
	if rung < 0 {
		return l.destination
	}
	return l.stem + strconv.FormatInt((delayStep<<rung).Milliseconds(), 10) + "ms"
}

func (l *ladder) has(rungs uint32) bool { return l.queues&rungs == rungs }

func (l *ladder) build(a *admin, rungs uint32) error {
	for ; l.height < bits.Len32(rungs); l.height++ {
		err := a.declareExchange(exchange{
			name: l.name(l.height), kind: amqp.ExchangeHeaders, durable: true,
			arguments: amqp.Table{"alternate-exchange": l.name(l.height - 1)},
		})
		if err != nil {
			return err
		}
	}
	for missing := rungs &^ l.queues; missing != 0; missing &= missing - 1 {
		rung := bits.TrailingZeros32(missing)
		name := l.name(rung)
		arguments := amqp.Table{
			"x-queue-type": "quorum", "x-message-ttl": (delayStep << rung).Milliseconds(),
			"x-dead-letter-exchange": l.name(rung - 1),
		}
		if !l.discards {
			// Only with both of these does a queue keep a message until the next has confirmed it.
			arguments["x-dead-letter-strategy"], arguments["x-overflow"] = "at-least-once", "reject-publish"
		}
		if err := a.declareQueue(queue{name: name, durable: true, arguments: arguments}); err != nil {
			return err
		}
		if err := a.bind(name, name, "", amqp.Table{"x-match": "all", rungHeader(rung): true}); err != nil {
			return err
		}
		l.queues |= 1 << rung
	}
	return nil
}

// route sends a message down the ladder.
func (l *ladder) route(out *outgoing, rungs uint32) {
	out.exchange = l.name(bits.Len32(rungs) - 1)
	for ; rungs != 0; rungs &= rungs - 1 {
		out.Headers[rungHeader(bits.TrailingZeros32(rungs))] = true
	}
	// The broker would take a queue named in an earlier journey for a cycle, and drop the message.
	for name := range out.Headers {
		if isDeathHeader(name) {
			delete(out.Headers, name)
		}
	}
}

func (l *ladder) remove(a *admin) error {
	for rung := 0; rung < delayRungs && len(l.name(rung)) <= maxShort; rung++ {
		name := l.name(rung)
		err := a.findExchange(name)
		if isMissing(err) {
			break
		}
		if err == nil {
			err = a.deleteQueue(name)
		}
		if err == nil {
			err = a.deleteExchange(name)
		}
		if err != nil {
			return fmt.Errorf("delete %q: %w", name, err)
		}
	}
	return nil
}

var rungPattern = regexp.MustCompile(`\.delay(-or-discard)?\.\d+ms$`)

func isRung(queue string) bool { return rungPattern.MatchString(queue) }
