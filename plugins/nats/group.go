package nats

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/lease"
)

const (
	// ownersBucket maps a JetStream consumer to the subject on which its last owner answers.
	ownersBucket = "streamhost-owners"
	// replaced tells an owner that was silent for too long that it is one no more.
	replaced = "replaced"
)

// join waits until the member may pull. A partition has one owner for as long as that lives. Any
// other group has one only while its first member puts in order what earlier members have left.
func (c *consumer) join(ctx context.Context) error {
	if c.spec.Group == "" {
		return nil
	}
	if c.spec.Partitioned {
		return c.takeTurn(ctx, c.requeue)
	}
	members := nats.InboxPrefix + "streamhost." + c.key()
	// A member answers before it pulls, so if none does, nobody holds what was pending before the question.
	info, err := c.info(ctx)
	if err != nil {
		return err
	}
	if info.NumAckPending == 0 || c.alive(ctx, members) {
		return c.answerOn(members)
	}
	err = c.takeTurn(ctx, func(ctx context.Context) error {
		if c.conn.request(ctx, members, "", time.Second) == nil {
			return nil // another was first
		}
		return c.requeue(ctx)
	})
	if err != nil {
		return err
	}
	return cmp.Or(c.answerOn(members), c.presence[0].Unsubscribe())
}

func (c *consumer) key() string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(c.stream+"."+c.name)))
}

func (c *consumer) answerOn(subject string) error {
	subscription, err := c.conn.Subscribe(subject, func(question *nats.Msg) {
		if string(question.Data) == replaced {
			c.Fail(errors.New("another member has taken over, since this one was silent for ack-wait"))
		}
		_ = question.Respond(nil) // It fails only with the connection, or if no answer is wanted.
	})
	if err == nil {
		c.presence = append(c.presence, subscription)
	}
	return err
}

func (c *consumer) leave() {
	for _, subscription := range c.presence {
		_ = subscription.Unsubscribe() // It may have ended already.
	}
}

// alive is false at once if the server knows of no listener, and otherwise after a silence of ack-wait.
func (c *consumer) alive(ctx context.Context, subject string) bool {
	for deadline := time.Now().Add(c.AckWait); time.Now().Before(deadline); {
		if err := c.conn.request(ctx, subject, "", c.AckWait/4); !errors.Is(err, context.DeadlineExceeded) {
			return !errors.Is(err, nats.ErrNoResponders)
		}
	}
	return false
}

// takeTurn waits for the last owner to go, puts this member in its place, and then calls first.
func (c *consumer) takeTurn(ctx context.Context, first func(context.Context) error) error {
	owners, err := c.conn.js.KeyValue(ctx, ownersBucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		owners, err = c.conn.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: ownersBucket, Replicas: c.Replicas})
	}
	own := nats.NewInbox()
	if err = cmp.Or(err, c.answerOn(own)); err != nil {
		return err
	}
	return lease.AwaitTurn(ctx, c.spec, func() (bool, error) {
		last, err := owners.Get(ctx, c.key())
		switch {
		case errors.Is(err, jetstream.ErrKeyNotFound):
			_, err = owners.Create(ctx, c.key(), []byte(own))
		case err != nil || c.alive(ctx, string(last.Value())):
			return false, err
		default:
			_, err = owners.Update(ctx, c.key(), []byte(own), last.Revision())
			err = cmp.Or(err, c.conn.Publish(string(last.Value()), []byte(replaced)))
		}
		if err == nil {
			return true, first(ctx)
		} else if errors.Is(err, jetstream.ErrKeyExists) { // another was first
			return false, nil
		}
		return false, err
	})
}

// requeue puts all that is pending at the head of the queue, in order. It would otherwise wait out ack-wait,
// behind later messages, and a reset of the consumer would bring back messages that were acked.
func (c *consumer) requeue(ctx context.Context) error {
	info, err := c.info(ctx)
	if err != nil || info.NumAckPending == 0 {
		return err
	}
	// The server does not say which are pending, and ignores a nak of any other.
	for sequence := info.AckFloor.Stream + 1; err == nil && sequence <= info.Delivered.Stream; sequence++ {
		err = c.conn.Publish(c.replyTo(sequence, info.Delivered.Consumer), []byte(nak))
		if err == nil && (sequence%maxPull == 0 || sequence == info.Delivered.Stream) {
			err = c.confirm(ctx)
		}
	}
	// Those that were queued already are now ahead of older ones, so take all, and give them back sorted.
	replies := map[uint64]string{}
	for count := 1; err == nil && count > 0 && len(replies) < info.NumAckPending; {
		limit := sdk.Limit{Messages: info.NumAckPending - len(replies), Bytes: maxPullBytes}
		count, err = c.pull(ctx, limit, 0, func(msg *nats.Msg, meta *nats.MsgMetadata) error {
			replies[meta.Sequence.Stream] = msg.Reply
			return nil
		})
	}
	for _, sequence := range slices.Sorted(maps.Keys(replies)) {
		err = cmp.Or(err, c.conn.Publish(replies[sequence], []byte(nak)))
	}
	return cmp.Or(err, c.confirm(ctx))
}
