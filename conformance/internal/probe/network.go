package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
)

// Network is the way from a binder to its broker: a [faultproxy.Proxy], or the
// reference binder's simulation of one.
type Network interface {
	Impair(faultproxy.Fault)
	Cut()
	CutClientSide()
	CutBrokerSide()
	CutHalfOpen()
	Accepted() int
	OpenAmong(n int) int
	Carried() int
}

var hostAndPort = regexp.MustCompile(`(\[[0-9A-Fa-f:.]+\]|[\w.-]+):\d+`)

// Interpose starts a proxy to the address in an option, and returns options that lead through it.
func Interpose(options sdk.Options, name, listen string) (*faultproxy.Proxy, sdk.Options, error) {
	key := name
	if options[key] == "" && options[name+"[1]"] == "" {
		key += "[0]"
	}
	value := options[key]
	// What comes before the @ is a login, which may look like an address.
	login := strings.LastIndexByte(value, '@') + 1
	found := hostAndPort.FindAllString(value[login:], -1)
	if len(found) != 1 || len(hostAndPort.FindAllString(value, -1)) > 1 && strings.Contains(value, ",") {
		return nil, nil, fmt.Errorf("the proxy needs the option %q to be set, and to hold one address with its port, such as localhost:1234", name)
	}
	proxy, err := faultproxy.Listen(listen, found[0])
	if err != nil {
		return nil, nil, fmt.Errorf("start the proxy: %w", err)
	}
	options = maps.Clone(options)
	options[key] = value[:login] + strings.Replace(value[login:], found[0], proxy.Addr(), 1)
	return proxy, options, nil
}

// Intercept leads the case's binders through a proxy, if the run has one. It comes before any binding.
func (p *Probe) Intercept() {
	p.proxy = p.Rig.SharedProxy
	if p.proxy != nil || p.Rig.ProxyOption == "" {
		return
	}
	var err error
	p.proxy, p.options, err = Interpose(p.options, p.Rig.ProxyOption, "")
	if err != nil {
		p.Skip(err.Error())
	}
	p.Home = p.Start()
}

// Network returns what [Probe.Intercept] has set up, or nil.
func (p *Probe) Network() Network {
	if p.proxy != nil {
		return p.proxy
	}
	return p.Home.Network
}

// ExpectOutage says that errors from producers and consumers are in order from now on.
func (p *Probe) ExpectOutage() { p.outage.Store(true) }

// NoticedOutage reports whether the binder has given any error since then.
func (p *Probe) NoticedOutage() bool { return p.noticed.Load() }

// Inspect looks at an error of the binder, which must hold no secret.
func (p *Probe) Inspect(err error) {
	if err == nil {
		return
	}
	if p.outage.Load() && !errors.Is(err, context.Canceled) && !errors.Is(err, io.EOF) {
		p.noticed.Store(true)
	}
	if scrubbed := secret.Scrub(err.Error(), p.Rig.Secrets); scrubbed != err.Error() {
		p.End(&Verdict{Rule: "1.11", Symptom: Leaked, Seen: "an error shows a secret: " + scrubbed})
	}
}
