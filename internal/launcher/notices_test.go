package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestStallsAndGrowthCrossTheBoundaryInOrder(t *testing.T) {
	f := scriptedPlugin(t)
	notices := make(chan string, 8)
	stalled := func(reason string) { notices <- reason }
	expect := func(want ...string) {
		t.Helper()
		for _, each := range want {
			select {
			case got := <-notices:
				if got != each {
					t.Fatalf("got the notice %q, want %q", got, each)
				}
			case <-f.ctx.Done():
				t.Fatalf("the notice %q never came", each)
			}
		}
	}
	must(f.binder.BindProducer(f.ctx, sdk.ProducerSpec{
		Destination: "notices", Stalled: stalled, PartitionsChanged: func(count int) { notices <- fmt.Sprint(count) },
	}))(t)
	expect("no leader \xff", "12", "")
	must(f.binder.BindConsumer(f.ctx, sdk.ConsumerSpec{Destination: "notices", Stalled: stalled}))(t)
	expect("no leader \xff", "")

	// A host that asks for no notices is not broken by them.
	f.publish(f.producer("notices"), texts("hello")...)
	f.receive(f.consumer("notices"), 1)
}

func TestAConfirmCrossesWhileItsBatchIsStuck(t *testing.T) {
	f := scriptedPlugin(t)
	producer := f.producer("hold") // it confirms the first message of each frame
	messages := slices.Concat([]sdk.Message{{Payload: make([]byte, 1<<20)}}, texts("confirmed", "stuck"))
	done := make(chan []error, 1)
	batch := sdk.NewBatch(messages, func(outcomes []error) { done <- outcomes })
	check(t, producer.Send(f.ctx, batch))
	testkit.Eventually(t, "the confirms have crossed", func() bool { return slices.Equal(batch.Confirmed(), []int{0, 1}) })
	check(t, producer.Close(f.ctx))
	if outcomes := f.outcomes(done); outcomes != nil {
		t.Errorf("the batch ended with %v", outcomes)
	}
}

func TestAFullSubscriptionIsNoRefusalAndBreaksNothing(t *testing.T) {
	f := scriptedPlugin(t)
	producer := f.producer("")
	outcomes := f.outcomes(f.send(producer, texts("fine", "full")...))
	if outcomes[0] != nil || !errors.Is(outcomes[1], sdk.ErrFull) || errors.Is(outcomes[1], sdk.ErrRefused) {
		t.Errorf("the outcomes are %v", outcomes)
	}
	f.publish(producer, texts("later")...)
}

func TestALossCrossesWithoutCredit(t *testing.T) {
	f := scriptedPlugin(t)
	watcher := f.consumer("watched").(sdk.Watcher)
	brief, cancel := context.WithTimeout(f.ctx, moment)
	defer cancel()
	if err := watcher.Watch(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a healthy consumer is lost with %v", err)
	}
	f.publish(f.producer(""), texts("break it")...)
	if err := watcher.Watch(f.ctx); !errors.Is(err, sdk.ErrInvalid) {
		t.Errorf("the loss came as %v", err)
	}
}
