package edges

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/sdk"
)

// wrongSecret is a password that no broker has.
const wrongSecret = "n0t-the-real-0ne"

var optionCases = []probe.Case{
	{
		ID: "invalid/options", Rule: "1.10",
		Cause: "The error of a parser is returned as it is, so that the host would try again for ever.",
		Run: func(p *probe.Probe) {
			spec := p.Rig.Spec
			names, refused := typedOptions(spec.BinderOptions), false
			for _, name := range names {
				err := tryOptions(p, with(p.Rig.Options, name), &secret.Detector{Marks: p.Rig.Secrets})
				wantInvalid(p, "an unreadable "+name, err)
				refused = refused || err != nil
			}
			if len(names) > 0 && !refused {
				p.Failf("the binder works with any text in %s", sample.List(names))
			}
			d := p.Destination()
			for _, name := range typedOptions(spec.ProducerOptions) {
				_, err := d.TryProducer(func(o *probe.Producer) { o.Spec.Options = with(o.Spec.Options, name) })
				wantInvalid(p, "an unreadable "+name, err)
			}
			for _, name := range typedOptions(spec.ConsumerOptions) {
				_, err := d.Group("a").TryJoin(func(m *probe.Member) { m.Spec.Options = with(m.Spec.Options, name) })
				wantInvalid(p, "an unreadable "+name, err)
			}
		},
	},
	{
		ID: "invalid/wrong-secret", Rule: "1.10", Needs: []rig.Need{hasSecrets},
		Cause: "A refused login is taken for a broker that cannot be reached.",
		Run: func(p *probe.Probe) {
			for name, options := range secret.Replaced(p.Rig.Options, p.Rig.Spec.BinderOptions, wrongSecret) {
				wantInvalid(p, "a wrong "+name, tryOptions(p, options, &secret.Detector{}))
			}
		},
	},
	{
		ID: "secrets/not-shown", Rule: "1.11", Needs: []rig.Need{hasSecrets},
		Cause: "An error or a line of the log quotes the address, the options, or a URL parser's error.",
		Run: func(p *probe.Probe) {
			// The second cannot be parsed within a URL.
			for _, text := range []string{wrongSecret, wrongSecret + "%zz"} {
				for name, options := range secret.Replaced(p.Rig.Options, p.Rig.Spec.BinderOptions, text) {
					seen := &secret.Detector{Marks: secret.WithEncodings(wrongSecret)}
					_, _ = fmt.Fprint(seen, tryOptions(p, options, seen))
					if leak := seen.Leak(); leak != "" {
						p.Failf("with a wrong %s, an error or the log shows it: %s", name, leak)
					}
				}
			}
		},
	},
}

var hasSecrets = rig.Need{
	Name: "a secret option", Lacking: "no option of the binder holds a secret",
	Met: func(r *rig.Rig) bool { return len(secret.Replaced(r.Options, r.Spec.BinderOptions, wrongSecret)) > 0 },
}

// typedOptions names the first option of each type that cannot be any text, and that is the binder's to read.
func typedOptions(declared []sdk.Option) (names []string) {
	for _, kind := range []sdk.OptionType{sdk.TypeInt, sdk.TypeDuration, sdk.TypeBool, sdk.TypeSize} {
		if i := slices.IndexFunc(declared, func(o sdk.Option) bool { return o.Type == kind && o.Role == "" }); i >= 0 {
			names = append(names, declared[i].Name)
		}
	}
	return names
}

func with(options sdk.Options, name string) sdk.Options {
	changed := sdk.Options{}
	maps.Copy(changed, options)
	changed[name] = "unreadable"
	return changed
}

// wantInvalid accepts success too, since a binder may have no use for an option.
func wantInvalid(p *probe.Probe, what string, err error) {
	if err != nil && !errors.Is(err, sdk.ErrInvalid) {
		p.Failf("%s gave an error that is not ErrInvalid: %v", what, err)
	}
}

// tryOptions opens a binder with other options, binds on both sides and closes it. It returns the last error.
func tryOptions(p *probe.Probe, options sdk.Options, log *secret.Detector) error {
	other, err := p.TryStart(options, log)
	if err != nil && !errors.Is(err, sdk.ErrInvalid) {
		p.Start() // On a busy machine, no program may have been able to start just then.
		other, err = p.TryStart(options, log)
	}
	if err != nil {
		return err
	}
	d := p.Destination()
	out, producerErr := d.TryProducer(func(o *probe.Producer) { o.Process = other })
	if producerErr == nil {
		out.Close()
	}
	m, err := d.Anonymous().TryJoin(probe.Within(other))
	if err == nil {
		m.Leave()
	}
	_, _ = fmt.Fprint(log, producerErr, err, p.Call(other.Binder.(sdk.Pinger).Ping))
	_ = other.Stop(p.Ctx, p.Patience()) // The case binder/close judges what Close returns.
	if producerErr != nil && !errors.Is(producerErr, sdk.ErrInvalid) {
		return producerErr
	}
	return cmp.Or(err, producerErr)
}
