package config

import (
	"cmp"
	"slices"

	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/internal/suggest"
)

var (
	hostSections   = []string{"bindings", "binders", "default", "pipes", "poller", "function"}
	binderSections = []string{"binder", "bindings", "default"}
)

// binderWord returns the rabbit of a key such as rabbit.binder.nodes. Which
// words name binders is not known until the registry has been read.
func binderWord(m property.Match) (property.Path, bool) {
	for i := 1; i < len(m.Rest) && (i == 1 || m.Loose); i++ {
		if slices.Contains(binderSections, m.Rest[i].Folded) && (!m.Loose || i+1 < len(m.Rest)) {
			return m.Rest[:i], true
		}
	}
	return nil, false
}

// nearestSection corrects a key below the stream root whose section is misspelt or missing.
func nearestSection(m property.Match) (string, bool) {
	if len(m.Rest) < 2 {
		return "", false
	}
	if section, ok := suggest.Nearest(m.Rest[0].Text, hostSections); ok && section != m.Rest[0].Folded {
		if section == "binders" && !binderTable.Takes(m.At(m.Rest[len(m.Rest)-1:])) {
			section = "bindings"
		}
		return m.Spell(slices.Concat(property.StreamRoot.With(section), m.Rest[1:])), true
	}
	if slices.Contains(hostSections, m.Rest[0].Folded) {
		return "", false
	}
	if section, ok := suggest.Nearest(m.Rest[1].Text, binderSections); ok {
		return m.Spell(slices.Concat(property.StreamRoot.With(m.Rest[0].Text, section), m.Rest[2:])), true
	}
	if bindingTable.Takes(m.At(m.Rest[1:])) {
		return m.Spell(slices.Concat(property.StreamRoot.With("bindings"), m.Rest)), true
	}
	return "", false
}

// checkRoot warns of a binding whose root is misspelt or wrongly indented,
// which would otherwise pass for one of the application's keys.
func checkRoot(e *property.Entry, r *property.Report) {
	last := len(e.Path) - 1
	if e.Loose || last < 2 || e.Path[last].Folded != "destination" || e.Path[last-2].Folded != "bindings" {
		return
	}
	root := e.Path[:last-2]
	_, near := suggest.Nearest(root.String(), []string{property.ShortRoot.String(), "stream", "cloud.stream", property.StreamRoot.String()})
	if near || len(root) == 0 || root[0].Folded == "spring" {
		r.Warn(e, "unknown key; did you mean %s?", slices.Concat(property.StreamRoot, e.Path[last-2:]))
	}
}

// unknownInBinding reports a key of a binding that the host lacks. It may be an
// option of the binder, which is not running yet and cannot be asked.
func (c *Config) unknownInBinding(m property.Match, r *property.Report) {
	below, sided := m.Cut(producerSide, consumerSide)
	if !sided || len(below.Rest) == 0 || m.Text == "" || r.IsLong() {
		bindingTable.Unknown(m, r)
		return
	}
	binding := m.Above()[len(property.StreamRoot)+1:].Join("-")
	binders := m.Spell(slices.Concat(property.StreamRoot.With(c.likelyType(binding)), m.Path[len(property.StreamRoot):]))
	if hint := bindingTable.Hint(m, r); hint != "" {
		r.Object(m.Entry, "unknown key%s An option of the binder would be %s", hint, binders)
	} else {
		r.Object(m.Entry, "unknown key; if it is an option of the binder, write %s", binders)
	}
}

// likelyType guesses the type of a binding's binder, for a hint.
func (c *Config) likelyType(binding string) string {
	b, _ := c.binding(binding, &property.Report{})
	name := cmp.Or(b.Binder, c.defaultBinder)
	if candidates, _ := c.candidates(bootTypes); name == "" && len(candidates) == 1 {
		name = candidates[0]
	}
	if declared := c.declared(name); declared != nil {
		name = cmp.Or(declared.Type, name)
	}
	return cmp.Or(append(typeNamed(name, bootTypes), name, "<binder>")...)
}

// unknownInBinder reports a key under <binder>.bindings or <binder>.default that
// t lacks. side is the level above what is left of m, if there is one.
func unknownInBinder(t *pick.Table, m property.Match, side property.Path, r *property.Report) {
	section := slices.IndexFunc(m.Path, func(s property.Segment) bool { return s.Folded == "bindings" || s.Folded == "default" })
	for _, key := range []property.Path{slices.Concat(side, m.Rest), m.Rest} {
		if m.Text != "" && bindingTable.Takes(m.At(key)) {
			binding := m.Above()[section : len(m.Above())-len(side)]
			r.Object(m.Entry, "unknown key; it is an option of the host, so write %s", m.Spell(slices.Concat(property.StreamRoot, binding, key)))
			return
		}
	}
	t.Unknown(m, r)
}
