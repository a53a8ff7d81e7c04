package config

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

var (
	producerSide = parsePath("producer")
	consumerSide = parsePath("consumer")
)

// stores returns what b sees, in rising order.
func (b Binder) stores() []*store {
	switch {
	case b.declared == nil || b.declared.environment == nil:
		return []*store{b.config.store}
	case b.declared.InheritEnvironment:
		return []*store{b.config.store, b.declared.environment}
	default:
		return []*store{b.declared.environment}
	}
}

// roots returns <name>.<section> for the spec's name and for each name of b's type.
func (b Binder) roots(spec sdk.Spec, section string) []path {
	words := slices.Concat([]string{spec.Name}, b.typeNames)
	slices.Sort(words)
	var roots []path
	for _, word := range slices.Compact(words) {
		roots = append(roots, streamRoot.with(word, section))
	}
	return roots
}

// binderOptions returns the table of a spec's binder options by their whole keys, and the roots of those keys.
func (b Binder) binderOptions(spec sdk.Spec) (*table, []path) {
	own := b.roots(spec, "binder")
	roots := slices.Clone(own)
	for _, prefix := range spec.Prefixes {
		roots = append(roots, parsePath(prefix))
	}
	return newTable(spec.BinderOptions, func(name string) []string {
		if slices.ContainsFunc(roots[len(own):], parsePath(name).hasPrefix) {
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
	var r report
	t, roots := b.binderOptions(spec)
	for _, name := range b.typeNames {
		roots = append(roots, streamRoot[:1].with(name)) // so that spring.rabbit.host is not passed over in silence
	}
	p := newPicker(t, b.config.resolver, &r)
	for _, s := range b.stores() {
		p.unknown(p.add(s.effective.whole(roots...)))
		b.checkSides(spec, s, &r)
	}
	if b.declared != nil && b.declared.environment != nil {
		roots = slices.Concat(roots, b.roots(spec, "bindings"), b.roots(spec, "default"))
		for _, e := range b.declared.environment.effective {
			if !e.whole().liesUnder(roots...) && e.text != "" {
				r.object(e, "has no effect: a %s binder reads only keys under %s", b.Type,
					strings.Join(append([]string{streamRoot.with(spec.Name).String()}, spec.Prefixes...), " and "))
			}
		}
	}
	return p.values, r.warnings, r.err()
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

func (b Binder) bindingOptions(spec sdk.Spec, binding string, side path, options []sdk.Option) (sdk.Options, []string, error) {
	var r report
	p := newPicker(newTable(options, nil), b.config.resolver, &r)
	add := func(matches []match) {
		var level []match
		for _, m := range matches {
			if below, ok := m.cut(side); ok {
				level = append(level, below)
			}
		}
		for _, m := range p.add(level) {
			unknownInBinder(p.table, m, side, &r)
		}
	}
	for _, s := range b.stores() {
		add(s.effective.under(b.roots(spec, "default")...))
	}
	for _, s := range b.stores() {
		add(b.extensions(spec, s).namedAs(binding, b.config.bindings))
	}
	return p.values, r.warnings, r.err()
}

// extensions returns the keys under <name>.bindings by binding.
func (b Binder) extensions(spec sdk.Spec, s *store) directory {
	type key struct {
		store *store
		words string
	}
	k := key{s, spec.Name + " " + strings.Join(b.typeNames, " ")}
	cached, ok := b.config.extensions.Load(k)
	if !ok {
		d := newDirectory(s, b.roots(spec, "bindings"), func(m match) bool {
			below, ok := m.cut(producerSide, consumerSide)
			return ok && !below.liesUnder(producerSide, consumerSide) // a name may end in -producer
		})
		cached, _ = b.config.extensions.LoadOrStore(k, d)
	}
	d, _ := cached.(directory)
	return d
}

// checkSides reports keys for bindings that lie under neither producer nor
// consumer, since no call for a binding would come across them.
func (b Binder) checkSides(spec sdk.Spec, s *store, r *report) {
	var options []sdk.Option
	for side, declared := range [][]sdk.Option{spec.ConsumerOptions, spec.ProducerOptions} {
		for _, option := range declared {
			options = append(options, sdk.Option{Name: []string{"consumer.", "producer."}[side] + option.Name})
		}
	}
	t := newTable(options, nil)
	for _, m := range slices.Concat(s.effective.under(b.roots(spec, "default")...), b.extensions(spec, s).unknown) {
		if !m.liesUnder(producerSide, consumerSide) {
			unknownInBinder(t, m, nil, r)
		}
	}
}
