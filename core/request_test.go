package core_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestStreamtestStandsOnBothSidesOfARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := streamtest.New(t, load(t, "bindings.quote.group=g", "bindings.quote.consumer.partitioned=true", "bindings.quote.consumer.partition-count=3"))
		prices := core.Ask[string, int](app.Host, "prices")
		core.Answer(app.Host, "quote", func(ctx context.Context, m core.Message[string]) (int, error) {
			price, err := prices.Ask(ctx, m.Payload)
			return 2 * price, err
		})
		streamtest.Answer(app, "prices", func(m core.Message[string]) (int, error) {
			if m.Payload != "tea" {
				return 0, errors.New("not sold here")
			}
			return 21, nil
		})
		if got, err := streamtest.Ask[int](app, "quote", "tea"); got != 42 || err != nil {
			t.Errorf("got %d, %v, want 42", got, err)
		}
		_, err := streamtest.Ask[int](app, "quote", "ink")
		testkit.WantError(t, err, nil, "not sold here")
		app.Wait()
	})
}

func TestARequestWithoutADeadlineEndsWithTheSendTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := streamtest.New(t, load(t))
		silent := core.Ask[int, int](app.Host, "silent")
		app.Start()
		_, err := silent.Ask(t.Context(), 1)
		testkit.WantError(t, err, core.ErrNoReply, "deadline")
	})
}

func TestAFailingErrorHandlerParksTheRequestAndTheAskerIsTold(t *testing.T) {
	app := streamtest.New(t, load(t, "bindings.in.group=g"))
	core.Answer(app.Host, "in", func(context.Context, core.Message[int]) (int, error) { return 0, errors.New("broken") })
	core.OnError(app.Host, "in", func(_ context.Context, _ core.Message[[]byte], cause error) error { return cause })
	_, err := streamtest.Ask[int](app, "in", 1)
	testkit.WantError(t, err, nil, "broken")
	if parked := app.Parked("in"); len(parked) != 1 {
		t.Errorf("parked %v", parked)
	}
}
