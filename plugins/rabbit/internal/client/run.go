package client

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// runTimeout ends the wait for a message that was counted, and has expired or gone to someone else.
const runTimeout = 5 * time.Second

// TakeRun returns up to a number of a queue's oldest messages, unacked, and with an error those that came before it.
//
// It subscribes, since a quorum queue takes each basic.get for a consumer of its own,
// and a channel that closes forgets the acks for all but a few dozen consumers.
func TakeRun(channel *amqp.Channel, queue, tag string, count int) (run []amqp.Delivery, _ error) {
	if err := channel.Qos(count, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	for len(run) < count {
		select {
		case delivery, open := <-deliveries:
			if !open {
				return run, errors.New("the connection was lost, or the queue was deleted")
			}
			run = append(run, delivery)
		case <-time.After(runTimeout):
			count = 0
		}
	}
	err = channel.Cancel(tag, false)
	for delivery := range deliveries {
		run = append(run, delivery)
	}
	return run, err
}
