package client

import (
	"cmp"
	"crypto/tls"
	"regexp"
	"slices"
	"strings"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// security holds the client properties for TLS and SASL.
type security struct {
	Protocol  string `option:"security.protocol" choices:"PLAINTEXT,SSL,SASL_PLAINTEXT,SASL_SSL" doc:"What the broker's listener speaks. It must be set if a store or a login is; otherwise it is PLAINTEXT."`
	Mechanism string `option:"sasl.mechanism" choices:"PLAIN,SCRAM-SHA-256,SCRAM-SHA-512" doc:"How to log in."`
	JAAS      string `option:"sasl.jaas.config,secret" doc:"A login module with a username and a password."`

	TrustStore    string `option:"ssl.truststore.location" doc:"A PEM or PKCS #12 file of authorities, instead of the system's."`
	TrustPassword string `option:"ssl.truststore.password,secret" doc:"Its password."`
	TrustPEM      string `option:"ssl.truststore.certificates" doc:"The authorities, as PEM text."`
	TrustType     string `option:"ssl.truststore.type" choices:"PEM,PKCS12,JKS" doc:"The file's content decides. Java's JKS type also covers PKCS #12 files; a true JKS file is refused."`
	KeyStore      string `option:"ssl.keystore.location" doc:"A PEM or PKCS #12 file with the client's certificate and key."`
	StorePassword string `option:"ssl.keystore.password,secret" doc:"Its password."`
	KeyPassword   string `option:"ssl.key.password,secret" doc:"Its password, if ssl.keystore.password is not set."`
	KeyPEM        string `option:"ssl.keystore.key,secret" doc:"The client's key, as unencrypted PEM text."`
	ChainPEM      string `option:"ssl.keystore.certificate.chain" doc:"The client's certificates, as PEM text."`
	KeyType       string `option:"ssl.keystore.type" choices:"PEM,PKCS12,JKS" doc:"As ssl.truststore.type."`
	Identify      string `option:"ssl.endpoint.identification.algorithm" default:"https" doc:"If empty, the broker's certificate may be for another host name. It must still be trusted."`
	Versions      string `option:"ssl.enabled.protocols" default:"TLSv1.2,TLSv1.3" doc:"The versions of TLS to allow, from 1.2 up."`
	Newest        string `option:"ssl.protocol" default:"TLSv1.3" choices:"TLS,TLSv1.2,TLSv1.3" doc:"The newest version of TLS to use."`

	_ sdk.Refused `option:"ssl.bundle" doc:"Name the files in ssl.trust-store-location and ssl.key-store-location instead."`

	_ sdk.Ignored `option:"ssl.keymanager.algorithm" alias:"ssl.trustmanager.algorithm,ssl.secure.random.implementation" doc:"It picks a Java implementation."`
	_ sdk.Ignored `option:"sasl.kerberos.service.name" doc:"Kerberos is not used."`

	username, password string
}

func (s *security) usesTLS() bool  { return strings.HasSuffix(s.Protocol, "SSL") }
func (s *security) usesSASL() bool { return strings.HasPrefix(s.Protocol, "SASL") }

var (
	jaasOption = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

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
var credentialProperties = []string{"sasl.jaas.config", "ssl.truststore.location", "ssl.truststore.certificates", "ssl.keystore.location", "ssl.keystore.key"}

// Resolve checks that the settings agree, and finds the credentials.
func (s *security) Resolve(login map[string]string, warn func(string)) error {
	if s.JAAS != "" {
		login = map[string]string{}
		for _, match := range jaasOption.FindAllStringSubmatch(s.JAAS, -1) {
			login[match[1]] = jaasEscape.ReplaceAllString(match[2]+match[3], "$1") + match[4]
		}
	}
	s.username, s.password = login["username"], login["password"]
	_, named := login["username"]
	hasLogin := s.username+s.password != "" || s.JAAS != "" && !named
	hasStore := s.TrustStore+s.TrustPEM+s.KeyStore+s.KeyPEM != ""
	if hasStore && !s.usesTLS() || hasLogin && !s.usesSASL() {
		if s.Protocol == "" {
			return Invalid("TLS or SASL is configured but not turned on; set security.protocol to SSL, SASL_SSL or SASL_PLAINTEXT")
		}
		warn("some TLS or SASL settings have no effect, because security.protocol is " + s.Protocol)
	}
	switch {
	case !s.usesSASL():
		return nil
	case s.Mechanism == "":
		return Invalid("set sasl.mechanism to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512; Java's default, GSSAPI, is not supported")
	case s.username == "" || s.password == "":
		return Invalid(`sasl.jaas.config needs a login such as: PlainLoginModule required username="..." password="...";`)
	case strings.EqualFold(login["tokenauth"], "true"):
		return Invalid("sasl.jaas.config: delegation tokens are not supported; use a SCRAM user")
	}
	return nil
}

func (s *security) configureSASL(config *sarama.Config) {
	sasl := &config.Net.SASL
	sasl.Enable, sasl.Mechanism = s.usesSASL(), sarama.SASLMechanism(s.Mechanism)
	sasl.User, sasl.Password = s.username, s.password
	hash := scram.SHA256
	if s.Mechanism == sarama.SASLTypeSCRAMSHA512 {
		hash = scram.SHA512
	}
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: hash} }
}

type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin leaves the password as it is written, since Kafka does not apply SASLprep.
func (c *scramClient) Begin(username, password, authzID string) error {
	client, err := c.hash.NewClientUnprepped(username, password, authzID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

// tlsConfig reads the stores. It returns nil if the protocol has no TLS.
func (s *security) tlsConfig() (*tls.Config, error) {
	if !s.usesTLS() {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13}
	if !strings.Contains(s.Versions, "TLSv1.2") {
		config.MinVersion = tls.VersionTLS13
	}
	if !strings.Contains(s.Versions, "TLSv1.3") || s.Newest == "TLSv1.2" {
		config.MaxVersion = tls.VersionTLS12
	}
	if config.MinVersion > config.MaxVersion {
		return nil, Invalid("ssl.enabled.protocols and ssl.protocol must allow TLSv1.2 or TLSv1.3")
	}
	store, err := readStore(s.TrustStore, s.TrustPEM)
	if len(store) > 0 {
		config.RootCAs, err = keystore.Authorities(store, s.TrustPassword)
	}
	if err != nil {
		return nil, Invalid("ssl.truststore.location or .certificates, with ssl.truststore.password: %w", err)
	}
	store, err = readStore(s.KeyStore, s.ChainPEM+"\n"+s.KeyPEM)
	if len(store) > 0 {
		config.Certificates = make([]tls.Certificate, 1)
		config.Certificates[0], err = keystore.Identity(store, cmp.Or(s.StorePassword, s.KeyPassword))
	}
	if err != nil {
		return nil, Invalid("ssl.keystore.location or .key, with ssl.keystore.password: %w", err)
	}
	if strings.TrimSpace(s.Identify) == "" {
		keystore.SkipHostName(config)
	}
	return config, nil
}

// readStore returns the file at location, or else the text.
func readStore(location, text string) ([]byte, error) {
	if location != "" {
		return keystore.Read(location)
	}
	return []byte(strings.TrimSpace(text)), nil
}
