package config

import (
	"crypto/tls"
	"strings"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/credential"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// Wanted reports whether the options turn TLS on.
func (o *SSL) Wanted() bool {
	if o.Enabled != nil {
		return *o.Enabled
	}
	return o.Bundle != "" || o.TrustStore != "" || o.KeyStore != ""
}

// Stores finds the stores, which may be in a bundle among the binder's options.
func (o *SSL) Stores(binder sdk.Options) (stores keystore.Stores, err error) {
	stores.Trust = keystore.Store{Setting: "spring.rabbitmq.ssl.trust-store", Location: o.TrustStore, Password: o.TrustStorePassword}
	stores.Key = keystore.Store{Setting: "spring.rabbitmq.ssl.key-store", Location: o.KeyStore, Password: o.KeyStorePassword}
	if o.Bundle != "" {
		stores, err = keystore.Bundle(binder, o.Bundle)
	}
	if o.Algorithm == "TLSv1.3" {
		stores.MinVersion = tls.VersionTLS13
	}
	return stores, err
}

// Relax turns off the checks that the options do.
func (o *SSL) Relax(config *tls.Config) {
	config.InsecureSkipVerify = !o.Validate
	if o.Validate && !o.VerifyHostname {
		keystore.SkipHostName(config)
	}
}

// Tokens returns nil if the options ask for none.
func (o *OAuth) Tokens(binder sdk.Config) (tokens *credential.Cache[string], err error) {
	if o.TokenURI+o.ClientID+o.ClientSecret == "" {
		return nil, nil
	}
	source := credential.OAuth{
		URL: o.TokenURI, ClientID: o.ClientID, ClientSecret: o.ClientSecret, Scope: strings.Join(o.Scope, " "), Parameters: o.Parameters,
		URLSetting: "rabbit.binder.oauth2.token-uri", ClientSetting: "rabbit.binder.oauth2.client-id and client-secret",
	}
	source.TLS.Trust.Setting = "rabbit.binder.oauth2.ssl.bundle"
	if o.Bundle != "" {
		if source.TLS, err = keystore.Bundle(binder.Options, o.Bundle); err != nil {
			return nil, err
		}
	}
	return source.Tokens(binder.Logger)
}
