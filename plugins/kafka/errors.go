package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

var (
	errClosed      = errors.New("the binding is closed")
	errUnreachable = errors.New("cannot reach Kafka")
	// errLink marks the failure of one broker, which another may make up for.
	errLink = errors.New("no answer")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrInvalid, fmt.Errorf(format, args...))
}

func refused(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrRefused, fmt.Errorf(format, args...))
}

func isAny(err error, codes ...sarama.KError) bool {
	return err != nil && slices.ContainsFunc(codes, func(code sarama.KError) bool { return errors.Is(err, code) })
}

// passing reports whether an error is one that a working cluster gets over, as
// when a leader or a coordinator moves.
func passing(err error) bool {
	if errors.Is(err, errUnreachable) {
		return false
	}
	return errors.Is(err, errLink) || isAny(err,
		sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable, sarama.ErrNotLeaderForPartition,
		sarama.ErrRequestTimedOut, sarama.ErrBrokerNotAvailable, sarama.ErrReplicaNotAvailable, sarama.ErrNetworkException,
		sarama.ErrOffsetsLoadInProgress, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrNotCoordinatorForConsumer,
		sarama.ErrNotEnoughReplicas, sarama.ErrNotEnoughReplicasAfterAppend, sarama.ErrNotController,
		sarama.ErrKafkaStorageError, sarama.ErrFencedLeaderEpoch, sarama.ErrUnknownLeaderEpoch,
		sarama.ErrOffsetNotAvailable, sarama.ErrUnstableOffsetCommit, sarama.ErrThrottlingQuotaExceeded)
}

// check turns a broker's error code into an error about a subject, such as a topic.
func check(code sarama.KError, kind, name string) error {
	switch code {
	case sarama.ErrNoError:
		return nil
	case sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed, sarama.ErrClusterAuthorizationFailed:
		return invalid("%s %q: grant this client access to it in the broker's ACLs: %w", kind, name, code)
	case sarama.ErrInvalidSessionTimeout:
		return invalid("%s %q: set session.timeout.ms within the broker's limits: %w", kind, name, code)
	case sarama.ErrInconsistentGroupProtocol:
		return invalid("%s %q: list an assignor of its other members in partition.assignment.strategy: %w", kind, name, code)
	default:
		return fmt.Errorf("%s %q: %w", kind, name, code)
	}
}

// explain says what to change when talking to a broker has failed.
func (c *cluster) explain(address string, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, unreadable := errors.AsType[sarama.PacketDecodingError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, sdk.ErrInvalid):
		return err
	case isAny(err, sarama.ErrSASLAuthenticationFailed):
		return invalid("Kafka at %s refused the login; check the username and password in sasl.jaas.config", address)
	case isAny(err, sarama.ErrUnsupportedSASLMechanism):
		return invalid("Kafka at %s does not offer %s; change sasl.mechanism", address, c.Mechanism)
	case notTLS || isAny(err, sarama.ErrIllegalSASLState):
		return invalid("Kafka at %s does not speak %s; change security.protocol", address, c.Protocol)
	case untrusted:
		return invalid("the certificate of Kafka at %s is not trusted (%w); check ssl.truststore.location and the host name in brokers", address, err)
	case network != nil && network.Op == "remote error":
		return invalid("Kafka at %s refused the TLS connection (%w); check the client's certificate in ssl.keystore.location", address, err)
	case isAny(err, sarama.ErrUnsupportedVersion):
		return invalid("Kafka at %s lacks a request that this binder needs; use Kafka 2.4 or later", address)
	case unreadable:
		return fmt.Errorf("cannot read the answer of %s (%w); check brokers and security.protocol", address, err)
	default:
		return fmt.Errorf("%w from %s: %w", errLink, address, err)
	}
}
