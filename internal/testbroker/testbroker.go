// Package testbroker gives tests real RabbitMQ and Kafka brokers.
//
// Most tests use the shared brokers that `make test` or `make brokers-up` puts in the
// environment ([Rabbit], [Kafka]), under fresh names. A test that kills a broker or changes its
// settings starts one of its own ([PrivateRabbit], [PrivateKafka]). Without the environment
// variables both kinds skip, so plain `go test` needs only Go.
package testbroker

import (
	"context"
	"errors"
	"os"
	"testing"
)

// The environment variables that describe the shared brokers.
const (
	EnvRabbit             = "STREAMHOST_TEST_RABBIT"               // amqp://user:password@host:port/
	EnvRabbitTLS          = "STREAMHOST_TEST_RABBIT_TLS"           // amqps://user:password@host:port/
	EnvRabbitAdmin        = "STREAMHOST_TEST_RABBIT_ADMIN"         // http://user:password@host:port
	EnvKafka              = "STREAMHOST_TEST_KAFKA"                // host:port
	EnvKafkaSSL           = "STREAMHOST_TEST_KAFKA_SSL"            // host:port
	EnvKafkaSASLSSL       = "STREAMHOST_TEST_KAFKA_SASL_SSL"       // host:port
	EnvKafkaSASLPlaintext = "STREAMHOST_TEST_KAFKA_SASL_PLAINTEXT" // host:port
	EnvKafkaUser          = "STREAMHOST_TEST_KAFKA_USER"
	EnvKafkaPassword      = "STREAMHOST_TEST_KAFKA_PASSWORD"
	EnvCA                 = "STREAMHOST_TEST_TLS_CA"   // PEM file
	EnvClientCert         = "STREAMHOST_TEST_TLS_CERT" // PEM file
	EnvClientKey          = "STREAMHOST_TEST_TLS_KEY"  // PEM file, PKCS #8
)

// The environment variables that choose what is started, in place of the newest releases.
const (
	EnvRabbitVersion = "STREAMHOST_RABBITMQ_VERSION" // a release on conda-forge, such as 3.13.7
	EnvRabbitServer  = "STREAMHOST_RABBITMQ_SERVER"  // an installed rabbitmq-server program
	EnvKafkaVersion  = "STREAMHOST_KAFKA_VERSION"    // a release on Maven Central, such as 3.9.2
)

// Rabbit returns the AMQP URL of the shared RabbitMQ, or skips the test.
func Rabbit(t testing.TB) string { t.Helper(); return need(t, EnvRabbit) }

// RabbitTLS returns the amqps URL of the shared RabbitMQ, or skips the test. The listener verifies
// a client certificate if it gets one, and accepts the one in [TLS] for the EXTERNAL mechanism.
func RabbitTLS(t testing.TB) string { t.Helper(); return need(t, EnvRabbitTLS) }

// RabbitAdmin returns the URL of the shared RabbitMQ's management API, or skips the test.
func RabbitAdmin(t testing.TB) string { t.Helper(); return need(t, EnvRabbitAdmin) }

// Kafka returns the host:port of the shared Kafka, or skips the test.
func Kafka(t testing.TB) string { t.Helper(); return need(t, EnvKafka) }

// KafkaSSL returns the shared Kafka's SSL listener, or skips the test. It verifies a client
// certificate if it gets one.
func KafkaSSL(t testing.TB) string { t.Helper(); return need(t, EnvKafkaSSL) }

// KafkaSASLSSL returns the shared Kafka's SASL_SSL listener, or skips the test.
func KafkaSASLSSL(t testing.TB) string { t.Helper(); return need(t, EnvKafkaSASLSSL) }

// KafkaSASLPlaintext returns the shared Kafka's SASL_PLAINTEXT listener, or skips the test.
func KafkaSASLPlaintext(t testing.TB) string { t.Helper(); return need(t, EnvKafkaSASLPlaintext) }

// KafkaLogin returns the account that both SASL listeners accept by PLAIN, SCRAM-SHA-256 and
// SCRAM-SHA-512, or skips the test.
func KafkaLogin(t testing.TB) (user, password string) {
	t.Helper()
	return need(t, EnvKafkaUser), need(t, EnvKafkaPassword)
}

// TLS returns the files that a client of the shared brokers' TLS listeners needs, or skips the test.
func TLS(t testing.TB) Certificates {
	t.Helper()
	return Certificates{CA: need(t, EnvCA), ClientCert: need(t, EnvClientCert), ClientKey: need(t, EnvClientKey)}
}

// PrivateRabbit starts a RabbitMQ that belongs to the test and stops with it. It skips the test
// when [Rabbit] would, or when the server is not to be had on this machine.
func PrivateRabbit(t testing.TB, opts Options) *Cluster {
	t.Helper()
	return private(t, EnvRabbit, StartRabbit, opts)
}

// PrivateKafka starts a Kafka that belongs to the test and stops with it. It skips the test when
// [Kafka] would, or when the server is not to be had on this machine.
func PrivateKafka(t testing.TB, opts Options) *Cluster {
	t.Helper()
	return private(t, EnvKafka, StartKafka, opts)
}

func private(t testing.TB, variable string, start func(context.Context, Options) (*Cluster, error), opts Options) *Cluster {
	t.Helper()
	need(t, variable)
	c, err := start(t.Context(), opts)
	if errors.Is(err, ErrUnavailable) && !InCI() {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Stop(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// InCI reports whether a missing broker is a failure rather than a reason to skip.
func InCI() bool { return os.Getenv("CI") == "true" }

func need(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Skipf("%s is not set: use `make test`, or `make brokers-up` and export .brokers/env", variable)
	}
	return value
}
