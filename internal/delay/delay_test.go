package delay

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestAMessageArrivesAsItWasAndExactlyWhenItIsDue(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		headers, _ := sdk.NewHeaders(map[string]any{rapid.SampledFrom([]string{"a", dueHeader, untilHeader, ownHeader}).Draw(t, "name"): int64(7)})
		want := sdk.Message{Payload: []byte("p"), Key: []byte("k"), ContentType: "a/b", Headers: headers, Partition: 2, Route: "r", TTL: time.Second}
		sender := sdk.ProducerSpec{Destination: "d", Partitioned: true, PartitionCount: 3, HeaderMode: sdk.EmbeddedHeaders, NativeEncoding: true}
		m, now := want, time.UnixMilli(1e12).Add(time.Duration(rapid.IntRange(0, 1e6).Draw(t, "start")))
		m.Delay = time.Duration(rapid.Int64Range(1, int64(7*24*time.Hour)).Draw(t, "delay"))
		due := now.Add(m.Delay)

		spec, m, err := route(sender, m, now)
		for steps := 0; err == nil && spec.Waiting != ""; steps++ {
			until, _ := m.Headers.Int(untilHeader)
			rung := Rungs[slices.IndexFunc(Rungs, func(r Rung) bool { return r.Name == spec.Waiting })]
			wait := time.UnixMilli(until).Sub(now)
			// This is what bounds how long a message can hold up those behind it.
			if wait > rung.wait+slack || rung != Rungs[0] && wait < rung.wait-slack || steps > 60 {
				t.Fatalf("step %d waits %s in %s", steps, wait, rung.Name)
			}
			now, m.Delay = time.UnixMilli(until), Moving
			spec, m, err = route(sdk.ProducerSpec{Destination: "d", PartitionCount: 1}, m, now)
		}
		if late := now.Sub(due); err != nil || late < 0 || late >= time.Millisecond || !reflect.DeepEqual(m, want) || !reflect.DeepEqual(spec, sender) {
			t.Fatalf("%s late, got %+v for %+v: %v", late, m, spec, err)
		}
	})
}

func TestACorruptWaitingMessageIsRefused(t *testing.T) {
	for _, values := range []map[string]any{
		{},
		{dueHeader: 1},
		{dueHeader: 1, targetHeader: "{}", ownHeader: "\xff"},
		{dueHeader: 1, targetHeader: `{"partitions":2,"partition":-1}`},
	} {
		headers, _ := sdk.NewHeaders(values)
		if _, _, err := route(sdk.ProducerSpec{}, sdk.Message{Headers: headers, Delay: Moving}, time.Now()); !errors.Is(err, sdk.ErrRefused) {
			t.Errorf("%v: got %v", values, err)
		}
	}
}

// rung is a consumer with a fixed backlog.
type rung struct {
	sdk.Consumer
	backlog []sdk.Delivery
}

func rungOf(waits ...time.Duration) *rung {
	r := new(rung)
	for i, wait := range waits {
		headers, _ := sdk.NewHeaders(map[string]any{untilHeader: time.Now().Add(wait).UnixMilli()})
		r.backlog = append(r.backlog, sdk.Delivery{Message: sdk.Message{Headers: headers}, Token: sdk.Token(i + 1)})
	}
	return r
}

func (r *rung) Receive(ctx context.Context, limit sdk.Limit) (taken []sdk.Delivery, _ error) {
	if len(r.backlog) == 0 {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	count := min(limit.Messages, len(r.backlog))
	taken, r.backlog = r.backlog[:count], r.backlog[count:]
	return taken, nil
}

func TestWhenAHolderLetsGo(t *testing.T) {
	for name, c := range map[string]struct {
		transactional bool
		recallAt      time.Duration
		waits         []time.Duration
		after         time.Duration
		tokens        []sdk.Token
		held          int
	}{
		"the first that is due":      {waits: []time.Duration{2 * time.Second, time.Second}, after: time.Second, tokens: []sdk.Token{2}, held: 1},
		"in order, for transactions": {transactional: true, waits: []time.Duration{2 * time.Second, time.Second}, after: 2 * time.Second, tokens: []sdk.Token{1, 2}},
		"before a lease can end":     {waits: []time.Duration{12 * time.Hour}, after: maxHold, tokens: []sdk.Token{1}},
		"at once for a rebalance":    {recallAt: time.Second, waits: []time.Duration{time.Hour, time.Hour}, after: time.Second, tokens: []sdk.Token{1}, held: 1},
		"reading only its window": {waits: append([]time.Duration{time.Second}, slices.Repeat([]time.Duration{time.Minute}, 99)...),
			after: time.Second, tokens: []sdk.Token{1}, held: 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				spec, start := sdk.ConsumerSpec{Transactional: c.transactional, Recall: func(int, sdk.Token) {}}, time.Now()
				h := NewHolder(&spec)
				if c.recallAt > 0 {
					time.AfterFunc(c.recallAt, func() { spec.Recall(0, 1) })
				}
				due, err := h.Receive(t.Context(), rungOf(c.waits...), sdk.Limit{Messages: 4, Bytes: 1 << 20})
				var tokens []sdk.Token
				for _, d := range due {
					tokens = append(tokens, d.Token)
				}
				if err != nil || time.Since(start) != c.after || !slices.Equal(tokens, c.tokens) || h.Len() != c.held {
					t.Errorf("after %s got %v, with %d held: %v", time.Since(start), tokens, h.Len(), err)
				}
			})
		})
	}
}

func TestHurryEndsOnlyTheWaitsThatHadBegun(t *testing.T) {
	for _, transactional := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			spec := sdk.ConsumerSpec{Transactional: transactional, Recall: func(int, sdk.Token) {}}
			h, start, from := NewHolder(&spec), time.Now(), rungOf(time.Hour, time.Hour, time.Hour, time.Hour)
			// The third is beyond the window, and the fourth begins to wait too late.
			for i, began := range []time.Duration{0, 0, 0, 2 * time.Second} {
				_, from.backlog[i].Message, _ = route(sdk.ProducerSpec{}, sdk.Message{Delay: 10 * time.Minute}, start.Add(began))
			}
			time.AfterFunc(time.Second, func() { h.Hurry(time.Now()) })
			var left []time.Duration
			for len(left) < 4 {
				due, err := h.Receive(t.Context(), from, sdk.Limit{Messages: 2, Bytes: 1 << 20})
				if err != nil {
					t.Fatal(err)
				}
				for _, d := range due {
					d.Delay = Moving
					if to, _, err := route(sdk.ProducerSpec{}, d.Message, time.Now()); err != nil || to.Waiting != "" {
						t.Errorf("message %d goes on to %q: %v", d.Token, to.Waiting, err)
					}
					left = append(left, time.Since(start))
				}
			}
			if want := []time.Duration{time.Second, time.Second, time.Second, 10*time.Minute + 2*time.Second}; !slices.Equal(left, want) {
				t.Errorf("they left after %v, want %v", left, want)
			}
		})
	}
}
