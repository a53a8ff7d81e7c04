package topology

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

// Lag describes a group's queue, or else those of its partitions. AMQP counts only the messages that no consumer holds.
func (a *Admin) Lag(o *config.Consumer, spec *sdk.ConsumerSpec) (positions []sdk.Position, _ error) {
	s, partition := Subscribed(o, spec), sdk.NoPartition
	if spec.Parked {
		state, err := a.Inspect(s.DeadLetterQueue())
		if client.IsMissing(err) {
			return nil, nil
		}
		return []sdk.Position{{Destination: spec.Destination, Partition: partition, Offset: sdk.NoOffset, Backlog: int64(state.Messages)}}, err
	}
	if spec.Partitioned {
		partition = 0
	}
	for known := max(spec.InstanceCount, spec.PartitionCount); ; partition++ {
		state, err := a.Inspect(WithPartition(s.Base, partition))
		switch {
		case err == nil:
			positions = append(positions, sdk.Position{
				Destination: spec.Destination, Partition: partition, Offset: sdk.NoOffset, Backlog: int64(state.Messages), Consumers: state.Consumers,
			})
			if partition == sdk.NoPartition {
				return positions, nil
			}
		case !client.IsMissing(err):
			return nil, err
		case partition < known: // a partition has no queue until its instance has run
		case positions == nil:
			return nil, config.Invalid("the group %q has no queue %q; check its name", spec.Group, s.Base)
		default:
			return positions, nil
		}
	}
}

// RetryQueues describes the queues in which some of a group's retries wait. It leaves out
// rung 0, which they only pass, and the spares.
func (a *Admin) RetryQueues(group *Subscription) (queues []amqp.Queue, _ error) {
	ladder := NewRetryLadder(group)
	for rung := 1; rung < delayRungs; rung++ {
		if err := a.findExchange(ladder.name(rung)); client.IsMissing(err) {
			break
		} else if err != nil {
			return nil, err
		}
		state, err := a.Inspect(ladder.name(rung))
		if err != nil && !client.IsMissing(err) {
			return nil, err
		}
		if state.Messages > 0 {
			queues = append(queues, state)
		}
	}
	return queues, nil
}

// HomeOf returns the queue that a retry is on its way to. A policy may have replaced its routing key.
func HomeOf(retry *amqp.Delivery) string {
	if home, ok := retry.Headers[rungHeader(0)].(string); ok {
		return home
	}
	return retry.RoutingKey
}
