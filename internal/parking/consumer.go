package parking

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
)

// maxReason keeps a stack trace from making the parked copy too large for a broker.
const maxReason = 8 << 10

// consumer reads a subscription or a return path. Unless the binder parks, it
// does so by sending a copy and then acking.
type consumer struct {
	sdk.Consumer
	spec  sdk.ConsumerSpec
	can   sdk.Capabilities
	mover mover
	// holder is nil unless it reads a waiting destination.
	holder *delay.Holder

	mu   sync.Mutex
	kept map[sdk.Token]*sdk.Delivery
}

// Keep must come before a delivery is settled with [sdk.Park], since a
// settlement does not carry the message. The consumer may be any.
func Keep(parker sdk.Consumer, d *sdk.Delivery) {
	c, wrapped := parker.(*consumer)
	if !wrapped || c.can.Parks {
		return
	}
	kept := *d
	if kept.BrokerID != "" && kept.ID() == "" {
		kept.SetID(kept.BrokerID)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept[d.Token] = &kept
}

func (c *consumer) find(token sdk.Token) *sdk.Delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kept[token]
}

// forget drops the settled deliveries, except those that can be settled again.
func (c *consumer) forget(settlements []sdk.Settlement, failures []sdk.Failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.kept) == 0 {
		return
	}
	again := map[sdk.Token]bool{}
	for _, failure := range failures {
		again[failure.Token] = !errors.Is(failure.Err, sdk.ErrStale)
	}
	for _, s := range settlements {
		if !again[s.Token] {
			delete(c.kept, s.Token)
		}
	}
}

func (c *consumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	if c.holder != nil {
		return c.holder.Receive(ctx, c.Consumer, limit)
	}
	deliveries, err := c.Consumer.Receive(ctx, limit)
	for i := range deliveries {
		switch d := &deliveries[i]; {
		case c.spec.Returned && !c.can.Returns:
			restoreReturned(d)
		case c.spec.Returned:
		case d.Rounds > 0 || strings.Contains(d.Headers.Packed(), "streamhost_r"): // either header
			c.dropMarks(d)
		}
	}
	return deliveries, err
}

// dropMarks removes the headers of a replay to the whole destination, which an
// earlier version made or a service has copied. Only this group's rounds count.
func (c *consumer) dropMarks(d *sdk.Delivery) {
	ours := d.Headers.Text(sdk.ReplayHeader) == groupName(c.spec.Group)
	counted := d.Rounds
	takeRounds(d)
	if c.can.ReplaysToGroup {
		d.Rounds = counted
	} else if !ours {
		d.Rounds = 0
	}
}

func (c *consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if c.can.Parks {
		return c.Consumer.Settle(ctx, settlements)
	}
	var failures []sdk.Failure
	if slices.ContainsFunc(settlements, func(s sdk.Settlement) bool { return s.Action == sdk.Park }) {
		settlements, failures = c.park(ctx, settlements)
		if len(settlements) == 0 {
			return failures, nil
		}
	}
	unsettled, err := c.Consumer.Settle(ctx, settlements)
	if err == nil {
		c.forget(settlements, unsettled)
	}
	return append(failures, unsettled...), err
}

// park sends the copies, and returns the settlements for the binder to make.
func (c *consumer) park(ctx context.Context, settlements []sdk.Settlement) (plain []sdk.Settlement, failures []sdk.Failure) {
	var moves []move
	seen := map[sdk.Token]bool{}
	for _, s := range settlements {
		d := c.find(s.Token)
		switch {
		case seen[s.Token], s.Action == sdk.Park && d == nil:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		case s.Action == sdk.Park:
			moves = append(moves, move{s.Token, copyOf(&d.Message, c.parkedHeaders(d, s.Reason))})
		default:
			plain = append(plain, s)
		}
		seen[s.Token] = true
	}
	acks, unsent := c.mover.move(ctx, c.deadLetters(), moves)
	plain = append(plain, acks...)
	// A message near the broker's limit is parked without its reason, and at last as it came, rather than block its partition.
	for _, headersOf := range []func(*sdk.Delivery) sdk.Headers{neededHeaders, ownHeaders} {
		moves = nil
		for _, f := range unsent {
			if d := c.find(f.Token); errors.Is(f.Err, sdk.ErrTooLarge) {
				moves = append(moves, move{f.Token, copyOf(&d.Message, headersOf(d))})
			} else {
				failures = append(failures, f)
			}
		}
		acks, unsent = c.mover.move(ctx, c.deadLetters(), moves)
		plain = append(plain, acks...)
	}
	return plain, append(failures, unsent...)
}

// ownHeaders leaves out the id that [Keep] has added.
func ownHeaders(d *sdk.Delivery) sdk.Headers {
	if d.BrokerID != "" && d.ID() == d.BrokerID {
		return d.Headers.WithoutID()
	}
	return d.Headers
}

// neededHeaders are those of a parked copy that bring it back to where it was.
func neededHeaders(d *sdk.Delivery) sdk.Headers {
	var added sdk.HeaderBuilder
	if d.Source != "" {
		added.AddText(destinationHeader, d.Source)
	}
	if d.Partition != sdk.NoPartition {
		_ = added.Add(partitionHeader, d.Partition)
	}
	return d.Headers.With(added.Headers())
}

// deadLetters says where the parked copies go.
func (c *consumer) deadLetters() sdk.ProducerSpec {
	return sdk.ProducerSpec{
		Binding:        c.spec.Binding,
		Destination:    Destination(c.spec.Destination, c.spec.Group),
		PartitionCount: 1,
		RequiredGroups: []string{groupName(c.spec.Group)},
	}
}

// parkedHeaders are those of a delivery's parked copy.
func (c *consumer) parkedHeaders(d *sdk.Delivery, reason string) sdk.Headers {
	var added sdk.HeaderBuilder
	if d.Rounds > 0 {
		_ = added.Add(roundsHeader, d.Rounds) // an int is always a valid header
	}
	added.AddText(reasonHeader, strings.ToValidUTF8(reason[:min(len(reason), maxReason)], ""))
	added.AddText(destinationHeader, cmp.Or(d.Source, c.spec.Destination))
	_ = added.Add(partitionHeader, d.Partition)
	return d.Headers.With(added.Headers())
}

func (c *consumer) Backlog(ctx context.Context) (int64, error) {
	count, err := backlog(ctx, c.Consumer)
	if c.holder != nil {
		count += int64(c.holder.Len())
	}
	return count, err
}

func (c *consumer) Resize(ctx context.Context, messages int) error {
	if resizer, ok := c.Consumer.(sdk.Resizer); ok {
		return resizer.Resize(ctx, messages)
	}
	return errors.ErrUnsupported
}

func (c *consumer) Watch(ctx context.Context) error {
	if watcher, ok := c.Consumer.(sdk.Watcher); ok {
		return watcher.Watch(ctx)
	}
	<-ctx.Done()
	return ctx.Err()
}

func (c *consumer) Close(ctx context.Context) error {
	return errors.Join(c.mover.close(ctx), c.Consumer.Close(ctx))
}
