package testbinder

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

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
	join := func(window int) (*Member, *relay) {
		link := newRelay(t, server)
		return Open(t, l.Plugin, sdk.Options{"url": link.url, l.LeaseOption: "1h"}).Join(spec, window), link
	}
	Open(t, l.Plugin, sdk.Options{"url": server.Addr()}).Send(sdk.ProducerSpec{}, strings.Split("abcdefghijkl", "")...)
	first, link := join(6)
	first.Ack(first.Expect("a", "b", "c", "d", "e", "f")[2])
	first.Expect("g")
	link.cut()
	second, link := join(2)
	second.Expect("a", "b")
	link.cut()
	third, _ := join(20)
	third.Expect(strings.Split("abdefghijkl", "")...)
}

func (l Leased) checkSilence(t *testing.T, spec sdk.ConsumerSpec) {
	const lease = 3 * time.Second
	server := l.Start(t, testbroker.Options{})
	link := newRelay(t, server)
	direct := Open(t, l.Plugin, sdk.Options{"url": server.Addr(), l.LeaseOption: lease.String()})
	direct.Send(sdk.ProducerSpec{}, "a", "b", "c", "d")
	owner := Open(t, l.Plugin, sdk.Options{"url": link.url, l.LeaseOption: lease.String()}).Join(spec, 2)
	owner.Expect("a", "b")

	var stalls testkit.List[string]
	spec.Stalled = stalls.Add
	heir := direct.Join(spec, 4)
	ctx, cancel := context.WithTimeout(t.Context(), 2*lease)
	defer cancel()
	_, err := heir.Receive(ctx, sdk.Limit{Messages: 1, Bytes: 1})
	testkit.WantError(t, err, context.DeadlineExceeded)

	link.flow.Lock()
	thaw := sync.OnceFunc(link.flow.Unlock)
	defer thaw()
	heir.Expect("a", "b", "c", "d")
	if said := stalls.All(); len(said) != 2 || !strings.Contains(said[0], "owns partition 0") || said[1] != "" {
		t.Errorf("the heir's stalls were %q", said)
	}
	thaw()
	ctx, cancel = context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	if err := owner.Consumer.(sdk.Watcher).Watch(ctx); ctx.Err() != nil {
		t.Errorf("the replaced owner did not notice: %v", err)
	}
}

// relay carries connections to a server. They stand still while flow is locked.
type relay struct {
	url  string
	cut  context.CancelFunc
	flow sync.RWMutex
}

func newRelay(t *testing.T, server *testbroker.Cluster) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	ctx, cut := context.WithCancel(t.Context())
	context.AfterFunc(ctx, func() { listener.Close() })
	r := &relay{url: strings.Replace(server.Addr(), server.Nodes[0].HostPort, listener.Addr().String(), 1), cut: cut}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if upstream, err := net.Dial("tcp", server.Nodes[0].HostPort); err == nil {
				context.AfterFunc(ctx, func() { client.Close(); upstream.Close() })
				go r.carry(client, upstream)
				go r.carry(upstream, client)
			}
		}
	}()
	return r
}

func (r *relay) carry(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(gated{to, &r.flow}, from)
}

type gated struct {
	io.Writer
	flow *sync.RWMutex
}

func (g gated) Write(data []byte) (int, error) {
	g.flow.RLock()
	defer g.flow.RUnlock()
	return g.Writer.Write(data)
}
