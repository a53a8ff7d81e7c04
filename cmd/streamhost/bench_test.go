package main

import (
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
)

// BenchmarkRecord measures the lines of tail --json and send --json.
func BenchmarkRecord(b *testing.B) {
	headers, _ := sdk.NewHeaders(map[string]any{"type": "order", "source": "bench"})
	m := &core.Message[[]byte]{
		Payload:  []byte(`{"n":1000000042,"pad":"` + strings.Repeat("x", 230) + `"}`),
		Metadata: core.Metadata{Headers: headers, ContentType: "application/json", Destination: "orders", Time: time.Now()},
	}
	line := appendRecord(nil, m, "")
	b.Run("write", func(b *testing.B) {
		for b.Loop() {
			line = appendRecord(line[:0], m, "")
		}
	})
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			if _, _, err := parseRecord(line); err != nil {
				b.Fatal(err)
			}
		}
	})
}
