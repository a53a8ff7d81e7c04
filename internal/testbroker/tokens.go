package testbroker

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"
)

// TokenServer issues signed JWTs over HTTPS, to the client [User] with the secret [Password].
type TokenServer struct {
	// URL is the token endpoint.
	URL string
	// Issued counts the tokens.
	Issued atomic.Int32
	// Down makes it answer with status 503.
	Down atomic.Bool

	life           time.Duration
	key            *rsa.PrivateKey
	jwks, keyAsPEM string // files with the public key
}

// NewTokenServer starts a server with the certificates' own, which stops with the test.
func NewTokenServer(t testing.TB, certificates Certificates, life time.Duration) *TokenServer {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	s := &TokenServer{life: life, key: key, jwks: filepath.Join(dir, "jwks.json"), keyAsPEM: filepath.Join(dir, "key.pem")}
	public, keyErr := x509.MarshalPKIXPublicKey(key.Public())
	secure, identityErr := certificates.ServerConfig()
	if err := errors.Join(keyErr, identityErr,
		writeLines(s.keyAsPEM, string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}))),
		writeLines(s.jwks, fmt.Sprintf(`{"keys":[{"kty":"RSA","kid":"test","alg":"RS256","use":"sig","e":"AQAB","n":%q}]}`, jwtPart(key.N.Bytes()))),
	); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", s.issue)
	server := httptest.NewUnstartedServer(mux)
	server.TLS, server.Config.ErrorLog = secure, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	s.URL = server.URL + "/token"
	return s
}

func jwtPart(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

func (s *TokenServer) issue(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	id, secret, _ := r.BasicAuth()
	switch {
	case s.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case id != User || secret != Password || r.FormValue("grant_type") != "client_credentials":
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, "not the secret: "+secret+r.FormValue("client_secret"))
	default:
		s.Issued.Add(1)
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":%d}`, s.Token(r.FormValue("scope"), s.life), int(s.life.Seconds()))
	}
}

// Token signs one for both brokers.
func (s *TokenServer) Token(scope string, life time.Duration) string {
	now := time.Now()
	claims, _ := json.Marshal(map[string]any{
		"iss": "test", "sub": User, "aud": []string{"kafka", "rabbitmq"}, "scope": scope, "jti": rand.Text(), "iat": now.Unix(), "exp": now.Add(life).Unix(),
	})
	signed := jwtPart([]byte(`{"alg":"RS256","typ":"JWT","kid":"test"}`)) + "." + jwtPart(claims)
	digest := sha256.Sum256([]byte(signed))
	signature, _ := rsa.SignPKCS1v15(nil, s.key, crypto.SHA256, digest[:]) // fails only for a bad key
	return signed + "." + jwtPart(signature)
}

// TrustOnKafka makes the SASL_SSL listener of a secure Kafka, from 3.5 on, check OAUTHBEARER logins against this server's key.
func (s *TokenServer) TrustOnKafka(opts *Options) {
	const listener, classes = "listener.name.sasl_ssl.oauthbearer.sasl.", "org.apache.kafka.common.security.oauthbearer."
	keys := "file:" + filepath.ToSlash(s.jwks)
	opts.JavaFlags = append(opts.JavaFlags, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+keys)
	opts.Config = append(opts.Config,
		listener+"jaas.config="+classes+"OAuthBearerLoginModule required;",
		listener+"server.callback.handler.class="+classes+"OAuthBearerValidatorCallbackHandler",
		"sasl.oauthbearer.jwks.endpoint.url="+keys, "sasl.oauthbearer.expected.audience=kafka",
		"sasl.oauthbearer.expected.issuer=test", "sasl.oauthbearer.clock.skew.seconds=0",
	)
}

// TrustOnRabbit makes a RabbitMQ accept this server's tokens, beside its own users.
func (s *TokenServer) TrustOnRabbit(opts *Options) {
	opts.Plugins = append(opts.Plugins, "rabbitmq_auth_backend_oauth2")
	opts.Config = append(opts.Config,
		"auth_backends.1 = internal", "auth_backends.2 = rabbit_auth_backend_oauth2",
		"auth_oauth2.resource_server_id = rabbitmq", "auth_oauth2.signing_keys.test = "+s.keyAsPEM,
	)
}
