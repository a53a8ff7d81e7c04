package config

import (
	"crypto/tls"

	"github.com/streamhost/streamhost/sdk/keystore"
)

// Wanted reports whether the options turn TLS on.
func (o *SSL) Wanted() bool {
	if o.Enabled != nil {
		return *o.Enabled
	}
	return o.TrustStore != "" || o.KeyStore != ""
}

// Config reads the stores.
func (o *SSL) Config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: !o.Validate}
	if o.Algorithm == "TLSv1.3" {
		config.MinVersion = tls.VersionTLS13
	}
	if o.TrustStore != "" {
		store, err := keystore.Read(o.TrustStore)
		if err == nil {
			config.RootCAs, err = keystore.Authorities(store, o.TrustStorePassword)
		}
		if err != nil {
			return nil, Invalid("spring.rabbitmq.ssl.trust-store: %w", err)
		}
	}
	if o.KeyStore != "" {
		config.Certificates = make([]tls.Certificate, 1)
		store, err := keystore.Read(o.KeyStore)
		if err == nil {
			config.Certificates[0], err = keystore.Identity(store, o.KeyStorePassword)
		}
		if err != nil {
			return nil, Invalid("spring.rabbitmq.ssl.key-store: %w", err)
		}
	}
	if o.Validate && !o.VerifyHostname {
		keystore.SkipHostName(config)
	}
	return config, nil
}
