package config

import (
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/sdk"
)

// MaxDelay is the most that producer.max-delay, and each of consumer.retry-delays, can be.
const MaxDelay = 365 * 24 * time.Hour

const retryDelaysKey = "consumer.retry-delays"

// readDelays sets [Consumer.RetryDelays], and checks [Producer.MaxDelay].
func (b *Binding) readDelays(p *pick.Picker, retryDelays []string) {
	p.Require(b.Producer.MaxDelay > 0 && b.Producer.MaxDelay <= MaxDelay, "producer.max-delay", "want a duration above 0 and up to 365d, such as 7d")
	p.Require(len(retryDelays) > 0, retryDelaysKey, "want at least one delay, as in 10s,1m,1h, or none")
	if slices.Equal(retryDelays, []string{"none"}) {
		return
	}
	for _, item := range retryDelays {
		text, _ := sdk.Option{Type: sdk.TypeDuration}.Normalize(item)
		delay, _ := time.ParseDuration(text) // zero for what is no duration
		p.Require(delay > 0 && delay <= MaxDelay, retryDelaysKey, "want durations above 0 and up to 365d, as in 10s,1m,1h, not %q", item)
		b.Consumer.RetryDelays = append(b.Consumer.RetryDelays, delay)
	}
	if len(retryDelays) > 0 && p.Sources["consumer.max-attempts"] == nil {
		b.Consumer.MaxAttempts = 1
	}
}

// checkRetryOrder warns where an input has both a promise of order and retries that give it up.
func (b Binding) checkRetryOrder(p *pick.Picker) {
	if len(b.Consumer.RetryDelays) > 0 && (b.Consumer.Partitioned || p.Sources["consumer.ordering"] != nil) {
		p.Report.Warn(p.Sources[retryDelaysKey], "gives up the order that %q is set to keep: later messages overtake one that waits for a retry; "+
			"to keep it, use consumer.max-attempts instead", b.Name)
	}
}
