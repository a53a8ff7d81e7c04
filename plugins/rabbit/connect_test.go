package rabbit_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// proxy is a fault proxy, with the broker's URL that leads through it.
type proxy struct {
	*faultproxy.Proxy
	url string
}

func newProxy(t *testing.T, broker string) proxy {
	parsed := must(url.Parse(broker))(t)
	p := must(faultproxy.Listen("", parsed.Host))(t)
	t.Cleanup(p.Close)
	parsed.Host = p.Addr()
	return proxy{p, parsed.String()}
}

func ping(t *testing.T, options sdk.Options) error {
	binder, err := tryOpen(options)
	if err != nil {
		return err
	}
	defer func() { _ = binder.Close(context.Background()) }()
	return binder.(sdk.Pinger).Ping(t.Context())
}

func TestConnectionErrorsSayWhatToChange(t *testing.T) {
	broker := must(url.Parse(testbroker.Rabbit(t)))(t)
	t.Parallel()
	const secret = "not-the-password"
	down := newProxy(t, broker.String())
	down.Close()
	for name, test := range map[string]struct {
		options sdk.Options
		invalid bool
		words   []string
	}{
		"down": {sdk.Options{"addresses": "u:" + secret + "@" + down.Addr()}, false, []string{down.Addr(), "spring.rabbitmq.addresses"}},
		"password": {
			sdk.Options{"spring.rabbitmq.host": broker.Hostname(), "spring.rabbitmq.port": broker.Port(), "spring.rabbitmq.password": secret},
			true, []string{broker.Host, "spring.rabbitmq.password"},
		},
		"virtual host": {sdk.Options{"addresses": broker.String(), "virtual-host": "nowhere"}, true, []string{"nowhere", "virtual-host"}},
		"malformed":    {sdk.Options{"addresses": "amqp://u:" + secret}, true, []string{"entry 1"}},
		"no TLS there": {sdk.Options{"addresses": broker.String(), "ssl.enabled": "true"}, false, []string{"ssl.enabled"}},
	} {
		t.Run(name, func(t *testing.T) {
			err := ping(t, test.options)
			testkit.WantError(t, err, nil, test.words...)
			if errors.Is(err, sdk.ErrInvalid) != test.invalid || strings.Contains(err.Error(), secret) {
				t.Errorf("wrong kind of error, or it shows the secret: %v", err)
			}
		})
	}
}

func TestTLS(t *testing.T) {
	address, certificates := testbroker.RabbitTLS(t), testbroker.TLS(t)
	t.Parallel()
	strangers := must(testbroker.NewCertificates(t.TempDir()))(t)
	write := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "store")
		check(t, os.WriteFile(path, data, 0o600))
		return path
	}
	pemStore := func(c testbroker.Certificates) string {
		return write(append(must(os.ReadFile(c.ClientCert))(t), must(os.ReadFile(c.ClientKey))(t)...))
	}
	block, _ := pem.Decode(must(os.ReadFile(certificates.CA))(t))
	authority := []*x509.Certificate{must(x509.ParseCertificate(block.Bytes))(t)}
	client := must(tls.LoadX509KeyPair(certificates.ClientCert, certificates.ClientKey))(t)
	keyStore := write(must(pkcs12.Modern.Encode(client.PrivateKey, client.Leaf, authority, "k"))(t))
	trustStore := write(must(pkcs12.Modern.EncodeTrustStore(authority, "t"))(t))

	for name, test := range map[string]struct {
		options sdk.Options
		refusal string
	}{
		"trusted":             {sdk.Options{"ssl.trust-store": certificates.CA}, ""},
		"verified by default": {sdk.Options{}, "not trusted"},
		"wrong authority":     {sdk.Options{"ssl.trust-store": strangers.CA}, "not trusted"},
		"any name":            {sdk.Options{"ssl.trust-store": certificates.CA, "ssl.verify-hostname": "false"}, ""},
		"any name, untrusted": {sdk.Options{"ssl.trust-store": strangers.CA, "ssl.verify-hostname": "false"}, "not trusted"},
		"unchecked":           {sdk.Options{"ssl.validate-server-certificate": "false"}, ""},
		"client PEM":          {sdk.Options{"ssl.trust-store": certificates.CA, "ssl.key-store": pemStore(certificates), "auth-mechanism": "external"}, ""},
		"wrong client":        {sdk.Options{"ssl.trust-store": certificates.CA, "ssl.key-store": pemStore(strangers), "auth-mechanism": "external"}, "ssl.key-store"},
		"PKCS12": {sdk.Options{
			"ssl.trust-store": "file:" + trustStore, "ssl.trust-store-password": "t",
			"ssl.key-store": keyStore, "ssl.key-store-password": "k", "auth-mechanism": "external",
		}, ""},
		"store password": {sdk.Options{"ssl.key-store": keyStore}, "password"},
		"JKS":            {sdk.Options{"ssl.key-store": write([]byte{0xfe, 0xed, 0xfe, 0xed})}, "as JKS"},
	} {
		t.Run(name, func(t *testing.T) {
			test.options["addresses"] = address
			if err := ping(t, test.options); test.refusal == "" {
				check(t, err)
			} else {
				testkit.WantError(t, err, sdk.ErrInvalid, test.refusal)
			}
		})
	}
}

func TestFailover(t *testing.T) {
	broker := testbroker.Rabbit(t)
	t.Parallel()
	first, second := newProxy(t, broker), newProxy(t, broker)
	f := newFixture(t, broker, sdk.Options{"addresses": first.url + "," + second.url})
	in, out := f.consumer(nil), f.producer(nil)
	out.send(texts("a")...)
	stale := in.expect("a")
	first.Close()
	_, err := in.Receive(f.ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, nil, first.Addr())
	testkit.WantError(t, out.try(texts("lost")...)[0], nil, first.Addr())
	testkit.WantError(t, in.try(sdk.Ack, "", stale...), nil)
	f.consumer(nil).expect("a")
	f.producer(nil).send(texts("b")...)
	wantEqual(t, second.Accepted(), 2)
}

func TestASilentBrokerBreaksItsBindings(t *testing.T) {
	broker := testbroker.Rabbit(t)
	t.Parallel()
	through := newProxy(t, broker)
	f := newFixture(t, broker, sdk.Options{"addresses": through.url, "requested-heartbeat": "2"})
	in, out := f.consumer(nil), f.producer(nil)
	through.Impair(faultproxy.Fault{DropRequests: true, DropAnswers: true})
	testkit.WantError(t, out.try(texts("a")...)[0], nil, "lost the channel")
	_, err := in.Receive(f.ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, nil, "lost the channel")
	through.Cut()
	through.Impair(faultproxy.Fault{})
}

func TestADistantBrokerGetsMoreUnconfirmedMessages(t *testing.T) {
	broker := testbroker.Rabbit(t)
	t.Parallel()
	through := newProxy(t, broker)
	f := newFixture(t, broker, sdk.Options{"addresses": through.url})
	through.Impair(faultproxy.Fault{Latency: 5 * time.Millisecond})
	out := f.producer(nil, group)
	through.Impair(faultproxy.Fault{DropAnswers: true})
	out.start(texts(numbers(2048)...)...)
	f.wantCount(f.queue, 2048)
	through.Cut()
	through.Impair(faultproxy.Fault{})
}

func TestAnOutputPublishesNoMoreThanMaxUnconfirmed(t *testing.T) {
	broker := testbroker.Rabbit(t)
	t.Parallel()
	through := newProxy(t, broker)
	f := newFixture(t, broker, sdk.Options{"addresses": through.url})
	out := f.producer(sdk.Options{"max-unconfirmed": "3"}, group)
	out.send(texts("a", "b", "c", "d", "e", "f", "g")...)
	through.Impair(faultproxy.Fault{DropAnswers: true})
	outcomes := out.start(texts("h", "i", "j", "k", "l")...)
	f.wantCount(f.queue, 10)
	through.Cut()
	for _, outcome := range <-outcomes {
		testkit.WantError(t, outcome, nil)
	}
	f.wantCount(f.queue, 10)
}

func TestAPartitionsOwnerWaitsForItsLostConsumerToGo(t *testing.T) {
	broker := testbroker.Rabbit(t)
	t.Parallel()
	through := newProxy(t, broker)
	f := newFixture(t, broker, sdk.Options{"addresses": through.url, "requested-heartbeat": "3"})
	spec := f.consumerSpec(nil)
	spec.Partitioned, spec.InstanceCount = true, 1
	f.cleanUp(f.queue + "-0")
	in := f.bindConsumer(spec)
	testkit.Eventually(t, "it has subscribed", func() bool { return f.state(f.queue+"-0").Consumers == 1 })

	// The broker hears heartbeats until the binder gives up, and so goes on sending for a while.
	stale := through.Links()
	for _, link := range stale {
		link.Impair(faultproxy.Fault{DropAnswers: true})
	}
	_, err := in.Receive(f.ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, nil, "lost the channel")
	_ = in.Close(f.ctx)
	f.publish("", f.queue+"-0", amqp.Publishing{Body: []byte("a")}, amqp.Publishing{Body: []byte("b")})
	stalls := new(stalls)
	spec.Stalled = stalls.report
	in = f.bindConsumer(spec)
	stalls.want(t, "to keep the order")

	for _, link := range stale {
		link.Cut()
	}
	in.expect("a", "b")
	in.close()
}

func TestAPartitionsSuccessorDoesNotOvertakeAnOwnerThatIsLeaving(t *testing.T) {
	f := shared(t)
	spec := f.consumerSpec(nil)
	spec.Partitioned, spec.InstanceCount, spec.Window.Messages = true, 1, 1
	f.cleanUp(f.queue + "-0")
	leaving := f.bindConsumer(spec)
	f.publish("", f.queue+"-0", amqp.Publishing{Body: []byte("a")}, amqp.Publishing{Body: []byte("b")})
	leaving.expect("a")

	// The owner's host has died, and its plugin takes a moment to close.
	closed := make(chan error, 1)
	time.AfterFunc(100*time.Millisecond, func() { closed <- leaving.Close(f.ctx) })
	f.bindConsumer(spec).expect("a")
	check(t, <-closed)
}

func TestAConsumerConnectsToItsQueuesNode(t *testing.T) {
	broker, management := testbroker.Rabbit(t), testbroker.RabbitAdmin(t)
	t.Parallel()
	far, near := newProxy(t, broker), newProxy(t, broker)
	f := newFixture(t, broker, nil)
	f.consumer(nil).close()
	var info struct{ Node string }
	testkit.Eventually(t, "the management API knows the queue", func() bool {
		return getJSON(management+"/api/queues/%2F/"+f.queue, &info) == nil && info.Node != ""
	})
	binder := openBinder(t, sdk.Options{"addresses": far.url + "," + near.url, "nodes": "elsewhere," + info.Node, "admin-addresses": management})
	check(t, must(binder.BindConsumer(f.ctx, f.consumerSpec(nil)))(t).Close(f.ctx))
	wantEqual(t, []int{far.Accepted(), near.Accepted()}, []int{0, 1})
}

func getJSON(address string, into any) error {
	defer http.DefaultClient.CloseIdleConnections()
	response, err := http.Get(address)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	return json.NewDecoder(response.Body).Decode(into)
}

func TestABoundServiceWinsUnlessOverridden(t *testing.T) {
	broker := testbroker.Rabbit(t)
	bound, configured := newProxy(t, broker), newProxy(t, broker)
	t.Setenv("VCAP_SERVICES", fmt.Sprintf(`{"p.rabbitmq": [{"name": "mq", "credentials": {"uri": %q}}], "other": [{"credentials": {"uri": 1}}]}`, bound.url))
	check(t, ping(t, sdk.Options{"addresses": configured.url}))
	wantEqual(t, []int{bound.Accepted(), configured.Accepted()}, []int{1, 0})
	check(t, ping(t, sdk.Options{"addresses": configured.url, "override-cloud-connectors": "true"}))
	wantEqual(t, []int{bound.Accepted(), configured.Accepted()}, []int{1, 1})
}
