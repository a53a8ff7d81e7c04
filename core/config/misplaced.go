package config

import (
	"cmp"
	"slices"

	"github.com/streamhost/streamhost/internal/suggest"
)

var (
	hostSections   = []string{"bindings", "binders", "default", "pipes", "poller", "function"}
	binderSections = []string{"binder", "bindings", "default"}
)

// binderWord returns the rabbit of a key such as rabbit.binder.nodes. Which
// words name binders is not known until the registry has been read.
func binderWord(m match) (path, bool) {
	for i := 1; i < len(m.rest) && (i == 1 || m.loose); i++ {
		if slices.Contains(binderSections, m.rest[i].folded) && (!m.loose || i+1 < len(m.rest)) {
			return m.rest[:i], true
		}
	}
	return nil, false
}

// nearestSection corrects a key below the stream root whose section is misspelt or missing.
func nearestSection(m match) (string, bool) {
	if len(m.rest) < 2 {
		return "", false
	}
	if section, ok := suggest.Nearest(m.rest[0].text, hostSections); ok && section != m.rest[0].folded {
		if section == "binders" && !binderTable.takes(m.at(m.rest[len(m.rest)-1:])) {
			section = "bindings"
		}
		return m.spell(slices.Concat(streamRoot.with(section), m.rest[1:])), true
	}
	if slices.Contains(hostSections, m.rest[0].folded) {
		return "", false
	}
	if section, ok := suggest.Nearest(m.rest[1].text, binderSections); ok {
		return m.spell(slices.Concat(streamRoot.with(m.rest[0].text, section), m.rest[2:])), true
	}
	if bindingTable.takes(m.at(m.rest[1:])) {
		return m.spell(slices.Concat(streamRoot.with("bindings"), m.rest)), true
	}
	return "", false
}

// checkRoot warns of a binding whose root is misspelt or wrongly indented,
// which would otherwise pass for one of the application's keys.
func checkRoot(e *entry, r *report) {
	last := len(e.path) - 1
	if e.loose || last < 2 || e.path[last].folded != "destination" || e.path[last-2].folded != "bindings" {
		return
	}
	root := e.path[:last-2]
	_, near := suggest.Nearest(root.String(), []string{shortRoot.String(), "stream", "cloud.stream", streamRoot.String()})
	if near || len(root) == 0 || root[0].folded == "spring" {
		r.warn(e, "unknown key; did you mean %s?", slices.Concat(streamRoot, e.path[last-2:]))
	}
}

// unknownInBinding reports a key of a binding that the host lacks. It may be an
// option of the binder, which is not running yet and cannot be asked.
func (c *Config) unknownInBinding(m match, r *report) {
	below, sided := m.cut(producerSide, consumerSide)
	if !sided || len(below.rest) == 0 || m.text == "" || r.isLong() {
		bindingTable.unknown(m, r)
		return
	}
	binding := m.above()[len(streamRoot)+1:].join("-")
	binders := m.spell(slices.Concat(streamRoot.with(c.likelyType(binding)), m.path[len(streamRoot):]))
	if hint := bindingTable.hint(m, r); hint != "" {
		r.object(m.entry, "unknown key%s An option of the binder would be %s", hint, binders)
	} else {
		r.object(m.entry, "unknown key; if it is an option of the binder, write %s", binders)
	}
}

// likelyType guesses the type of a binding's binder, for a hint.
func (c *Config) likelyType(binding string) string {
	b, _ := c.binding(binding, &report{})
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
func unknownInBinder(t *table, m match, side path, r *report) {
	section := slices.IndexFunc(m.path, func(s segment) bool { return s.folded == "bindings" || s.folded == "default" })
	for _, key := range []path{slices.Concat(side, m.rest), m.rest} {
		if m.text != "" && bindingTable.takes(m.at(key)) {
			binding := m.above()[section : len(m.above())-len(side)]
			r.object(m.entry, "unknown key; it is an option of the host, so write %s", m.spell(slices.Concat(streamRoot, binding, key)))
			return
		}
	}
	t.unknown(m, r)
}
