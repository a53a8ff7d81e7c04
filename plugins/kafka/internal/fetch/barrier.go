package fetch

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
)

// barrier is the first record of an open transaction, which a claim has reached and may not pass. The zero value is none.
type barrier struct {
	offset int64
	since  time.Time
}

// noteBarrier follows each answer for a claim.
func (c *Consumer) noteBarrier(claim *claim, answer poll.Block) {
	switch {
	case c.isolation != sarama.ReadCommitted || answer.Stable < 0 || answer.Stable >= answer.End || claim.offset < answer.Stable:
		claim.barred = barrier{}
	case claim.barred.since.IsZero() || claim.barred.offset != answer.Stable:
		claim.barred = barrier{answer.Stable, time.Now()}
	}
}

// reportBarriers tells of those that last. One may last for ever: Kafka 4.4.0 ends a
// transaction without writing its marker to a partition that has no leader at that moment.
func (c *Consumer) reportBarriers() {
	var barred []*claim
	for _, claim := range c.claims {
		if since := claim.barred.since; !since.IsZero() && time.Since(since) >= client.StallAfter {
			barred = append(barred, claim)
		}
	}
	if len(barred) == 0 {
		c.stalls.end(stalledByOpenTransaction)
		return
	}
	name := nameClaims(barred)
	c.stalls.begin(stalledByOpenTransaction, fmt.Sprintf("%s cannot be read past a transaction that is open at offset %d; "+
		"if this outlasts its producer's transaction.timeout.ms, run kafka-transactions.sh find-hanging", name, barred[0].barred.offset))
}
