package topology

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
)

func TestDelayedExchangeNamesItsType(t *testing.T) {
	e := exchangeFor(&config.Common{DelayedExchange: true, ExchangeType: "topic"}, "d")
	if e.kind != "x-delayed-message" || e.arguments["x-delayed-type"] != "topic" {
		t.Errorf("exchange %+v", e)
	}
}

func TestRungsAddUpToTheDelay(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		delay := time.Duration(rapid.Int64Range(1, int64(MaxDelay)).Draw(t, "delay"))
		var total time.Duration
		for rung := range delayRungs {
			if rungsFor(delay)&(1<<rung) != 0 {
				total += delayStep << rung
			}
		}
		// Every message waits on rung 0, so the others make steps of two.
		if total < delay || total >= delay+2*delayStep {
			t.Fatalf("waits %s", total)
		}
	})
}

func TestARetryTakesFewRungsAndIsNeverEarly(t *testing.T) {
	for delay, want := range map[time.Duration]uint32{
		time.Millisecond: 1, 100 * time.Millisecond: 16 + 1, time.Second: 128 + 1, 10 * time.Second: 1024 + 1, time.Minute: 6016 + 1, MaxDelay: 1<<32 - 1,
	} {
		if got := fewRungsFor(delay); got != want {
			t.Errorf("%s takes the rungs %b, want %b", delay, got, want)
		}
	}
	for delay := time.Millisecond; delay < time.Minute; delay += 7 * time.Millisecond {
		if late := time.Duration(fewRungsFor(delay))*delayStep - delay; late < 0 || late > retrySlack+2*delayStep {
			t.Fatalf("%s is %s late", delay, late)
		}
	}
}
