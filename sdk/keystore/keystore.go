// Package keystore reads the trust and key stores that Spring configurations
// name, for binders that speak TLS. A store is PEM or PKCS #12.
package keystore

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

var (
	jksMagic  = []byte{0xfe, 0xed, 0xfe, 0xed}
	pemMarker = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)`)
)

// Read returns the store at a path or file: URL.
func Read(location string) ([]byte, error) {
	if strings.HasPrefix(location, "classpath:") {
		return nil, errors.New("there is no class path; give the file's path")
	}
	store, err := os.ReadFile(strings.TrimPrefix(strings.TrimPrefix(location, "file://"), "file:"))
	switch {
	case err != nil:
		return nil, err
	case len(store) == 0:
		return nil, fmt.Errorf("%s is empty", location)
	case bytes.HasPrefix(store, jksMagic):
		return nil, fmt.Errorf("%s is a JKS file; convert it with: keytool -importkeystore -srckeystore FILE "+
			"-destkeystore FILE.p12 -deststoretype PKCS12", location)
	}
	return store, nil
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
	certificates, err := pkcs12.DecodeTrustStore(store, password)
	if err != nil {
		return nil, notPKCS12(err)
	}
	return poolOf(certificates), nil
}

// Identity returns the certificate and key of a key store.
func Identity(store []byte, password string) (tls.Certificate, error) {
	if pem := asPEM(store); pem != nil {
		identity, err := tls.X509KeyPair(pem, pem)
		if err != nil {
			err = fmt.Errorf("it needs a certificate and its unencrypted key as PEM, or a PKCS #12 file: %w", err)
		}
		return identity, err
	}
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
