package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/streamtest"
)

func TestOnlyTheUnpaidOrderIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, err := config.Load(config.Files("application.yml"))
		if err != nil {
			t.Fatal(err)
		}
		app := streamtest.New(t, cfg)
		app.Patience = time.Hour
		register(app.Host, 30*time.Minute)
		start := time.Now()

		app.Send("place", order{ID: "A"})
		app.Send("place", order{ID: "B"})
		synctest.Wait()
		app.Send("pay", payment{Order: "A"})

		got := streamtest.ReceiveAll[order](app, "expire")
		if len(got) != 1 || got[0].Payload.ID != "B" || time.Since(start) != 30*time.Minute {
			t.Fatalf("after %s, cancelled %v; want B after 30m", time.Since(start), got)
		}

		app.Send("pay", payment{Order: "B"})
		if parked := app.Parked("pay"); len(parked) != 1 || !strings.Contains(parked[0].Reason, "cancelled before it was paid") {
			t.Fatalf("parked %v; want the late payment", parked)
		}
	})
}
