package keystore_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/tls"
	"encoding/base64"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// run has Java's and OpenSSL's own tools make the stores.
func run(t *testing.T, dir, command string) {
	t.Helper()
	words := strings.Fields(command)
	if _, err := exec.LookPath(words[0]); err != nil && !testbroker.InCI() {
		t.Skip(err)
	}
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
}

func openBundle(kind string, pairs ...string) (*keystore.Reloader, error) {
	options := sdk.Options{"spring.ssl.bundle.pem[my-app-web.keystore.certificate]": "another bundle's"}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		options["spring.ssl.bundle."+kind+"[my-app."+key+"]"] = value
	}
	stores, err := keystore.Bundle(options, "my-app")
	if err != nil {
		return nil, err
	}
	return stores.Open(slog.New(slog.DiscardHandler))
}

func TestStoresThatToolsMake(t *testing.T) {
	dir := t.TempDir()
	files := must(testbroker.NewCertificates(dir))
	for _, command := range []string{
		"openssl pkcs8 -topk8 -in client-key.pem -out aes.pem -v2 aes-256-cbc -passout pass:key-sécret",
		"openssl pkcs8 -topk8 -in client-key.pem -out des.pem -v1 PBE-SHA1-3DES -passout pass:key-sécret",
		"openssl ec -in client-key.pem -out old.pem -aes256 -passout pass:key-secret",
		"openssl pkcs12 -export -in client.pem -inkey client-key.pem -name app -out client.p12 -passout pass:store-secret",
		"keytool -importkeystore -srckeystore client.p12 -srcstorepass store-secret -srcalias app -destkeystore client.jks -deststoretype JKS -deststorepass store-secret -destkeypass key-secret",
		"keytool -importcert -noprompt -file ca.pem -keystore ca.jks -storetype JKS -storepass store-secret",
	} {
		run(t, dir, command)
	}
	t.Chdir(dir)
	client := must(tls.LoadX509KeyPair(files.ClientCert, files.ClientKey))
	authority := must(keystore.Authorities(must(os.ReadFile(files.CA)), ""))
	pem := []string{"truststore.certificate=file:ca.pem", "keystore.certificate=client.pem"}
	jks := []string{"truststore.location=ca.jks", "keystore.location=client.jks", "keystore.password=store-secret"}
	for name, c := range map[string]struct {
		kind    string
		keys    []string
		refusal string
	}{
		"PEM text":          {"pem", []string{"keystore.privateKey=" + string(must(os.ReadFile(files.ClientKey)))}, ""},
		"base64":            {"pem", []string{"keystore.private.key=base64:" + base64.StdEncoding.EncodeToString(must(os.ReadFile(files.ClientKey)))}, ""},
		"AES":               {"pem", []string{"keystore.private-key=aes.pem", "keystore.private-key-password=key-sécret"}, ""},
		"3DES":              {"pem", []string{"keystore.private-key=des.pem", "keystore.private-key-password=key-sécret"}, ""},
		"AES, wrong":        {"pem", []string{"keystore.private-key=aes.pem", "keystore.private-key-password=wr0ng"}, "my-app.keystore: cannot decrypt"},
		"3DES, wrong":       {"pem", []string{"keystore.private-key=des.pem", "keystore.private-key-password=wr0ng"}, "my-app.keystore: cannot decrypt"},
		"no password":       {"pem", []string{"keystore.private-key=aes.pem"}, "set the key's password"},
		"old format":        {"pem", []string{"keystore.private-key=old.pem"}, "openssl pkcs8"},
		"no key":            {"pem", nil, "spring.ssl.bundle.pem.my-app.keystore"},
		"misspelt":          {"pem", []string{"keystore.key=aes.pem"}, "my-app.keystore.key: unknown key"},
		"ciphers":           {"pem", []string{"options.ciphers=TLS_X"}, "options.ciphers"},
		"TLS 1.1":           {"pem", []string{"options.enabled-protocols=TLSv1.1"}, "enabled-protocols"},
		"JKS":               {"jks", []string{"key.password=key-secret", "key.alias=App", "truststore.password=store-secret"}, ""},
		"JKS, open trust":   {"jks", []string{"key.password=key-secret"}, ""},
		"JKS, wrong trust":  {"jks", []string{"key.password=key-secret", "truststore.password=wr0ng"}, "jks.my-app.truststore"},
		"JKS, wrong key":    {"jks", []string{"key.password=wr0ng"}, "key's password"},
		"JKS, wrong alias":  {"jks", []string{"key.alias=other"}, `aliases are ["app"]`},
		"PKCS 12 under jks": {"jks", []string{"keystore.location=client.p12", "keystore.type=PKCS12"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			stores, err := openBundle(c.kind, append(map[string][]string{"pem": pem, "jks": jks}[c.kind], c.keys...)...)
			if c.refusal != "" {
				testkit.WantError(t, err, sdk.ErrInvalid, c.refusal)
				if strings.Contains(err.Error(), "wr0ng") {
					t.Errorf("the password is in %q", err)
				}
				return
			}
			config := must(stores, err).Config()
			got := config.Certificates[0]
			if !config.RootCAs.Equal(authority) || !bytes.Equal(got.Certificate[0], client.Certificate[0]) || !sameKey(got, client) {
				t.Error("the stores hold other certificates or keys")
			}
		})
	}
	_, err := openBundle("pem")
	testkit.WantError(t, err, sdk.ErrInvalid, "ssl.bundle", "spring.ssl.bundle.pem.my-app")
}

func sameKey(a, b tls.Certificate) bool { return a.PrivateKey.(*ecdsa.PrivateKey).Equal(b.PrivateKey) }

func TestHalfARotationKeepsTheLastPair(t *testing.T) {
	old, next := must(testbroker.NewCertificates(t.TempDir())), must(testbroker.NewCertificates(t.TempDir()))
	first, second := must(tls.LoadX509KeyPair(old.ClientCert, old.ClientKey)), must(tls.LoadX509KeyPair(next.ClientCert, next.ClientKey))
	var log testkit.Transcript
	stores := must(keystore.Stores{Key: keystore.Store{Setting: "the.setting", Location: old.ClientCert, PrivateKey: old.ClientKey}}.Open(slog.New(slog.NewTextHandler(&log, nil))))
	testkit.Must(t, os.Rename(next.ClientCert, old.ClientCert))
	for range 2 {
		if !sameKey(stores.Config().Certificates[0], first) || strings.Count(log.String(), "the.setting") != 1 {
			t.Fatalf("want the first pair and one warning; the log has %q", log.String())
		}
	}
	testkit.Must(t, os.Rename(next.ClientKey, old.ClientKey))
	if !sameKey(stores.Config().Certificates[0], second) {
		t.Error("the new pair is not used")
	}
}
