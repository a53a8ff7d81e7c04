package probe

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/interpose"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Intercept leads the case's binders through a proxy, if the run has one. It comes before any binding.
func (p *Probe) Intercept() {
	p.proxy = p.Rig.SharedProxy
	if p.proxy != nil || p.Rig.ProxyOption == "" {
		return
	}
	var err error
	p.proxy, p.options, err = interpose.Proxy(p.options, p.Rig.ProxyOption, "")
	if err != nil {
		p.Skip(err.Error())
	}
	p.Home = p.Start()
}

// Network returns what [Probe.Intercept] has set up, or nil.
func (p *Probe) Network() rig.Network {
	if p.proxy != nil {
		return p.proxy
	}
	return p.Home.Network
}

// ExpectOutage says that errors from producers and consumers are in order from now on.
func (p *Probe) ExpectOutage() { p.outage.Store(true) }

// NoticedOutage reports whether the binder has given any error since then.
func (p *Probe) NoticedOutage() bool { return p.noticed.Load() }

func (p *Probe) inspectStall(reason string) { p.inspectText("the reason for a stall", reason) }

// answers are errors that show no outage.
var answers = []error{context.Canceled, io.EOF, errors.ErrUnsupported, sdk.ErrRefused}

// Inspect looks at an error of the binder, which must hold no secret.
func (p *Probe) Inspect(err error) {
	if err == nil {
		return
	}
	if p.outage.Load() && !slices.ContainsFunc(answers, func(answer error) bool { return errors.Is(err, answer) }) {
		p.noticed.Store(true)
	}
	if p.outage.Load() && errors.Is(err, sdk.ErrInvalid) {
		p.End(&verdict.Verdict{Rule: "10.5", Symptom: verdict.CallFailed, Seen: "an outage, or the end of a context, was reported as ErrInvalid: " + secret.Scrub(err.Error(), p.Rig.Secrets)})
	}
	p.inspectText("an error", err.Error())
}

func (p *Probe) inspectText(what, text string) {
	if scrubbed := secret.Scrub(text, p.Rig.Secrets); scrubbed != text {
		p.End(&verdict.Verdict{Rule: "1.11", Symptom: verdict.Leaked, Seen: what + " shows a secret: " + scrubbed})
	}
}
