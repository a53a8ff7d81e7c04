package kafka

import (
	"context"

	"github.com/streamhost/streamhost/sdk"
)

// Buffered counts the bytes of the payloads that a consumer has fetched and not delivered, with their overhead.
func Buffered(of sdk.Consumer) (bytes int) {
	c := of.(*consumer)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range c.claims {
		for _, record := range claim.fresh {
			bytes += recordSize(record.Record) + recordOverhead
		}
	}
	return bytes
}

// JoinWithoutInstanceID counts the partitions that a dynamic member is given. Only
// such a member is sure to be asked for a member id.
func JoinWithoutInstanceID(ctx context.Context, with sdk.Binder, topic, group string) (partitions int, err error) {
	c, err := with.(*binder).newConsumer(sdk.ConsumerSpec{Destination: topic, Group: group})
	if err != nil {
		return 0, err
	}
	c.member.instance = nil
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = c.member.run(ctx, untilAssigned{c, cancel}, layout{topic: {}}, &c.stalls)
	_ = c.member.leave(context.WithoutCancel(ctx))
	return len(c.claims), err
}

type untilAssigned struct {
	*consumer
	stop func()
}

func (u untilAssigned) assign(as membership, places []place) {
	u.consumer.assign(as, places)
	u.stop()
}

func (untilAssigned) revoke(context.Context, []place) error { return nil }
