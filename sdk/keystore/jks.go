package keystore

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
)

func isJKS(store []byte) bool { return bytes.HasPrefix(store, []byte{0xfe, 0xed, 0xfe, 0xed}) }

func loadJKS(store []byte, password string) (jks.KeyStore, error) {
	// Java skips the checksum if it is given no password. The library cannot, so it gets the one that it expects.
	if password == "" && len(store) > sha1.Size {
		body := store[:len(store)-sha1.Size]
		sum := sha1.Sum(slices.Concat([]byte("Mighty Aphrodite"), body))
		store = slices.Concat(body, sum[:])
	}
	entries := jks.New(jks.WithOrderedAliases())
	if err := entries.Load(bytes.NewReader(store), []byte(password)); err != nil {
		return entries, fmt.Errorf("cannot read it as JKS (%w); check its password", err)
	}
	return entries, nil
}

// jksAuthorities also trusts the certificates of the store's keys, as Java does.
func jksAuthorities(store []byte, password string) (*x509.CertPool, error) {
	entries, err := loadJKS(store, password)
	if err != nil {
		return nil, err
	}
	var authorities []*x509.Certificate
	for _, alias := range entries.Aliases() {
		trusted, _ := entries.GetTrustedCertificateEntry(alias)
		if chain, _ := entries.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
			trusted.Certificate = chain[0]
		}
		// A copy of Java's own store has old certificates that Go does not parse, and so could not use.
		if certificate, err := x509.ParseCertificate(trusted.Certificate.Content); err == nil {
			authorities = append(authorities, certificate)
		}
	}
	if authorities == nil {
		return nil, errors.New("it holds no certificate")
	}
	return poolOf(authorities), nil
}

func jksIdentities(store []byte, s Store) (all []tls.Certificate, err error) {
	entries, err := loadJKS(store, s.Password)
	if err != nil {
		return nil, err
	}
	for _, alias := range entries.Aliases() {
		if !entries.IsPrivateKeyEntry(alias) || s.Alias != "" && !strings.EqualFold(alias, s.Alias) {
			continue
		}
		entry, err := entries.GetPrivateKeyEntry(alias, []byte(cmp.Or(s.KeyPassword, s.Password)))
		if err != nil {
			return nil, fmt.Errorf("cannot decrypt the key %q (%w); check the key's password", alias, err)
		}
		var identity tls.Certificate
		if identity.PrivateKey, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey); err != nil {
			return nil, fmt.Errorf("the key %q: %w", alias, err)
		}
		for _, certificate := range entry.CertificateChain {
			identity.Certificate = append(identity.Certificate, certificate.Content)
		}
		all = append(all, identity)
	}
	if all == nil {
		return nil, fmt.Errorf("it holds no such key; its aliases are %q", entries.Aliases())
	}
	return all, nil
}
