// Package request is request and reply, made of plain outputs and anonymous consumers.
package request

import (
	"errors"
	"strings"

	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/internal/replies"
	"github.com/streamhost/streamhost/sdk"
)

// ErrNoReply means that a request may have been handled, and no reply came.
var ErrNoReply = errors.New("no reply")

// RemoteError is the failure of the handler that was asked.
type RemoteError struct {
	// Text is the first line of the handler's error.
	Text string
}

func (e *RemoteError) Error() string { return "the request failed: " + e.Text }

// convention is how a binder's requests are addressed.
type convention struct{ sdk.Replies }

func conventionOf(binder sdk.Spec) convention {
	if binder.Replies.AddressHeader == "" {
		return convention{sdk.Replies{AddressHeader: replies.AddressHeader, CorrelationHeader: replies.CorrelationHeader}}
	}
	return convention{binder.Replies}
}

func (c convention) header(name, value string) outbound.Option {
	if c.Binary {
		return outbound.Header(name, []byte(value))
	}
	return outbound.TextHeader(name, value)
}

// textOf reads a header that is text or bytes.
func textOf(headers sdk.Headers, name string) string {
	switch value, _ := headers.Get(name); value := value.(type) {
	case string:
		return strings.Clone(value)
	case []byte:
		return string(value)
	}
	return ""
}
