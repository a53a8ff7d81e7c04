package keystore

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"

	"github.com/streamhost/streamhost/sdk"
)

// Store says where a store is, and how to open it.
type Store struct {
	// Setting names the options behind it, for errors.
	Setting string
	// Location is what [Read] takes. So is PrivateKey, for a PEM key that lies apart from its certificate.
	Location, PrivateKey string
	// Password opens the store, and KeyPassword its key. If there is only one, it serves for both.
	Password, KeyPassword string
	// Alias chooses among the keys of a JKS store. Without it, the server's authorities do.
	Alias string
}

// Stores are a client's side of TLS. The zero value trusts the system's authorities, and has no certificate.
type Stores struct {
	Trust, Key Store
	// MinVersion and MaxVersion are as in [tls.Config].
	MinVersion, MaxVersion uint16
}

// Reloader gives TLS settings that follow their files. It is safe for concurrent use.
type Reloader struct {
	stores Stores
	log    *slog.Logger

	mu         sync.Mutex
	config     *tls.Config
	trust, key []byte // what config was made from
	problem    string // the last that was logged
}

// Open reads the stores. Its error wraps [sdk.ErrInvalid], and names the setting.
func (s Stores) Open(log *slog.Logger) (*Reloader, error) {
	r := &Reloader{stores: s, log: log}
	if err := r.reload(); err != nil {
		return nil, fmt.Errorf("%w: %w", sdk.ErrInvalid, err)
	}
	return r, nil
}

// Config returns the settings for one new connection, which the caller may change. It reads the
// files again. While they cannot be used, as when a certificate has been replaced and its key
// not yet, it logs that and gives the last settings that could.
func (r *Reloader) Config() *tls.Config {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch err := r.reload(); {
	case err == nil:
		r.problem = ""
	case err.Error() != r.problem:
		r.problem = err.Error()
		r.log.Warn("a TLS store has changed and cannot be used, so the one before it is", "error", err)
	}
	return r.config.Clone()
}

func (r *Reloader) reload() error {
	s := r.stores
	trust, err := s.Trust.read()
	if err != nil {
		return s.Trust.explain(err)
	}
	key, err := s.Key.read()
	if err != nil {
		return s.Key.explain(err)
	}
	if r.config != nil && bytes.Equal(trust, r.trust) && bytes.Equal(key, r.key) {
		return nil // decrypting a store is slow by design
	}
	config := &tls.Config{MinVersion: max(s.MinVersion, tls.VersionTLS12), MaxVersion: s.MaxVersion}
	if trust != nil {
		if config.RootCAs, err = Authorities(trust, s.Trust.Password); err != nil {
			return s.Trust.explain(err)
		}
	}
	if key != nil {
		if config.Certificates, err = identities(key, s.Key); err != nil {
			return s.Key.explain(err)
		}
	}
	r.config, r.trust, r.key = config, trust, key
	return nil
}

// read returns nil for a store that is not set.
func (s Store) read() (content []byte, err error) {
	for _, location := range []string{s.Location, s.PrivateKey} {
		if strings.TrimSpace(location) == "" {
			continue
		}
		part, err := Read(location)
		if missing, ok := errors.AsType[*fs.PathError](err); ok && location == s.PrivateKey { // which may be a key without its BEGIN line
			return nil, fmt.Errorf("the key is neither PEM text nor a file that can be read: %w", missing.Err)
		}
		if err != nil {
			return nil, err
		}
		if len(part) == 0 {
			return nil, errors.New("it is empty")
		}
		content = append(content, part...)
	}
	return content, nil
}

func (s Store) explain(err error) error { return fmt.Errorf("%s: %w", s.Setting, err) }
