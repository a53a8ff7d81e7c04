package keystore

import (
	"bytes"
	"crypto/cipher"
	"crypto/des"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/youmark/pkcs8"
)

const convertKey = "convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc -in FILE"

func pemIdentity(text []byte, password string) (tls.Certificate, error) {
	if bytes.Contains(text, []byte("Proc-Type: 4,ENCRYPTED")) {
		return tls.Certificate{}, errors.New("the key is encrypted in OpenSSL's old format; " + convertKey)
	}
	key := text
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "ENCRYPTED PRIVATE KEY" {
			continue
		}
		if password == "" {
			return tls.Certificate{}, errors.New("the key is encrypted; set the key's password")
		}
		plain, err := decryptKey(block.Bytes, password)
		if err != nil {
			return tls.Certificate{}, fmt.Errorf("cannot decrypt the key (%w); check the key's password, or %s", err, convertKey)
		}
		key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: plain})
	}
	identity, err := tls.X509KeyPair(text, key)
	if err != nil {
		err = fmt.Errorf("it needs a certificate and its key as PEM, or a PKCS #12 or JKS file: %w", err)
	}
	return identity, err
}

// oidSHA1TripleDES is openssl's PBE-SHA1-3DES, the usual scheme beside Kafka's Java client. The library has only PBES2.
var oidSHA1TripleDES = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}

// decryptKey turns an encrypted PKCS #8 key into a plain one.
func decryptKey(der []byte, password string) (plain []byte, err error) {
	defer func() {
		if recover() != nil { // a cipher panics on a part of a block
			err = errors.New("it is damaged")
		}
	}()
	var old struct {
		Scheme struct {
			ID         asn1.ObjectIdentifier
			Parameters struct {
				Salt       []byte
				Iterations int
			}
		}
		Data []byte
	}
	var key any
	if _, unlike := asn1.Unmarshal(der, &old); unlike == nil && old.Scheme.ID.Equal(oidSHA1TripleDES) {
		with := old.Scheme.Parameters
		block, _ := des.NewTripleDESCipher(deriveKey(1, 24, password, with.Salt, with.Iterations))
		cipher.NewCBCDecrypter(block, deriveKey(2, des.BlockSize, password, with.Salt, with.Iterations)).CryptBlocks(old.Data, old.Data)
		if key, err = x509.ParsePKCS8PrivateKey(old.Data); err != nil {
			return nil, errors.New("incorrect password")
		}
	} else if key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(password)); err != nil {
		return nil, err
	}
	return x509.MarshalPKCS8PrivateKey(key)
}

// deriveKey follows RFC 7292, appendix B.2. The purpose is 1 for a key, and 2 for an initialization vector.
func deriveKey(purpose byte, size int, password string, salt []byte, iterations int) (derived []byte) {
	fill := func(data []byte) []byte {
		return bytes.Repeat(data, sha1.BlockSize)[:(len(data)+sha1.BlockSize-1)/sha1.BlockSize*sha1.BlockSize]
	}
	wide, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune(password+"\x00")))
	input := slices.Concat(fill(salt), fill(wide))
	for len(derived) < size {
		digest := slices.Concat(fill([]byte{purpose}), input)
		for range iterations {
			sum := sha1.Sum(digest)
			digest = sum[:]
		}
		derived = append(derived, digest...)
		for block := range slices.Chunk(input, sha1.BlockSize) {
			carry := 1
			for i := len(block) - 1; i >= 0; i-- {
				carry += int(block[i]) + int(digest[i%sha1.Size])
				block[i], carry = byte(carry), carry>>8
			}
		}
	}
	return derived[:size]
}
