package work_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

var errBoom = errors.New("boom")

// history is what has happened to inputs and outputs, in order.
type history struct{ events []string }

func (h *history) note(event ...any) { h.events = append(h.events, fmt.Sprint(event...)) }

// want checks the events since its last call.
func (h *history) want(t *testing.T, events string) {
	t.Helper()
	if got := strings.Join(h.events, ", "); got != events {
		t.Fatalf("got %q, want %q", got, events)
	}
	h.events = nil
}

type input struct {
	*history
	name               string
	origin             work.Origin
	revoked, withdrawn bool
}

func (in *input) Finish(err error) {
	if err == nil {
		in.note("ack ", in.name)
	} else {
		in.note("fail ", in.name)
	}
}
func (in *input) Origin() work.Origin { return in.origin }
func (*input) Lost() bool             { return false }
func (in *input) Revoked() bool       { return in.revoked }
func (in *input) Withdraw()           { in.withdrawn = true }
func (in *input) Withdrawn() bool     { return in.withdrawn }

type output struct {
	*history
	name   string
	window *sdk.Limit
}

func (o output) Send()                     { o.note("send ", o.name) }
func (o output) Discard(error)             { o.note("discard ", o.name) }
func (o output) Window() (*sdk.Limit, int) { return o.window, 10 }

var wide = &sdk.Limit{Messages: 100, Bytes: 1000}

func begin(in *input) *work.Unit {
	u := new(work.Unit)
	u.Begin(context.Background(), in, work.AckAfterConfirm{})
	return u
}

func (h *history) begin(name string) *work.Unit { return begin(&input{history: h, name: name}) }

func (h *history) emit(u *work.Unit, window *sdk.Limit, names ...string) {
	for _, name := range names {
		_ = u.Emit(output{h, name, window}) // the history shows what became of it
	}
}

func TestOutputsWaitForTheHandlerAndTheAckForTheirConfirms(t *testing.T) {
	var h history
	u := h.begin("a")
	h.emit(u, wide, "x", "y")
	h.want(t, "")
	if err := u.End(nil); err != nil {
		t.Fatal(err)
	}
	h.want(t, "send x, send y")
	u.Resolve(nil)
	h.want(t, "")
	u.Resolve(nil)
	h.want(t, "ack a")
	h.emit(u, wide, "late")
	h.want(t, "discard late")
}

func TestAFailedAttemptSendsNothingAndKeepsItsInput(t *testing.T) {
	for _, refused := range []bool{false, true} {
		var h history
		u, result := h.begin("a"), errBoom
		h.emit(u, wide, "x")
		if refused {
			u.Refuse(errBoom)
			result = nil
		}
		testkit.WantError(t, u.End(result), errBoom)
		u.Resolve(nil)
		h.want(t, "discard x")
	}
}

func TestEachWindowOverflowsByItself(t *testing.T) {
	var h history
	u, one, narrow := h.begin("a"), &sdk.Limit{Messages: 1, Bytes: 1000}, &sdk.Limit{Messages: 100, Bytes: 25}
	h.emit(u, one, "x")
	h.emit(u, narrow, "y", "z")
	h.want(t, "")
	h.emit(u, narrow, "over")
	h.want(t, "send x, send y, send z, send over")
	h.emit(u, one, "held")
	testkit.WantError(t, u.End(errBoom), errBoom)
	h.want(t, "discard held")
}

func TestABatchIsDiscardedOnlyIfNoInputIsAcked(t *testing.T) {
	for name, c := range map[string]struct {
		refuse  bool
		results []error
		events  string
	}{
		"all succeed":           {false, []error{nil, nil}, "send x, ack a, ack b"},
		"one fails":             {false, []error{errBoom, nil}, "send x, ack b"},
		"all fail":              {false, []error{errBoom, errBoom}, "discard x"},
		"a refusal passed on":   {true, []error{fmt.Errorf("a: %w", sdk.ErrRefused), nil}, "send x, ack b"},
		"a refusal unaccounted": {true, []error{errBoom, nil}, "discard x"},
	} {
		t.Run(name, func(t *testing.T) {
			var h history
			batch := work.Join(t.Context(), []*work.Unit{h.begin("a"), h.begin("b")})
			h.emit(batch, wide, "x")
			if c.refuse {
				batch.Refuse(sdk.ErrRefused)
			}
			batch.EndParts(c.results)
			batch.Resolve(nil) // the confirm
			h.want(t, c.events)
		})
	}
}

func TestOneRevokedInputWithdrawsAll(t *testing.T) {
	moving, staying := &input{}, &input{}
	batch := work.Join(t.Context(), []*work.Unit{begin(staying), begin(moving)})
	before := batch.Withdraw()
	moving.revoked = true
	if after := batch.Withdraw(); before || !after || !staying.withdrawn {
		t.Fatalf("withdrawn before: %t, after: %t, the other: %t", before, after, staying.withdrawn)
	}
}

// However units are derived from each other, and in whatever order they end, an
// input is finished once, after all that stands for it, and acked only if none of that failed.
func TestAnInputEndsWithAllThatDerivesFromIt(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		type open struct {
			unit   *work.Unit
			inputs []string
		}
		var h history
		var units []open
		failed := map[string]bool{}
		for _, name := range []string{"a", "b", "c"} {
			units = append(units, open{h.begin(name), []string{name}})
		}
		for derived := 0; len(units) > 0; {
			at := rapid.IntRange(0, len(units)-1).Draw(t, "unit")
			u, other := units[at], rapid.SampledFrom(units).Draw(t, "other")
			if derived < 6 && rapid.Bool().Draw(t, "derive") {
				derived++
				units = append(units, open{work.Join(context.Background(), []*work.Unit{u.unit, other.unit}), slices.Concat(u.inputs, other.inputs)})
				continue
			}
			err := rapid.SampledFrom([]error{nil, nil, errBoom}).Draw(t, "result")
			units, h.events = slices.Delete(units, at, at+1), nil
			u.unit.Resolve(err)
			var want []string
			for _, name := range slices.Compact(slices.Sorted(slices.Values(u.inputs))) {
				failed[name] = failed[name] || err != nil
				if !slices.ContainsFunc(units, func(o open) bool { return slices.Contains(o.inputs, name) }) {
					want = append(want, map[bool]string{false: "ack ", true: "fail "}[failed[name]]+name)
				}
			}
			if got := slices.Sorted(slices.Values(h.events)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
