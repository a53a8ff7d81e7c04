package consume

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
)

func TestMessagesOfOverlappingConsumersKeepTheirOrder(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		toOld := rapid.SliceOf(rapid.Bool()).Draw(t, "which go to the old consumer")
		old, successor := make(chan amqp.Delivery, len(toOld)), make(chan amqp.Delivery, len(toOld))
		for i, isOld := range toOld {
			to := successor
			if isOld {
				to = old
			}
			to <- amqp.Delivery{DeliveryTag: uint64(i + 1)}
		}
		close(old)
		close(successor)
		c := &consumer{reader: new(reader), sizing: new(sizing)}
		c.merge(old, successor)
		for delivery := range successor {
			c.buffer.put(c.wrap(delivery))
		}
		for i := range toOld {
			if e := c.take(); e == nil || e.DeliveryTag != uint64(i+1) {
				t.Fatalf("message %d is %+v", i+1, e)
			}
		}
	})
}
