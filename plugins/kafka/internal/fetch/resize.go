package fetch

import "context"

// Resize implements [sdk.Resizer]. Fetches run ahead by bytes, so the count covers no round trip.
func (c *Consumer) Resize(_ context.Context, messages int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Spec.Window.Messages = messages
	c.wakeFetchers()
	c.arrived.Raise()
	return nil
}
