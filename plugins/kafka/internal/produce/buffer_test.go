package produce

import (
	"testing"
	"time"
)

func TestNoBatchFollowsWhereTheBrokerMayHaveForgottenTheProducer(t *testing.T) {
	now := time.Now()
	recent, old := now.Add(-time.Second).UnixMilli(), now.Add(-48*time.Hour).UnixMilli()
	for name, c := range map[string]struct {
		confirmed, inFlight int64
		follows             bool
	}{
		"the time of sending":        {timeOfSending, timeOfSending, true},
		"recent times":               {recent, recent, true},
		"an old batch was confirmed": {old, recent, false},
		"an old batch is in flight":  {recent, old, false},
	} {
		b := &Buffer{leader: "broker", queue: []*Record{{time: c.confirmed}, {time: c.inFlight}, {time: timeOfSending}}}
		b.launch(1, 0, now)
		new(Writer).takeAnswer(b, answer{}, now)
		b.launch(1, 0, now)
		if got := b.sendable(now); got != c.follows {
			t.Errorf("%s: another batch may follow: %t", name, got)
		}
	}
}
