package envelope

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// The headers of [Text]. They hold base64, and are a stored format.
const (
	ownPrefix     = "Streamhost-"
	keyHeader     = ownPrefix + "Key"
	typeHeader    = ownPrefix + "Content-Type"
	headersHeader = ownPrefix + "Headers"
	nullHeader    = ownPrefix + "Null"
	// wholeHeader marks data that is a whole message, as [Append] writes it.
	wholeHeader = ownPrefix + "Whole"
)

// TextOverhead is the most that [Text.Encode] needs beyond [sdk.Message.Size] to fit a message in.
const TextOverhead = 160

// Text is the form for a broker whose headers hold only lines of text. It keeps the
// payload plain, for other software. One goroutine at a time may use it.
type Text struct {
	// MaxHeaderBytes and MaxBytes are the broker's limits for a message's headers, and for those with its data.
	MaxHeaderBytes, MaxBytes int
	// Reserved starts the names of the broker's own headers, which Decode leaves out.
	Reserved string

	foreign sdk.HeaderBuilder
}

// Encode replaces the content of header, and returns the data. That is the whole message if base64 would not fit.
func (t *Text) Encode(header map[string][]string, m *sdk.Message) []byte {
	clear(header)
	put := func(name string, value []byte) { header[name] = []string{base64.StdEncoding.EncodeToString(value)} }
	if size := TextOverhead + base64.StdEncoding.EncodedLen(m.Size()-len(m.Payload)); size > t.MaxHeaderBytes || size+len(m.Payload) > t.MaxBytes {
		put(wholeHeader, nil)
		return Append(nil, m)
	}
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
	return m.Payload
}

// Decode reads what Encode wrote, and makes text headers of those that other
// software has added. What it cannot read is the delivery's Fault.
func (t *Text) Decode(header map[string][]string, data []byte) (d sdk.Delivery) {
	var fault error
	if header[wholeHeader] == nil {
		d.Message, fault = t.decode(header, data)
	} else if d.Message, fault = Parse(data); fault != nil {
		d.Payload = data
	}
	if fault != nil {
		d.Fault = fmt.Sprint("unreadable Streamhost header: ", fault)
	}
	return d
}

func (t *Text) decode(header map[string][]string, data []byte) (m sdk.Message, fault error) {
	if m.Payload = data; data == nil {
		m.Payload = []byte{}
	}
	for name, values := range header {
		if !strings.HasPrefix(name, ownPrefix) || len(values) == 0 {
			if t.Reserved == "" || !strings.HasPrefix(name, t.Reserved) {
				t.foreign.AddText(name, strings.Join(values, ","))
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
	if headers := t.foreign.Headers(); headers.Len() > 0 {
		m.ContentType, m.Headers = cmp.Or(m.ContentType, headers.Text("Content-Type")), m.Headers.With(headers)
	}
	return m, fault
}
