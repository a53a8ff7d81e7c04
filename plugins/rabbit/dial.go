package rabbit

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// dial tries each address once, starting with the one numbered first.
func (b *binder) dial(ctx context.Context, purpose string, first int) (*link, error) {
	var failures []string
	var rejection error
	addresses := b.broker.addresses
	rejections := 0
	for i := range addresses {
		address := addresses[(first+i)%len(addresses)]
		l, err := b.dialAddress(ctx, purpose, address)
		if err == nil {
			return l, nil
		}
		if errors.Is(err, sdk.ErrInvalid) {
			rejection = err
			rejections++
		}
		failures = append(failures, fmt.Sprintf("%s (%v)", address, err))
	}
	// While a node is down, another's refusal may not be the last word; but a
	// cluster shares its users, so a refused login is.
	if rejections == len(addresses) || errors.Is(rejection, errLogin) {
		return nil, rejection
	}
	return nil, fmt.Errorf("cannot reach RabbitMQ at %s; start the broker, or correct %s",
		strings.Join(failures, ", "), b.broker.addressFrom)
}

var errLogin = errors.New("refused the login")

func (b *binder) dialAddress(ctx context.Context, purpose, address string) (*link, error) {
	if b.options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.options.Timeout)
		defer cancel()
	}
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return nil, err
	}
	stream := tcp
	if b.broker.tls != nil {
		config := b.broker.tls.Clone()
		config.ServerName, _, _ = net.SplitHostPort(address)
		stream = tls.Client(tcp, config)
	}
	properties := amqp.Table{"product": "streamhost", "platform": "Go", "connection_name": b.options.NamePrefix + "." + purpose}
	var login amqp.Authentication = &amqp.PlainAuth{Username: b.broker.username, Password: b.broker.password}
	if b.options.AuthMechanism == "external" {
		login = &amqp.ExternalAuth{}
	}

	keep := context.AfterFunc(ctx, func() { _ = tcp.Close() })
	socket := newSocket(tcp, stream)
	var conn *amqp.Connection
	if secure, ok := stream.(*tls.Conn); ok {
		err = secure.HandshakeContext(ctx)
	}
	if err == nil {
		conn, err = amqp.Open(socket, amqp.Config{
			SASL: []amqp.Authentication{candidLogin{login, properties}}, Vhost: b.broker.vhost, Locale: "en_US",
			Heartbeat: b.options.Heartbeat, ChannelMax: uint16(b.options.ChannelMax), Properties: properties,
		})
	}
	if !keep() {
		return nil, errors.New("no answer in time")
	}
	if err != nil {
		err = b.broker.explain(address, err, socket.readErr.Load())
		_ = tcp.Close()
		return nil, err
	}
	socket.allowSilence(2 * conn.Config.Heartbeat)
	return newLink(conn, socket, address, b.log), nil
}

// candidLogin asks the broker to say so when it refuses a login. Otherwise it
// hangs up, just as one that is shutting down does. The client replaces any
// capabilities that it is given, and calls Response just before it sends them.
type candidLogin struct {
	amqp.Authentication
	properties amqp.Table
}

func (c candidLogin) Response() string {
	if capabilities, ok := c.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return c.Authentication.Response()
}

// explain turns a failed handshake into what to do about it.
func (b *broker) explain(address string, err error, readErr *error) error {
	code, reason := replyOf(err)
	switch {
	case code == amqp.AccessRefused:
		return invalid("RabbitMQ at %s %w of user %q; correct %s", address, errLogin, b.username, b.loginFrom)
	case code == amqp.NotAllowed && !strings.Contains(reason, "limit"):
		return invalid("RabbitMQ at %s %w to virtual host %q (%s); correct spring.rabbitmq.virtual-host, "+
			"or give the user permissions there", address, errLogin, b.vhost, reason)
	case errors.Is(err, amqp.ErrSASL):
		return invalid("RabbitMQ at %s does not offer this way to log in; correct auth-mechanism", address)
	case code != 0:
		return err
	case readErr != nil:
		err = *readErr
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return invalid("the certificate of RabbitMQ at %s is not trusted (%w); put its authority in "+
			"spring.rabbitmq.ssl.trust-store, and connect by a name that it lists", address, err)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return invalid("RabbitMQ at %s refused the TLS handshake (%w); "+
			"check the client certificate in spring.rabbitmq.ssl.key-store", address, err)
	}
	if _, ok := errors.AsType[*amqp.Error](err); ok {
		err = errors.New("no AMQP answer")
	}
	return fmt.Errorf("the handshake failed: %w; spring.rabbitmq.ssl.enabled must suit the port", err)
}

// replyOf returns the code and text of an error that the broker sent, or zero.
func replyOf(err error) (code int, reason string) {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return reply.Code, reply.Reason
	}
	return 0, ""
}
