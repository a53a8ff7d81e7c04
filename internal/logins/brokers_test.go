package logins_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestLogins(t *testing.T) {
	together(t, map[string]func(*testing.T){"kafka": testKafka, "rabbit": testRabbit})
}

func oauthSettings(tokens *testbroker.TokenServer) []string {
	return []string{"TOKEN_URL=" + tokens.URL, "CLIENT_ID=" + testbroker.User, "CLIENT_SECRET=" + testbroker.Password}
}

func wantRenewals(t *testing.T, what string, issued int, began time.Time) {
	t.Helper()
	// Each serves for about half of its life, however many connections there are.
	if lives := float64(time.Since(began)) / float64(*life); issued < 4 || float64(issued) > 3*lives {
		t.Errorf("%d %s were issued in %.1f lives", issued, what, lives)
	}
}

func testKafka(t *testing.T) {
	if testbroker.KafkaBefore("3.5") {
		t.Skip("checking tokens needs Kafka 3.5")
	}
	kdc, tokens := testbroker.PrivateKDC(t, *life), testbroker.NewTokenServer(t, certificates, *life)
	t.Setenv("KRB5_CONFIG", kdc.Config)
	options := testbroker.SecureWith(certificates)
	options.JavaFlags = []string{"-Dorg.slf4j.simpleLogger.log.kafka.network.Processor=debug"}
	options.Config = []string{
		"listener.name.sasl_ssl.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER,GSSAPI", "listener.name.ssl.ssl.client.auth=required",
		fmt.Sprint("connections.max.reauth.ms=", life.Milliseconds()),
	}
	kdc.TrustOnKafka(&options)
	tokens.TrustOnKafka(&options)
	cluster := testbroker.PrivateKafka(t, options)
	broker := cluster.Nodes[0]

	const property = "spring.kafka.properties."
	on := func(section string) recipe {
		return recipe{section: section, binder: "kafka", settings: []string{"BROKERS=" + cluster.Env[testbroker.EnvKafkaSASLSSL]}}
	}
	apiKey := on("API keys").with("API_KEY="+cluster.Env[testbroker.EnvKafkaUser], "API_SECRET="+cluster.Env[testbroker.EnvKafkaPassword])
	oauth := on("OAuth on Kafka").with(oauthSettings(tokens)...)
	kerberos := on("Kerberos").with("KEYTAB="+kdc.KeyTab, "PRINCIPAL="+testbroker.Principal)
	mutual := on("Certificates").with("BROKERS=" + cluster.Env[testbroker.EnvKafkaSSL])
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "file")
		testkit.Must(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	cached := func(path string) recipe {
		return kerberos.with(property+"sasl.mechanism=", property+`sasl.jaas.config=Krb5LoginModule required useTicketCache=true ticketCache="`+path+`";`)
	}
	together(t, map[string]func(*testing.T){
		"wrong API secret":    apiKey.with("API_SECRET="+wrongSecret).refused(sdk.ErrInvalid, "sasl.jaas.config"),
		"wrong client secret": oauth.with("CLIENT_SECRET="+wrongSecret).refused(sdk.ErrInvalid, "clientSecret in sasl.jaas.config"),
		"wrong token server":  oauth.with("TOKEN_URL="+testbroker.NewTokenServer(t, certificates, *life).URL).refused(sdk.ErrInvalid, "token.endpoint.url"),
		"stale keytab":        kerberos.with("KEYTAB="+kdc.StaleKeyTab).refused(sdk.ErrInvalid, "keyTab"),
		"damaged keytab":      kerberos.with("KEYTAB="+file("\x05\x02\x00\x00\x01\x00"+wrongSecret)).refused(sdk.ErrInvalid, "keyTab"),
		"wrong principal":     kerberos.with("PRINCIPAL=nobody").refused(sdk.ErrInvalid, "principal"),
		"wrong service":       kerberos.with(property+"sasl.kerberos.service.name=other").refused(sdk.ErrInvalid, "sasl.kerberos.service.name"),
		"short ticket cache":  cached(file("\x05\x04")).refused(nil, "ticketCache"),
		"wrong certificate":   mutual.with(stranger(t)).refused(nil, "keystore of broker in spring.ssl.bundle"),
		"token in a file": func(t *testing.T) {
			oauth.with("TOKEN_URL=file:" + file(tokens.Token("orders", time.Hour)+"\n")).run(t)
		},
		"ticket cache": func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "cache")
			keepFresh(t, func() error { return kdc.Kinit(context.Background(), path) })
			cached(path).run(t)
		},
		"Kerberos in the plugin program": func(t *testing.T) {
			program := kerberos
			program.asProgram = true
			program.run(t)
		},
	})

	const expired = "Disconnecting expired channel"
	expiredBefore, tokensBefore, ticketsBefore := strings.Count(broker.Log(), expired), tokens.Issued.Load(), kdc.Issued()
	began := time.Now()
	hold := func(t *testing.T, r recipe) *application {
		a := r.run(t)
		generations := func() int { return strings.Count(broker.Log(), "Stabilized group "+a.name+" generation") }
		before := generations()
		a.hold()
		if after := generations(); before == 0 || after != before {
			t.Errorf("the group went from generation %d to %d", before, after)
		}
		return a
	}
	together(t, map[string]func(*testing.T){
		"API key holds": func(t *testing.T) { hold(t, apiKey) },
		"SCRAM holds":   func(t *testing.T) { hold(t, apiKey.with(property+"sasl.mechanism=SCRAM-SHA-512")) },
		"OAuth holds": func(t *testing.T) {
			a := hold(t, oauth)
			wantRenewals(t, "tokens", int(tokens.Issued.Load()-tokensBefore), began)
			if count := strings.Count(broker.Log(), expired) - expiredBefore; count > 0 {
				t.Errorf("the broker hung up on %d connections whose logins had expired", count)
			}
			a.outlastOutage(tokens)
		},
		"Kerberos holds": func(t *testing.T) {
			hold(t, kerberos)
			wantRenewals(t, "tickets", kdc.Issued()-ticketsBefore, began)
		},
		"mutual TLS holds": func(t *testing.T) {
			a := hold(t, mutual.with(rotating(t)))
			for range 3 { // stopping cuts the connection of a fetch, so the next needs a valid certificate
				testkit.Must(t, errors.Join(a.StopBinding(t.Context(), "in"), a.StartBinding(t.Context(), "in")))
				a.load(0)
			}
		},
	})
}

func testRabbit(t *testing.T) {
	tokens := testbroker.NewTokenServer(t, certificates, *life)
	options := testbroker.SecureWith(certificates)
	tokens.TrustOnRabbit(&options)
	cluster := testbroker.PrivateRabbit(t, options)
	_, secure, _ := strings.Cut(cluster.Env[testbroker.EnvRabbitTLS], "@")
	oauth := recipe{section: "OAuth on RabbitMQ", binder: "rabbit", settings: oauthSettings(tokens)}.with("BROKERS=amqps://" + secure)
	mutual := recipe{section: "Certificates", binder: "rabbit"}.with("BROKERS=" + secure)
	together(t, map[string]func(*testing.T){
		"wrong client secret": oauth.with("CLIENT_SECRET="+wrongSecret).refused(sdk.ErrInvalid, "oauth2.client-id and client-secret"),
		"wrong token server":  oauth.with("TOKEN_URL="+testbroker.NewTokenServer(t, certificates, *life).URL).refused(sdk.ErrInvalid, "oauth2.token-uri"),
		"wrong certificate":   mutual.with(stranger(t)).refused(sdk.ErrInvalid, "spring.ssl.bundle.pem.broker.keystore"),
		"OAuth holds": func(t *testing.T) {
			began := time.Now()
			a := oauth.run(t)
			a.hold()
			wantRenewals(t, "tokens", int(tokens.Issued.Load()), began)
			// A busy channel goes on for a while with an expired token, so only the broker's word shows a renewal.
			if count := strings.Count(cluster.Nodes[0].Log(), "updated secret"); count < 3 {
				t.Errorf("the broker took %d new tokens on open connections", count)
			}
			a.outlastOutage(tokens)
		},
		"mutual TLS holds": func(t *testing.T) {
			a := mutual.with(rotating(t)).run(t)
			a.hold()
			must(cluster.Ctl(t.Context(), "close_all_user_connections", "guest", "new ones need a valid certificate"))
			testkit.Eventually(t, "the connections have ended", func() bool { return strings.Contains(a.log.String(), "binding lost") })
			a.load(0)
		},
	})
}
