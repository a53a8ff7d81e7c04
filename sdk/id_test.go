package sdk_test

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestTheStoredFormOfAnID(t *testing.T) {
	m := sdk.Message{Payload: []byte("123456789")} // the check value of CRC-32C
	m.SetID("a:b")
	if got := m.Headers.Text("streamhost_message_id"); got != "e3069283:a:b" {
		t.Fatalf("the header is %q", got)
	}
}

func TestAnIDHoldsOnlyForItsPayload(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		values := rapid.MapOf(rapid.String(), rapid.String().AsAny()).Draw(t, "headers")
		headers, err := sdk.NewHeaders(values)
		testkit.Must(t, err)
		m := sdk.Message{Headers: headers, Payload: rapid.SliceOfN(rapid.Byte(), 1, 200).Draw(t, "payload")}
		id := rapid.StringN(1, 300, -1).Draw(t, "id")
		m.SetID("earlier")
		m.Headers = m.Headers.With(headers) // so that it is not the last
		m.SetID(id)
		if m.ID() != id || m.Headers.WithoutID() != headers || m.Headers.Len() != headers.Len()+1 {
			t.Fatalf("id %q and headers %v", m.ID(), m.Headers)
		}
		m.Payload = bytes.Clone(m.Payload)
		m.Payload[rapid.IntRange(0, len(m.Payload)-1).Draw(t, "at")]++
		if m.ID() != "" {
			t.Fatalf("another payload has the id %q", m.ID())
		}
	})
}
