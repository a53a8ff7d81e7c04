package launcher

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

const moment = 50 * time.Millisecond

func TestSpecsCrossTheBoundary(t *testing.T) {
	f := scriptedPlugin(t)
	if !reflect.DeepEqual(f.Spec(), testSpec) {
		t.Errorf("got %+v, want %+v", f.Spec(), testSpec)
	}
	f.book.await(t, "name=test max=99")
	options := sdk.Options{"map[\xff]": "\xfe", "empty": ""}
	producer := sdk.ProducerSpec{
		Binding: "\xff", Destination: "echo", Partitioned: true, PartitionCount: 3, RequiredGroups: []string{"a", "\xff"},
		AllowUnroutable: true, HeaderMode: sdk.EmbeddedHeaders, NativeEncoding: true, ReturnTo: "g", Waiting: "1m", Options: options,
	}
	_, err := f.binder.BindProducer(f.ctx, producer)
	wantError(t, err, fmt.Sprintf("%#v", producer))
	consumer := sdk.ConsumerSpec{
		Binding: "in", Destination: "echo", Group: "g\xff", MemberID: "m", Partitioned: true, InstanceIndex: 1, InstanceCount: 2,
		Concurrency: 3, Window: sdk.Limit{Messages: 4, Bytes: 5}, FirstWindow: 2, HeaderMode: sdk.NoHeaders, Parked: true, Returned: true, Waiting: "1m", NativeDecoding: true, Options: options,
	}
	_, err = f.binder.BindConsumer(f.ctx, consumer)
	wantError(t, err, fmt.Sprintf("%#v", consumer))
	if count := f.producer("seven..").(sdk.PartitionCounter).PartitionCount(); count != 7 {
		t.Errorf("got %d partitions, want 7", count)
	}
}

func TestMessagesCrossTheBoundary(t *testing.T) {
	f := scriptedPlugin(t)
	headers := must(sdk.NewHeaders(map[string]any{"\xff": "\xfe", "n": int64(1), "list": []any{nil, true}}))(t)
	messages := []sdk.Message{
		{Partition: sdk.NoPartition},
		{Payload: []byte{}, Key: []byte{}},
		{Payload: []byte("p"), Key: []byte("k"), ContentType: "\xff", Headers: headers, Partition: 9, Route: "full \xff", Delay: 1, TTL: time.Hour},
		{Payload: bytes.Repeat([]byte("large"), 2<<20)},
	}
	for i := range 2000 {
		messages = append(messages, sdk.Message{Payload: fmt.Appendf(nil, "%0500d", i)})
	}
	f.publish(f.producer(""), messages...)
	for i, got := range f.receive(f.consumer(""), len(messages)) {
		if !reflect.DeepEqual(got, deliveryOf(messages[i], sdk.Token(i+1))) {
			t.Fatalf("message %d changed on its way", i)
		}
	}
}

func TestErrorsKeepIdentityAndText(t *testing.T) {
	f := scriptedPlugin(t)
	producer := f.producer("")
	// The large message puts the failure in a later frame of its batch.
	filler := sdk.Message{Payload: make([]byte, 1<<20)}
	for name := range namedErrors {
		want := namedError(name)
		_, bindErr := f.binder.BindConsumer(f.ctx, sdk.ConsumerSpec{Destination: name})
		outcomes := f.outcomes(f.send(producer, append([]sdk.Message{filler}, texts("fine", name, "fine")...)...))
		if err := errors.Join(outcomes[0], outcomes[1], outcomes[3]); err != nil {
			t.Errorf("%s spread to other messages: %v", name, err)
		}
		for _, got := range []error{bindErr, outcomes[2]} {
			wantError(t, got, want.Error())
			for other, identity := range namedErrors {
				if errors.Is(got, identity) != (errors.Is(want, identity) && other != "lost") {
					t.Errorf("%s: errors.Is(%s) = %v", name, other, errors.Is(got, identity))
				}
			}
		}
	}
}

func TestOptionalMethods(t *testing.T) {
	f := scriptedPlugin(t)
	_, backlogErr := f.consumer("").(sdk.Backlogger).Backlog(f.ctx)
	for _, err := range []error{backlogErr, f.binder.(sdk.Pinger).Ping(f.ctx), f.binder.(sdk.Deleter).Delete(f.ctx, "d", nil, 1)} {
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want ErrUnsupported", err)
		}
	}
	f = open(t, manifest("plugin"), sdk.Options{"able": "true"})
	check(t, f.binder.(sdk.Pinger).Ping(f.ctx))
	wantError(t, f.binder.(sdk.Deleter).Delete(f.ctx, "d", []string{"a", "b"}, 2), "deleted d [a b] 2")
}

func TestOpenSucceedsOnce(t *testing.T) {
	ctx := testContext(t)
	process := must(Start(ctx, manifest("plugin"), new(logBook).logger()))(t)
	defer process.Kill()
	if _, err := process.Open(ctx, sdk.Config{Options: sdk.Options{"open": "invalid"}}); !errors.Is(err, sdk.ErrInvalid) {
		t.Fatalf("got %v, want ErrInvalid", err)
	}
	must(process.Open(ctx, sdk.Config{}))(t)
	_, err := process.Open(ctx, sdk.Config{})
	wantError(t, err, "only once")
}

func TestBindEndsWithItsContext(t *testing.T) {
	f := scriptedPlugin(t)
	ctx, cancel := context.WithCancel(f.ctx)
	failed := make(chan error, 1)
	go func(ctx context.Context) {
		_, err := f.binder.BindProducer(ctx, sdk.ProducerSpec{Destination: "slow"})
		failed <- err
	}(ctx)
	f.book.await(t, "binding slowly")
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	f.book.await(t, "bind cancelled")

	ctx, cancel = context.WithCancel(f.ctx)
	producer := must(f.binder.BindProducer(ctx, sdk.ProducerSpec{}))(t)
	cancel()
	f.publish(producer, texts("the binding outlives the context")...)
}

func TestReceiveFetchesNoMoreThanItsLimit(t *testing.T) {
	f := scriptedPlugin(t)
	f.publish(f.producer(""), texts(slices.Repeat([]string{"0123456789"}, 20)...)...)
	consumer := f.consumer("counted")
	total := 0
	for _, step := range []struct {
		limit sdk.Limit
		want  int
	}{
		{sdk.Limit{Messages: 1, Bytes: 10}, 1},
		{sdk.Limit{Messages: 1, Bytes: 1}, 1},
		{sdk.Limit{Messages: 1, Bytes: 1}, 1},
		{sdk.Limit{Messages: 3, Bytes: 30}, 3},
		{sdk.Limit{Messages: 100, Bytes: 25}, 3},
	} {
		got := must(consumer.Receive(f.ctx, step.limit))(t)
		total += step.want
		if fetched := must(consumer.(sdk.Backlogger).Backlog(f.ctx))(t); len(got) != step.want || fetched != int64(total) {
			t.Fatalf("%+v: got %d with %d fetched, want %d with %d", step.limit, len(got), fetched, step.want, total)
		}
	}
}

// grantCredit leaves credit standing, by a Receive that finds nothing.
func grantCredit(t *testing.T, c sdk.Consumer) {
	t.Helper()
	testkit.Eventually(t, "credit", func() bool {
		if _, err := c.Receive(within(t, moment), wide); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want the context's error", err)
		}
		return creditOf(c) > 0
	})
}

func creditOf(c sdk.Consumer) int {
	remote := c.(*consumer)
	remote.mu.Lock()
	defer remote.mu.Unlock()
	return remote.credit.Messages
}

func TestCancelledReceiveLosesNothing(t *testing.T) {
	f := scriptedPlugin(t)
	consumer := f.consumer("")
	grantCredit(t, consumer)
	f.publish(f.producer(""), texts("a", "b", "c", "d")...)
	testkit.Eventually(t, "deliveries without a Receive", func() bool { return creditOf(consumer) == wide.Messages-4 })
	var got []string
	for _, limit := range []sdk.Limit{{Messages: 1, Bytes: 9}, {Messages: 9, Bytes: 2}, wide} {
		text := ""
		for _, delivery := range must(consumer.Receive(f.ctx, limit))(t) {
			text += string(delivery.Payload)
		}
		got = append(got, text)
	}
	if !slices.Equal(got, []string{"a", "bc", "d"}) {
		t.Errorf("got %q", got)
	}
	if credit := creditOf(consumer); credit != wide.Messages-4 {
		t.Errorf("credit was topped up to %d while most of it stood", credit)
	}
}

func TestSettle(t *testing.T) {
	f := scriptedPlugin(t)
	f.publish(f.producer(""), texts("a", "b", "c", "d")...)
	consumer := f.consumer("")
	f.receive(consumer, 4)
	settlements := []sdk.Settlement{
		{Token: 4, Action: sdk.Ack}, {Token: 9, Action: sdk.Ack}, {Token: 1, Action: sdk.Park, Reason: "x"},
		{Token: 2, Action: sdk.Park, Reason: "y"}, {Token: 3, Action: sdk.Release},
	}
	failures := must(consumer.Settle(f.ctx, settlements))(t)
	if len(failures) != 1 || failures[0].Token != 9 || !errors.Is(failures[0].Err, sdk.ErrStale) {
		t.Errorf("got failures %v, want token 9 to be stale", failures)
	}
	f.book.await(t, fmt.Sprint("settled ", settlements))
}

func TestRecallReleasesWhatTheHostHasNotTaken(t *testing.T) {
	f := scriptedPlugin(t)
	recalls := make(chan [2]int, 1)
	consumer := must(f.binder.BindConsumer(f.ctx, sdk.ConsumerSpec{
		Recall: func(partition int, through sdk.Token) { recalls <- [2]int{partition, int(through)} },
	}))(t)
	grantCredit(t, consumer)
	producer := f.producer("")
	f.publish(producer, sdk.Message{Partition: 5}, sdk.Message{Partition: 6})
	testkit.Eventually(t, "deliveries", func() bool { return creditOf(consumer) == wide.Messages-2 })
	// The recall overtakes this delivery.
	f.publish(producer, sdk.Message{Partition: 5, Route: "recall"})
	f.book.await(t, "settled [{1 2 }]")
	f.book.await(t, "settled [{3 2 }]")
	if got := <-recalls; got != [2]int{5, 3} {
		t.Errorf("got recall %v", got)
	}
	f.publish(producer, sdk.Message{Partition: 5})
	if got := f.receive(consumer, 2); got[0].Token != 2 || got[1].Token != 4 {
		t.Errorf("got %+v, want tokens 2 and 4", got)
	}
}

func TestReceiveGoesOnAfterRecalledDeliveriesUseItsCredit(t *testing.T) {
	f := scriptedPlugin(t)
	f.publish(f.producer(""), texts("a", "b", "c")...)
	if got := f.receive(f.consumer("early recall"), 1); got[0].Token != 3 {
		t.Errorf("got token %d, want 3", got[0].Token)
	}
}

func TestResizeReachesOnlyAConsumerThatHasIt(t *testing.T) {
	f := scriptedPlugin(t)
	resizer := must(f.binder.BindConsumer(f.ctx, sdk.ConsumerSpec{Destination: "resized", FirstWindow: 3}))(t).(sdk.Resizer)
	check(t, resizer.Resize(f.ctx, 3))
	testkit.WantError(t, resizer.Resize(f.ctx, 4), sdk.ErrInvalid)
	testkit.WantError(t, f.consumer("").(sdk.Resizer).Resize(f.ctx, 3), errors.ErrUnsupported)
}

func TestParkedMessagesEnd(t *testing.T) {
	f := scriptedPlugin(t)
	f.publish(f.producer(""), texts("a", "b")...)
	consumer := must(f.binder.BindConsumer(f.ctx, sdk.ConsumerSpec{Parked: true}))(t)
	got := must(consumer.Receive(f.ctx, wide))(t)
	if _, err := consumer.Receive(f.ctx, wide); len(got) != 2 || !errors.Is(err, io.EOF) {
		t.Fatalf("got %d messages and %v", len(got), err)
	}
	must(consumer.Settle(f.ctx, []sdk.Settlement{{Token: 2, Action: sdk.Replay}}))(t)
	f.book.await(t, "settled [{2 4 }]")
	check(t, consumer.Close(f.ctx))
}

func TestBrokenConsumerStillCloses(t *testing.T) {
	f := scriptedPlugin(t)
	f.publish(f.producer(""), sdk.Message{Route: "disconnect"})
	consumer := f.consumer("")
	_, err := consumer.Receive(f.ctx, wide)
	wantError(t, err, "says: EOF")
	if errors.Is(err, io.EOF) {
		t.Error("a lost connection passes for the end of parked messages")
	}
	check(t, consumer.Close(f.ctx))
	f.book.await(t, "consumer closed")
}

func TestStuckSettleLeavesTimeToClose(t *testing.T) {
	t.Parallel()
	f := scriptedPlugin(t)
	consumer := f.consumer("stuck")
	if _, err := consumer.Settle(within(t, moment), []sdk.Settlement{{Token: 1}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the context's error", err)
	}
	check(t, consumer.Close(within(t, 5*time.Second)))
}

func TestBrokenProducerStoresNothingLater(t *testing.T) {
	f := scriptedPlugin(t)
	producer := f.producer("")
	first, second := f.send(producer, texts("break")...), f.send(producer, texts("later")...)
	if err := f.outcomes(first)[0]; !errors.Is(err, sdk.ErrRefused) {
		t.Errorf("got %v, want the error of Send", err)
	}
	for _, outcomes := range [][]error{f.outcomes(second), f.outcomes(f.send(producer, texts("later still")...))} {
		if outcomes == nil || errors.Is(outcomes[0], sdk.ErrRefused) {
			t.Errorf("got %v, want an unknown outcome", outcomes)
		}
	}
	check(t, producer.Close(f.ctx))
	f.roundTrip()
}

func TestProducerCloseWaitsForBatches(t *testing.T) {
	t.Parallel()
	f := scriptedPlugin(t)
	producer := f.producer("hold")
	done := f.send(producer, texts("a", "b")...)
	check(t, producer.Close(f.ctx))
	if len(done) == 0 || <-done != nil {
		t.Error("Close returned without the confirms")
	}

	producer = f.producer("hold for ever")
	done = f.send(producer, texts("a", "b")...)
	if err := producer.Close(within(t, 4*moment)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want a timeout", err)
	}
	if len(done) == 0 || (<-done)[1] == nil {
		t.Error("Close returned without an unknown outcome")
	}
}

func TestStalledBrokerBlocksSendAndNothingElse(t *testing.T) {
	f := scriptedPlugin(t)
	producer := f.producer("stall")
	messages, ctx := texts(strings.Repeat("x", 200<<10)), within(t, 10*moment)
	for sent := 0; ; sent++ {
		if err := producer.Send(ctx, sdk.NewBatch(messages, func([]error) {})); errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil || sent > 100 {
			t.Fatalf("after %d batches Send returned %v, and has not blocked", sent, err)
		}
	}
	f.roundTrip()
	wantError(t, producer.Close(within(t, moment)), "did not close the binding in time")
	check(t, f.Stop(f.ctx))
}
