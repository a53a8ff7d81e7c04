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
func (m match) binderWord() (path, bool) {
	for i := 1; i < len(m.rest) && (i == 1 || m.loose); i++ {
		if slices.Contains(binderSections, m.rest[i].folded) && (!m.loose || i+1 < len(m.rest)) {
			return m.rest[:i], true
		}
	}
	return nil, false
}

// nearestSection corrects a key below the stream root whose section is misspelt or missing.
func (m match) nearestSection() (string, bool) {
	if len(m.rest) < 2 {
		return "", false
	}
	root := streamRoot
	if m.strict {
		root = path{shortRoot}
	}
	if section, ok := suggest.Nearest(m.rest[0].text, hostSections); ok && section != m.rest[0].folded {
		if _, isBinder := binderTable.exact[m.rest[len(m.rest)-1:].searchKey(false)]; section == "binders" && !isBinder {
			section = "bindings"
		}
		return slices.Concat(root.with(section), m.rest[1:]).String(), true
	}
	if slices.Contains(hostSections, m.rest[0].folded) {
		return "", false
	}
	if section, ok := suggest.Nearest(m.rest[1].text, binderSections); ok {
		return slices.Concat(root.with(m.rest[0].text, section), m.rest[2:]).String(), true
	}
	if option, _ := bindingTable.find(match{m.entry, m.rest[1:]}); option != nil {
		return slices.Concat(root.with("bindings"), m.rest).String(), true
	}
	return "", false
}

// checkRoot warns of a binding whose root is misspelt or wrongly indented,
// which would otherwise pass for one of the application's keys.
func (e *entry) checkRoot(r *report) {
	last := len(e.path) - 1
	if e.loose || last < 2 || e.path[last].folded != "destination" || e.path[last-2].folded != "bindings" {
		return
	}
	root := e.path[:last-2]
	_, near := suggest.Nearest(root.String(), []string{shortRoot.text, "stream", "cloud.stream", streamRoot.String()})
	if near || len(root) == 0 || root[0].folded == "spring" {
		r.warn(e, "unknown key; did you mean %s?", slices.Concat(streamRoot, e.path[last-2:]))
	}
}

// unknownInBinding reports a key of a binding that the host lacks. It may be an
// option of the binder, which is not running yet and cannot be asked.
func (c *Config) unknownInBinding(m match, r *report) {
	below, sided := m.cutAny(producerSide, consumerSide)
	if !sided || len(below.rest) == 0 || bindingTable.sections[m.rest.searchKey(false)] || len(r.seen) >= maxHints {
		bindingTable.unknown(m, r)
		return
	}
	inStream := m.path[len(streamRoot):]
	binders := m.spell(slices.Concat(streamRoot.with(c.likelyType(inStream[1:len(inStream)-len(m.rest)].join("-"))), inStream))
	if key, ok := bindingTable.nearest(m); ok {
		r.object(m.entry, "unknown key; did you mean %s? An option of the binder would be %s", key, binders)
	} else {
		r.object(m.entry, "unknown key; if it is an option of the binder, write %s", binders)
	}
}

// likelyType guesses the type of a binding's binder, for a hint.
func (c *Config) likelyType(binding string) string {
	b, _ := c.binding(binding, &report{})
	name := cmp.Or(b.Binder, c.defaultBinder)
	types := slices.Clone(bootTypes)
	for word := range c.sections {
		if typeNamed(word, types) == nil {
			types = append(types, []string{word})
		}
	}
	if candidates, _ := c.candidates(types); name == "" && len(candidates) == 1 {
		name = candidates[0]
	}
	if declared := c.declared(name); declared != nil {
		name = cmp.Or(declared.Type, name)
	}
	if typeNames := typeNamed(name, types); typeNames != nil {
		return typeNames[0]
	}
	return cmp.Or(name, "<binder>")
}

// unknownInBinder reports a key under <binder>.bindings or <binder>.default that
// t lacks. side is the level above what is left of m, if there is one.
func unknownInBinder(t *table, m match, side path, r *report) {
	key := slices.Concat(side, m.rest)
	option, _ := bindingTable.find(match{m.entry, key})
	if option == nil && side != nil {
		key = m.rest
		option, _ = bindingTable.find(m)
	}
	section := slices.IndexFunc(m.path, func(s segment) bool { return s.folded == "bindings" || s.folded == "default" })
	if option == nil || m.text == "" {
		t.unknown(m, r)
		return
	}
	r.object(m.entry, "unknown key; it is an option of the host, so write %s",
		m.spell(slices.Concat(streamRoot, m.path[section:len(m.path)-len(m.rest)-len(side)], key)))
}
