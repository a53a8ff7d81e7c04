package testbinder

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// Leased is a binder whose members hold leases, with an option url and an option ssl.bundle.
type Leased struct {
	Plugin      sdk.Plugin
	Start       func(testing.TB, testbroker.Options) *testbroker.Cluster
	LeaseOption string
}

// Test runs the shared tests.
func (l Leased) Test(t *testing.T) {
	owner := sdk.ConsumerSpec{Group: "g", Partitioned: true, InstanceCount: 1}
	for name, test := range map[string]func(*testing.T){
		"TLS":                         l.checkTLS,
		"wrong logins":                l.checkLogins,
		"partition after two crashes": func(t *testing.T) { l.checkCrashes(t, owner) },
		"group after two crashes":     func(t *testing.T) { l.checkCrashes(t, sdk.ConsumerSpec{Group: "g"}) },
		"silent owner":                func(t *testing.T) { l.checkSilence(t, owner) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (l Leased) checkTLS(t *testing.T) {
	server := l.Start(t, testbroker.Options{Secure: true})
	send := func(trust, identity testbroker.Certificates) error {
		return Open(t, l.Plugin, sdk.Options{
			"url": server.Addr(), "ssl.bundle": "b",
			"spring.ssl.bundle.pem[b.truststore.certificate]": trust.CA,
			"spring.ssl.bundle.pem[b.keystore.certificate]":   identity.ClientCert,
			"spring.ssl.bundle.pem[b.keystore.private-key]":   identity.ClientKey,
		}).Try(sdk.ProducerSpec{}, sdk.Message{})[0]
	}
	strangers, err := testbroker.NewCertificates(t.TempDir())
	testkit.Must(t, err)
	testkit.Must(t, send(server.Certificates, server.Certificates))
	testkit.WantError(t, send(strangers, server.Certificates), sdk.ErrInvalid, "certificate")
	testkit.WantError(t, send(server.Certificates, strangers), nil)
}

func (l Leased) checkLogins(t *testing.T) {
	server := l.Start(t, testbroker.Options{})
	for _, password := range []string{"hunter2", "hunter2%zz", "hunter2/x", "12/hunter2", "12#hunter2", "12?hunter2", "hunter2,x"} {
		url := strings.Replace(server.Addr(), testbroker.Password, password, 1)
		b, err := l.Plugin.Open(t.Context(), sdk.Config{Options: sdk.Options{"url": url}})
		if err == nil {
			_, err = b.BindProducer(t.Context(), sdk.ProducerSpec{Destination: Destination})
		}
		if !errors.Is(err, sdk.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("with the password %s: %v", password, err)
		}
	}
}

// checkCrashes has a lease that outlasts the test. The second member dies with part of what the first has left.
func (l Leased) checkCrashes(t *testing.T, spec sdk.ConsumerSpec) {
	server := l.Start(t, testbroker.Options{})
	join := func(window int) (*Member, *faultproxy.Proxy) {
		link, url := relay(t, server)
		return Open(t, l.Plugin, sdk.Options{"url": url, l.LeaseOption: "1h"}).Join(spec, window), link
	}
	Open(t, l.Plugin, sdk.Options{"url": server.Addr()}).Send(sdk.ProducerSpec{}, strings.Split("abcdefghijkl", "")...)
	first, link := join(6)
	first.Ack(first.Expect("a", "b", "c", "d", "e", "f")[2])
	first.Expect("g")
	link.Cut()
	second, link := join(2)
	second.Expect("a", "b")
	link.Cut()
	third, _ := join(20)
	third.Expect(strings.Split("abdefghijkl", "")...)
}

func (l Leased) checkSilence(t *testing.T, spec sdk.ConsumerSpec) {
	const lease = 3 * time.Second
	server := l.Start(t, testbroker.Options{})
	link, url := relay(t, server)
	direct := Open(t, l.Plugin, sdk.Options{"url": server.Addr(), l.LeaseOption: lease.String()})
	direct.Send(sdk.ProducerSpec{}, "a", "b", "c", "d")
	owner := Open(t, l.Plugin, sdk.Options{"url": url, l.LeaseOption: lease.String()}).Join(spec, 2)
	owner.Expect("a", "b")

	var stalls testkit.List[string]
	spec.Stalled = stalls.Add
	heir := direct.Join(spec, 4)
	ctx, cancel := context.WithTimeout(t.Context(), 2*lease)
	defer cancel()
	_, err := heir.Receive(ctx, sdk.Limit{Messages: 1, Bytes: 1})
	testkit.WantError(t, err, context.DeadlineExceeded)

	link.Impair(faultproxy.Fault{Hold: true})
	heir.Expect("a", "b", "c", "d")
	if said := stalls.All(); len(said) != 2 || !strings.Contains(said[0], "owns partition 0") || said[1] != "" {
		t.Errorf("the heir's stalls were %q", said)
	}
	link.Impair(faultproxy.Fault{})
	ctx, cancel = context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	if err := owner.Consumer.(sdk.Watcher).Watch(ctx); ctx.Err() != nil {
		t.Errorf("the replaced owner did not notice: %v", err)
	}
}

// relay returns a proxy, and the server's URL through it.
func relay(t *testing.T, server *testbroker.Cluster) (*faultproxy.Proxy, string) {
	proxy, err := faultproxy.Listen("127.0.0.1:0", server.Nodes[0].HostPort)
	testkit.Must(t, err)
	t.Cleanup(proxy.Close)
	return proxy, strings.Replace(server.Addr(), server.Nodes[0].HostPort, proxy.Addr(), 1)
}
