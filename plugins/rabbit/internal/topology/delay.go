package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"regexp"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

const (
	delayStep  = 10 * time.Millisecond
	delayRungs = 32
	// MaxDelay is what all rungs add up to.
	MaxDelay = delayStep * (1<<delayRungs - 1)
	// DelayHeaderPrefix starts the headers that a delayed message travels with.
	DelayHeaderPrefix = "streamhost_delay_"

	// routeSlots bounds the queues for routing keys that messages choose.
	routeSlots = 64
	// trustFor is how long a queue is taken to exist once it has been declared.
	trustFor = 5 * time.Second

	// spareSuffix names the queue that stands in for a rung's own, and spareValue is its header's value.
	spareSuffix = ".spare"
	spareValue  = int32(1)

	// MinHold is the shortest wait that is worth a hold queue.
	MinHold = delayStep << 7
)

// Ladder delays messages on a stock broker. A queue expires messages only at
// its head, so each holds one fixed delay, a power of two of steps, and a
// message waits in those that add up to its own. A long delay thus never holds
// up a short one, and any number of different delays needs few queues.
//
// Rung n is a headers exchange and a queue. The exchange routes a message that
// has the rung's header to the queue, and any other on to the rung below, where
// the queue sends its expired messages too. Below rung 0 lies the destination.
//
// Every message ends on rung 0, which has a queue for each routing key. A few
// unroutable messages stop a queue, and so they stop only their own key. That
// queue also restores the key, which a policy may have replaced on the way.
type Ladder struct {
	destination string
	stem        string
	// discards lets a message that is unroutable when due be dropped. Otherwise
	// it stays in its last queue, and the broker keeps trying.
	discards bool

	// height and queues are the exchanges and the queues that have been declared since checked.
	height  int
	queues  map[string]bool
	checked time.Time
	// owners has the routing key of each queue on rung 0, or nil where it is not to be had.
	owners map[string]*string
	// spared has a bit for each rung whose own queue did not answer.
	spared uint32
	// newest is the last queue made since quorum names were flushed.
	newest string
}

// NewLadder returns the ladder of an exchange, and declares nothing yet.
func NewLadder(destination string, discards bool) *Ladder {
	l := &Ladder{destination: destination, stem: stemOf(destination) + "delay.", discards: discards, owners: map[string]*string{}}
	if discards {
		l.stem = stemOf(destination) + "delay-or-discard."
	}
	return l
}

// NewRetryLadder returns the ladder of a group's retries. A message's routing key names the queue that it goes back to.
func NewRetryLadder(group *Subscription) *Ladder {
	return &Ladder{destination: amqp.DefaultExchange, stem: group.Base + ".retry.delay.", owners: map[string]*string{}}
}

// rungsFor returns a bit for each rung to wait on. It rounds up, and includes rung 0.
func rungsFor(delay time.Duration) uint32 { return uint32((delay+delayStep-1)/delayStep) | 1 }

// retrySlack is how much later a retry may come back, for the sake of fewer rungs. Each costs the broker as much as several deliveries.
const retrySlack = 300 * time.Millisecond

// fewRungsFor is rungsFor for the wait with the fewest rungs that is not much longer.
func fewRungsFor(delay time.Duration) uint32 {
	best, longest := rungsFor(delay), min(delay+min(delay*3/4, retrySlack), MaxDelay)
	for rungs := best; time.Duration(rungs+1)*delayStep < longest && rungs < math.MaxUint32; {
		if rungs += 2; bits.OnesCount32(rungs) < bits.OnesCount32(best) {
			best = rungs
		}
	}
	return best
}

func rungHeader(rung int) string { return DelayHeaderPrefix + strconv.Itoa(rung) }

func waitName(stem string, wait time.Duration) string {
	return stem + strconv.FormatInt(wait.Milliseconds(), 10) + "ms"
}

func (l *Ladder) name(rung int) string {
	if rung < 0 {
		return l.destination
	}
	return waitName(l.stem, delayStep<<rung)
}

// keyQueue names a routing key's queue. Keys that messages choose are without number, so they compete for slots.
func (l *Ladder) keyQueue(key string, chosen bool) string {
	hash := crc32.ChecksumIEEE([]byte(key))
	if chosen {
		hash %= routeSlots
	}
	return fmt.Sprintf("%s.%d", l.name(0), hash)
}

// Route adds the headers that send a message down the ladder, and returns the exchange to publish
// to. It declares what is needed. After its context has ended, the ladder must not be used again.
func (l *Ladder) Route(ctx context.Context, c *client.Client, headers amqp.Table, delay time.Duration, key string, chosen bool) (string, error) {
	if time.Since(l.checked) > trustFor {
		l.height, l.queues, l.checked = 0, map[string]bool{}, time.Now()
	}
	rungs := rungsFor(delay)
	if l.destination == amqp.DefaultExchange {
		rungs = fewRungsFor(delay)
	}
	// A queue that restores one key would drop a message's others.
	if headers["CC"] == nil && headers["BCC"] == nil {
		own, err := l.claim(ctx, c, l.keyQueue(key, chosen), key)
		if err != nil {
			return "", err
		}
		if own {
			headers[rungHeader(0)] = key
			rungs &^= 1
		}
	}
	for rest := rungs; rest != 0; rest &= rest - 1 {
		rung := bits.TrailingZeros32(rest)
		value, err := l.declareRung(ctx, c, rung)
		if err != nil {
			return "", err
		}
		headers[rungHeader(rung)] = value
	}
	return l.name(bits.Len32(rungs|1) - 1), l.flush(ctx, c)
}

// flush serves all of a message's new queues at once, since it costs more than making one.
func (l *Ladder) flush(ctx context.Context, c *client.Client) error {
	if l.newest == "" {
		return nil
	}
	return Administer(ctx, c, func(a *Admin) error {
		a.newest, l.newest = l.newest, ""
		return nil
	})
}

// declareRung returns the header value that leads to a rung's queue, or to a spare if that does not
// answer. It cannot be deleted and made again: one that has messages and lacks a majority looks the same.
func (l *Ladder) declareRung(ctx context.Context, c *client.Client, rung int) (any, error) {
	if l.spared&(1<<rung) == 0 {
		err := l.declare(ctx, c, rung, l.waitQueue(l.name(rung), rung), true)
		if !errors.Is(err, errNoLeader) {
			return true, err
		}
		c.Log.Warn("delayed messages wait in a spare queue", "error", err)
		l.spared |= 1 << rung
	}
	return spareValue, l.declare(ctx, c, rung, l.waitQueue(l.name(rung)+spareSuffix, rung), spareValue)
}

// claim reports whether a key has a queue of its own. Those that do not share one.
func (l *Ladder) claim(ctx context.Context, c *client.Client, name, key string) (bool, error) {
	if owner, known := l.owners[name]; known && (owner == nil || *owner != key) {
		return false, nil
	}
	q := l.waitQueue(name, 0)
	q.arguments["x-dead-letter-routing-key"] = key
	err := l.declare(ctx, c, 0, q, key)
	if errors.Is(err, errNoLeader) {
		c.Log.Warn("delayed messages wait in a shared queue", "error", err)
	}
	if errors.Is(err, sdk.ErrInvalid) || errors.Is(err, errNoLeader) {
		l.owners[name] = nil
		return false, nil
	}
	l.owners[name] = new(strings.Clone(key))
	return true, err
}

func (l *Ladder) waitQueue(name string, rung int) queue {
	return waitQueue(name, delayStep<<rung, l.name(rung-1), l.discards)
}

func waitQueue(name string, wait time.Duration, next string, discards bool) queue {
	arguments := amqp.Table{"x-queue-type": "quorum", "x-message-ttl": wait.Milliseconds(), "x-dead-letter-exchange": next}
	if !discards {
		// Only with both of these does a queue keep a message until the next has confirmed it.
		arguments["x-dead-letter-strategy"], arguments["x-overflow"] = "at-least-once", "reject-publish"
	}
	return queue{name: name, durable: true, arguments: arguments}
}

// declare makes a queue of a rung, for the messages whose header has this value, and the exchanges up to it.
func (l *Ladder) declare(ctx context.Context, c *client.Client, rung int, q queue, value any) error {
	if l.queues[q.name] {
		return nil
	}
	return Administer(ctx, c, func(a *Admin) error {
		defer func() { l.newest, a.newest = cmp.Or(a.newest, l.newest), "" }()
		for ; l.height <= rung; l.height++ {
			err := a.declareExchange(exchange{
				name: l.name(l.height), kind: amqp.ExchangeHeaders, durable: true,
				arguments: amqp.Table{"alternate-exchange": l.name(l.height - 1)},
			})
			if err != nil {
				return err
			}
		}
		match := amqp.Table{"x-match": "all", rungHeader(rung): value}
		if err := a.declareWaitQueue(q); errors.Is(err, errNoLeader) {
			// Messages that are on their way to it would stop the queues before it. They skip it instead.
			return cmp.Or(a.call(func(ch *amqp.Channel) error { return ch.QueueUnbind(q.name, "", l.name(rung), match) }), err)
		} else if err != nil {
			return err
		}
		err := a.bind(q.name, l.name(rung), "", match)
		l.queues[q.name] = err == nil
		return err
	})
}

// HoldFor returns as much of a wait, which is at least [MinHold], as one rung provides.
func HoldFor(wait time.Duration) time.Duration {
	return delayStep << (bits.Len64(uint64(min(wait, MaxDelay)/delayStep)) - 1)
}

// HoldQueue names the queue that returns a message to one group's queue after such a hold.
func HoldQueue(home string, hold time.Duration) string { return waitName(home+".delay.", hold) }

// DeclareHold makes that queue.
func (a *Admin) DeclareHold(home string, hold time.Duration) error {
	q := waitQueue(HoldQueue(home, hold), hold, amqp.DefaultExchange, false)
	q.arguments["x-dead-letter-routing-key"] = home
	return a.declareWaitQueue(q)
}

// remove takes the routing key of an unpartitioned message.
func (l *Ladder) remove(a *Admin, key string, partitions int) error {
	var errs []error
	for rung := 0; rung < delayRungs && a.findExchange(l.name(rung)) == nil; rung++ {
		errs = append(errs, a.DeleteQueue(l.name(rung)), a.DeleteQueue(l.name(rung)+spareSuffix), a.deleteExchange(l.name(rung)))
	}
	if len(errs) == 0 {
		return nil
	}
	for slot := range routeSlots {
		errs = append(errs, a.DeleteQueue(fmt.Sprintf("%s.%d", l.name(0), slot)))
	}
	for i := sdk.NoPartition; i < partitions; i++ {
		errs = append(errs, a.DeleteQueue(l.keyQueue(WithPartition(key, i), false)))
	}
	return errors.Join(errs...)
}

var delaySuffix = regexp.MustCompile(`\.delay(-or-discard)?\.\d+ms(\.\d+|\.spare)?$`)

// CutDelaySuffix reports whether delayed messages pass through a queue or exchange, and on their way to what.
func CutDelaySuffix(name string) (before string, found bool) {
	before = delaySuffix.ReplaceAllString(name, "")
	return before, before != name
}
