// Package config declares, decodes and checks the options of the RabbitMQ binder.
package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// SpringPrefix starts Spring Boot's keys for the connection.
const SpringPrefix = "spring.rabbitmq"

// connectionOptions can be set under spring.rabbitmq as well as under the binder.
type connectionOptions struct {
	Addresses   []string      `option:"addresses,secret" doc:"Nodes to try in turn, each [amqp[s]://][user:password@]host[:port][/vhost]. Replaces host and port; the first entry's user and virtual host apply to all."`
	Shuffle     string        `option:"address-shuffle-mode" default:"none" choices:"none,random,inorder" doc:"Where each connection starts in addresses: at the first, anywhere, or at the next."`
	Host        string        `option:"host" default:"localhost" doc:"The broker's host."`
	Port        int           `option:"port" doc:"The broker's port: 5672, or 5671 with TLS."`
	Username    string        `option:"username" default:"guest" doc:"The user to log in as."`
	Password    string        `option:"password,secret" default:"guest" doc:"That user's password."`
	VirtualHost string        `option:"virtual-host" default:"/" doc:"The virtual host."`
	Heartbeat   time.Duration `option:"requested-heartbeat" default:"10" unit:"1s" doc:"A connection that is silent for twice this long is dead. 0 takes the broker's value."`
	Timeout     time.Duration `option:"connection-timeout" default:"10s" doc:"How long to try one address. 0 sets no limit."`
	ChannelMax  int           `option:"requested-channel-max" default:"2047" doc:"The most channels on a connection. Each binding takes one."`
	SSL         SSL           `option:"ssl"`
}

// SSL holds the options of TLS.
type SSL struct {
	Enabled            *bool  `option:"enabled" doc:"Use TLS. An amqps address or a store turns it on too."`
	Bundle             string `option:"bundle" doc:"The name of a bundle under spring.ssl.bundle, which replaces the stores below."`
	Algorithm          string `option:"algorithm" default:"TLSv1.2" choices:"TLS,TLSv1.2,TLSv1.3" doc:"The oldest protocol to accept."`
	TrustStore         string `option:"trust-store" doc:"A PEM, PKCS12 or JKS file of authorities to trust instead of the system's."`
	TrustStorePassword string `option:"trust-store-password,secret" doc:"The password of the trust store."`
	KeyStore           string `option:"key-store" doc:"A PEM, PKCS12 or JKS file with the client's certificate and key."`
	KeyStorePassword   string `option:"key-store-password,secret" doc:"The password of the key store and its key."`
	Validate           bool   `option:"validate-server-certificate" default:"true" doc:"Check the broker's certificate."`
	VerifyHostname     bool   `option:"verify-hostname" default:"true" doc:"Check that the certificate names the host."`
}

// OAuth holds the options for a login with OAuth 2's client credentials.
type OAuth struct {
	TokenURI     string            `option:"token-uri" doc:"The token server, or the file: URL of a token. Its tokens replace username and password."`
	ClientID     string            `option:"client-id" doc:"The client's name at the token server."`
	ClientSecret string            `option:"client-secret,secret" doc:"Its secret."`
	Scope        []string          `option:"scope" doc:"The scopes to ask for."`
	Parameters   map[string]string `option:"parameters,secret" doc:"Further fields of the request, such as audience."`
	Bundle       string            `option:"ssl.bundle" doc:"The bundle for TLS to the token server."`
}

// springOptions are the rest of what Spring Boot reads under spring.rabbitmq.
type springOptions struct {
	_ sdk.Ignored `option:"ssl.key-store-type" alias:"ssl.trust-store-type" doc:"A store's content shows its type."`
	_ sdk.Ignored `option:"ssl.key-store-algorithm" alias:"ssl.trust-store-algorithm" doc:"It picks a Java provider."`
	_ sdk.Ignored `option:"publisher-confirm-type" alias:"publisher-confirms" doc:"Every send is confirmed."`
	_ sdk.Ignored `option:"publisher-returns" doc:"Unroutable messages are refused unless producer.allow-unroutable is set."`
	_ sdk.Ignored `option:"channel-rpc-timeout" doc:"The caller's deadline bounds each call."`
	_ sdk.Ignored `option:"max-inbound-message-body-size" doc:"The host's limit on message size applies."`
	_ sdk.Ignored `option:"cache" doc:"Each binding keeps its own channel."`
	_ sdk.Ignored `option:"dynamic" doc:"Use a binding's declare-exchange and bind-queue."`
	_ sdk.Ignored `option:"listener" doc:"Bindings do not read it, in Spring either. Use their acknowledge-mode, prefetch and max-attempts."`
	_ sdk.Ignored `option:"template" doc:"The host sends unconfirmed messages again until the caller's deadline."`
	_ sdk.Ignored `option:"stream" doc:"The stream protocol is not used."`
}

// Binder holds the options that all bindings share.
type Binder struct {
	connectionOptions // first, for DeclareBinder

	AuthMechanism    string   `option:"auth-mechanism" default:"plain" choices:"plain,external" doc:"Log in with the password, or with the client certificate."`
	OAuth            OAuth    `option:"oauth2"`
	NamePrefix       string   `option:"connection-name-prefix" default:"streamhost" doc:"Starts the names that the broker shows for connections."`
	CompressionLevel int      `option:"compression-level" default:"1" doc:"The gzip level of outputs that compress, from 0 to 9."`
	Nodes            []string `option:"nodes" doc:"The node name at each of addresses. A consumer then connects to the node that holds its queue."`
	AdminAddresses   []string `option:"admin-addresses,secret" doc:"The management URLs that are asked where a queue is."`
	OverrideCloud    bool     `option:"override-cloud-connectors" alias:"spring.cloud.stream.override-cloud-connectors" default:"false" doc:"Use these options even when VCAP_SERVICES has a RabbitMQ service."`
}

// DeclareBinder lists the options of [Binder], with Spring's names for them.
func DeclareBinder() []sdk.Option {
	type spring struct {
		Rest springOptions `option:"spring.rabbitmq"`
	}
	options := sdk.OptionsOf[Binder]()
	for i := range sdk.OptionsOf[connectionOptions]() {
		options[i].Aliases = []string{SpringPrefix + "." + options[i].Name}
	}
	return slices.Concat(options, sdk.OptionsOf[spring](), keystore.BundleOptions())
}

// DecodeBinder reads and checks a binder's options.
func DecodeBinder(set sdk.Options) (options Binder, err error) {
	// A program that opens the binder itself may use Spring's names too.
	short := sdk.Options{}
	for key, value := range set {
		short[strings.TrimPrefix(key, SpringPrefix+".")] = value
	}
	if err := errors.Join(short.Decode(&options), short.Decode(&springOptions{})); err != nil {
		return options, err
	}
	switch {
	case options.CompressionLevel < -1 || options.CompressionLevel > 9:
		err = Invalid("compression-level must be from 0 to 9")
	case options.AuthMechanism == "external" && options.OAuth.TokenURI != "":
		err = Invalid("auth-mechanism external logs in with a certificate; remove it or oauth2.token-uri")
	case options.ChannelMax < 0 || options.ChannelMax > 65535:
		err = Invalid("spring.rabbitmq.requested-channel-max must be from 0 to 65535")
	}
	return options, err
}

// Invalid returns an error that only a change of configuration can mend.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrInvalid, fmt.Errorf(format, args...))
}
