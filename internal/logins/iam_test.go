package logins_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	_ "github.com/streamhost/streamhost/plugins/kafka/mskiam"
	"github.com/streamhost/streamhost/sdk"
)

const (
	keyID, secretKey = "MADEUPKEYID", "made-up-secret-key"
	region           = "eu-north-1"
)

// keepAwayFromAWS leaves the AWS SDK nothing of this machine's, no instance metadata, and an STS on
// loopback that refuses. The Kafka plugin's manifest passes each of these variables on.
func keepAwayFromAWS(dir string) error {
	var errs []error
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			errs = append(errs, os.Unsetenv(name))
		}
	}
	absent := filepath.Join(dir, "absent")
	return errors.Join(append(errs,
		os.Setenv("AWS_EC2_METADATA_DISABLED", "true"), os.Setenv("AWS_ENDPOINT_URL_STS", httptest.NewServer(http.NotFoundHandler()).URL),
		os.Setenv("AWS_CONFIG_FILE", absent), os.Setenv("AWS_SHARED_CREDENTIALS_FILE", absent))...)
}

func useMadeUpKeys(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", keyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secretKey)
	t.Setenv("AWS_REGION", region)
}

// listener stands in for MSK as far as the login and the metadata.
func listener(t *testing.T, login *sarama.MockSaslAuthenticateResponse) *sarama.MockBroker {
	broker := sarama.NewMockBrokerListener(t, 1, must(tls.Listen("tcp", "127.0.0.1:0", must(certificates.ServerConfig()))))
	t.Cleanup(broker.Close)
	broker.SetHandlerByMap(map[string]sarama.MockResponse{
		"ApiVersionsRequest":      sarama.NewMockApiVersionsResponse(t).SetApiKeys([]sarama.ApiVersionsResponseKey{{ApiKey: 3, MaxVersion: 10}}),
		"SaslHandshakeRequest":    sarama.NewMockSaslHandshakeResponse(t).SetEnabledMechanisms([]string{sarama.SASLTypeOAuth}),
		"SaslAuthenticateRequest": login,
		"MetadataRequest":         sarama.NewMockMetadataResponse(t).SetBroker(broker.Addr(), 1),
	})
	return broker
}

// signedLogins checks each login's signature by AWS's published steps, and counts them and their connections.
func signedLogins(t *testing.T, broker *sarama.MockBroker, id, secret string) (logins, connections int) {
	t.Helper()
	for _, exchange := range broker.History() {
		switch request := exchange.Request.(type) {
		case *sarama.ApiVersionsRequest:
			connections++
		case *sarama.SaslHandshakeRequest:
			if request.Mechanism != sarama.SASLTypeOAuth {
				t.Errorf("the mechanism is %s", request.Mechanism)
			}
		case *sarama.SaslAuthenticateRequest:
			logins++
			token := strings.TrimSuffix(strings.TrimPrefix(string(request.SaslAuthBytes), "n,,\x01auth=Bearer "), "\x01\x01")
			signed := must(url.Parse(string(must(base64.RawURLEncoding.DecodeString(token)))))
			query := signed.Query()
			signature, date := query.Get("X-Amz-Signature"), query.Get("X-Amz-Date")
			query.Del("X-Amz-Signature")
			query.Del("User-Agent")
			scope := date[:8] + "/" + region + "/kafka-cluster/aws4_request"
			canonical := fmt.Appendf(nil, "GET\n/\n%s\nhost:kafka.%s.amazonaws.com\n\nhost\n%x", query.Encode(), region, sha256.Sum256(nil))
			key := []byte("AWS4" + secret)
			for _, part := range append(strings.Split(scope, "/"), fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, scope, sha256.Sum256(canonical))) {
				mac := hmac.New(sha256.New, key)
				mac.Write([]byte(part))
				key = mac.Sum(nil)
			}
			if hex.EncodeToString(key) != signature || query.Get("X-Amz-Credential") != id+"/"+scope || query.Get("Action") != "kafka-cluster:Connect" {
				t.Errorf("not a login of %s: %s", id, signed)
			}
		}
	}
	return logins, connections
}

func pinger(t *testing.T, broker *sarama.MockBroker, module string) sdk.Pinger {
	binder := must(kafka.Plugin.Open(t.Context(), sdk.Config{Logger: slog.New(slog.DiscardHandler), Options: sdk.Options{
		"brokers": broker.Addr(), "configuration[security.protocol]": "SASL_SSL", "configuration[sasl.mechanism]": "OAUTHBEARER",
		"configuration[sasl.login.callback.handler.class]": "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler",
		"configuration[sasl.jaas.config]":                  "OAuthBearerLoginModule required " + module + ";",
	}}))
	t.Cleanup(func() { _ = binder.Close(t.Context()) })
	return binder.(sdk.Pinger)
}

func TestIAMRenewsOnOneConnection(t *testing.T) {
	useMadeUpKeys(t)
	broker := listener(t, sarama.NewMockSaslAuthenticateResponse(t).SetSessionLifetimeMs(100))
	binder := pinger(t, broker, "")
	testkit.Eventually(t, "three sessions have ended", func() bool {
		testkit.Must(t, binder.Ping(t.Context()))
		logins, connections := signedLogins(t, broker, keyID, secretKey)
		if connections != 1 {
			t.Fatalf("%d connections were made", connections)
		}
		return logins > 3
	})
}

func TestIAMAssumesARoleOnce(t *testing.T) {
	useMadeUpKeys(t)
	var calls atomic.Int32
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		if r.FormValue("RoleArn") != "arn:aws:iam::000000000000:role/made-up" || r.FormValue("ExternalId") != "outside" {
			t.Errorf("asked for %v", r.Form)
		}
		fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLEKEYID</AccessKeyId><SecretAccessKey>role-secret</SecretAccessKey>
<SessionToken>session</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	}))
	defer sts.Close()
	t.Setenv("AWS_ENDPOINT_URL_STS", sts.URL)
	broker := listener(t, sarama.NewMockSaslAuthenticateResponse(t).SetSessionLifetimeMs(1))
	binder := pinger(t, broker, `awsRoleArn="arn:aws:iam::000000000000:role/made-up" awsRoleExternalId=outside`)
	testkit.Eventually(t, "it has logged in again", func() bool {
		testkit.Must(t, binder.Ping(t.Context()))
		logins, _ := signedLogins(t, broker, "ROLEKEYID", "role-secret")
		return logins > 1
	})
	if calls.Load() != 1 {
		t.Errorf("the role was assumed %d times", calls.Load())
	}
}

func TestIAMErrorsNameTheSetting(t *testing.T) {
	broker := listener(t, sarama.NewMockSaslAuthenticateResponse(t).SetError(sarama.ErrSASLAuthenticationFailed))
	testkit.WantError(t, pinger(t, broker, "").Ping(t.Context()), sdk.ErrInvalid, "AWS_REGION")
	t.Setenv("AWS_REGION", region)
	testkit.WantError(t, pinger(t, broker, "").Ping(t.Context()), nil, "AWS_ACCESS_KEY_ID", "AWS_EC2_METADATA_DISABLED")
	testkit.WantError(t, pinger(t, broker, "awsProfileName=absent").Ping(t.Context()), sdk.ErrInvalid, "awsProfileName")

	useMadeUpKeys(t)
	recipe{section: "Amazon MSK", binder: "kafka", asProgram: true}.with("BROKERS="+broker.Addr()).refused(sdk.ErrInvalid, "kafka-cluster:Connect", "AWS_ACCESS_KEY_ID")(t)
	if logins, _ := signedLogins(t, broker, keyID, secretKey); logins == 0 {
		t.Error("the plugin program did not log in")
	}
}
