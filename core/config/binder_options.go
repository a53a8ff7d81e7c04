package config

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

var (
	producerSide = path{newSegment("producer")}
	consumerSide = path{newSegment("consumer")}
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

func (s *store) underAny(prefixes []path) []match {
	var matches []match
	for _, prefix := range prefixes {
		matches = append(matches, s.under(prefix)...)
	}
	slices.SortFunc(matches, byRank)
	return matches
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
		p.addAll(s.whole(roots...))
		b.checkSides(spec, s, &r)
	}
	if b.declared != nil && b.declared.environment != nil {
		roots = slices.Concat(roots, b.roots(spec, "bindings"), b.roots(spec, "default"))
		for _, e := range b.declared.environment.effective {
			if _, ok := (match{e, e.path}).cutAny(roots...); !ok && e.text != "" {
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
		add(s.underAny(b.roots(spec, "default")))
	}
	for _, s := range b.stores() {
		d := b.extensions(spec, s)
		if len(d.spellings[squash(binding)]) == 1 && len(b.config.bindings.spellings[squash(binding)]) == 1 && b.config.bindings.named(binding) != nil {
			add(d.matches[squash(binding)]) // however they are spelled, these keys can mean no other binding
		} else {
			add(d.named(binding))
		}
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
		d, _ := newDirectory(s.underAny(b.roots(spec, "bindings")), func(m match) bool {
			below, ok := m.cutAny(producerSide, consumerSide)
			_, twice := below.cutAny(producerSide, consumerSide) // a name may end in -producer
			return ok && !twice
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
	for _, option := range spec.ConsumerOptions {
		options = append(options, sdk.Option{Name: "consumer." + option.Name})
	}
	for _, option := range spec.ProducerOptions {
		options = append(options, sdk.Option{Name: "producer." + option.Name})
	}
	t := newTable(options, nil)
	matches := s.underAny(b.roots(spec, "default"))
	for _, m := range s.underAny(b.roots(spec, "bindings")) {
		m.rest = m.rest[min(len(m.rest), 1):]
		for m.loose && len(m.rest) > 1 && !m.rest.hasPrefix(producerSide) && !m.rest.hasPrefix(consumerSide) {
			m.rest = m.rest[1:]
		}
		matches = append(matches, m)
	}
	for _, m := range matches {
		if _, ok := m.cutAny(producerSide, consumerSide); !ok {
			unknownInBinder(t, m, nil, r)
		}
	}
}
