package kafka_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/sdk"
)

func property(name, value string) string { return "configuration[" + name + "]=" + value }

func jaas(user, password string) string {
	return property("sasl.jaas.config", `org.example.LoginModule required username="`+user+`" password='`+password+`';`)
}

func tempFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "store")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readText(path string) string { return string(must(os.ReadFile(path))) }

func TestSecuredListeners(t *testing.T) {
	certificates := testbroker.TLS(t)
	user, password := testbroker.KafkaLogin(t)
	ssl, saslSSL, sasl := "brokers="+testbroker.KafkaSSL(t), "brokers="+testbroker.KafkaSASLSSL(t), "brokers="+testbroker.KafkaSASLPlaintext(t)
	pair := must(tls.LoadX509KeyPair(certificates.ClientCert, certificates.ClientKey))
	block, _ := pem.Decode([]byte(readText(certificates.CA)))
	authority := []*x509.Certificate{must(x509.ParseCertificate(block.Bytes))}
	trust := property("ssl.truststore.location", certificates.CA)
	for name, options := range map[string][]string{
		"PEM file": {ssl, property("security.protocol", "SSL"), trust},
		"PEM on one line": {
			ssl, property("security.protocol", "ssl"), property("ssl.truststore.certificates", strings.ReplaceAll(readText(certificates.CA), "\n", " ")),
			property("ssl.keystore.key", readText(certificates.ClientKey)), property("ssl.keystore.certificate.chain", readText(certificates.ClientCert)),
		},
		"an encrypted key": {
			ssl, property("security.protocol", "SSL"), trust, property("ssl.keystore.certificate.chain", readText(certificates.ClientCert)), property("ssl.key.password", "three"),
			property("ssl.keystore.key", string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: must(pkcs8.MarshalPrivateKey(pair.PrivateKey, []byte("three"), nil))}))),
		},
		"PKCS 12": {
			ssl, "spring.kafka.security.protocol=SSL", "spring.kafka.ssl.trust-store-password=one", "spring.kafka.ssl.key-store-password=two",
			"spring.kafka.ssl.trust-store-location=file:" + tempFile(t, must(pkcs12.Modern.EncodeTrustStore(authority, "one"))),
			"spring.kafka.ssl.key-store-location=" + tempFile(t, must(pkcs12.Modern.Encode(pair.PrivateKey, pair.Leaf, authority, "two"))),
		},
		"a login for inputs only": {
			sasl, property("security.protocol", "SASL_PLAINTEXT"), "spring.kafka.consumer.properties[sasl.mechanism]=PLAIN",
			"consumer-properties" + strings.TrimPrefix(jaas(user, password), "configuration"),
		},
		"any host name": {ssl, property("security.protocol", "SSL"), trust, property("ssl.endpoint.identification.algorithm", "")},
		"PLAIN":         {saslSSL, property("security.protocol", "SASL_SSL"), trust, property("sasl.mechanism", "PLAIN"), jaas(user, password)},
		"SCRAM-SHA-256": {saslSSL, property("security.protocol", "SASL_SSL"), trust, property("sasl.mechanism", "SCRAM-SHA-256"), jaas(user, password)},
		"SCRAM-SHA-512": {
			sasl, property("security.protocol", "SASL_PLAINTEXT"), property("sasl.mechanism", "SCRAM-SHA-512"),
			"jaas.options[username]=" + user, "jaas.options[password]=" + password,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, options...)
			in := r.consumer()
			if name == "a login for inputs only" {
				r.write(r.topic, 0, "0")
			} else {
				r.send(r.producer(1), numbered(0, 1)...)
			}
			in.settle(sdk.Park, in.expect("0")...)
		})
	}
}

// bindError returns why a producer and a consumer cannot be bound, which must be for the same reason.
func bindError(t *testing.T, options ...string) error {
	t.Helper()
	binder, err := kafka.Plugin.Open(t.Context(), sdk.Config{Options: optionsOf(options...), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer func() { _ = binder.Close(t.Context()) }()
	if _, err = binder.BindConsumer(t.Context(), sdk.ConsumerSpec{Destination: "never-made", Group: "g"}); err == nil {
		t.Fatal("a consumer was bound")
	}
	_, err = binder.BindProducer(t.Context(), sdk.ProducerSpec{Destination: "never-made"})
	return err
}

func TestWrongCredentialsAreRefused(t *testing.T) {
	certificates, strangers := testbroker.TLS(t), must(testbroker.NewCertificates(t.TempDir()))
	user, _ := testbroker.KafkaLogin(t)
	plain, ssl, sasl := testbroker.Kafka(t), testbroker.KafkaSSL(t), testbroker.KafkaSASLPlaintext(t)
	const secret = "wr0ng-secret"
	useSSL, useSASL := property("security.protocol", "SSL"), property("security.protocol", "SASL_PLAINTEXT")
	wrongCA := property("ssl.truststore.location", strangers.CA)
	for name, c := range map[string]struct {
		address string
		options []string
		kind    error
		mention string
	}{
		"PLAIN":           {sasl, []string{useSASL, property("sasl.mechanism", "PLAIN"), jaas(user, secret)}, sdk.ErrInvalid, "sasl.jaas.config"},
		"SCRAM":           {sasl, []string{useSASL, property("sasl.mechanism", "SCRAM-SHA-512"), jaas(user, secret)}, sdk.ErrInvalid, "sasl.jaas.config"},
		"default trust":   {ssl, []string{useSSL}, sdk.ErrInvalid, "ssl.truststore.location"},
		"wrong authority": {ssl, []string{useSSL, wrongCA}, sdk.ErrInvalid, "ssl.truststore.location"},
		"any host name":   {ssl, []string{useSSL, wrongCA, property("ssl.endpoint.identification.algorithm", "")}, sdk.ErrInvalid, "ssl.truststore.location"},
		"wrong client certificate": {ssl, []string{
			useSSL, property("ssl.truststore.location", certificates.CA),
			property("ssl.keystore.location", tempFile(t, []byte(readText(strangers.ClientCert)+readText(strangers.ClientKey)))),
		}, nil, "ssl.keystore.location"},
		"no login":          {sasl, nil, nil, "security.protocol"},
		"no TLS":            {ssl, nil, nil, "security.protocol"},
		"SASL not expected": {plain, []string{useSASL, property("sasl.mechanism", "PLAIN"), jaas(user, secret)}, sdk.ErrInvalid, "security.protocol"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := bindError(t, append(c.options, "brokers="+c.address)...)
			testkit.WantError(t, err, c.kind, c.address, c.mention)
			if strings.Contains(err.Error(), secret) {
				t.Errorf("the password is in %q", err)
			}
			t.Log(err)
		})
	}
}

// deadAddress returns an address on loopback that accepts connections and hangs up.
func deadAddress(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestSettingsThatCannotBeHonoured(t *testing.T) {
	useSSL, useSASL := property("security.protocol", "SSL"), property("security.protocol", "SASL_SSL")
	for mention, options := range map[string][]string{
		"transactional.id":             {"spring.kafka.producer.transaction-id-prefix=tx-"},
		"required-acks":                {"required-acks=0"},
		"acks: want":                   {"producer-properties[acks]=0"},
		"partitioner.class":            {property("partitioner.class", "com.example.Mine")},
		"ssl.cipher.suites":            {useSSL, property("ssl.cipher.suites", "TLS_X")},
		"GSSAPI":                       {useSASL, jaas("u", "p")},
		"token.endpoint.url":           {useSASL, property("sasl.mechanism", "OAUTHBEARER")},
		"plugins/kafka/mskiam":         {useSASL, property("sasl.mechanism", "AWS_MSK_IAM")},
		"handler.class":                {useSASL, property("sasl.mechanism", "OAUTHBEARER"), property("sasl.login.callback.handler.class", "com.example.Login")},
		"extension_a":                  {useSASL, property("sasl.mechanism", "OAUTHBEARER"), property("sasl.jaas.config", "M required extension_a='b\x01auth=c';")},
		"spring.ssl.bundle.pem.absent": {useSSL, "spring.kafka.ssl.bundle=absent"},
		"needs a login":                {useSASL, property("sasl.mechanism", "PLAIN")},
		"not turned on":                {jaas("u", "p")},
		"as JKS":                       {useSSL, property("ssl.truststore.location", tempFile(t, []byte{0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2}))},
		"class path":                   {useSSL, property("ssl.keystore.location", "classpath:client.p12")},
		"PKCS #12":                     {useSSL, property("ssl.keystore.location", tempFile(t, []byte("junk")))},
		"session.timeout.ms":           {property("session.timeout.ms", "soon")},
	} {
		t.Run(mention, func(t *testing.T) {
			testkit.WantError(t, bindError(t, append(options, "brokers="+deadAddress(t))...), sdk.ErrInvalid, mention)
		})
	}
}

func TestASecondAddressIsTried(t *testing.T) {
	r := newRig(t, "brokers="+deadAddress(t)+",PLAINTEXT://"+testbroker.Kafka(t))
	r.send(r.producer(1), numbered(0, 1)...)
}

func TestUnusedSecuritySettingsAreIgnored(t *testing.T) {
	for name, options := range map[string][]string{
		"blank": {
			property("security.protocol", ""), property("sasl.mechanism", ""), property("sasl.jaas.config", " "),
			property("ssl.truststore.type", ""), "jaas.options[username]=",
		},
		"a blank login": {jaas("", "")},
		"unused": {
			property("security.protocol", "PLAINTEXT"), property("sasl.mechanism", "GSSAPI"), jaas("u", "p"),
			property("sasl.login.callback.handler.class", "com.example.Login"), property("ssl.cipher.suites", "TLS_X"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, options...)
			r.send(r.producer(1), numbered(0, 1)...)
		})
	}
}
