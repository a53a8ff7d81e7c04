// Package login has the client's side of each SASL mechanism, and gets the credentials for it.
package login

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"github.com/streamhost/streamhost/sdk"
)

// Properties are the Java client's settings for SASL.
type Properties struct {
	Mechanism     string `option:"sasl.mechanism" choices:"PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,GSSAPI,AWS_MSK_IAM" doc:"How to log in."`
	JAAS          string `option:"sasl.jaas.config,secret" doc:"A login module with the mechanism's options."`
	LoginHandler  string `option:"sasl.login.callback.handler.class" doc:"Kafka's OAuthBearerLoginCallbackHandler, or one of Amazon's for IAM. No other can run here."`
	ClientHandler string `option:"sasl.client.callback.handler.class" doc:"As sasl.login.callback.handler.class."`
	TokenURL      string `option:"sasl.oauthbearer.token.endpoint.url" doc:"The token server, or the file: URL of a token."`
	OAuthID       string `option:"sasl.oauthbearer.client.credentials.client.id" doc:"Replaces clientId in sasl.jaas.config."`
	OAuthSecret   string `option:"sasl.oauthbearer.client.credentials.client.secret,secret" doc:"Replaces clientSecret there."`
	OAuthScope    string `option:"sasl.oauthbearer.scope" doc:"Replaces scope there."`
	ServiceName   string `option:"sasl.kerberos.service.name" doc:"The first part of the brokers' principals. Without it, serviceName in sasl.jaas.config."`

	_ sdk.Ignored `option:"sasl.login.refresh.window.factor" alias:"sasl.login.refresh.window.jitter,sasl.login.refresh.min.period.seconds,sasl.login.refresh.buffer.seconds,sasl.kerberos.ticket.renew.window.factor,sasl.kerberos.ticket.renew.jitter,sasl.kerberos.min.time.before.relogin,sasl.kerberos.kinit.cmd" doc:"A token or ticket is renewed after half of its life."`
	_ sdk.Ignored `option:"sasl.login.connect.timeout.ms" alias:"sasl.login.read.timeout.ms,sasl.login.retry.backoff.ms,sasl.login.retry.backoff.max.ms" doc:"A request for a token has 20 s, and is repeated when a connection needs it."`
	_ sdk.Ignored `option:"sasl.oauthbearer.sub.claim.name" alias:"sasl.oauthbearer.scope.claim.name" doc:"Only the broker checks a token's claims."`
	_ sdk.Ignored `option:"sasl.oauthbearer.header.urlencode" doc:"The client's id and secret are sent in the way that the server accepts."`
}

// Login is one way to log in. It is safe for concurrent use.
type Login struct {
	// Mechanism is its name in the handshake.
	Mechanism string
	// Begin gets the credentials for a broker's host.
	Begin func(ctx context.Context, host string) (Conversation, error)
	// Refused takes note that a broker has turned them down, and says what to check.
	Refused func(host string) (advice string)
}

// Conversation logs one connection in. The broker is that connection's.
type Conversation func(*sarama.Broker, Exchange) error

// Exchange sends one message of a conversation, and returns the answer.
type Exchange func([]byte) ([]byte, error)

// New checks the settings, and reaches no server. The options count if there is no sasl.jaas.config.
func New(p Properties, options map[string]string, log *slog.Logger) (*Login, error) {
	module := p.module(options)
	iam := p.Mechanism == "AWS_MSK_IAM"
	for setting, class := range map[string]string{"sasl.login.callback.handler.class": p.LoginHandler, "sasl.client.callback.handler.class": p.ClientHandler} {
		switch {
		case class == "":
		case strings.HasPrefix(class, "software.amazon.msk.auth.iam.IAM") && (iam || p.Mechanism == sarama.SASLTypeOAuth):
			iam = true
		case strings.HasPrefix(class, "org.apache.kafka.common.security.oauthbearer.") && p.Mechanism == sarama.SASLTypeOAuth:
		default:
			return nil, invalid("%s: that Java class cannot run here, or does not suit sasl.mechanism; remove it, and give the credentials in sasl.jaas.config", setting)
		}
	}
	var made *Login
	var err error
	switch {
	case iam:
		made, err = newIAM(module)
	case p.Mechanism == sarama.SASLTypeOAuth:
		made, err = newOAuth(p, module, log)
	case p.Mechanism == sarama.SASLTypeGSSAPI, p.Mechanism == "" && module["principal"]+module["useTicketCache"] != "": // Java's default
		made, err = newKerberos(p, module, log)
	case p.Mechanism == "":
		return nil, invalid("set sasl.mechanism; Java's default, GSSAPI, needs a principal in sasl.jaas.config")
	default:
		return newPassword(p.Mechanism, module)
	}
	if err == nil && len(module) > 0 {
		log.Warn("some options in sasl.jaas.config have no meaning here", "options", slices.Sorted(maps.Keys(module)))
	}
	return made, err
}

func newPassword(mechanism string, module module) (*Login, error) {
	username, password := module.take("username"), module.take("password")
	switch {
	case username == "" || password == "":
		return nil, invalid(`sasl.jaas.config needs a login such as: PlainLoginModule required username="..." password="...";`)
	case module.takeSwitch("tokenauth"):
		return nil, invalid("sasl.jaas.config: delegation tokens are not supported; use a SCRAM user")
	}
	converse := func(_ *sarama.Broker, exchange Exchange) error {
		_, err := exchange([]byte("\x00" + username + "\x00" + password))
		return err
	}
	if hash := map[string]scram.HashGeneratorFcn{sarama.SASLTypeSCRAMSHA256: scram.SHA256, sarama.SASLTypeSCRAMSHA512: scram.SHA512}[mechanism]; hash != nil {
		client, err := hash.NewClientUnprepped(username, password, "") // Kafka does not apply SASLprep
		if err != nil {
			return nil, invalid("sasl.jaas.config: %w", err)
		}
		converse = func(_ *sarama.Broker, exchange Exchange) error { return proveSCRAM(client.NewConversation(), exchange) }
	}
	return &Login{
		Mechanism: mechanism,
		Begin:     func(context.Context, string) (Conversation, error) { return converse, nil },
		Refused:   func(string) string { return "the username and password in sasl.jaas.config" },
	}, nil
}

func proveSCRAM(conversation *scram.ClientConversation, exchange Exchange) error {
	var challenge []byte
	for {
		message, err := conversation.Step(string(challenge))
		if err != nil || conversation.Done() {
			return err
		}
		if challenge, err = exchange([]byte(message)); err != nil {
			return err
		}
	}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrInvalid, fmt.Errorf(format, args...))
}
