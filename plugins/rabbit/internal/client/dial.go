package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
)

// dial tries each address once, starting with the one numbered first.
func (c *Client) dial(ctx context.Context, purpose string, first int) (*Conn, error) {
	var failures []string
	var rejection error
	addresses := c.broker.addresses
	rejections := 0
	for i := range addresses {
		address := addresses[(first+i)%len(addresses)]
		conn, err := c.logIn(ctx, purpose, address)
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, errNoToken) {
			return nil, err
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
		strings.Join(failures, ", "), c.broker.addressFrom)
}

var (
	errLogin       = errors.New("refused the login")
	errVirtualHost = fmt.Errorf("%w to virtual host", errLogin)
)

// logIn starts with the login that the broker last accepted.
func (c *Client) logIn(ctx context.Context, purpose, address string) (conn *Conn, err error) {
	if c.broker.tokens != nil {
		return c.logInWithToken(ctx, purpose, address)
	}
	logins, first := c.broker.logins, int(c.accepted.Load())
	for i := range logins {
		n := (first + i) % len(logins)
		conn, err = c.dialAddress(ctx, purpose, address, logins[n])
		if err == nil {
			c.accepted.Store(int32(n))
		}
		if !errors.Is(err, errLogin) || errors.Is(err, errVirtualHost) {
			break
		}
	}
	return conn, err
}

func (c *Client) dialAddress(ctx context.Context, purpose, address string, as login) (*Conn, error) {
	if c.Options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Options.Timeout)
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
	if settings := c.tlsConfig(); settings != nil {
		settings.ServerName, _, _ = net.SplitHostPort(address)
		stream = tls.Client(tcp, settings)
	}
	properties := amqp.Table{"product": "streamhost", "platform": "Go", "connection_name": c.Options.NamePrefix + "." + purpose}
	var mechanism amqp.Authentication = &amqp.PlainAuth{Username: as.username, Password: as.password}
	if c.Options.AuthMechanism == "external" {
		mechanism = &amqp.ExternalAuth{}
	}

	keep := context.AfterFunc(ctx, func() { _ = tcp.Close() })
	socket := newSocket(tcp, stream)
	var conn *amqp.Connection
	if secure, ok := stream.(*tls.Conn); ok {
		err = secure.HandshakeContext(ctx)
	}
	if err == nil {
		conn, err = amqp.Open(socket, amqp.Config{
			SASL: []amqp.Authentication{candidLogin{mechanism, properties}}, Vhost: c.broker.vhost, Locale: "en_US", FrameSize: largestFrame,
			Heartbeat: c.Options.Heartbeat, ChannelMax: uint16(c.Options.ChannelMax), Properties: properties,
		})
	}
	inTime := keep()
	if !inTime {
		return nil, errors.New("no answer in time")
	}
	if err != nil {
		err = c.broker.explain(address, as.username, err, socket.readErr.Load())
		_ = tcp.Close()
		return nil, err
	}
	socket.allowSilence(2 * conn.Config.Heartbeat)
	conn.Config.FrameSize = int(socket.reader.frameMax.Load()) // The library splits bodies by this.
	return c.newConn(conn, socket, address, as.username), nil
}

// tlsConfig is for one connection, so that renewed certificates take effect. It is nil without TLS.
func (c *Client) tlsConfig() *tls.Config {
	if c.broker.certificates == nil {
		return nil
	}
	settings := c.broker.certificates.Config()
	c.Options.SSL.Relax(settings)
	return settings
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
func (b *broker) explain(address, username string, err error, readErr *error) error {
	code, reason := ReplyOf(err)
	switch {
	case code == amqp.AccessRefused && b.tokens != nil:
		return config.Invalid("RabbitMQ at %s %w with a token; check that it trusts the tokens of rabbit.binder.oauth2.token-uri, "+
			"and the audience and scope that oauth2.parameters and oauth2.scope ask for", address, errLogin)
	case code == amqp.AccessRefused:
		return config.Invalid("RabbitMQ at %s %w of user %q; correct %s", address, errLogin, username, b.loginFrom)
	case code == amqp.NotAllowed && !strings.Contains(reason, "limit"):
		return config.Invalid("RabbitMQ at %s %w %q (%s); correct spring.rabbitmq.virtual-host, "+
			"or give the user permissions there", address, errVirtualHost, b.vhost, reason)
	case errors.Is(err, amqp.ErrSASL):
		return config.Invalid("RabbitMQ at %s does not offer this way to log in; correct auth-mechanism", address)
	case code != 0:
		return err
	case readErr != nil:
		err = *readErr
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return config.Invalid("the certificate of RabbitMQ at %s is not trusted (%w); put its authority in "+
			"%s, and connect by a name that it lists", address, err, b.stores.Trust.Setting)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return config.Invalid("RabbitMQ at %s refused the TLS handshake (%w); "+
			"check the client certificate in %s", address, err, b.stores.Key.Setting)
	}
	if _, ok := errors.AsType[*amqp.Error](err); ok {
		err = errors.New("no AMQP answer")
	}
	return fmt.Errorf("the handshake failed: %w; spring.rabbitmq.ssl.enabled must suit the port", err)
}
