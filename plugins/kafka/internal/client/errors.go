package client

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
	// ErrClosed is why a binding that was closed has stopped.
	ErrClosed      = errors.New("the binding is closed")
	errUnreachable = errors.New("cannot reach Kafka")
	// ErrNoAnswer marks the failure of one broker, which another may make up for.
	ErrNoAnswer = errors.New("no answer")
)

// noAnswer is an [ErrNoAnswer] in its cause's words, for one that is not the broker's doing.
type noAnswer struct{ error }

func (e noAnswer) Unwrap() []error { return []error{e.error, ErrNoAnswer} }

// Invalid is an error that only a change of configuration can cure.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrInvalid, fmt.Errorf(format, args...))
}

// IsAny reports whether an error has one of the broker's codes.
func IsAny(err error, codes ...sarama.KError) bool {
	return err != nil && slices.ContainsFunc(codes, func(code sarama.KError) bool { return errors.Is(err, code) })
}

// Retriable reports whether an error is one that a working cluster gets over, as
// when a leader or a coordinator moves.
func Retriable(err error) bool {
	if errors.Is(err, errUnreachable) {
		return false
	}
	return errors.Is(err, ErrNoAnswer) || IsAny(err,
		sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable, sarama.ErrNotLeaderForPartition,
		sarama.ErrRequestTimedOut, sarama.ErrBrokerNotAvailable, sarama.ErrReplicaNotAvailable, sarama.ErrNetworkException,
		sarama.ErrOffsetsLoadInProgress, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrNotCoordinatorForConsumer,
		sarama.ErrNotEnoughReplicas, sarama.ErrNotEnoughReplicasAfterAppend, sarama.ErrNotController,
		sarama.ErrKafkaStorageError, sarama.ErrFencedLeaderEpoch, sarama.ErrUnknownLeaderEpoch,
		sarama.ErrOffsetNotAvailable, sarama.ErrUnstableOffsetCommit, sarama.ErrThrottlingQuotaExceeded)
}

// Check turns a broker's error code into an error about a subject, such as a topic.
func Check(code sarama.KError, kind, name string) error {
	switch code {
	case sarama.ErrNoError:
		return nil
	case sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed, sarama.ErrClusterAuthorizationFailed:
		return Invalid("%s %q: grant this client access to it in the broker's ACLs: %w", kind, name, code)
	case sarama.ErrInvalidSessionTimeout:
		return Invalid("%s %q: set session.timeout.ms within the broker's limits: %w", kind, name, code)
	case sarama.ErrInconsistentGroupProtocol:
		return Invalid("%s %q: list an assignor of its other members in partition.assignment.strategy: %w", kind, name, code)
	default:
		return fmt.Errorf("%s %q: %w", kind, name, code)
	}
}

// explain says what to change when talking to a broker has failed.
func (c *Cluster) explain(address string, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, unreadable := errors.AsType[sarama.PacketDecodingError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, sdk.ErrInvalid):
		return err
	case errors.Is(err, errNoCredentials):
		return noAnswer{err}
	case IsAny(err, sarama.ErrSASLAuthenticationFailed):
		return Invalid("Kafka at %s refused the login (%w); check %s", address, err, c.login.Refused(hostOf(address)))
	case IsAny(err, sarama.ErrUnsupportedSASLMechanism):
		return Invalid("Kafka at %s does not offer %s; change sasl.mechanism", address, c.login.Mechanism)
	case notTLS || IsAny(err, sarama.ErrIllegalSASLState):
		return Invalid("Kafka at %s does not speak %s; change security.protocol", address, c.Protocol)
	case untrusted:
		return Invalid("the certificate of Kafka at %s is not trusted (%w); check %s and the host name in brokers", address, err, c.storeSetting("truststore"))
	case network != nil && network.Op == "remote error":
		return Invalid("Kafka at %s refused the TLS connection (%w); check the client's certificate in %s", address, err, c.storeSetting("keystore"))
	case network != nil && network.Op == "local error": // as when an old broker breaks off the handshake without an alert
		return fmt.Errorf("%w from %s: %w; it may have refused the client's certificate in %s", ErrNoAnswer, address, err, c.storeSetting("keystore"))
	case IsAny(err, sarama.ErrUnsupportedVersion):
		return Invalid("Kafka at %s lacks a request that this binder needs; use Kafka 2.4 or later", address)
	case unreadable:
		return fmt.Errorf("cannot read the answer of %s (%w); check brokers and security.protocol", address, err)
	default:
		return fmt.Errorf("%w from %s: %w", ErrNoAnswer, address, err)
	}
}

// ErrDeleted is the kind of what [Deleted] returns.
var ErrDeleted = errors.New("no longer exists")

// Deleted says that a topic is gone.
func Deleted(topic string) error { return fmt.Errorf("topic %q %w", topic, ErrDeleted) }
