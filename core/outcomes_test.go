package core_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
)

// step is what a handler of any form does with one order: it may emit, and has a result.
type step func(m core.Message[order], emit func(id int, options ...core.SendOption) error) error

// A form registers a step for the input "in", whose messages go to "out".
type form struct {
	settings []string
	register func(*core.Host, step)
}

func emitting(ctx context.Context, out *core.Sender[int]) func(int, ...core.SendOption) error {
	return func(id int, options ...core.SendOption) error { return out.Emit(ctx, id, options...) }
}

// replying runs a step in a form that returns its messages.
func replying(run step, m core.Message[order]) (replies []core.Reply, err error) {
	err = run(m, func(id int, options ...core.SendOption) error {
		replies = append(replies, core.ReplyWith(id, options...))
		return nil
	})
	if errors.Is(err, core.ErrSkip) && replies != nil {
		return replies, nil
	}
	return replies, err
}

func batchForm(result func(core.BatchErrors) error, settings ...string) form {
	return form{settings, func(h *core.Host, run step) {
		out := core.Output[int](h, "out")
		core.ConsumeBatch(h, "in", func(ctx context.Context, batch []core.Message[order]) error {
			failed := core.BatchErrors{}
			for i, m := range batch {
				failed[i] = run(m, emitting(ctx, out))
			}
			return result(failed)
		})
	}}
}

var forms = map[string]form{
	"consume": {nil, func(h *core.Host, run step) {
		out := core.Output[int](h, "out")
		core.Consume(h, "in", func(ctx context.Context, m core.Message[order]) error { return run(m, emitting(ctx, out)) })
	}},
	"process": {nil, func(h *core.Host, run step) {
		core.Process(h, "in", "out", func(_ context.Context, m core.Message[order]) ([]core.Reply, error) { return replying(run, m) })
	}},
	"composition": {[]string{"spring.cloud.function.definition=a|b", "function.bindings.ab-in-0=in"}, func(h *core.Host, run step) {
		out := core.Output[int](h, "out")
		core.Function(h, "a", func(_ context.Context, m core.Message[[]byte]) ([]core.Reply, error) {
			return []core.Reply{{Payload: `{"id":0}`}, {Payload: m.Payload}}, nil
		})
		core.Consume(h, "b", func(ctx context.Context, m core.Message[order]) error {
			if m.Payload.ID == 0 {
				return core.ErrSkip
			}
			return run(m, emitting(ctx, out))
		})
	}},
	"batch": batchForm(func(failed core.BatchErrors) error {
		for i := range len(failed) {
			if failed[i] != nil && !errors.Is(failed[i], core.ErrSkip) {
				return failed[i]
			}
		}
		return core.ErrSkip
	}, "bindings.in.consumer.batch-size=1"),
	"batch errors": batchForm(func(failed core.BatchErrors) error { return failed }, "bindings.in.consumer.batch-size=1"),
	"polled": {nil, func(h *core.Host, run step) {
		out, poller := core.Output[int](h, "out"), core.Polled[order](h, "in")
		go func() {
			time.Sleep(time.Millisecond)
			for err := error(nil); err == nil; {
				_, err = poller.Poll(context.Background(), func(ctx context.Context, m core.Message[order]) error { return run(m, emitting(ctx, out)) })
			}
		}()
	}},
	"held": {nil, func(h *core.Host, run step) {
		out := core.Output[int](h, "out")
		core.Consume(h, "in", func(ctx context.Context, m core.Message[order]) error {
			receipt := core.Hold(ctx)
			time.AfterFunc(time.Millisecond, func() { _ = receipt.Ack() })
			return run(m, emitting(ctx, out))
		})
	}},
	"stream": {nil, func(h *core.Host, run step) {
		core.Stream(h, "in", "out", func(items iter.Seq[core.Item[order]]) iter.Seq[core.Item[[]core.Reply]] {
			whole := func(yield func(core.Item[core.Message[order]]) bool) {
				for item := range items {
					derived := core.Derive(item.Message, item)
					item.Done(nil)
					if !yield(derived) {
						return
					}
				}
			}
			return core.Map(whole, func(m core.Message[order]) ([]core.Reply, error) { return replying(run, m) })
		})
	}},
}

// Each outcome is what the order 1 meets. The order 2 is always emitted as it is.
var outcomes = map[string]struct {
	step  func(m core.Message[order], emit func(int, ...core.SendOption) error) error
	calls int
	// sent says whether 1 arrives, and parked whether its message is parked.
	sent, parked bool
}{
	"nil":       {func(core.Message[order], func(int, ...core.SendOption) error) error { return nil }, 1, true, false},
	"skip":      {func(core.Message[order], func(int, ...core.SendOption) error) error { return core.ErrSkip }, 1, true, false},
	"error":     {func(core.Message[order], func(int, ...core.SendOption) error) error { return errBoom }, 3, false, true},
	"panic":     {func(core.Message[order], func(int, ...core.SendOption) error) error { panic("ouch") }, 3, false, true},
	"permanent": {func(core.Message[order], func(int, ...core.SendOption) error) error { return core.Permanent(errBoom) }, 1, false, true},
	"third try": {func(m core.Message[order], _ func(int, ...core.SendOption) error) error {
		if m.Attempt < 3 {
			return errBoom
		}
		return nil
	}, 3, true, false},
	"requeue": {func(m core.Message[order], _ func(int, ...core.SendOption) error) error {
		if !m.Redelivered {
			return core.Requeue(errBoom)
		}
		return nil
	}, 2, true, false},
	"ignored refusal": {func(_ core.Message[order], emit func(int, ...core.SendOption) error) error {
		_ = emit(9, core.Header("bad", order{}))
		return nil
	}, 1, false, true},
	"refusal by the broker": {func(_ core.Message[order], emit func(int, ...core.SendOption) error) error {
		return emit(9, core.To("nowhere"))
	}, 1, true, true},
}

func TestEveryFormMeetsEveryOutcome(t *testing.T) {
	passing := core.WithMiddleware(func(next core.Handler) core.Handler { return next })
	for formName, f := range forms {
		for outcomeName, o := range outcomes {
			for shape, bodies := range map[string][]string{"single": {`{"id":1}`, `{"id":2}`}, "array": {`[{"id":1},{"id":2}]`}} {
				for wrapping, options := range map[string][]core.Option{"bare": nil, "middleware": {passing}} {
					t.Run(fmt.Sprint(formName, "/", outcomeName, "/", shape, "/", wrapping), func(t *testing.T) {
						bubble(t, func(t *testing.T) {
							r := newRig(t)
							r.publishBodies("in", bodies...)
							host := r.hostWith(options, append(f.settings, "bindings.in.group=g", "bindings.out.producer.required-groups=g")...)
							var calls seen[int]
							f.register(host, func(m core.Message[order], emit func(int, ...core.SendOption) error) error {
								if err := emit(m.Payload.ID); err != nil || m.Payload.ID != 1 {
									return err
								}
								calls.add(m.Attempt)
								return o.step(m, emit)
							})
							must(t, host.Start(t.Context()))
							time.Sleep(time.Minute)
							s := status(t, host, "in")
							must(t, host.Shutdown(t.Context()))

							sent := slices.Sorted(slices.Values(r.drain("out")))
							var want []int
							if o.sent {
								want = append(want, 1)
							}
							if shape == "single" || o.sent {
								want = append(want, 2)
							}
							if formName == "stream" && shape == "array" { // each element is an item, and an attempt, of its own
								want = append(slices.DeleteFunc(want, func(id int) bool { return id == 2 }), slices.Repeat([]int{2}, o.calls)...)
							}
							equal(t, sent, want)
							equal(t, [4]any{len(calls.all()), s.Parked == 1, s.Acked + s.Parked, s.InFlight}, [4]any{o.calls, o.parked, int64(len(bodies)), int64(0)})
						})
					})
				}
			}
		}
	}
}

func TestNoFormIsCalledForAMessageThatMiddlewareExcuses(t *testing.T) {
	swallowing := core.WithMiddleware(func(next core.Handler) core.Handler {
		return func(ctx context.Context, m core.Message[[]byte]) error {
			_ = next(ctx, m)
			return nil
		}
	})
	for name, f := range forms {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				r.publishBodies("in", `{broken`, `{"id":2}`)
				host := r.hostWith([]core.Option{swallowing}, append(f.settings, "bindings.in.group=g")...)
				var ids seen[int]
				f.register(host, func(m core.Message[order], _ func(int, ...core.SendOption) error) error {
					ids.add(m.Payload.ID)
					return nil
				})
				must(t, host.Start(t.Context()))
				time.Sleep(time.Second)
				equal(t, ids.all(), []int{2})
				equal(t, status(t, host, "in").Acked, 2)
			})
		})
	}
}

// moody is a converter that fails until it is mended.
type moody struct {
	failures *seen[error]
	results  []error
}

func (c moody) next() error {
	n := len(c.failures.all())
	if n >= len(c.results) {
		return nil
	}
	c.failures.add(c.results[n])
	return c.results[n]
}

func (c moody) Marshal(payload any) ([]byte, error) { return fmt.Append(nil, payload), c.next() }

func (c moody) Unmarshal(_ []byte, into any) error {
	if o, ok := into.(*order); ok {
		o.ID = 1
	}
	return c.next()
}

func TestAConvertersErrorsCountAsAHandlers(t *testing.T) {
	for formName, f := range forms {
		for side, setting := range map[string]string{"decoding": "bindings.in.content-type=x/moody", "encoding": "bindings.out.content-type=x/moody"} {
			for kind, err := range map[string]error{"passing": errBoom, "requeue": core.Requeue(errBoom), "permanent": core.Permanent(errBoom)} {
				t.Run(fmt.Sprint(formName, "/", side, "/", kind), func(t *testing.T) {
					bubble(t, func(t *testing.T) {
						r := newRig(t)
						r.publishBodies("in", `{"id":1}`)
						converter := core.WithConverter("x/moody", moody{new(seen[error]), []error{err, err}})
						host := r.hostWith([]core.Option{converter}, append(f.settings, setting, "bindings.in.group=g", "bindings.out.producer.required-groups=g")...)
						f.register(host, func(m core.Message[order], emit func(int, ...core.SendOption) error) error { return emit(m.Payload.ID) })
						must(t, host.Start(t.Context()))
						time.Sleep(time.Minute)
						s, sent := status(t, host, "in"), status(t, host, "out").Confirmed
						if kind == "permanent" {
							equal(t, [3]int64{s.Parked, s.Acked, sent}, [3]int64{1, 0, 0})
						} else {
							equal(t, [3]any{s.Parked, s.Acked, sent > 0}, [3]any{int64(0), int64(1), true})
						}
					})
				})
			}
		}
	}
}

func TestAConditionThatCannotDecodeYetChoosesNoOtherHandler(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publishBodies("in", `{"id":1}`)
		host := r.hostWith([]core.Option{core.WithConverter("x/moody", moody{new(seen[error]), []error{errBoom}})},
			"bindings.in.group=g", "bindings.in.content-type=x/moody")
		var chosen, others seen[order]
		core.Consume(host, "in", chosen.handle, core.If(func(core.Message[order]) bool { return true }))
		core.Consume(host, "in", others.handle)
		must(t, host.Start(t.Context()))
		time.Sleep(time.Minute)
		equal(t, [2]int{len(chosen.all()), len(others.all())}, [2]int{1, 0})
	})
}

func TestAPartlyFailedBatchSendsWhatItEmitted(t *testing.T) {
	for name, c := range map[string]struct {
		options      []core.SendOption
		sent, parked []int
	}{
		"accepted":              {nil, []int{1}, []int{2}},
		"refused by the host":   {[]core.SendOption{core.Header("bad", order{})}, nil, []int{1, 2}},
		"refused by the broker": {[]core.SendOption{core.To("nowhere")}, nil, []int{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				r.publish("in", 1, 2)
				host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g")
				out := core.Output[int](host, "out")
				core.ConsumeBatch(host, "in", func(ctx context.Context, _ []core.Message[int]) error {
					_ = out.Emit(ctx, 1, c.options...)
					time.Sleep(time.Second)
					return core.BatchErrors{1: core.Permanent(errBoom)}
				})
				must(t, host.Start(t.Context()))
				time.Sleep(time.Minute)
				equal(t, [][]int{r.drain("out"), slices.Sorted(slices.Values(r.drain("in.g.dlq")))}, [][]int{c.sent, c.parked})
			})
		})
	}
}

func TestHeldMessagesBlockNoOtherAttemptAndOverflowEarly(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publish("in", 2, 1, 3)
		host := r.host("bindings.in.group=g", "bindings.in.consumer.concurrency=3", "bindings.out.producer.required-groups=g", "bindings.out.producer.window=2")
		out := core.Output[int](host, "out")
		core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error {
			for range m.Payload {
				must(t, out.Emit(ctx, m.Payload))
			}
			time.Sleep(time.Duration(m.Payload-1) * time.Hour)
			return nil
		})
		must(t, host.Start(t.Context()))
		time.Sleep(time.Minute)
		equal(t, slices.Sorted(slices.Values(r.drain("out"))), []int{1, 3, 3, 3})
		time.Sleep(2 * time.Hour)
		equal(t, r.drain("out"), []int{2, 2})
	})
}

func TestAnInputsRoutingHeadersNeverSteerAnOutput(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.declareRoutingHeaders("CC")
		var got seen[map[string]any]
		r.onSend = func(spec sdk.ProducerSpec, batch *sdk.Batch, forward func() error) error {
			for _, m := range batch.Messages {
				got.add(map[string]any{spec.Destination: m.Headers.WithoutID().Map()})
			}
			return forward()
		}
		host := r.host("pipes.p.from=a", "pipes.p.to=b", "bindings.b.producer.allow-unroutable=true")
		core.Pipes(host)
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "a", 1, core.Header("CC", "x"), core.Header("scst_partition", 3), core.Header("h", "kept")))
		time.Sleep(time.Second)
		copied, err := sdk.NewHeaders(map[string]any{"CC": "copied"})
		must(t, err)
		must(t, host.Send(t.Context(), "b", 1, core.CopyHeaders(copied), core.Header("CC", "own")))
		equal(t, got.all(), []map[string]any{
			{"a": map[string]any{"CC": "x", "scst_partition": int32(3), "h": "kept"}},
			{"b": map[string]any{"h": "kept"}},
			{"b": map[string]any{"CC": "own"}},
		})
	})
}

func TestAReceiptThatFailsBeforeItsHandlerReturnsSendsNothing(t *testing.T) {
	for _, batch := range []bool{false, true} {
		bubble(t, func(t *testing.T) {
			r := newRig(t)
			r.publish("in", 1)
			host := r.host("bindings.in.group=g", "bindings.out.producer.required-groups=g")
			out := core.Output[int](host, "out")
			fail := func(ctx context.Context) error { return errors.Join(out.Emit(ctx, 1), core.Hold(ctx).Fail(errBoom)) }
			if batch {
				core.ConsumeBatch(host, "in", func(ctx context.Context, _ []core.Message[int]) error { return fail(ctx) })
			} else {
				core.Consume(host, "in", func(ctx context.Context, _ core.Message[int]) error { return fail(ctx) })
			}
			must(t, host.Start(t.Context()))
			time.Sleep(time.Minute)
			equal(t, [][]int{r.drain("out"), r.drain("in.g.dlq")}, [][]int{nil, {1}})
		})
	}
}
