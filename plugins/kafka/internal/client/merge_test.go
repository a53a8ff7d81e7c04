package client

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// request is one that a merger has made, and that ends when the test says so.
type request struct {
	ctx    context.Context
	calls  []int
	answer chan struct{}
}

func TestAMergerSharesRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		made, outcomes := make(chan request, 9), make(chan error, 9)
		m := &Merger[int, []int]{Free: 1, Patience: time.Second, Fits: func(others []int, call int) bool { return !slices.Contains(others, call) }}
		m.Send = func(ctx context.Context, calls []int) ([]int, error) {
			r := request{ctx, calls, make(chan struct{})}
			made <- r
			select {
			case <-r.answer:
			case <-ctx.Done():
			}
			return calls, ctx.Err()
		}
		call := func(number int) context.CancelFunc {
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				answer, err := m.Do(ctx, number)
				if err == nil && !slices.Contains(answer, number) {
					t.Errorf("call %d got %v", number, answer)
				}
				outcomes <- err
			}()
			synctest.Wait()
			return cancel
		}
		expect := func(calls ...int) (r request) {
			t.Helper()
			if synctest.Wait(); len(made) > 0 {
				r = <-made
			}
			if !slices.Equal(r.calls, calls) {
				t.Fatalf("the request is for %v, want %v", r.calls, calls)
			}
			return r
		}
		call(1)
		first := expect(1)
		leave2, leave3 := call(2), call(3)
		expect() // the answer to the first could be older than they are
		close(first.answer)
		second := expect(2, 3)

		call(4)
		call(4)
		close(expect(4).answer)
		time.Sleep(time.Second) // a request that hangs holds up no other for long
		close(expect(4).answer)
		for range 3 {
			if err := <-outcomes; err != nil {
				t.Error(err)
			}
		}

		leave2()
		if err := <-outcomes; !errors.Is(err, context.Canceled) || second.ctx.Err() != nil {
			t.Errorf("a call that left got %v, and the request %v", err, second.ctx.Err())
		}
		leave3()
		if synctest.Wait(); second.ctx.Err() == nil {
			t.Error("a request goes on for nobody")
		}
	})
}

func TestQuickRequestsWaitOnlyForConnectionsThatAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := &pool{quick: make(chan struct{}, 1)}, time.Now()
		time.AfterFunc(quickPatience/2, p.admit(t.Context()))
		for _, want := range []time.Duration{quickPatience / 2, quickPatience * 3 / 2} {
			if p.admit(t.Context()); time.Since(began) != want {
				t.Errorf("admitted after %v, want %v", time.Since(began), want)
			}
		}
	})
}
