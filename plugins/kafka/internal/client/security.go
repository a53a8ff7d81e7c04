package client

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/plugins/kafka/internal/login"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// security holds the client properties for TLS and SASL.
type security struct {
	Protocol string `option:"security.protocol" choices:"PLAINTEXT,SSL,SASL_PLAINTEXT,SASL_SSL" doc:"What the broker's listener speaks. It must be set if a store or a login is; otherwise it is PLAINTEXT."`
	login.Properties

	Bundle        string `option:"ssl.bundle" doc:"The name of a bundle under spring.ssl.bundle, which replaces the stores below."`
	TrustStore    string `option:"ssl.truststore.location" doc:"A PEM, PKCS #12 or JKS file of authorities, instead of the system's."`
	TrustPassword string `option:"ssl.truststore.password,secret" doc:"Its password."`
	TrustPEM      string `option:"ssl.truststore.certificates" doc:"The authorities, as PEM text."`
	TrustType     string `option:"ssl.truststore.type" choices:"PEM,PKCS12,JKS" doc:"The file's content decides."`
	KeyStore      string `option:"ssl.keystore.location" doc:"A PEM, PKCS #12 or JKS file with the client's certificate and key."`
	StorePassword string `option:"ssl.keystore.password,secret" doc:"Its password."`
	KeyPassword   string `option:"ssl.key.password,secret" doc:"The password of the key, if that is another."`
	KeyPEM        string `option:"ssl.keystore.key,secret" doc:"The client's key, as PEM text."`
	ChainPEM      string `option:"ssl.keystore.certificate.chain" doc:"The client's certificates, as PEM text."`
	KeyType       string `option:"ssl.keystore.type" choices:"PEM,PKCS12,JKS" doc:"As ssl.truststore.type."`
	Identify      string `option:"ssl.endpoint.identification.algorithm" default:"https" doc:"If empty, the broker's certificate may be for another host name. It must still be trusted."`
	Versions      string `option:"ssl.enabled.protocols" default:"TLSv1.2,TLSv1.3" doc:"The versions of TLS to allow, from 1.2 up."`
	Newest        string `option:"ssl.protocol" default:"TLSv1.3" choices:"TLS,TLSv1.2,TLSv1.3" doc:"The newest version of TLS to use."`

	_ sdk.Ignored `option:"ssl.keymanager.algorithm" alias:"ssl.trustmanager.algorithm,ssl.secure.random.implementation" doc:"It picks a Java implementation."`
}

// DropUnusedSecurity removes the TLS and SASL properties that are blank, or that
// security.protocol leaves unused, so that a shared file can hold any value there.
func DropUnusedSecurity(merged sdk.Options, warn func(string)) {
	protocol := strings.ToUpper(strings.TrimSpace(merged["security.protocol"]))
	for name, value := range merged {
		family, _, _ := strings.Cut(name, ".")
		switch {
		case family != "ssl" && family != "sasl" && family != "security", name == "ssl.endpoint.identification.algorithm":
		case strings.TrimSpace(value) == "":
			delete(merged, name)
		case family == "security" || strings.Contains(protocol, strings.ToUpper(family)):
		case !slices.Contains(credentialProperties, name):
			delete(merged, name)
			warn("the client property " + name + " has no effect, because security.protocol is " + cmp.Or(protocol, "PLAINTEXT"))
		}
	}
}

// credentialProperties show that someone means to use TLS or SASL.
var credentialProperties = []string{
	"sasl.jaas.config", "sasl.oauthbearer.client.credentials.client.secret", "ssl.bundle",
	"ssl.truststore.location", "ssl.truststore.certificates", "ssl.keystore.location", "ssl.keystore.key",
}

// secure prepares TLS and the login, where the protocol has them.
func (c *Cluster) secure(jaas map[string]string, binder sdk.Config) (err error) {
	usesTLS, usesSASL := strings.HasSuffix(c.Protocol, "SSL"), strings.HasPrefix(c.Protocol, "SASL")
	hasStore := c.Bundle+c.TrustStore+c.TrustPEM+c.KeyStore+c.KeyPEM != ""
	if hasStore && !usesTLS || c.Given(jaas) && !usesSASL {
		if c.Protocol == "" {
			return Invalid("TLS or SASL is configured but not turned on; set security.protocol to SSL, SASL_SSL or SASL_PLAINTEXT")
		}
		binder.Logger.Warn("some TLS or SASL settings have no effect, because security.protocol is " + c.Protocol)
	}
	if usesSASL {
		if c.login, err = login.New(c.Properties, jaas, binder.Logger); err != nil {
			return err
		}
	}
	if !usesTLS {
		return nil
	}
	stores, err := c.stores(binder.Options)
	if err == nil {
		c.certificates, err = stores.Open(binder.Logger)
	}
	return err
}

func (s *security) stores(binder sdk.Options) (stores keystore.Stores, err error) {
	stores.Trust = keystore.Store{
		Setting:  "ssl.truststore.location or .certificates, with ssl.truststore.password",
		Location: cmp.Or(s.TrustStore, s.TrustPEM), Password: s.TrustPassword,
	}
	stores.Key = keystore.Store{
		Setting:  "ssl.keystore.location or .key, with ssl.keystore.password or ssl.key.password",
		Location: s.KeyStore, Password: s.StorePassword, KeyPassword: s.KeyPassword,
	}
	if s.KeyStore == "" {
		stores.Key.Location, stores.Key.PrivateKey = s.ChainPEM, s.KeyPEM
	}
	if s.Bundle != "" {
		stores, err = keystore.Bundle(binder, s.Bundle)
	}
	if err == nil && !stores.Allow(s.Versions, s.Newest) {
		err = Invalid("ssl.enabled.protocols and ssl.protocol must allow TLSv1.2 or TLSv1.3")
	}
	return stores, err
}

// storeSetting names where the "truststore" or the "keystore" is set.
func (s *security) storeSetting(store string) string {
	if s.Bundle != "" {
		return "the " + store + " of " + s.Bundle + " in spring.ssl.bundle"
	}
	return "ssl." + store + ".location"
}

// tlsConfig is for one connection, so that renewed certificates take effect.
func (c *Cluster) tlsConfig(address string) *tls.Config {
	config := c.certificates.Config()
	config.ServerName = hostOf(address)
	if strings.TrimSpace(c.Identify) == "" {
		keystore.SkipHostName(config)
	}
	return config
}
