package consume

import (
	"testing"
	"time"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
)

func TestAStarvedHostGetsMoreEverLaterAndNeverForALastReturn(t *testing.T) {
	for _, each := range []struct {
		returns int64
		starved time.Duration
		want    int
	}{
		{9, 2 * time.Second, 2},
		{10, 2 * time.Second, 1},
		{10, 3 * time.Second, 2},
		{15, time.Minute, 1},
		{15, 2 * time.Minute, 2},
		{16, time.Hour, 1},
	} {
		p := newPrefetch(config.Quorum{}, true, false, 256)
		p.returns, p.unacked = each.returns, 1
		if got := p.next(each.starved); got != each.want {
			t.Errorf("after %d returns and %s the prefetch is %d, want %d", each.returns, each.starved, got, each.want)
		}
	}
}
