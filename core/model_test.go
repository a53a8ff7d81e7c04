package core_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
)

// Whatever breaks, and whenever, a processor loses nothing and keeps the order of first deliveries.
func TestAProcessorUnderRandomFaults(t *testing.T) {
	const count = 300
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				roll := dice(seed)
				r := newRig(t)
				r.publish("in", upTo(count)...)
				r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, forward func() error) error {
					time.Sleep(time.Duration(roll(20)) * time.Millisecond)
					switch roll(12) {
					case 0: // lost on the way there
						return errCut
					case 1: // stored, but the confirm is lost
						batch.ResolveRest(errCut)
					}
					return forward()
				}
				start := func() *core.Host {
					host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g", "bindings.in.consumer.max-attempts=100",
						"bindings.in.consumer.back-off-initial-interval=10", fmt.Sprint("bindings.in.consumer.window=", 1+roll(40)),
						fmt.Sprint("bindings.out.producer.window=", 1+roll(40)))
					core.Process(host, "in", "out", func(_ context.Context, m core.Message[int]) (int, error) {
						if time.Sleep(time.Duration(roll(5)) * time.Millisecond); roll(10) == 0 {
							return 0, errBoom
						}
						return m.Payload, nil
					})
					must(t, host.Start(t.Context()))
					return host
				}
				host := start()
				for range 20 {
					time.Sleep(time.Duration(roll(100)) * time.Millisecond)
					switch roll(4) {
					case 0:
						_ = host.Shutdown(t.Context()) // it reports a connection that was cut meanwhile
						host = start()
					case 1:
						_ = host.StopBinding(t.Context(), "in")
						must(t, host.StartBinding(t.Context(), "in"))
					default:
						r.consumer(-1).cut()
					}
				}
				time.Sleep(10 * time.Minute)
				must(t, host.Shutdown(t.Context()))

				var firsts []int
				for _, value := range r.drain("out") {
					if !slices.Contains(firsts, value) {
						firsts = append(firsts, value)
					}
				}
				equal(t, firsts, upTo(count))
				equal(t, [][]int{r.drain("in"), r.drain("in.g.dlq")}, [][]int{nil, nil})
			})
		})
	}
}

// In every form, no mix of pauses, stops, rebalances, cuts and full queues loses, parks or reorders a message.
func TestEveryFormUnderRandomControl(t *testing.T) {
	all := maps.Clone(forms)
	all["large batches"] = form{[]string{"bindings.in.consumer.batch-size=4"}, forms["batch"].register}
	all["windows"] = form{nil, func(h *core.Host, run step) {
		core.Stream(h, "in", "out", func(items iter.Seq[core.Item[order]]) iter.Seq[core.Item[[]core.Reply]] {
			nested := core.Window(core.Window(items, 2, 30*time.Millisecond), 2, 100*time.Millisecond)
			return core.Map(nested, func(windows [][]order) (all []core.Reply, _ error) {
				for _, o := range slices.Concat(windows...) {
					replies, _ := replying(run, core.Message[order]{Payload: o})
					all = append(all, replies...)
				}
				return all, nil
			})
		})
	}}
	for name, f := range all {
		for seed := range uint64(20) {
			t.Run(fmt.Sprint(name, "/seed ", seed), func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					const count, partitions = 150, 3
					roll, r := dice(seed), newRig(t)
					r.partitions = partitions
					r.publishOrders(upTo(count)...)
					var full atomic.Bool
					r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, forward func() error) error {
						time.Sleep(time.Duration(roll(40)) * time.Millisecond)
						switch {
						case full.Load() && roll(4) > 0:
							batch.ResolveRest(sdk.ErrFull)
							return nil
						case roll(15) == 0:
							return errCut
						}
						return forward()
					}
					start := func() *core.Host {
						host := r.host(slices.Concat(f.settings, []string{
							"bindings.in.group=g", "bindings.out.producer.required-groups=g", "bindings.in.consumer.max-attempts=1",
							fmt.Sprint("bindings.in.consumer.window=", 4+roll(30)), fmt.Sprint("bindings.out.producer.window=", 1+roll(12)),
							fmt.Sprint("bindings.in.consumer.concurrency=", 1+roll(3)), "shutdown-grace=" + []string{"20ms", "30s"}[roll(2)],
						})...)
						f.register(host, func(m core.Message[order], emit func(int, ...core.SendOption) error) error {
							time.Sleep(time.Duration(roll(30)) * time.Millisecond)
							return emit(m.Payload.ID)
						})
						must(t, host.Start(t.Context()))
						return host
					}
					host := start()
					for range 40 {
						time.Sleep(time.Duration(roll(150)) * time.Millisecond)
						binding := []string{"in", "out"}[roll(2)]
						// Stops and shutdowns report what was cut or unfinished meanwhile.
						switch roll(12) {
						case 0:
							_ = host.Shutdown(t.Context())
							host = start()
						case 1:
							if name != "polled" || binding == "out" { // its loop ends with the input
								go func(host *core.Host) { _ = host.StopBinding(t.Context(), binding) }(host)
								synctest.Wait()
							}
						case 2:
							must(t, host.Pause(binding))
						case 3, 4, 5:
							must(t, host.StartBinding(t.Context(), binding))
							must(t, host.Resume(binding))
						case 6:
							r.consumer(-1).cut()
						case 7:
							full.Store(!full.Load())
						default:
							r.member().revoke(roll(partitions))
						}
					}
					full.Store(false)
					for _, binding := range []string{"out", "in"} {
						must(t, host.StartBinding(t.Context(), binding))
						must(t, host.Resume(binding))
					}
					time.Sleep(10 * time.Minute)
					equal(t, [2]int64{status(t, host, "in").InFlight, status(t, host, "out").InFlight}, [2]int64{})
					must(t, host.Shutdown(t.Context()))
					equal(t, firstsByPartition(r.drain("out"), partitions), firstsByPartition(upTo(count), partitions))
					equal(t, r.drain("in.g.dlq"), nil)
				})
			})
		}
	}
}

// dice returns seeded random numbers, for any goroutine.
func dice(seed uint64) func(n int) int {
	var mu sync.Mutex
	source := rand.New(rand.NewPCG(seed, 0))
	return func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return source.IntN(n)
	}
}
