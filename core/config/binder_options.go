package config

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/layers"
	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

var (
	producerSide = property.Parse("producer")
	consumerSide = property.Parse("consumer")
)

// stores returns what b sees, in rising order.
func (b Binder) stores() []*layers.Store {
	switch {
	case b.declared == nil || b.declared.environment == nil:
		return []*layers.Store{b.config.store}
	case b.declared.InheritEnvironment:
		return []*layers.Store{b.config.store, b.declared.environment}
	default:
		return []*layers.Store{b.declared.environment}
	}
}

// roots returns <name>.<section> for the spec's name and for each name of b's type.
func (b Binder) roots(spec sdk.Spec, section string) []property.Path {
	words := slices.Concat([]string{spec.Name}, b.typeNames)
	slices.Sort(words)
	var roots []property.Path
	for _, word := range slices.Compact(words) {
		roots = append(roots, property.StreamRoot.With(word, section))
	}
	return roots
}

// binderOptions returns the table of a spec's binder options by their whole keys, and the roots of those keys.
func (b Binder) binderOptions(spec sdk.Spec) (*pick.Table, []property.Path) {
	own := b.roots(spec, "binder")
	roots := slices.Clone(own)
	for _, prefix := range spec.Prefixes {
		roots = append(roots, property.Parse(prefix))
	}
	return pick.NewTable(spec.BinderOptions, func(name string) []string {
		if slices.ContainsFunc(roots[len(own):], property.Parse(name).HasPrefix) {
			return []string{name}
		}
		keys := make([]string, len(own))
		for i, root := range own {
			keys[i] = root.String() + "." + name
		}
		return keys
	}), roots
}

// Options returns the values that are set for the spec's binder options, and
// warnings about keys that are unknown or have no effect.
func (b Binder) Options(spec sdk.Spec) (sdk.Options, []string, error) {
	var r property.Report
	t, roots := b.binderOptions(spec)
	for _, name := range b.typeNames {
		roots = append(roots, property.StreamRoot[:1].With(name)) // so that spring.rabbit.host is not passed over in silence
	}
	p := pick.New(t, b.config.resolver, &r)
	bundles := b.namedBundles(spec, roots)
	unnamed := func(m property.Match) bool { return m.LiesUnder(bundleRoot) && !m.LiesUnder(bundles...) }
	for _, s := range b.stores() {
		p.Unknown(p.Add(slices.DeleteFunc(s.Effective.Whole(roots...), unnamed)))
		b.checkSides(spec, s, &r)
	}
	if b.declared != nil && b.declared.environment != nil {
		roots = slices.Concat(roots, b.roots(spec, "bindings"), b.roots(spec, "default"))
		for _, e := range b.declared.environment.Effective {
			if !e.Whole().LiesUnder(roots...) && e.Text != "" {
				r.Object(e, "has no effect: a %s binder reads only keys under %s", b.Type,
					strings.Join(append([]string{property.StreamRoot.With(spec.Name).String()}, spec.Prefixes...), " and "))
			}
		}
	}
	return p.Values, r.Warnings, r.Err()
}

// ProducerOptions is like [Binder.Options] for the producer options of a
// binding, which is given by its final name.
func (b Binder) ProducerOptions(spec sdk.Spec, binding string) (sdk.Options, []string, error) {
	return b.bindingOptions(spec, binding, producerSide, spec.ProducerOptions)
}

// ConsumerOptions is like [Binder.Options] for the consumer options of a
// binding, which is given by its final name.
func (b Binder) ConsumerOptions(spec sdk.Spec, binding string) (sdk.Options, []string, error) {
	return b.bindingOptions(spec, binding, consumerSide, spec.ConsumerOptions)
}

func (b Binder) bindingOptions(spec sdk.Spec, binding string, side property.Path, options []sdk.Option) (sdk.Options, []string, error) {
	var r property.Report
	p := pick.New(pick.NewTable(options, nil), b.config.resolver, &r)
	add := func(matches []property.Match) {
		var level []property.Match
		for _, m := range matches {
			if below, ok := m.Cut(side); ok {
				level = append(level, below)
			}
		}
		for _, m := range p.Add(level) {
			unknownInBinder(p.Table, m, side, &r)
		}
	}
	for _, s := range b.stores() {
		add(s.Effective.Under(b.roots(spec, "default")...))
	}
	for _, s := range b.stores() {
		add(b.extensions(spec, s).NamedAs(binding, b.config.bindings))
	}
	return p.Values, r.Warnings, r.Err()
}

// extensions returns the keys under <name>.bindings by binding.
func (b Binder) extensions(spec sdk.Spec, s *layers.Store) pick.Directory {
	type key struct {
		store *layers.Store
		words string
	}
	k := key{s, spec.Name + " " + strings.Join(b.typeNames, " ")}
	cached, ok := b.config.extensions.Load(k)
	if !ok {
		d := pick.NewDirectory(s, b.roots(spec, "bindings"), func(m property.Match) bool {
			below, ok := m.Cut(producerSide, consumerSide)
			return ok && !below.LiesUnder(producerSide, consumerSide) // a name may end in -producer
		})
		cached, _ = b.config.extensions.LoadOrStore(k, d)
	}
	d, _ := cached.(pick.Directory)
	return d
}

// checkSides reports keys for bindings that lie under neither producer nor
// consumer, since no call for a binding would come across them.
func (b Binder) checkSides(spec sdk.Spec, s *layers.Store, r *property.Report) {
	var options []sdk.Option
	for side, declared := range [][]sdk.Option{spec.ConsumerOptions, spec.ProducerOptions} {
		for _, option := range declared {
			options = append(options, sdk.Option{Name: []string{"consumer.", "producer."}[side] + option.Name})
		}
	}
	t := pick.NewTable(options, nil)
	for _, m := range slices.Concat(s.Effective.Under(b.roots(spec, "default")...), b.extensions(spec, s).Unknown) {
		if !m.LiesUnder(producerSide, consumerSide) {
			unknownInBinder(t, m, nil, r)
		}
	}
}
