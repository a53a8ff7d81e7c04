package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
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
				var mu sync.Mutex
				source := rand.New(rand.NewPCG(seed, 0))
				roll := func(n int) int {
					mu.Lock()
					defer mu.Unlock()
					return source.IntN(n)
				}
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
