package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/core/config/internal/layers"
	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

// Setting is one key that is in effect.
type Setting struct {
	// Key is spelled as in its source.
	Key string `json:"key"`
	// Value has its placeholders filled in and its secrets hidden.
	Value string `json:"value"`
	// Origin is a file and line, "environment", or a flag such as "--set".
	Origin string `json:"origin"`
}

// Settings returns those of our keys that are set and not overridden, sorted,
// and none of the application's own. Given the specs of binders, it also shows
// the keys under their prefixes and hides the options that they declare secret.
func (c *Config) Settings(specs ...sdk.Spec) []Setting {
	roots := slices.Clone(property.OurRoots)
	var secrets []sdk.Option
	for _, spec := range specs {
		for _, prefix := range spec.Prefixes {
			roots = append(roots, property.Parse(prefix))
		}
		for _, option := range slices.Concat(spec.BinderOptions, spec.ProducerOptions, spec.ConsumerOptions) {
			if option.Secret {
				secrets = append(secrets, option)
			}
		}
	}
	secretTable := pick.NewTable(secrets, nil)
	matches := c.store.Effective.Whole(roots...)
	slices.SortStableFunc(matches, func(a, b property.Match) int { return cmp.Compare(a.Path.ID(), b.Path.ID()) })
	settings := []Setting{}
	for _, m := range matches {
		if c.unclaimed[m.Entry] {
			continue
		}
		v := c.resolver.Resolve(m.Entry)
		for ; len(secrets) > 0 && len(m.Rest) > 0 && !v.Secret; m.Rest = m.Rest[1:] {
			v.Secret = secretTable.Takes(m)
		}
		settings = append(settings, Setting{m.Key, v.Shown(), m.Origin})
	}
	return settings
}

// Summary is the resolved configuration in a form that can be printed, as JSON too.
type Summary struct {
	Profiles []string                  `json:"profiles"`
	Bindings map[string]BindingSummary `json:"bindings"`
	Settings []Setting                 `json:"settings"`
	Warnings []string                  `json:"warnings"`
}

// BindingSummary says where a binding leads. Group and Binder are nil if it has none.
type BindingSummary struct {
	Destination string  `json:"destination"`
	Group       *string `json:"group"`
	ContentType string  `json:"contentType"`
	Binder      *string `json:"binder"`
}

// Summary describes the declared bindings, those that function.bindings or a
// pipe names, and the [Config.Settings].
func (c *Config) Summary(specs ...sdk.Spec) Summary {
	summary := Summary{
		Profiles: c.Profiles, Bindings: map[string]BindingSummary{},
		Settings: c.Settings(specs...), Warnings: append([]string{}, c.Warnings...),
	}
	names := slices.AppendSeq(c.BindingNames(), maps.Values(c.renames))
	for _, pipe := range c.Pipes {
		names = append(names, pipe.From, pipe.To)
	}
	for _, name := range names {
		if name == "" {
			continue
		}
		b, p := c.binding(name, &property.Report{})
		shown := func(option, text string) string {
			source := p.Sources[option]
			return layers.Value{Text: text, Secret: source != nil && c.resolver.Resolve(source).Secret}.Shown()
		}
		summary.Bindings[name] = BindingSummary{
			Destination: shown("destination", b.Destination), Group: orNil(shown("group", b.Group)),
			ContentType: shown("content-type", b.ContentType), Binder: orNil(shown("binder", cmp.Or(b.Binder, c.defaultBinder))),
		}
	}
	return summary
}

func orNil(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
