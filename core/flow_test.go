package core_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

func TestSendWindowFollowsTheRoundTrip(t *testing.T) {
	for name, c := range map[string]struct {
		trip, perMessage time.Duration
		settings         []string
		least, most      int64
	}{
		"far":      {trip: 30 * time.Millisecond, least: 3 * 4096, most: 1 << 15},
		"slow":     {trip: 30 * time.Millisecond, perMessage: 50 * time.Microsecond, least: 4096, most: 4096},
		"explicit": {trip: 30 * time.Millisecond, settings: []string{"bindings.out.producer.window=4096"}, least: 4096, most: 4096},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				host := r.host(c.settings...)
				out := core.Output[[]byte](host, "out")
				var free time.Time
				var peak int64
				r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, _ func() error) error {
					free = time.Now().Add(max(time.Until(free), 0) + time.Duration(len(batch.Messages))*c.perMessage)
					time.AfterFunc(time.Until(free)+c.trip, func() { batch.ResolveRest(nil) })
					return nil
				}
				must(t, host.Start(t.Context()))
				must(t, out.Send(t.Context(), nil))
				for range 40_000 {
					out.SendAsync(t.Context(), nil)
					peak = max(peak, status(t, host, "out").InFlight)
				}
				must(t, out.Flush(t.Context()))
				if peak < c.least || peak > c.most {
					t.Errorf("%d messages were unconfirmed, want %d to %d", peak, c.least, c.most)
				}
			})
		})
	}
}

// resizing is the rig's broker, with consumers that resize.
type resizing struct {
	*rig
	sizes seen[int]
}

func (r *resizing) host(pairs ...string) *core.Host {
	plugin := sdk.Plugin{Spec: r.spec, Open: func(context.Context, sdk.Config) (sdk.Binder, error) { return r, nil }}
	return r.hostWith([]core.Option{core.WithBinder(plugin)}, append(pairs, "bindings.in.group=g")...)
}

func (r *resizing) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	consumer, err := r.rig.BindConsumer(ctx, spec)
	if spec.Destination != "in" {
		return consumer, err
	}
	return resizingConsumer{consumer, &r.sizes}, err
}

type resizingConsumer struct {
	sdk.Consumer
	sizes *seen[int]
}

func (c resizingConsumer) Resize(_ context.Context, messages int) error {
	c.sizes.add(messages)
	return nil
}

func newResizing(t *testing.T, backlog int) *resizing {
	r := &resizing{rig: newRig(t)}
	r.publish("in", upTo(backlog)...)
	return r
}

// handlerForms call work for each message of "in".
var handlerForms = map[string]func(t *testing.T, host *core.Host, work func()){
	"single": func(t *testing.T, host *core.Host, work func()) {
		core.Consume(host, "in", func(context.Context, core.Message[int]) error { work(); return nil })
		must(t, host.Start(t.Context()))
	},
	"polled": func(t *testing.T, host *core.Host, work func()) {
		poll(t, host, func() {}, work)
	},
	"polled, with the work between polls": func(t *testing.T, host *core.Host, work func()) {
		poll(t, host, work, func() {})
	},
}

func poll(t *testing.T, host *core.Host, between, within func()) {
	in := core.Polled[int](host, "in")
	must(t, host.Start(t.Context()))
	var poller sync.WaitGroup
	t.Cleanup(poller.Wait)
	poller.Go(func() {
		for {
			if got, _ := in.Poll(t.Context(), func(context.Context, core.Message[int]) error { within(); return nil }); !got {
				return
			}
			between()
		}
	})
}

func TestSlowMembersFinishTogether(t *testing.T) {
	for name, start := range handlerForms {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r, began := newResizing(t, 200), time.Now()
				ends := make([]seen[time.Duration], 4)
				for i := range ends {
					start(t, r.host(), func() {
						time.Sleep(100 * time.Millisecond)
						ends[i].add(time.Since(began))
					})
					time.Sleep(250 * time.Millisecond)
				}
				time.Sleep(time.Minute)
				for i := range ends {
					if all := ends[i].all(); len(all) == 0 || slices.Max(all) < 5*time.Second || slices.Max(all) > 5500*time.Millisecond {
						t.Errorf("member %d finished its messages at %v", i, all)
					}
				}
			})
		})
	}
}

func TestTheWindowFollowsTheHandler(t *testing.T) {
	for name, start := range handlerForms {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r, slow := newResizing(t, 5000), time.Now().Add(50*time.Millisecond)
				start(t, r.host(), func() {
					if time.Sleep(30 * time.Microsecond); time.Now().After(slow) {
						time.Sleep(100 * time.Millisecond)
					}
				})
				time.Sleep(5 * time.Second)
				sizes := r.sizes.all()
				if sizes[0] > 2 || slices.Max(sizes) != 2048 || sizes[len(sizes)-1] > 2 {
					t.Errorf("the sizes were %v", sizes)
				}
				if slices.Contains(r.consumer(0).settled(), sdk.Release) {
					t.Error("a message was given back")
				}
			})
		})
	}
}

func TestAnExplicitWindowStays(t *testing.T) {
	type options struct {
		Prefetch int `option:"prefetch" default:"7" role:"window"`
	}
	for _, setting := range []string{"bindings.in.consumer.window=7", "memory.bindings.in.consumer.prefetch=7"} {
		for _, form := range []string{"single", "polled"} {
			bubble(t, func(t *testing.T) {
				r := newResizing(t, 100)
				r.spec.ConsumerOptions = slices.Concat(memory.Plugin.Spec.ConsumerOptions, sdk.OptionsOf[options]())
				host := r.host(setting)
				handlerForms[form](t, host, func() { time.Sleep(time.Second) })
				time.Sleep(10500 * time.Millisecond)
				equal(t, []int{int(status(t, host, "in").InFlight), r.consumer(0).spec.FirstWindow, len(r.sizes.all())}, []int{7, 0, 0})
			})
		}
	}
}

func TestAShrunkWindowStillTakesWhatAFairBinderOffers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r, slow := newResizing(t, 3000), time.Now().Add(50*time.Millisecond)
		r.spec.Capabilities.FairPartitions = true
		host := r.host()
		handlerForms["single"](t, host, func() {
			if time.Sleep(30 * time.Microsecond); time.Now().After(slow) {
				time.Sleep(100 * time.Millisecond)
			}
		})
		time.Sleep(5 * time.Second)
		before, sizes := status(t, host, "in").InFlight, r.sizes.all()
		for range 10 {
			r.publish("in", upTo(1)...)
			synctest.Wait()
		}
		if size, taken := sizes[len(sizes)-1], status(t, host, "in").InFlight-before; size > 2 || before < 100 || taken != 10 {
			t.Errorf("with a window of %d and %d unsettled, it took %d of 10 more", size, before, taken)
		}
	})
}

func TestASizedWindowHasRoomForWhatAHandlerGathers(t *testing.T) {
	const count, rounds, work = 50, 8, 2 * time.Second
	for name, register := range map[string]func(host *core.Host, got func(int)){
		"a batch": func(host *core.Host, got func(int)) {
			core.ConsumeBatch(host, "in", func(_ context.Context, batch []core.Message[int]) error {
				got(len(batch))
				return nil
			})
		},
		"a count window": func(host *core.Host, got func(int)) {
			core.Stream(host, "in", "out", func(in iter.Seq[core.Item[int]]) iter.Seq[core.Item[int]] {
				return core.Map(core.Window(in, count, 0), func(all []int) (int, error) {
					got(len(all))
					return 0, nil
				})
			})
		},
		"holds": func(host *core.Host, got func(int)) {
			var held []*core.Receipt
			core.Consume(host, "in", func(ctx context.Context, _ core.Message[int]) error {
				if held = append(held, core.Hold(ctx)); len(held) == count {
					got(len(held))
					for _, receipt := range held {
						must(t, receipt.Ack())
					}
					held = nil
				}
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newResizing(t, count*rounds)
				host := r.host(fmt.Sprint("bindings.in.consumer.batch-size=", count), "bindings.in.consumer.batch-wait=1h", "bindings.out.producer.required-groups=g")
				var sizes seen[int]
				register(host, func(size int) {
					time.Sleep(work)
					sizes.add(size)
				})
				must(t, host.Start(t.Context()))
				time.Sleep(rounds*work + time.Second)
				equal(t, sizes.all(), slices.Repeat([]int{count}, rounds))
				all := r.sizes.all()
				if reached := slices.IndexFunc(all, func(size int) bool { return size >= count }); slices.Min(all[reached:]) < count || all[len(all)-1] > 4*count {
					t.Errorf("the sizes were %v", all)
				}
			})
		})
	}
}

func TestASizedWindowReachesPastAStuckKey(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newResizing(t, 100)
		host := r.host("bindings.in.consumer.concurrency=2", "bindings.in.consumer.ordering=key", "bindings.in.consumer.ordering-key-expression=payload / 100")
		var got seen[int]
		core.Consume(host, "in", func(_ context.Context, m core.Message[int]) error {
			got.add(m.Payload)
			<-t.Context().Done()
			return nil
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()
		equal(t, got.all(), []int{1, 100})
	})
}
