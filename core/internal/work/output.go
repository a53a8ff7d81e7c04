package work

import (
	"errors"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// Output is a finished message. It is either sent or discarded.
type Output interface {
	// Send calls [Unit.Resolve] with the message's outcome. It blocks while its window is full.
	Send()
	Discard(why error)
	// Window returns the limit that the message counts against, which is the same
	// pointer for all that share it, and the message's size.
	Window() (limit *sdk.Limit, size int)
}

// Committer makes a unit's effects last.
type Committer interface {
	// Send takes an output that the unit holds no longer, and calls [Unit.Resolve] for it.
	Send(*Unit, Output)
	// Commit takes a unit whose references have all succeeded, and calls
	// [Unit.Finish] for it. It must not block.
	Commit(*Unit)
}

// AckAfterConfirm acks the inputs once the broker has confirmed the outputs.
type AckAfterConfirm struct{}

// Send implements [Committer].
func (AckAfterConfirm) Send(_ *Unit, output Output) { output.Send() }

// Commit implements [Committer].
func (AckAfterConfirm) Commit(u *Unit) { u.Finish(nil) }

// heldOutputs is what a handler has emitted so far.
type heldOutputs struct {
	outputs []Output
	// first and more spare most attempts an allocation.
	first [1]Output
	more  *heldDetails
}

type heldDetails struct {
	used     []windowUse
	refusals []error
}

type windowUse struct {
	window *sdk.Limit
	sdk.Limit
}

func (h *heldOutputs) details() *heldDetails {
	if h.more == nil {
		h.more = new(heldDetails)
	}
	return h.more
}

// add reports whether more is now held than the output's window.
func (h *heldOutputs) add(output Output) (overflows bool) {
	switch len(h.outputs) {
	case 0:
		h.outputs = append(h.first[:0], output)
		return false
	case 1:
		h.count(h.outputs[0])
	}
	h.outputs = append(h.outputs, output)
	return h.count(output)
}

func (h *heldOutputs) count(output Output) (overflows bool) {
	window, size := output.Window()
	d := h.details()
	at := slices.IndexFunc(d.used, func(use windowUse) bool { return use.window == window })
	if at < 0 {
		at, d.used = len(d.used), append(d.used, windowUse{window: window})
	}
	use := &d.used[at]
	use.Messages++
	use.Bytes += size
	return use.Messages > window.Messages || use.Messages > 1 && use.Bytes > window.Bytes
}

func (h *heldOutputs) clear() {
	h.outputs, h.first[0] = nil, nil
	if h.more != nil {
		h.more.used = nil
	}
}

func (h *heldOutputs) refuse(err error) { h.details().refusals = append(h.details().refusals, err) }

// refusal returns the first that the handler has not passed on as a single message's result.
func (h *heldOutputs) refusal(results []error) error {
	if h.more == nil {
		return nil
	}
	for _, refusal := range h.more.refusals {
		if !slices.ContainsFunc(results, func(result error) bool { return errors.Is(result, refusal) }) {
			return refusal
		}
	}
	return nil
}
