package nats

import (
	"cmp"
	"encoding/base64"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/envelope"
)

// NATS headers hold only lines of text, so these hold base64.
const (
	keyHeader     = "Streamhost-Key"
	typeHeader    = "Streamhost-Content-Type"
	headersHeader = "Streamhost-Headers"
	nullHeader    = "Streamhost-Null"
	// wholeHeader marks data that is a whole message, as [envelope.Append] writes it.
	wholeHeader = "Streamhost-Whole"
)

const (
	maxHeaders = 64<<10 - 1 // the server's limit
	// framing is room for the names of the headers, or for what a whole message adds.
	framing = 160
)

// encode fills msg. It keeps the payload plain, for other software, unless base64 would not fit.
func encode(msg *nats.Msg, m *sdk.Message, maxSize int) {
	clear(msg.Header)
	put := func(name string, value []byte) { msg.Header[name] = []string{base64.StdEncoding.EncodeToString(value)} }
	if size := framing + base64.StdEncoding.EncodedLen(m.Size()-len(m.Payload)); size > maxHeaders || size+len(m.Payload) > maxSize {
		put(wholeHeader, nil)
		msg.Data = envelope.Append(nil, m)
		return
	}
	msg.Data = m.Payload
	if m.ContentType != "" {
		put(typeHeader, []byte(m.ContentType))
	}
	if packed := m.Headers.Packed(); packed != "" {
		put(headersHeader, []byte(packed))
	}
	if m.Key != nil {
		put(keyHeader, m.Key)
	}
	if m.Payload == nil {
		put(nullHeader, nil)
	}
}

// decode makes text headers of those that other software has added, but for the server's own.
func decode(msg *nats.Msg, foreign *sdk.HeaderBuilder) (m sdk.Message, fault error) {
	if msg.Header[wholeHeader] != nil {
		m, fault = envelope.Parse(msg.Data)
		if fault != nil {
			m.Payload = msg.Data
		}
		return m, fault
	}
	m.Payload = msg.Data
	if m.Payload == nil {
		m.Payload = []byte{}
	}
	for name, values := range msg.Header {
		if !strings.HasPrefix(name, "Streamhost-") {
			if !strings.HasPrefix(name, "Nats-") {
				foreign.AddText(name, strings.Join(values, ","))
			}
			continue
		}
		value, err := base64.StdEncoding.DecodeString(values[0])
		fault = cmp.Or(fault, err)
		switch name {
		case keyHeader:
			m.Key = value
		case typeHeader:
			m.ContentType = string(value)
		case nullHeader:
			m.Payload = nil
		case headersHeader:
			m.Headers, err = sdk.UnpackHeaders(string(value))
			fault = cmp.Or(fault, err)
		}
	}
	if headers := foreign.Headers(); headers.Len() > 0 {
		m.ContentType, m.Headers = cmp.Or(m.ContentType, headers.Text("Content-Type")), m.Headers.With(headers)
	}
	return m, fault
}
