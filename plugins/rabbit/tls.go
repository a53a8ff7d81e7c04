package rabbit

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

func (o *sslOptions) wanted() bool {
	if o.Enabled != nil {
		return *o.Enabled
	}
	return o.TrustStore != "" || o.KeyStore != ""
}

func (o *sslOptions) config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.Algorithm == "TLSv1.3" {
		config.MinVersion = tls.VersionTLS13
	}
	if o.TrustStore != "" {
		pool, err := loadTrustStore(o.TrustStore, o.TrustStorePassword)
		if err != nil {
			return nil, invalid("spring.rabbitmq.ssl.trust-store %s: %w", o.TrustStore, err)
		}
		config.RootCAs = pool
	}
	if o.KeyStore != "" {
		certificate, err := loadKeyStore(o.KeyStore, o.KeyStorePassword)
		if err != nil {
			return nil, invalid("spring.rabbitmq.ssl.key-store %s: %w", o.KeyStore, err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	config.InsecureSkipVerify = !o.Validate || !o.VerifyHostname
	if o.Validate && !o.VerifyHostname {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			chain := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				chain.Intermediates.AddCert(certificate)
			}
			if _, err := state.PeerCertificates[0].Verify(chain); err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			return nil
		}
	}
	return config, nil
}

func readStore(location string) (data []byte, pem bool, err error) {
	if strings.HasPrefix(location, "classpath:") {
		return nil, false, errors.New("there is no class path; give the file's path")
	}
	data, err = os.ReadFile(strings.TrimPrefix(strings.TrimPrefix(location, "file://"), "file:"))
	if bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}) {
		err = errors.New("JKS cannot be read; convert it with keytool -importkeystore -deststoretype PKCS12")
	}
	return data, bytes.Contains(data, []byte("-----BEGIN ")), err
}

func loadTrustStore(location, password string) (*x509.CertPool, error) {
	data, pem, err := readStore(location)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if pem {
		if !pool.AppendCertsFromPEM(data) {
			return nil, errors.New("it holds no certificate")
		}
		return pool, nil
	}
	certificates, err := pkcs12.DecodeTrustStore(data, password)
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, err
}

func loadKeyStore(location, password string) (tls.Certificate, error) {
	data, pem, err := readStore(location)
	if err != nil {
		return tls.Certificate{}, err
	}
	if pem {
		return tls.X509KeyPair(data, data)
	}
	key, leaf, chain, err := pkcs12.DecodeChain(data, password)
	certificate := tls.Certificate{PrivateKey: key, Leaf: leaf}
	if err != nil {
		return certificate, err
	}
	for _, each := range append([]*x509.Certificate{leaf}, chain...) {
		certificate.Certificate = append(certificate.Certificate, each.Raw)
	}
	return certificate, nil
}
