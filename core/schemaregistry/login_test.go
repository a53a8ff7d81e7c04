package schemaregistry_test

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk/keystore"
)

const secret = "s3cr3t/+Zq"

// guard puts TLS and a login before the registry, makes URL its own, and returns the file of its certificate.
func (r *rig) guard(config *tls.Config, admits func(*http.Request) bool) (authority string) {
	g := r.newGate()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, password, _ := request.BasicAuth()
		switch {
		case request.URL.Path == "/token" && (request.FormValue("client_secret") == secret):
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":1}`, secret)
		case request.URL.Path != "/token" && admits(request):
			request.Header.Del("Authorization")
			g.ServeHTTP(w, request)
		default:
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error_code":401,"message":"not %s%s"}`, password, request.Header.Get("Authorization")+request.FormValue("client_secret"))
		}
	}))
	server.TLS, server.Config.ErrorLog = config, log.New(&r.log, "", 0)
	server.StartTLS()
	r.Cleanup(server.Close)
	r.url, authority = server.URL, filepath.Join(r.TempDir(), "ca.pem")
	testkit.Must(r, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return authority
}

func hasAPIKey(request *http.Request) bool {
	user, password, _ := request.BasicAuth()
	return user == "key" && password == secret
}

func TestLogins(t *testing.T) {
	t.Parallel()
	certificates, err := testbroker.NewCertificates(t.TempDir())
	testkit.Must(t, err)
	ca, err := os.ReadFile(certificates.CA)
	testkit.Must(t, err)
	clients, err := keystore.Authorities(ca, "")
	testkit.Must(t, err)
	hasToken := func(request *http.Request) bool { return request.Header.Get("Authorization") == "Bearer "+secret }
	anyone := func(*http.Request) bool { return true }
	const oauth = "bearer.auth.issuer.endpoint.url=URL/token bearer.auth.client.id=app bearer.auth.client.secret="
	for name, c := range map[string]struct {
		right, wrong, setting string
		admits                func(*http.Request) bool
		tls                   *tls.Config
	}{
		"basic":  {right: "basic.auth.user.info=key:" + secret, wrong: "basic.auth.user.info=key:x" + secret, setting: "basic.auth.user.info", admits: hasAPIKey},
		"in URL": {right: "schema.registry.url=https://key:s3cr3t%2F+Zq@HOST", wrong: "schema.registry.url=https://key:s3cr3t@HOST", setting: "schema.registry.url", admits: hasAPIKey},
		"bearer": {right: "bearer.auth.token=" + secret, wrong: "bearer.auth.token=x" + secret, setting: "bearer.auth.token", admits: hasToken},
		"OAuth":  {right: oauth + secret, wrong: oauth + "x" + secret, setting: "bearer.auth.client.secret", admits: hasToken},
		"trust":  {wrong: "schema.registry.ssl.truststore.location=" + certificates.CA, setting: "schema.registry.ssl.truststore", admits: anyone},
		"mutual TLS": {
			right:   "schema.registry.ssl.keystore.certificate.chain=" + certificates.ClientCert + " schema.registry.ssl.keystore.key=" + certificates.ClientKey,
			setting: "schema.registry.ssl.keystore", admits: anyone,
			tls: &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients, MaxVersion: tls.VersionTLS12},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			header, authority := r.register(r.name+"-value", sr.TypeAvro, itemSchema), r.guard(c.tls, c.admits)
			pairsOf := func(settings string) (pairs []string) {
				settings = strings.NewReplacer("URL", r.url, "HOST", strings.TrimPrefix(r.url, "https://")).Replace(settings)
				for _, setting := range append([]string{"schema.registry.ssl.truststore.location=" + authority}, strings.Fields(settings)...) {
					pairs = append(pairs, "streamhost.default.serialization."+setting)
				}
				return pairs
			}
			host := func(settings string) *core.Host { return r.host(bindings, pairsOf(settings)...) }
			h := host(c.right)
			got, out := collect[item](h, "check"), core.Output[item](h, "out")
			r.start(h)
			testkit.Must(t, out.Send(t.Context(), item{3}))
			wantEqual(t, awaitAll(t, got, 1)[0].Payload.N, 3)

			sender := host(c.wrong)
			core.Output[item](sender, "out")
			refusal := sender.Start(t.Context())
			testkit.WantError(t, refusal, nil, c.setting)

			receiver := host(c.wrong)
			collect[item](receiver, "in")
			raw := core.Output[[]byte](receiver, "raw")
			r.start(receiver)
			testkit.Must(t, raw.Send(t.Context(), itemBody(header, 1)))
			awaitNotReady(t, receiver, c.setting)

			cfg, err := config.Load(config.NoSearch(), config.Set(pairsOf(c.right)...))
			testkit.Must(t, err)
			if shown := fmt.Sprint(refusal, receiver.Ready(t.Context()), r.log.String(), cfg.Summary()); strings.Contains(shown, "s3cr3t") {
				t.Errorf("the secret is in %s", shown)
			}
		})
	}
}

func TestTheManualsRecipeForAPIKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	page, err := os.ReadFile("../../docs/schemas.md")
	testkit.Must(t, err)
	recipe := string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1])
	authority := r.guard(nil, hasAPIKey)
	user, password := testbroker.KafkaLogin(t)
	r.on("kafka")
	h := r.host(strings.NewReplacer(
		"broker.example.com:9092", testbroker.KafkaSASLSSL(t), "https://registry.example.com", "URL",
		"${KAFKA_KEY}", user, "${KAFKA_SECRET}", password, "destination: orders", "destination: NAME", "group: billing", "group: NAME",
	).Replace(recipe), "streamhost.default-binder=kafka", "spring.kafka.properties.schema.registry.ssl.truststore.location="+authority,
		"spring.kafka.properties.ssl.truststore.location="+testbroker.TLS(t).CA)
	got, out := collect[item](h, "bill"), core.Output[item](h, "place")
	r.start(h)
	testkit.Must(t, out.Send(t.Context(), item{3}))
	wantEqual(t, awaitAll(t, got, 1)[0].Payload.N, 3)
	_, err = r.api.SchemaByVersion(t.Context(), r.name+"-value", 1)
	testkit.Must(t, err)
}
