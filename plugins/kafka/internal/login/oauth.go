package login

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk/credential"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// extensionForm is what RFC 7628 allows, so that no text can end a field of the message.
var extensionForm = regexp.MustCompile(`^[A-Za-z]+=[\x20-\x7e\t\r\n]+$`)

func newOAuth(p Properties, module module, log *slog.Logger) (*Login, error) {
	source := credential.OAuth{
		URL: p.TokenURL, URLSetting: "sasl.oauthbearer.token.endpoint.url",
		ClientID: cmp.Or(p.OAuthID, module.take("clientId")), ClientSecret: cmp.Or(p.OAuthSecret, module.take("clientSecret")),
		ClientSetting: "clientId and clientSecret in sasl.jaas.config", Scope: cmp.Or(p.OAuthScope, module.take("scope")),
		// As in Java, the token server's stores are options of the module, and not the brokers'.
		TLS: keystore.Stores{
			Trust: keystore.Store{
				Setting: "ssl.truststore.location in sasl.jaas.config", Password: module.take("ssl.truststore.password"),
				Location: cmp.Or(module.take("ssl.truststore.location"), module.take("ssl.truststore.certificates")),
			},
			Key: keystore.Store{
				Setting: "ssl.keystore.location in sasl.jaas.config", Location: module.take("ssl.keystore.location"),
				Password: module.take("ssl.keystore.password"), KeyPassword: module.take("ssl.key.password"),
			},
		},
	}
	module.drop("ssl.truststore.type", "ssl.keystore.type")
	if p.OAuthID+p.OAuthSecret != "" {
		source.ClientSetting = "sasl.oauthbearer.client.credentials.client.id and .secret"
	}
	var extensions string
	for _, key := range slices.Sorted(maps.Keys(module)) {
		name, isExtension := strings.CutPrefix(key, "extension_")
		if !isExtension {
			continue
		}
		field := name + "=" + module.take(key)
		if name == "auth" || !extensionForm.MatchString(field) {
			return nil, invalid("sasl.jaas.config: %s must have a name of letters, other than auth, and a value in ASCII", key)
		}
		extensions += field + "\x01"
	}
	tokens, err := source.Tokens(log)
	if err != nil {
		return nil, err
	}
	return &Login{
		Mechanism: sarama.SASLTypeOAuth,
		Begin: func(ctx context.Context, _ string) (Conversation, error) {
			token, err := tokens.Get(ctx)
			return bearer(token, extensions), err
		},
		Refused: func(string) string {
			tokens.Refused()
			return "that it trusts the tokens of sasl.oauthbearer.token.endpoint.url, and the scope and extensions in sasl.jaas.config"
		},
	}, nil
}

// bearer follows RFC 7628, by which a server that answers with anything has refused the token.
func bearer(token, extensions string) Conversation {
	return func(_ *sarama.Broker, exchange Exchange) error {
		objection, err := exchange([]byte("n,,\x01auth=Bearer " + token + "\x01" + extensions + "\x01"))
		if err == nil && len(objection) > 0 {
			return fmt.Errorf("%w: %.200q", sarama.ErrSASLAuthenticationFailed, objection)
		}
		return err
	}
}
