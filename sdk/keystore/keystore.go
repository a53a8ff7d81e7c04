// Package keystore reads the trust and key stores that Spring configurations
// name, for binders that speak TLS. A store is PEM, PKCS #12 or JKS.
//
// A binder describes its [Stores], from its own options or with [Bundle], opens
// them once, and asks the [Reloader] for the settings of each new connection.
package keystore

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

var pemMarker = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)`)

// Read returns the store at a path or file: URL. As in Spring, PEM text and
// text after "base64:" are the store itself.
func Read(location string) ([]byte, error) {
	encoded, isEncoded := strings.CutPrefix(location, "base64:")
	switch {
	case isEncoded:
		return base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	case strings.Contains(location, "-----BEGIN "):
		return []byte(location), nil
	case strings.HasPrefix(location, "classpath:"):
		return nil, errors.New("there is no class path; give the file's path")
	}
	store, err := os.ReadFile(strings.TrimPrefix(strings.TrimPrefix(location, "file://"), "file:"))
	if err == nil && len(store) == 0 {
		return nil, fmt.Errorf("%s is empty", location)
	}
	return store, err
}

// asPEM returns nil for a store that is not PEM. Like Java, it takes PEM whose
// lines have been joined, as they are in properties files.
func asPEM(store []byte) []byte {
	if !bytes.Contains(store, []byte("-----BEGIN ")) {
		return nil
	}
	return pemMarker.ReplaceAll(store, []byte("\n$1\n"))
}

// Authorities returns the certificates of a trust store.
func Authorities(store []byte, password string) (*x509.CertPool, error) {
	if pem := asPEM(store); pem != nil {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(pem) {
			return nil, errors.New("it holds no certificate")
		}
		return pool, nil
	}
	if isJKS(store) {
		return jksAuthorities(store, password)
	}
	certificates, err := pkcs12.DecodeTrustStore(store, password)
	if err != nil {
		return nil, notPKCS12(err)
	}
	return poolOf(certificates), nil
}

// Identity returns the certificate and key of a key store, or the first of several.
func Identity(store []byte, password string) (tls.Certificate, error) {
	all, err := identities(store, Store{Password: password})
	if err != nil {
		return tls.Certificate{}, err
	}
	return all[0], nil
}

// identities returns at least one certificate with its key.
func identities(store []byte, s Store) ([]tls.Certificate, error) {
	if isJKS(store) {
		return jksIdentities(store, s)
	}
	if pem := asPEM(store); pem != nil {
		identity, err := pemIdentity(pem, cmp.Or(s.KeyPassword, s.Password))
		return []tls.Certificate{identity}, err
	}
	identity, err := pkcs12Identity(store, cmp.Or(s.Password, s.KeyPassword))
	return []tls.Certificate{identity}, err
}

func pkcs12Identity(store []byte, password string) (tls.Certificate, error) {
	key, leaf, chain, err := pkcs12.DecodeChain(store, password)
	if err != nil {
		return tls.Certificate{}, notPKCS12(err)
	}
	identity := tls.Certificate{PrivateKey: key, Leaf: leaf, Certificate: [][]byte{leaf.Raw}}
	for _, issuer := range chain {
		identity.Certificate = append(identity.Certificate, issuer.Raw)
	}
	return identity, nil
}

func notPKCS12(err error) error {
	return fmt.Errorf("cannot read it as PKCS #12 (%w); check its password, or give PEM", err)
}

// SkipHostName makes a client accept a certificate for another host name. It
// must still be trusted.
func SkipHostName(config *tls.Config) {
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		if _, err := chain[0].Verify(x509.VerifyOptions{Roots: config.RootCAs, Intermediates: poolOf(chain[1:])}); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return nil
	}
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
