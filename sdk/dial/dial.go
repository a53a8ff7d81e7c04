// Package dial has what binders need around their connections.
package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// ParseURL reads the address of a server. Its error shows an example, and none of the text. It also refuses a
// query or a fragment: that is the rest of a password, whose start a client would take for a host and show.
func ParseURL(option, text, example string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Host == "" || strings.ContainsAny(text, "?#") || strings.Trim(u.Path, "/0123456789") != "" {
		return nil, fmt.Errorf("%w: %s is not like %s; percent-encode the password", sdk.ErrInvalid, option, example)
	}
	return u, nil
}

// Explain says what failed, unless err is nil. It marks as [sdk.ErrInvalid] what only other settings
// can mend: an untrusted certificate, a missing file, and what the binder has found to be a refusal.
func Explain(what string, err error, refusal bool) error {
	if err == nil {
		return nil
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); refusal || untrusted || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s: %w", sdk.ErrInvalid, what, err)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// CloseWith makes the end of the context interrupt whatever the connection does, until stop is called.
func CloseWith(ctx context.Context, conn io.Closer) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.Close() })
}

// Shared is the one connection that a binder's bindings use.
type Shared[C any] struct {
	dial    func() (C, error)
	live    func(C) bool
	lock    chan struct{}
	current C
	dialed  bool
}

// NewShared dials on first use, and again whenever the connection is no longer live.
func NewShared[C any](dial func() (C, error), live func(C) bool) *Shared[C] {
	return &Shared[C]{dial: dial, live: live, lock: make(chan struct{}, 1)}
}

// Get returns the live connection. The context bounds only the wait for another caller's dial.
func (s *Shared[C]) Get(ctx context.Context) (conn C, err error) {
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
	case <-ctx.Done():
		return conn, ctx.Err()
	}
	if s.dialed && s.live(s.current) {
		return s.current, nil
	}
	if conn, err = s.dial(); err == nil {
		s.current, s.dialed = conn, true
	}
	return conn, err
}

// Close ends the latest connection, if there is one.
func (s *Shared[C]) Close(end func(C)) {
	s.lock <- struct{}{}
	defer func() { <-s.lock }()
	if s.dialed {
		end(s.current)
	}
}
