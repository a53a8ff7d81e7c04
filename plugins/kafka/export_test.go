package kafka

import "github.com/streamhost/streamhost/sdk"

// Buffered counts the bytes of the payloads that a consumer has fetched and not delivered, with their overhead.
func Buffered(of sdk.Consumer) (bytes int) {
	c := of.(*consumer)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range c.claims {
		for _, record := range claim.fresh {
			bytes += recordSize(record.Record) + recordOverhead
		}
	}
	return bytes
}
