package rabbit_test

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// sized binds a consumer whose host starts with two messages.
func (f *fixture) sized(options sdk.Options, changes ...func(*sdk.ConsumerSpec)) *receiver {
	f.Helper()
	spec := f.consumerSpec(options)
	spec.FirstWindow = 2
	for _, change := range changes {
		change(&spec)
	}
	return f.bindConsumer(spec)
}

func (r *receiver) resize(messages int) error {
	return r.Consumer.(sdk.Resizer).Resize(r.f.ctx, messages)
}

func partitioned(spec *sdk.ConsumerSpec) { spec.Partitioned = true }

// fill sends numbers to the one partition, if the spec has one.
func (f *fixture) fill(count int, changes ...func(*sdk.ConsumerSpec)) {
	var reader sdk.ConsumerSpec
	for _, change := range changes {
		change(&reader)
	}
	spec, messages := f.producerSpec(nil), texts(numbers(count)...)
	spec.Partitioned = reader.Partitioned
	f.bindProducer(spec).send(messages...)
}

func TestResizingUnderLoadKeepsEveryMessageInItsPlace(t *testing.T) {
	type change = func(*sdk.ConsumerSpec)
	for name, c := range map[string]struct {
		options sdk.Options
		changes []change
	}{
		"classic":     {},
		"quorum":      {options: quorum},
		"no limit":    {options: sdk.Options{"quorum.enabled": "true", "quorum.delivery-limit": "-1"}},
		"auto-delete": {options: sdk.Options{"durable-subscription": "false"}},
		"anonymous":   {changes: []change{func(spec *sdk.ConsumerSpec) { spec.Group = "" }}},
		"partition":   {changes: []change{partitioned}},
		"early acks":  {options: sdk.Options{"quorum.enabled": "true", "acknowledge-mode": "NONE"}},
		"transacted":  {options: sdk.Options{"transacted": "true"}},
	} {
		t.Run(name, func(t *testing.T) {
			const count = 3000
			broker := testbroker.Rabbit(t)
			t.Parallel()
			through := newProxy(t, broker)
			f := newFixture(t, broker, sdk.Options{"addresses": through.url})
			f.needsVersion4()
			in := f.sized(c.options, c.changes...)
			if err := in.resize(2); errors.Is(err, errors.ErrUnsupported) && name == "auto-delete" {
				t.Skip("from 4.3 such a queue is not declared")
			}
			f.fill(count, c.changes...)
			through.Impair(faultproxy.Fault{Latency: time.Millisecond})
			random := rand.New(rand.NewPCG(1, 2))
			for next := 0; next < count; {
				check(t, in.resize(1+random.IntN(20+next/10)))
				got := must(in.Receive(f.ctx, sdk.Limit{Messages: 100}))(t)
				for _, d := range got {
					if string(d.Payload) != strconv.Itoa(next) || d.Redelivered {
						t.Fatalf("got %s for message %d; redelivered: %t", d.Payload, next, d.Redelivered)
					}
					next++
				}
				in.settle(sdk.Ack, got...)
			}
		})
	}
}

func TestClosingWhileResizingLosesNothing(t *testing.T) {
	for name, options := range map[string]sdk.Options{"classic": nil, "quorum": quorum} {
		t.Run(name, func(t *testing.T) {
			const count = 200
			f := shared(t)
			f.needsVersion4()
			f.consumer(options).close()
			f.fill(count)
			all := numbers(count)
			for round := range 3 {
				in := f.sized(options)
				in.settle(sdk.Ack, in.expect(all[round])...)
				check(t, in.resize(50))
				time.Sleep(time.Duration(round) * time.Millisecond)
				in.close()
			}
			f.bindConsumer(f.consumerSpec(options)).take(count - 3)
			f.wantCount(f.queue, 0)
		})
	}
}

func TestThePrefetchFollowsTheHost(t *testing.T) {
	for name, c := range map[string]struct {
		options sdk.Options
		// grown and shrunk are what the consumer holds.
		grown, shrunk int
	}{
		"classic": {grown: 2 + 10, shrunk: 3},
		"quorum":  {options: quorum, grown: 10, shrunk: 10},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			f.needsVersion4()
			in := f.sized(c.options)
			f.fill(100)
			held := in.expect("0", "1")
			f.wantCount(f.queue, 98)
			check(t, in.resize(10))
			held = append(held, in.take(c.grown-2)...)
			f.wantCount(f.queue, 100-c.grown)
			check(t, in.resize(3))
			if c.shrunk < c.grown {
				f.wantCount(f.queue, 100-c.grown-c.shrunk)
			}
			in.settle(sdk.Ack, held...)
			in.settle(sdk.Ack, in.take(c.shrunk)...)
			f.wantCount(f.queue, 100-c.grown-2*c.shrunk)
			wantEqual(t, f.state(f.queue).Consumers, 1)
		})
	}
}

func TestAQuorumQueueThatWasEmptyGrowsWithItsBacklog(t *testing.T) {
	f := shared(t)
	f.needsVersion4()
	in := f.sized(quorum)
	f.fill(1)
	in.settle(sdk.Ack, in.expect("0")...)
	check(t, in.resize(10))
	f.fill(1)
	in.settle(sdk.Ack, in.expect("0")...)
	f.fill(20)
	in.expect(numbers(10)...)
	f.wantCount(f.queue, 10)
}

func TestThePrefetchStaysWhereResizingCouldCostATurnOrTheOrder(t *testing.T) {
	for name, c := range map[string]struct {
		options sdk.Options
		changes []func(*sdk.ConsumerSpec)
	}{
		"single active":           {options: sdk.Options{"single-active-consumer": "true"}},
		"single active on quorum": {options: sdk.Options{"single-active-consumer": "true", "quorum.enabled": "true"}},
		"exclusive":               {options: sdk.Options{"exclusive": "true"}},
		"partition on quorum":     {options: quorum, changes: []func(*sdk.ConsumerSpec){partitioned}},
		"not declared":            {options: sdk.Options{"bind-queue": "false"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			if name == "not declared" {
				f.consumer(sdk.Options{"single-active-consumer": "true"}).close()
			}
			in := f.sized(c.options, c.changes...)
			testkit.WantError(t, in.resize(2), errors.ErrUnsupported)
			f.fill(300, c.changes...)
			in.expect(numbers(256)...)
			testkit.Eventually(t, "the rest waits", func() bool { return in.backlog() == 300-256 })
		})
	}
}

func TestASmallPrefetchKeepsTheOrderOfReturnedMessages(t *testing.T) {
	f := shared(t)
	f.needsVersion4()
	wide := f.consumer(quorum)
	f.fill(40)
	wide.expect(numbers(40)...)
	wide.close()
	narrow := f.sized(quorum)
	narrow.settle(sdk.Ack, narrow.expect("0", "1")[0])
	narrow.close()
	f.consumer(quorum).expect(numbers(40)[1:]...)
}
