package peer

import (
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// tuneSarama gives the client under Watermill and the Go CDK the same guarantees as the others, and its best speed.
func tuneSarama(j work.Job, c *sarama.Config) *sarama.Config {
	metrics.UseNilMetrics = true
	c.Version = sarama.V3_6_0_0
	c.ChannelBufferSize = 4096
	c.Producer.RequiredAcks = sarama.WaitForAll
	c.Producer.Return.Successes = true
	c.Consumer.Offsets.Initial = sarama.OffsetOldest
	c.Consumer.MaxProcessingTime = time.Second // or a partition that waits its turn is dropped from the fetches
	if j.RoundTrip == 0 {
		c.Net.MaxOpenRequests = 1 // what gathers meanwhile goes as one batch
	}
	if j.Callers > 1 {
		c.Producer.Flush.Messages, c.Producer.Flush.Frequency = j.Callers/2, time.Millisecond+j.RoundTrip/5
	}
	return c
}
