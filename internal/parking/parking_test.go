package parking_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

var window = sdk.Limit{Messages: 100, Bytes: 1 << 20}

// rig is a memory broker whose parked messages can be slow to come.
type rig struct {
	*testing.T
	sdk.Binder
	wrapped sdk.Binder
	lag     time.Duration
	// destination is what bind reads.
	destination string
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		broker, err := memory.Plugin.Open(t.Context(), sdk.Config{Logger: slog.Default()})
		r := &rig{T: t, Binder: broker, destination: "d"}
		r.ok(err)
		r.wrapped = parking.Wrap(r, memory.Plugin.Spec)
		test(r)
	})
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	consumer, err := r.Binder.BindConsumer(ctx, spec)
	if strings.HasSuffix(spec.Destination, ".dlq") {
		consumer = lagging{consumer, consumer.(sdk.Backlogger), time.Now().Add(r.lag)}
	}
	return consumer, err
}

type lagging struct {
	sdk.Consumer
	sdk.Backlogger
	until time.Time
}

func (l lagging) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	select {
	case <-time.After(time.Until(l.until)):
	case <-ctx.Done():
	}
	return l.Consumer.Receive(ctx, limit)
}

func (r *rig) send(destination, group string, headers map[string]any) {
	r.Helper()
	packed, err := sdk.NewHeaders(headers)
	r.ok(err)
	producer, err := r.BindProducer(r.Context(), sdk.ProducerSpec{Destination: destination, PartitionCount: 1, RequiredGroups: []string{group}})
	r.ok(err)
	r.ok(producer.Send(r.Context(), sdk.NewBatch([]sdk.Message{{Payload: []byte("p"), Headers: packed}}, func([]error) {})))
}

func (r *rig) bind(spec sdk.ConsumerSpec) sdk.Consumer {
	r.Helper()
	spec.Destination, spec.Window = r.destination, window
	consumer, err := r.wrapped.BindConsumer(r.Context(), spec)
	r.ok(err)
	return consumer
}

// ready returns what a consumer has now.
func (r *rig) ready(consumer sdk.Consumer) []sdk.Delivery {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), time.Second)
	defer cancel()
	deliveries, err := consumer.Receive(ctx, window)
	if !errors.Is(err, io.EOF) && !errors.Is(err, context.DeadlineExceeded) {
		r.ok(err)
	}
	return slices.Clone(deliveries)
}

// settleParked settles the one parked message of a group.
func (r *rig) settleParked(group string, action sdk.Action) error {
	r.Helper()
	parked := r.bind(sdk.ConsumerSpec{Group: group, Parked: true})
	defer func() { r.ok(parked.Close(r.Context())) }()
	failures, err := parked.Settle(r.Context(), []sdk.Settlement{{Token: r.ready(parked)[0].Token, Action: action}})
	r.ok(err)
	if len(failures) > 0 {
		return failures[0].Err
	}
	return nil
}

func TestRoundsCountOnlyForTheGroupThatAReplayNames(t *testing.T) {
	run(t, func(r *rig) {
		r.send("d", "g", map[string]any{sdk.ReplayHeader: "g", "streamhost_rounds": 2})
		r.send("d", "g", map[string]any{sdk.ReplayHeader: "upstream", "streamhost_rounds": 2})
		r.send("d", "g", map[string]any{"streamhost_rounds": 2})
		var rounds []int
		for _, d := range r.ready(r.bind(sdk.ConsumerSpec{Group: "g"})) {
			rounds = append(rounds, d.Rounds)
			if d.Headers != (sdk.Headers{}) {
				r.Errorf("a message keeps %v", d.Headers)
			}
		}
		if !slices.Equal(rounds, []int{2, 0, 0}) {
			r.Errorf("the rounds are %v", rounds)
		}
	})
}

// The headers are those that the first version stored.
func TestAStoredParkedMessageReturnsToTheInstanceOfItsPartition(t *testing.T) {
	run(t, func(r *rig) {
		r.send("d.g.dlq", "g", map[string]any{
			"x-exception-message": "boom", "x-original-destination": "d", "x-original-partition": 1, "streamhost_rounds": 1, "mine": "kept",
		})
		r.ok(r.settleParked("g", sdk.Return))
		instance := func(index int) []sdk.Delivery {
			return r.ready(r.bind(sdk.ConsumerSpec{Group: "g", Returned: true, Partitioned: true, InstanceIndex: index, InstanceCount: 2}))
		}
		want, _ := sdk.NewHeaders(map[string]any{"mine": "kept"})
		if other, got := instance(0), instance(1); len(other) > 0 || len(got) != 1 || got[0].Rounds != 2 || got[0].Headers != want {
			r.Errorf("the instances got %+v and %+v", other, got)
		}
	})
}

func TestAnAnonymousInputReplaysOnlyToTheSource(t *testing.T) {
	run(t, func(r *rig) {
		in, returns := r.bind(sdk.ConsumerSpec{}), r.bind(sdk.ConsumerSpec{Returned: true})
		r.send("d.anonymous.dlq", sdk.AnonymousGroup, map[string]any{"x-exception-message": "boom"})
		if err := r.settleParked("", sdk.Return); !errors.Is(err, sdk.ErrNoReader) {
			r.Fatalf("the replay ended with %v", err)
		}
		r.ok(r.settleParked("", sdk.Replay))
		if got := r.ready(in); len(got) != 1 || got[0].Headers != (sdk.Headers{}) || len(r.ready(returns)) > 0 {
			r.Errorf("the input got %+v, or its return path got something", got)
		}
	})
}

func TestAListingEndsWhileMessagesKeepBeingParked(t *testing.T) {
	run(t, func(r *rig) {
		listed := make(chan []sdk.Delivery, 1)
		r.send("d.g.dlq", "g", nil)
		go func() { listed <- r.ready(r.bind(sdk.ConsumerSpec{Group: "g", Parked: true})) }()
		for range 50 {
			time.Sleep(300 * time.Millisecond)
			r.send("d.g.dlq", "g", nil)
		}
		if got := len(<-listed); got < 1 || got > 5 {
			r.Errorf("listed %d, of which 1 was parked before the listing", got)
		}
	})
}

func TestASlowBrokerDoesNotEndAListing(t *testing.T) {
	run(t, func(r *rig) {
		r.send("d.g.dlq", "g", nil)
		r.lag = time.Hour
		if _, err := r.wrapped.BindConsumer(r.Context(), sdk.ConsumerSpec{Destination: "d", Group: "g", Parked: true}); err == nil {
			r.Error("a listing that got nothing of what the broker counts did not fail")
		}
		r.lag = 20 * time.Second
		if got := r.ready(r.bind(sdk.ConsumerSpec{Group: "g", Parked: true})); len(got) != 1 {
			r.Errorf("listed %d of 1", len(got))
		}
	})
}

// strict is a binder that uses all that the contract allows: each delivery
// names its source, and a consumer replaces the one with its member id.
type strict struct {
	sdk.Binder
	members map[string]sdk.Consumer
}

func (r *rig) beStrict() {
	r.wrapped = parking.Wrap(strict{r.Binder, map[string]sdk.Consumer{}}, memory.Plugin.Spec)
}

func (s strict) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if old := s.members[spec.MemberID]; old != nil && spec.MemberID != "" {
		_ = old.Close(ctx)
	}
	source := strings.TrimSuffix(spec.Destination, "*") // a pattern with one match
	spec.Destination = source
	consumer, err := s.Binder.BindConsumer(ctx, spec)
	s.members[spec.MemberID] = consumer
	return sourced{consumer, source}, err
}

type sourced struct {
	sdk.Consumer
	source string
}

func (s sourced) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	deliveries, err := s.Consumer.Receive(ctx, limit)
	for i := range deliveries {
		deliveries[i].Source = s.source
	}
	return deliveries, err
}

func TestTheReturnPathDoesNotReplaceItsInput(t *testing.T) {
	run(t, func(r *rig) {
		r.beStrict()
		r.send("d", "g", nil)
		in := r.bind(sdk.ConsumerSpec{Group: "g", MemberID: "m"})
		token := r.ready(in)[0].Token
		r.bind(sdk.ConsumerSpec{Group: "g", MemberID: "m", Returned: true})
		if failures, err := in.Settle(r.Context(), []sdk.Settlement{{Token: token, Action: sdk.Ack}}); err != nil || len(failures) > 0 {
			r.Errorf("the input's ack ended with %v, %v", failures, err)
		}
	})
}

func TestAParkedMessageKeepsItsSource(t *testing.T) {
	for _, destination := range []string{"d", "d*"} {
		for _, action := range []sdk.Action{sdk.Replay, sdk.Return} {
			run(t, func(r *rig) {
				r.beStrict()
				r.destination = destination
				r.send("d", "g", nil)
				in := r.bind(sdk.ConsumerSpec{Group: "g"})
				failed := r.ready(in)[0]
				parking.Keep(in, &failed)
				_, err := in.Settle(r.Context(), []sdk.Settlement{{Token: failed.Token, Action: sdk.Park}})
				r.ok(err)
				r.ok(r.settleParked("g", action))
				back := r.ready(r.bind(sdk.ConsumerSpec{Group: "g", Returned: action == sdk.Return}))
				if len(back) != 1 || back[0].Source != "d" {
					r.Errorf("after action %d, the input of %q got %+v", action, destination, back)
				}
			})
		}
	}
}

// limited carries messages of one byte.
type limited struct{ sdk.Binder }

func (l limited) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	producer, err := l.Binder.BindProducer(ctx, spec)
	return limitedProducer{producer}, err
}

type limitedProducer struct{ sdk.Producer }

func (p limitedProducer) Send(ctx context.Context, batch *sdk.Batch) error {
	if err := (&sdk.Limits{MessageBytes: 1}).CheckMessage(&batch.Messages[0]); err != nil {
		batch.ResolveRest(err)
		return nil
	}
	return p.Producer.Send(ctx, batch)
}

func TestAMessageAtTheLimitIsParkedWithoutItsReason(t *testing.T) {
	run(t, func(r *rig) {
		r.Binder = limited{r.Binder}
		r.send("d", "g", nil)
		input := r.bind(sdk.ConsumerSpec{Group: "g"})
		d := r.ready(input)[0]
		d.Partition, d.BrokerID = 1, "d-1" // nor is there room for these
		parking.Keep(input, &d)
		failures, err := input.Settle(r.Context(), []sdk.Settlement{{Token: d.Token, Action: sdk.Park, Reason: "no room"}})
		r.ok(err)
		if parked := r.ready(r.bind(sdk.ConsumerSpec{Group: "g", Parked: true})); failures != nil || len(parked) != 1 || parked[0].Reason != "" {
			r.Fatal(failures, parked)
		}
	})
}
