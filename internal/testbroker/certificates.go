package testbroker

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"software.sslmate.com/src/go-pkcs12"
)

// Certificates names the PEM files of a throw-away CA and of a client that it has signed.
type Certificates struct {
	CA, ClientCert, ClientKey string

	server string // key and certificate in one file, for localhost and 127.0.0.1
	// keyStore and trustStore are the server's and the CA's in PKCS #12, which every Kafka reads.
	keyStore, trustStore string
	authority            *identity
}

const storePassword = "throw-away-store"

// NewCertificates writes a new CA and its certificates into dir. No running broker knows them,
// which also makes them the wrong certificates for a test that expects a refusal.
func NewCertificates(dir string) (Certificates, error) {
	ca, err := issue(nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "streamhost test CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	if err != nil {
		return Certificates{}, err
	}
	server, err := issue(ca, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return Certificates{}, err
	}
	keyStore, keyErr := pkcs12.Modern.Encode(server.key, server.cert, nil, storePassword)
	trustStore, trustErr := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.cert}, storePassword)
	if err := errors.Join(keyErr, trustErr); err != nil {
		return Certificates{}, err
	}
	c := Certificates{
		authority:  ca,
		CA:         filepath.Join(dir, "ca.pem"),
		ClientCert: filepath.Join(dir, "client.pem"),
		ClientKey:  filepath.Join(dir, "client-key.pem"),
		server:     filepath.Join(dir, "server.pem"),
		keyStore:   filepath.Join(dir, "server.p12"),
		trustStore: filepath.Join(dir, "ca.p12"),
	}
	return c, errors.Join(
		writeLines(c.CA, ca.certPEM),
		c.RenewClient(year),
		writeLines(c.server, server.keyPEM, server.certPEM),
		os.WriteFile(c.keyStore, keyStore, 0o600),
		os.WriteFile(c.trustStore, trustStore, 0o600),
	)
}

// RenewClient replaces the client's certificate, and then its key, with ones that have a given life.
func (c Certificates) RenewClient(life time.Duration) error {
	client, err := issue(c.authority, &x509.Certificate{
		Subject:     pkix.Name{CommonName: rabbitUser},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		NotAfter:    time.Now().Add(life),
	})
	if err != nil {
		return err
	}
	return errors.Join(writeLines(c.ClientCert, client.certPEM), writeLines(c.ClientKey, client.keyPEM))
}

const year = 365 * 24 * time.Hour

type identity struct {
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM string
}

// issue gives cert a new key and has signer sign it; with no signer it signs itself.
func issue(signer *identity, cert *x509.Certificate) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	id := &identity{cert: cert, key: key}
	if signer == nil {
		signer = id
	}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), cmp.Or(cert.NotAfter, time.Now().Add(year))
	certDER, err := x509.CreateCertificate(rand.Reader, cert, signer.cert, key.Public(), signer.key)
	if err != nil {
		return nil, err
	}
	if id.cert, err = x509.ParseCertificate(certDER); err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	id.certPEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))
	id.keyPEM = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return id, nil
}

// ServerConfig is for a server of a test's own, on loopback.
func (c Certificates) ServerConfig() (*tls.Config, error) {
	identity, err := tls.LoadX509KeyPair(c.server, c.server)
	return &tls.Config{Certificates: []tls.Certificate{identity}}, err
}
