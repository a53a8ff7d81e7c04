package codec

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
)

// ReturnTo makes the encoder address retries to a group's queues, and to no exchange that others are bound to.
func (e *Encoder) ReturnTo(group *topology.Subscription) { e.group = group }

// encodeRetry notes where the message was first sent, so that it looks and parks as the original. It returns the delay.
func (e *Encoder) encodeRetry(out *Outgoing, m *sdk.Message, now time.Time) (time.Duration, error) {
	retry, err := sdk.ReadRetry(m.Headers)
	if err != nil {
		return 0, err
	}
	out.Exchange, out.Key, out.Timestamp = amqp.DefaultExchange, e.group.Base, retry.Time
	if e.partitioned {
		out.Key = topology.WithPartition(out.Key, m.Partition)
	}
	exchange := e.group.Prefix + retry.Source
	if retry.Rounds > 0 {
		out.Headers[headerFromExchange], out.Headers[headerFromKey], out.Headers[headerRetryCount] = exchange, retry.Route, int64(retry.Rounds)
	}
	out.noteDue(now.Add(m.Delay+time.Millisecond-1).UnixMilli(), exchange, retry.Route)
	return m.Delay, nil
}
