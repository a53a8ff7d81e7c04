// Package replies has the names that request and reply uses. They are a stored format.
package replies

import "strings"

// The headers of requests and replies, where a broker has no convention. They are a stored format.
const (
	// AddressHeader and CorrelationHeader are for a binder that declares no convention.
	AddressHeader     = "streamhost_reply_to"
	CorrelationHeader = "streamhost_correlation_id"
	// ErrorHeader makes a reply a failure, on every binder.
	ErrorHeader = "streamhost_reply_error"

	maxErrorBytes = 1024
)

// Destination names where the replies to a destination's requests go by default.
func Destination(requests string) string { return requests + ".replies" }

// ErrorText is what an asker is told of an error: its first line, and so no stack.
func ErrorText(err error) string {
	text, _, _ := strings.Cut(strings.TrimSpace(err.Error()), "\n")
	if text == "" {
		return "an error without text"
	}
	return strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "")
}
