package admin

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/redact"
)

const (
	maxPreviewBytes = 4096
	maxHeaderBytes  = 512
	maxHeaders      = 64
)

// preview is the start of a parked message, as text. The JSON encoder replaces bytes that are not UTF-8.
type preview struct {
	ID          string    `json:"id"`
	MessageID   string    `json:"messageId"`
	Reason      string    `json:"reason"`
	Time        time.Time `json:"time,omitzero"`
	Destination string    `json:"destination"`
	Partition   int       `json:"partition"`
	Rounds      int       `json:"rounds"`
	ContentType string    `json:"contentType"`
	Key         string    `json:"key"`
	// Headers holds names and values, of the first of HeaderCount.
	Headers     [][2]string `json:"headers"`
	HeaderCount int         `json:"headerCount"`
	Payload     string      `json:"payload"`
	Size        int         `json:"size"`
}

// word matches those that could hold a secret.
var word = regexp.MustCompile(`\S*[=:@]\S*`)

func previewOf(id string, m *core.ParkedMessage) preview {
	p := preview{
		ID: id, MessageID: clip(m.ID, maxHeaderBytes), Reason: prose(m.Reason, maxPreviewBytes), Destination: prose(m.Destination, maxHeaderBytes),
		Partition: m.Partition, Rounds: m.Rounds, ContentType: clip(m.ContentType, maxHeaderBytes), Key: clip(readable(m.Key), maxHeaderBytes),
		Headers: [][2]string{}, HeaderCount: m.Headers.Len(), Payload: clip(m.Payload, maxPreviewBytes), Size: len(m.Payload),
	}
	if year := m.Time.UTC().Year(); year > 0 && year <= 9999 { // a sender chose it, and JSON has no form for others
		p.Time = m.Time.UTC()
	}
	for name, value := range m.Headers.All() {
		if len(p.Headers) == maxHeaders {
			break
		}
		name = clip(name, maxHeaderBytes)
		if redact.IsSecretName(name) {
			value = redact.Mask
		} else if data, ok := value.([]byte); ok {
			value = readable(data)
		}
		p.Headers = append(p.Headers, [2]string{name, prose(fmt.Sprint(value), maxHeaderBytes)})
	}
	slices.SortFunc(p.Headers, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
	return p
}

// bytes is roughly what the preview adds to a listing.
func (p *preview) bytes() int {
	size := len(p.MessageID) + len(p.Reason) + len(p.Destination) + len(p.ContentType) + len(p.Key) + len(p.Payload)
	for _, header := range p.Headers {
		size += len(header[0]) + len(header[1])
	}
	return size
}

// readable returns bytes as text, or in hexadecimal if they are none.
func readable(data []byte) string {
	if utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }) {
		return string(data)
	}
	return fmt.Sprintf("%#x", data[:min(len(data), maxHeaderBytes)])
}

// prose hides credentials word by word: as a whole, "no user: a@example.com" would pass for one.
// It looks past the limit, so that cutting an address short does not disguise its password.
func prose(text string, limit int) string {
	return clip(word.ReplaceAllStringFunc(clip(text, 2*limit), redact.Text), limit)
}

func clip[T string | []byte](text T, limit int) string {
	if len(text) <= limit {
		return string(text)
	}
	return string(text[:limit]) + "…"
}
