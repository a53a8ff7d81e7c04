package inbound

import (
	"fmt"
	"sync"

	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// pinned counts the deliveries that only further ones can set free, as in a window by count.
type pinned struct {
	mu sync.Mutex
	sdk.Limit
}

// Pin notes that a unit waits for further messages. It fails if so many now do that none can come.
func Pin(unit *work.Unit) error {
	for input := range unit.Inputs() {
		d := input.(*delivery)
		// All may come from one subscription, so they must fit the window of one.
		pinned, window := d.pin(1), d.session.subscription.spec.Window
		if pinned.Messages >= window.Messages || pinned.Bytes >= window.Bytes {
			return fmt.Errorf("does not fit the input's %d messages and %d bytes; raise consumer.window or consumer.window-bytes", window.Messages, window.Bytes)
		}
	}
	return nil
}

// Unpin undoes Pin.
func Unpin(unit *work.Unit) {
	for input := range unit.Inputs() {
		input.(*delivery).pin(-1)
	}
}

func (d *delivery) pin(change int32) sdk.Limit {
	p := &d.session.run.pinned
	p.mu.Lock()
	defer p.mu.Unlock()
	was := d.pins > 0
	d.pins += change
	if was != (d.pins > 0) {
		p.Messages += int(change)
		p.Bytes += int(change) * d.size
	}
	return p.Limit
}

// RevocationsOf returns what is raised when inputs like the unit's are revoked. It is nil for a unit without inputs.
func RevocationsOf(unit *work.Unit) *wake.Broadcast {
	for input := range unit.Inputs() {
		return &input.(*delivery).session.run.changed
	}
	return nil
}
